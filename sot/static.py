"""`to_static`: a whole function as one graph, or an error that says why not."""

from __future__ import annotations

import functools
import inspect
import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from types import FunctionType, MethodType, ModuleType
from typing import Any, Generic, ParamSpec, TypeAlias, TypeVar, overload

import numpy as np

from sot import pickling
from sot.api import Passes, new_translator, passes_for, wrap
from sot.backends.numpy.listing import format_program
from sot.executor import skipping
from sot.ir.types import is_supported
from sot.utils import logs

F = TypeVar("F", bound=Callable[..., Any])
P = ParamSpec("P")
R = TypeVar("R")
Specs: TypeAlias = "Sequence[Any] | InputSpec | None"

_EXAMPLE_SIZE = 17  # Large enough for the slices of any common stencil.


def _is_whole(number: Any, lowest: int) -> bool:
    return isinstance(number, int | np.integer) and not isinstance(number, bool) and bool(number >= lowest)


@dataclass(frozen=True)
class InputSpec:
    """Describes a C-ordered array argument. A size of None (or -1) may be anything."""

    shape: Sequence[int | None]
    dtype: Any = np.float64
    name: str | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.shape, tuple | list) and all(n is None or _is_whole(n, -1) for n in self.shape)):
            raise ValueError(f"the shape of an InputSpec is a sequence of sizes and None, not {self.shape!r}")
        if not is_supported(dtype := np.dtype(self.dtype)):
            raise ValueError(f"sot does not compile arrays of {dtype}")
        object.__setattr__(self, "shape", tuple(None if n is None or n == -1 else int(n) for n in self.shape))
        object.__setattr__(self, "dtype", dtype)


def _example(spec: Any, free_sizes: Iterator[int]) -> Any:
    if type(spec) in (tuple, list):
        return type(spec)(_example(part, free_sizes) for part in spec)
    if type(spec) is dict:
        return {key: _example(part, free_sizes) for key, part in spec.items()}
    if isinstance(spec, InputSpec):
        return np.zeros([next(free_sizes) if size is None else size for size in spec.shape], spec.dtype)
    return spec


def _is_method(target: Any) -> bool:
    """Whether it is written in a class and starts with a receiver, for which an input_spec has no entry."""
    if not isinstance(target, FunctionType):
        return False
    scope = target.__qualname__.rpartition(".")[0]
    first = next(iter(inspect.signature(target).parameters), None)
    return bool(scope) and not scope.endswith("<locals>") and first in ("self", "cls")


class StaticFunction(Generic[P, R]):
    """What `to_static` returns."""

    def __init__(
        self, target: Callable[P, R], input_spec: Sequence[Any] | None, backend: str, passes: tuple[str, ...]
    ) -> None:
        self._translator = new_translator(backend, passes)
        self._call = call = wrap(target, self._translator)
        functools.update_wrapper(self, target, updated=())
        self.__sot_target__, self.__sot_passes__ = target, " ".join(passes)
        self._function: FunctionType = getattr(call, "__func__", call)._function
        self._translator.static_code = self._function.__code__
        self._pending_spec = input_spec
        pickling.add_alias(self, target)
        if isinstance(call, MethodType):
            self._compile_ahead(call.__self__)
        elif not _is_method(target):
            self._compile_ahead()

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._call(*args, **kwargs)  # type: ignore[no-any-return]

    def __reduce__(self) -> Any:
        translator = self._translator
        return pickling.reduce(self, self.__sot_target__, StaticFunction, None, translator.backend, translator.passes)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None or isinstance(self._call, MethodType):
            return self
        self._compile_ahead(instance)
        return MethodType(self, instance)

    def _compile_ahead(self, *receiver: Any) -> None:
        if self._pending_spec is None:
            return
        specs, self._pending_spec = self._pending_spec, None
        # A second value makes a size symbolic, and unequal ones keep sizes apart. Only equal ones fit every program.
        sizes = itertools.repeat(_EXAMPLE_SIZE + 1), itertools.count(_EXAMPLE_SIZE), itertools.repeat(_EXAMPLE_SIZE)
        calls = [(*receiver, *_example(specs, free_sizes)) for free_sizes in sizes]
        try:
            inspect.signature(self._function, follow_wrapped=False).bind(*calls[0])
        except TypeError as error:
            raise TypeError(f"input_spec does not fit {self._function.__qualname__}(): {error}") from None
        self._translator.prepare(self._function, calls)

    @property
    def code(self) -> str:
        """The latest graph as Python source."""
        if not self._translator.last_graph:
            raise RuntimeError("there is no code yet: call the function first, or give to_static an input_spec")
        return format_program(self._translator.last_graph, self._function)


