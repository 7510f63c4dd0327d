"""What the executor puts in variables and on the stack.

Numbers and arrays are graph operands, tuples and slices are themselves, and any other real object is a constant
that a guard or the code pins. The classes here stand for the rest. All are immutable: the contents of a mutable
object live in the heap of a path, under (object, key).
"""

from __future__ import annotations

from dataclasses import dataclass
from types import CodeType
from typing import Any, ClassVar

from sot.guards.records import Origin
from sot.ir.graph import Fault, Value
from sot.ir.sizes import Expr, Size

DICT_VIEWS = (dict.keys, dict.values, dict.items)
CONTENTS = "<contents>"  # The heap key of a list, set or cell.
TWIN = "<twin>"  # The heap key of the real object, once the graph has had to make a new dict or instance.


class Symbolic:
    __slots__ = ()


@dataclass(frozen=True, eq=False, slots=True)
class Unread(Symbolic):
    """An input that has only been passed along, and so needs no guard."""

    origin: Origin


@dataclass(frozen=True, eq=False, slots=True)
class Union(Symbolic):
    """One of several values, by the path taken. Whatever looks inside runs once for each."""

    tag: Expr
    alternatives: tuple[Any, ...]


@dataclass(frozen=True, eq=False, slots=True)
class Object(Symbolic):
    """Something with an identity. Without an origin the trace made it, and it exists only after an exit."""

    cls: type
    origin: Origin | None = None


@dataclass(frozen=True, eq=False, slots=True)
class Function(Symbolic):
    code: CodeType
    owner: Origin  # A real function with the same globals.
    origin: Origin | None = None
    defaults: Any = None
    keyword_defaults: Any = None
    annotations: Any = None
    closure: Any = None


@dataclass(frozen=True, eq=False, slots=True)
class Generator(Symbolic):
    """A generator that has not started. Whatever runs it must hold the only reference."""

    function: Function
    args: tuple[Any, ...]
    kwargs: tuple[tuple[str, Any], ...]


class Composite(Symbolic):
    """An immutable value whose fields, after the first `static` ones, are values in turn."""

    __slots__ = ()
    __match_args__: ClassVar[tuple[str, ...]]
    static: ClassVar[int] = 0

    def split(self) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        parts = tuple([getattr(self, name) for name in self.__match_args__])
        return (type(self), *parts[: self.static]), parts[self.static :]


@dataclass(frozen=True, eq=False, slots=True)
class Fetched(Object, Composite):
    """An instance, list or dict that the graph has found inside another. The heap holds nothing of it."""

    static = 2
    real: Any = None


@dataclass(frozen=True, eq=False, slots=True)
class Method(Composite):
    function: Any
    receiver: Any


@dataclass(frozen=True, eq=False, slots=True)
class Partial(Composite):
    function: Any
    args: tuple[Any, ...]
    kwargs: tuple[tuple[str, Any], ...]


@dataclass(frozen=True, eq=False, slots=True)
class Suspended(Composite):
    """The frame of a generator between two items. Only the loop that drives it refers to it."""

    static = 3
    code: CodeType
    owner: Origin
    position: int
    variables: tuple[Any, ...]
    stack: tuple[Any, ...]


@dataclass(frozen=True, eq=False, slots=True)
class Super(Composite):
    static = 1
    after: type
    receiver: Any


@dataclass(frozen=True, eq=False, slots=True)
class NamedTuple(Composite):
    static = 1
    cls: type
    items: tuple[Any, ...]


@dataclass(frozen=True, eq=False, slots=True)
class Range(Composite):
    start: Size
    stop: Size
    step: Size


@dataclass(frozen=True, eq=False, slots=True)
class Cursor(Composite):
    """The iterator of a `for` loop; see native/cursor.c. A count of -1 follows a list's length."""

    source: Any
    start: Size
    step: Size
    count: Size
    position: Size


@dataclass(frozen=True, eq=False, slots=True)
class Zipped(Composite):
    parts: tuple[Any, ...]


@dataclass(frozen=True, eq=False, slots=True)
class Deferred(Composite):
    """A call of `zip`, `enumerate`, `reversed`, `map`, `filter` or a dict's view, not yet iterated."""

    static = 1
    function: Any
    args: tuple[Any, ...]


@dataclass(frozen=True, eq=False, slots=True)
class Text(Composite):
    """The string that a function, which cannot fail, makes from run-time values."""

    static = 1
    function: Any
    args: tuple[Any, ...]


@dataclass(frozen=True, eq=False, slots=True)
class ErrorState(Composite):
    """An `np.errstate` that only ignores. `previous` is set once it has been entered."""

    static = 2
    muted: Fault
    previous: Fault | None = None


@dataclass(frozen=True, eq=False, slots=True)
class Items(Symbolic):
    """The contents of a list whose length is known."""

    values: tuple[Any, ...]
    origin: Origin | None = None
    is_modified: bool = True


@dataclass(frozen=True, eq=False, slots=True)
class RealList(Symbolic):
    """The contents of a list that exists while the graph runs, and is changed in place."""

    value: Value
    item: Any  # A guess, checked at each read: a type, a tuple of guesses or a `ListOf`. None if there is none.


@dataclass(frozen=True, slots=True)
class ListOf:
    """The guess that something is a list, with the guess for its items."""

    item: Any


def split(value: Any) -> tuple[tuple[Any, ...], tuple[Any, ...]] | None:
    """What kind of immutable container a value is, and what it contains."""
    if type(value) is tuple:
        return (tuple, len(value)), value
    if type(value) is slice:
        return (slice,), (value.start, value.stop, value.step)
    if isinstance(value, Text | Deferred):  # Calls with more or fewer arguments are of another kind.
        return (type(value), value.function, len(value.args)), value.args
    return value.split() if isinstance(value, Composite) else None


def unsplit(kind: tuple[Any, ...], parts: list[Any]) -> Any:
    if kind[0] in (Text, Deferred):
        return kind[0](kind[1], tuple(parts))
    return tuple(parts) if kind[0] is tuple else kind[0](*kind[1:], *parts)


def children(value: Any) -> tuple[Any, ...]:
    """The values that one refers to directly, not counting the heap."""
    match value:
        case Union():
            return value.alternatives
        case Items():
            return value.values
        case Function():
            return value.defaults, value.keyword_defaults, value.annotations, value.closure
        case Generator():
            return value.function, value.args, value.kwargs
    parts = split(value)
    return parts[1] if parts else ()


def is_constant(value: Any) -> bool:
    if type(value) in (tuple, slice):
        return all(map(is_constant, children(value)))
    return not isinstance(value, Symbolic | Value | Expr)
