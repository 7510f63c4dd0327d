"""The decorator and its companions."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from dataclasses import replace
from types import FunctionType, MethodType
from typing import Any, TypeVar, overload

from sot import native
from sot.executor import polyfills
from sot.report import COUNTS, Report, Stats
from sot.translator import Translator

F = TypeVar("F", bound=Callable[..., Any])

_translators: weakref.WeakSet[Translator] = weakref.WeakSet()


def new_translator(backend: str) -> Translator:
    translator = Translator(backend.strip().lower() if isinstance(backend, str) else backend)
    _translators.add(translator)
    return translator


_shared_translator = functools.cache(new_translator)


def wrap(target: Any, translator: Translator) -> Any:
    if isinstance(target, staticmethod | classmethod):
        return type(target)(wrap(target.__func__, translator))
    if isinstance(target, MethodType):
        return MethodType(wrap(target.__func__, translator), target.__self__)
    if not callable(target):
        raise TypeError(f"sot translates functions and other callables, not {type(target).__name__} objects")
    function = target._function if isinstance(target, native.Wrapper) else target
    if not isinstance(function, FunctionType):
        function = polyfills.forwarder(function)
        function.__code__ = function.__code__.replace()  # Each code object has its own cache.
    return functools.update_wrapper(
        native.Wrapper(function, translator), target, updated=("__dict__",) if function is target else ()
    )


@overload
def symbolic_translate(fn: F, *, backend: str = "llvm") -> F: ...
@overload
def symbolic_translate(*, backend: str = "llvm") -> Callable[[F], F]: ...
def symbolic_translate(fn: Any = None, *, backend: str = "llvm") -> Any:
    """Compiles a function, and what it calls, as it runs. Whatever cannot be compiled runs in CPython.

    `backend` is "llvm" for native code, or "numpy" to run each graph as printed Python.
    """
    translator = _shared_translator(backend)
    return functools.partial(wrap, translator=translator) if fn is None else wrap(fn, translator)


def explain(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Report:
    """Calls `fn`, translated afresh, and reports its graphs, graph breaks and fallbacks."""
    translator = new_translator("llvm")
    translator.findings = report = Report()
    try:
        report.result = wrap(getattr(fn, "__sot_target__", fn), translator)(*args, **kwargs)
    finally:
        translator.reset()
    return report


def stats() -> Stats:
    """The counters as they are now."""
    return replace(COUNTS, native_runs=native.native_runs())


def reset() -> None:
    """Forgets all compiled code, and frees the buffers that were kept for reuse. Running calls are not affected."""
    for translator in list(_translators):
        translator.reset()
    native.trim_memory()
