"""Debugging aids to call from translated code. Each body is what happens in CPython; the executor has its own.

A graph in which one of them was traced is compiled however small it is.
"""

from __future__ import annotations

import builtins
import inspect
import sys
import weakref
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any, TypeVar

from sot.utils.errors import CallSite

F = TypeVar("F", bound=Callable[..., Any])

_NO_BREAKGRAPH_CODES: weakref.WeakSet[CodeType] = weakref.WeakSet()
NO_FALLBACK_CODES: weakref.WeakSet[CodeType] = weakref.WeakSet()


def in_sot() -> bool:
    """True in compiled code, and False where CPython runs the line."""
    return False


def assert_true(condition: Any) -> None:
    """Like `assert`, but also under `python -O`."""
    if not condition:
        raise AssertionError("psdb.assert_true() failed")


def print(*args: Any, **kwargs: Any) -> None:
    """Prints without breaking the graph, after `[SOT]` in compiled code and `[Dygraph]` in CPython."""
    builtins.print("[Dygraph]", *args, **kwargs)


def breakpoint() -> None:
    """Breaks the graph, and starts the debugger in the calling function."""
    import pdb

    pdb.Pdb().set_trace(sys._getframe(1))


def breakgraph() -> None:
    """Breaks the graph here."""


def fallback(recursive: bool = False) -> None:
    """Leaves the calling function to CPython and, if `recursive`, the functions that it calls too."""


def _code_of(fn: Any) -> CodeType:
    code = getattr(inspect.unwrap(getattr(fn, "__func__", fn)), "__code__", None)
    if not isinstance(code, CodeType):
        raise TypeError(f"psdb checks functions written in Python, not {fn!r}")
    return code


def check_no_breakgraph(fn: F) -> F:
    """Makes a graph break in this function, or in one that is compiled into it, an `InnerError`."""
    _NO_BREAKGRAPH_CODES.add(_code_of(fn))
    return fn


def first_checked_for_breaks(calls: Sequence[CallSite]) -> CallSite | None:
    checked = {CallSite.at(code, line or 0) for code in _NO_BREAKGRAPH_CODES for *_, line in code.co_lines()}
    return next((call for call in calls if call in checked), None)


def check_no_fallback(fn: F) -> F:
    """Makes a fallback of this function an `InnerError`."""
    NO_FALLBACK_CODES.add(_code_of(fn))
    return fn
