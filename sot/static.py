"""`to_static`: a whole function as one graph, or an error that says why not."""

from __future__ import annotations

import functools
import inspect
import logging
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from types import MethodType, ModuleType
from typing import Any, TypeVar

import numpy as np

from sot.api import new_translator, wrap
from sot.executor import skipping
from sot.utils import logs

F = TypeVar("F", bound=Callable[..., Any])

_EXAMPLE_SIZE = 7


@dataclass(frozen=True)
class InputSpec:
    """Describes a C-ordered array argument. A size of None (or -1) may be anything."""

    shape: Sequence[int | None]
    dtype: Any = np.float64
    name: str | None = None

    def __post_init__(self) -> None:
        sizes = self.shape if isinstance(self.shape, tuple | list) else None
        if sizes is None or not all(
            size is None or (isinstance(size, int | np.integer) and size >= -1) for size in sizes
        ):
            raise ValueError(f"the shape of an InputSpec is a sequence of sizes and None, not {self.shape!r}")
        object.__setattr__(self, "shape", tuple(None if size in (None, -1) else int(size) for size in sizes))
        object.__setattr__(
            self,
            "dtype",
            np.dtype(self.dtype.strip().lower() if isinstance(self.dtype, str) and len(self.dtype) > 3 else self.dtype),
        )

    def example(self, free_size: int) -> Any:
        return np.empty([free_size if size is None else size for size in self.shape], self.dtype)


def _examples(spec: Any, free_size: int) -> Any:
    if type(spec) in (tuple, list):
        return type(spec)(_examples(part, free_size) for part in spec)
    if type(spec) is dict:
        return {key: _examples(part, free_size) for key, part in spec.items()}
    return spec.example(free_size) if isinstance(spec, InputSpec) else spec


class StaticFunction:
    """What `to_static` returns."""

    def __init__(self, target: Callable[..., Any], input_spec: Sequence[Any] | None, backend: str) -> None:
        functools.update_wrapper(self, target)
        self.__sot_target__ = target
        self._translator = new_translator(backend, is_static=True)
        self._call = wrap(target, self._translator)
        self._input_spec = None if input_spec is None else tuple(input_spec)
        owner, _, _ = getattr(target, "__qualname__", "").rpartition(".")
        self._awaits_receiver = inspect.isfunction(target) and bool(owner) and not owner.endswith("<locals>")
        if not self._awaits_receiver:
            self._compile_ahead()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        if self._awaits_receiver:
            self._awaits_receiver = False
            self._compile_ahead(instance)
        return MethodType(self, instance)

    def _compile_ahead(self, *receiver: Any) -> None:
        if self._input_spec is not None:
            wrapper = getattr(self._call, "__func__", self._call)
            receiver += (self._call.__self__,) if wrapper is not self._call else ()
            sizes = (
                (_EXAMPLE_SIZE + 1, _EXAMPLE_SIZE) if any(map(_has_free_size, self._input_spec)) else (_EXAMPLE_SIZE,)
            )
            self._translator.prepare(
                wrapper._function, [(*receiver, *_examples(self._input_spec, size)) for size in sizes]
            )

    @property
    def code(self) -> str:
        """The latest graph as Python source."""
        from sot.backends.numpy.source import format_program

        if not self._translator.last_graph:
            raise RuntimeError("there is no code yet: call the function first, or give to_static an input_spec")
        return format_program(self._translator.last_graph)


def _has_free_size(spec: Any) -> bool:
    parts = spec.values() if type(spec) is dict else spec if type(spec) in (tuple, list) else ()
    return (isinstance(spec, InputSpec) and None in spec.shape) or any(map(_has_free_size, parts))


def to_static(
    fn: Callable[..., Any] | None = None, input_spec: Sequence[Any] | None = None, *, backend: str = "llvm"
) -> Any:
    """Compiles `fn` to one graph, or raises `BreakGraphError` with the line that prevents it.

    With `input_spec`, one `InputSpec` or example value for each argument, it is compiled before the first call.
    """
    if fn is None:
        return functools.partial(to_static, input_spec=input_spec, backend=backend)
    if isinstance(input_spec, InputSpec):
        input_spec = [input_spec]
    return StaticFunction(getattr(fn, "__sot_target__", fn), input_spec, backend)


def not_to_static(fn: F | None = None) -> Any:
    """Marks a function that must run in CPython. A call of it is a graph break."""
    if fn is None:
        return not_to_static
    setattr(getattr(fn, "__func__", fn), skipping.KEEP_IN_PYTHON, True)
    return fn


def ignore_module(modules: Iterable[ModuleType] | ModuleType) -> None:
    """Leaves every function of these modules, and of their submodules, to CPython."""
    given = [modules] if isinstance(modules, ModuleType | str) else list(modules)
    if not all(isinstance(module, ModuleType) for module in given):
        raise TypeError(f"ignore_module takes modules, not {given!r}")
    skipping.ignored_modules.update(module.__name__ for module in given)


def set_verbosity(level: int = 0, also_to_stdout: bool = False) -> None:
    """Logs nothing at 0, graph breaks and fallbacks at 1, and each translation too from 2."""
    logs.configure(
        logs.logger,
        (logging.NOTSET, logging.INFO, logging.DEBUG)[min(_level(level), 2)],
        sys.stdout if also_to_stdout else None,
    )


def set_code_level(level: int | None = 100, also_to_stdout: bool = False) -> None:
    """Logs each program after pass number `level`: 0 is the trace itself, 100 means every pass, and None stops."""
    logs.code_level = None if level is None else _level(level)
    logs.configure(
        logs.code_logger, logging.NOTSET if level is None else logging.INFO, sys.stdout if also_to_stdout else None
    )


def _level(level: Any) -> int:
    if not isinstance(level, int) or level < 0:
        raise ValueError(f"the level must be a whole number, not {level!r}")
    return level
