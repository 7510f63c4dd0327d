"""What the functions of `sot.psdb` do when they are traced."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from sot import psdb
from sot.executor import calls, operators
from sot.executor.handlers import handles
from sot.executor.values import Text
from sot.ops import library
from sot.utils.errors import BreakGraphError, FallbackError, Reason

if TYPE_CHECKING:
    from sot.executor.executor import Executor


class FallbackRequest(FallbackError):
    """The innermost frame that is being traced wants to run in CPython."""

    def __init__(self, error: BreakGraphError, disable_eval_frame: bool) -> None:
        super().__init__(error.detail, disable_eval_frame)
        self.error = error


@handles(psdb.in_sot)
def _in_sot(ex: Executor) -> bool:
    ex.is_debugged = True
    return True


@handles(psdb.assert_true)
def _assert_true(ex: Executor, condition: Any) -> None:
    ex.is_debugged = True
    ex.g.check(operators.truth(ex, condition), "an assertion fails")


def _printable(ex: Executor, value: Any) -> Any:
    value = ex.resolve(value)
    if isinstance(value, Text):
        return library.call_returning_text(ex.g, value.function, *(_printable(ex, part) for part in value.args))
    return calls.export(ex, value)


@handles(psdb.print)
def _print(ex: Executor, *args: Any, **kwargs: Any) -> None:
    ex.is_debugged = True
    keywords = {key: calls.export(ex, value) for key, value in kwargs.items()}
    library.call_for_effect(ex.g, print, "[SOT]", *(_printable(ex, each) for each in args), **keywords)


@handles(psdb.breakgraph)
def _breakgraph(ex: Executor) -> None:
    ex.is_debugged = True
    raise BreakGraphError(Reason.PSDB, "psdb.breakgraph() is called")


@handles(psdb.breakpoint)
def _breakpoint(ex: Executor) -> None:
    ex.is_debugged = True
    raise BreakGraphError(Reason.PSDB, "psdb.breakpoint() is called")


@handles(psdb.fallback)
def _fallback(ex: Executor, recursive: Any = False) -> None:
    error = BreakGraphError(Reason.PSDB, "psdb.fallback() is called")
    ex.locate(error)
    raise FallbackRequest(error, operators.truth(ex, recursive) is True)


@handles(breakpoint)
def _builtin_breakpoint(ex: Executor, *args: Any, **kwargs: Any) -> None:
    """A debugger steps through one frame, and each stretch between two stops has its own."""
    error = BreakGraphError(Reason.PSDB, "breakpoint() is called")
    ex.locate(error)
    raise FallbackRequest(error, False)