@overload
def to_static(
    fn: Callable[P, R], input_spec: Specs = None, *, backend: str = "llvm", passes: Passes = None
) -> StaticFunction[P, R]: ...
@overload
def to_static(
    fn: None = None, input_spec: Specs = None, *, backend: str = "llvm", passes: Passes = None
) -> Callable[[Callable[P, R]], StaticFunction[P, R]]: ...
def to_static(fn: Any = None, input_spec: Specs = None, *, backend: str = "llvm", passes: Passes = None) -> Any:
    """Compiles `fn` to one graph, or raises `BreakGraphError` with the line that prevents it.

    With `input_spec`, one `InputSpec` or example value for each argument, it is compiled before the first call.
    """
    specs = [input_spec] if isinstance(input_spec, InputSpec) else input_spec
    if not isinstance(specs, list | tuple | None):
        raise TypeError(f"input_spec is a list with an InputSpec or an example for each argument, not {specs!r}")
    names = passes_for(fn, passes)
    if fn is None:
        return functools.partial(to_static, input_spec=specs, backend=backend, passes=names)
    if isinstance(fn, staticmethod | classmethod):
        return type(fn)(to_static(fn.__func__, specs, backend=backend, passes=names))
    return StaticFunction(getattr(fn, "__sot_target__", fn), specs, backend, names)


@overload
def not_to_static(fn: F) -> F: ...
@overload
def not_to_static() -> Callable[[F], F]: ...
def not_to_static(fn: Any = None) -> Any:
    """Marks a function that must run in CPython. A call of it is a graph break."""
    if fn is None:
        return not_to_static
    function = getattr(fn, "__func__", fn)
    if not isinstance(function, FunctionType):
        raise TypeError(f"not_to_static marks functions written in Python, not {fn!r}")
    setattr(function, skipping.KEEP_IN_PYTHON, True)
    return fn


def ignore_module(modules: Iterable[ModuleType] | ModuleType) -> None:
    """Leaves every function of these modules, and of their submodules, to CPython."""
    given = list(modules) if isinstance(modules, Iterable) and not isinstance(modules, str) else [modules]
    names = [module.__name__ for module in given if isinstance(module, ModuleType)]
    if len(names) < len(given):
        raise TypeError(f"ignore_module takes modules, not {modules!r}")
    skipping.ignored_modules.update(names)


def set_verbosity(level: int = 0, also_to_stdout: bool = False) -> None:
    """Logs nothing at 0, graph breaks and fallbacks at 1, and each translation too from 2."""
    logs.configure(logs.logger, (logging.NOTSET, logging.INFO, logging.DEBUG)[min(_level(level), 2)], also_to_stdout)


def set_code_level(level: int | None = logs.EVERY_PASS, also_to_stdout: bool = False) -> None:
    """Logs each program after pass number `level`: 0 is the trace itself, 100 means every pass, and None stops."""
    logs.code_level = None if level is None else _level(level)
    logs.configure(logs.code_logger, logging.NOTSET if level is None else logging.INFO, also_to_stdout)


def _level(level: int) -> int:
    if not _is_whole(level, 0):
        raise ValueError(f"the level must be a whole number, not {level!r}")
    return int(level)
