"""The ways in which a translation can stop: a graph break, a fallback, a faulty pass and a bug of ours."""

from __future__ import annotations

from types import CodeType
from typing import NamedTuple

from sot.utils.reasons import BreakGraphReasonBase, UnsupportedOperationBreak
from sot.utils.reasons import Reason as Reason


class SotErrorBase(Exception):
    """The base of sot's own exceptions."""


class InnerError(SotErrorBase):
    """A fault in sot itself."""


class HasNoAttributeError(InnerError):
    """A fault in sot itself: it asked one of its own objects for an attribute that is not there."""


class PsdbCheckError(InnerError):
    """A function that `psdb.check_no_breakgraph` or `psdb.check_no_fallback` watches did break or fall back."""


class FallbackError(SotErrorBase):
    """In strict mode: a function would have run in CPython. `disable_eval_frame` says that its callees would too."""

    def __init__(self, msg: str, disable_eval_frame: bool = False) -> None:
        super().__init__(msg)
        self.disable_eval_frame = disable_eval_frame


class ConditionalFallbackError(FallbackError):
    """The same, but only for arguments like these."""


class ExportError(SotErrorBase):
    """A graph could not be exported. It is logged, and the program goes on."""


class PassError(SotErrorBase, ValueError):
    """A rewrite pass is unknown or malformed, or does not fit where it matched."""

    def __init__(self, name: str, problem: str, filename: str = "", lineno: int = 0) -> None:
        super().__init__(name, problem, filename, lineno)
        self.name, self.problem, self.filename, self.lineno = name, problem, filename, lineno

    def __str__(self) -> str:
        place = f" at {self.filename}, line {self.lineno}" if self.filename else ""
        return f"pass {self.name!r}{place}: {self.problem}"


class CallSite(NamedTuple):
    """A line of a function that was being traced."""

    function: str
    filename: str
    lineno: int

    @staticmethod
    def at(code: CodeType, lineno: int) -> CallSite:
        return CallSite(code.co_qualname, code.co_filename, lineno)


class BreakGraphError(SotErrorBase):
    """The graph cannot go on here. Users see it only from `to_static`."""

    calls: tuple[CallSite, ...] = ()  # From the translated function, through the inlined calls, to this line.
    is_in_loop = False

    def __init__(
        self, reason: Reason | BreakGraphReasonBase | str, detail: str = "", filename: str = "", lineno: int = 0
    ) -> None:
        super().__init__(reason, detail, filename, lineno)
        if isinstance(reason, str):
            reason = UnsupportedOperationBreak(reason, filename, lineno)
        if isinstance(reason, BreakGraphReasonBase):
            detail, filename, lineno = reason.reason_str, reason.file_path, reason.line_number
            reason = Reason.of(reason)
        self.reason, self.detail, self.filename, self.lineno = reason, detail, filename, lineno
        self.hint: str = reason.value

    def blame(self, reason: Reason) -> None:
        self.reason, self.hint = reason, reason.value

    def __str__(self) -> str:
        place = f"{self.filename}, line {self.lineno}: " if self.filename else ""
        return f"{place}{self.detail} (hint: {self.hint})"


class SotCapturedException(BreakGraphError):
    """Tracing met an exception of the program's. CPython takes over and raises the real one."""


def unsupported(detail: str) -> BreakGraphError:
    return BreakGraphError(Reason.UNSUPPORTED_OPERATION, detail)


def raises(detail: str) -> BreakGraphError:
    """The program is about to fail. CPython words the exception; `detail` is for the report."""
    return SotCapturedException(Reason.RAISES, detail)
