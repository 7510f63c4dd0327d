"""The decorator and its companions."""

from __future__ import annotations

import copyreg
import functools
import weakref
from collections.abc import Callable, Iterable
from dataclasses import replace
from types import FunctionType, MethodType
from typing import Any, TypeAlias, TypeVar, overload

from sot import native, pickling
from sot.diagnostics import journal
from sot.executor import polyfills
from sot.passes import pass_names
from sot.points import DECORATED
from sot.report import COUNTS, Report, Stats
from sot.translator import Translator
from sot.utils.errors import BreakGraphError, Reason
from sot.utils.settings import ENV_DISABLE, ENV_PASSES

F = TypeVar("F", bound=Callable[..., Any])
Passes: TypeAlias = Iterable[str | Callable[[], Any]] | str | Callable[[], Any] | None

_translators: weakref.WeakSet[Translator] = weakref.WeakSet()
_shared: dict[tuple[str, tuple[str, ...], str], Translator] = {}


def new_translator(
    backend: str, passes: tuple[str, ...] = (), kind: Callable[..., Translator] = Translator
) -> Translator:
    translator = kind(backend.strip().lower() if isinstance(backend, str) else backend, passes)
    _translators.add(translator)
    return translator


def _shared_translator(backend: str, passes: tuple[str, ...]) -> Translator:
    setting = ENV_PASSES.get()
    known = _shared.get((backend, passes, setting))
    if not (known and known.passes_from_environment <= {setting}):
        known = _shared[backend, passes, setting] = new_translator(backend, passes)
    return known


def passes_for(target: Any, passes: Passes = None) -> tuple[str, ...]:
    """Those that it has been decorated with, and these."""
    own = getattr(getattr(target, "__func__", target), "__sot_passes__", "")
    return pass_names([own if isinstance(own, str) else "", *pass_names(passes)])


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
    DECORATED.add(function)
    wrapper: Any = native.Wrapper(function, translator)
    functools.update_wrapper(wrapper, target, updated=("__dict__",) if function is target else ())
    wrapper.__sot_passes__ = " ".join(translator.passes)
    wrapper.__sot_recipe__ = target, _translate_copy, translator.backend, translator.passes
    pickling.add_alias(wrapper, target)
    return wrapper


def _translate_copy(target: Any, backend: str, passes: tuple[str, ...]) -> Any:
    """Code that came by value is new with every task, so what is compiled for it must not outlive it."""
    if pickling.is_importable(target):
        return symbolic_translate(target, backend=backend, passes=passes)
    wrapper = wrap(target, translator := new_translator(backend, passes))
    weakref.finalize(wrapper, translator.reset).atexit = False
    return wrapper


copyreg.pickle(native.Wrapper, lambda wrapper: pickling.reduce(wrapper, *vars(wrapper)["__sot_recipe__"]))


@overload
def symbolic_translate(fn: F, *, backend: str = "llvm", passes: Passes = None) -> F: ...
@overload
def symbolic_translate(*, backend: str = "llvm", passes: Passes = None) -> Callable[[F], F]: ...
def symbolic_translate(fn: Any = None, *, backend: str = "llvm", passes: Passes = None) -> Any:
    """Compiles a function, and what it calls, as it runs. Whatever cannot be compiled runs in CPython.

    `backend` is "llvm" for native code, or "numpy" to run each graph as printed Python. `passes` names rewrites
    that were registered with `sot.passes.RegisterPass`.
    """
    translator = _shared_translator(backend, passes_for(fn, passes))
    if fn is None:
        return functools.partial(symbolic_translate, backend=backend, passes=translator.passes)
    wrapper = wrap(fn, translator)
    return fn if ENV_DISABLE.from_environment() else wrapper


def explain(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Report:
    """Calls `fn`, translated afresh, and reports what was compiled, what was not and why, and where the time went."""
    translator = new_translator("llvm", passes_for(fn))
    target = getattr(fn, "__sot_target__", fn)
    call, report = wrap(target, translator), Report(title=getattr(target, "__qualname__", type(target).__name__))
    # One call seldom recompiles, so what earlier calls went through is told as well.
    code = getattr(call, "__func__", call)._function.__code__
    report.recompiles = [each for other in list(_translators) for each in other.recompiles_of(code)]
    try:
        with journal.recording(report):
            if ENV_DISABLE.get():
                place = code.co_filename, code.co_firstlineno
                journal.note_fallback(code, BreakGraphError(Reason.SETTING, "SOT_DISABLE is on", *place))
            report.result = call(*args, **kwargs)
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
    Translator.seconds = 0
    native.trim_memory()
