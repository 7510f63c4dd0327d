import enum
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any, Final

class Unbound(enum.Enum):
    UNBOUND = 1

UNBOUND: Final = Unbound.UNBOUND
SYMBOLS: dict[str, int]
CALLER_NAME: str
OFFSETS: dict[str, int]

class Wrapper:
    @property
    def _function(self) -> FunctionType: ...
    def __init__(self, function: Callable[..., Any], translator: object) -> None: ...
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

class GuardTree:
    def add(self, steps: list[tuple[Any, int, Any, tuple[int, ...]]]) -> int: ...

class Point:
    tree: GuardTree | None
    translator: Any
    resume_code: CodeType | None
    stack_depth: int
    helped_callees: bool
    is_start: bool
    closed: bool
    discarded: bool

class Continuation:
    def __init__(self, point: Point, interpret: bool, function: FunctionType, *slots: object) -> None: ...

class Failure: ...

class Cursor:
    def __init__(self, *fields: object) -> None: ...

class Plan:
    def __init__(self, steps: tuple[tuple[int, Any, tuple[int, ...]], ...]) -> None: ...

class Program:
    on_frequent_exit: dict[Plan, Callable[[Program], None]] | None
    on_loss: Callable[[Program], None] | None
    toll: int
    retired: bool
    def __init__(
        self, address: int, function: object, plans: tuple[Any, ...], register_count: int, sites: int, judge: object
    ) -> None: ...

def keep_failure(error: BaseException, /) -> None: ...
def native_runs() -> int: ...
def fault_policy() -> int: ...
def set_thread_count(count: int, /) -> None: ...
def trim_memory() -> None: ...
def load(kind: int, subject: object, parent: object, /) -> Any: ...
def is_writeable(array: object, /) -> bool: ...
def inner_loop(ufunc: object, index: int, /) -> tuple[int, int]: ...
def search_loops(dtype: object, /) -> dict[str, int]: ...
