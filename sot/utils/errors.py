"""The ways in which a translation can stop: a graph break, a fallback, a faulty pass and a bug of ours."""

from __future__ import annotations

import enum


class Reason(enum.Enum):
    """Why CPython takes over. Each value is the advice that goes with it."""

    UNKNOWN_CALL = "move the call out of the hot code, or make it only every so many steps"
    UNSUPPORTED_VALUE = "convert it to a plain NumPy array or number before the hot code"
    UNSUPPORTED_OPERATION = "write this step with array operations or plain arithmetic"
    UNSUPPORTED_SYNTAX = "move this statement out of the hot code"
    DATA_DEPENDENT = "keep types and containers independent of array values, for example with np.where"
    UNSTABLE_LOOP = "give each variable the same type and rank at every iteration"
    LONG_UNROLLING = "keep the items' numbers in arrays, one row for each item"
    RECURSION = "write the recursion as a loop"
    RAISES = "nothing to change: CPython raises the exception"
    NO_DERIVATIVE = "give the step a rule with custom_vjp, or make its input a constant with stop_gradient"
    SHARED_MEMORY = "copy the array where it gets its second name"
    GRADIENT_ARGUMENT = "gradients are taken of real floats, arrays of them, and lists, tuples and dicts of those"
    LEFT_GRAPH = "avoid ints beyond 64 bits, exceptions that are caught, and infinities in Python's own arithmetic"
    INTERNAL_ERROR = "this is a bug in sot; SOT_STRICT_MODE=1 shows its traceback"
    LIMIT = "split the function, or call it with fewer kinds of argument"


class SotErrorBase(Exception):
    """The base of sot's own exceptions."""


class InnerError(SotErrorBase):
    """A fault in sot itself."""


class FallbackError(SotErrorBase):
    """In strict mode: a function would have run entirely in CPython."""


class PassError(SotErrorBase, ValueError):
    """A rewrite pass is unknown or malformed, or does not fit where it matched."""

    def __init__(self, name: str, problem: str, filename: str = "", lineno: int = 0) -> None:
        super().__init__(name, problem, filename, lineno)
        self.name, self.problem, self.filename, self.lineno = name, problem, filename, lineno

    def __str__(self) -> str:
        place = f" at {self.filename}, line {self.lineno}" if self.filename else ""
        return f"pass {self.name!r}{place}: {self.problem}"


class BreakGraphError(SotErrorBase):
    """The graph cannot go on here. Users see it only from `to_static`."""

    def __init__(self, reason: Reason, detail: str, filename: str = "", lineno: int = 0) -> None:
        super().__init__(reason, detail, filename, lineno)
        self.reason, self.detail, self.filename, self.lineno = reason, detail, filename, lineno

    @property
    def hint(self) -> str:
        return self.reason.value

    def __str__(self) -> str:
        place = f"{self.filename}, line {self.lineno}: " if self.filename else ""
        return f"{place}{self.detail} (hint: {self.hint})"


def unsupported(detail: str) -> BreakGraphError:
    return BreakGraphError(Reason.UNSUPPORTED_OPERATION, detail)


def raises(detail: str) -> BreakGraphError:
    """The program is about to fail. CPython words the exception; `detail` is for the report."""
    return BreakGraphError(Reason.RAISES, detail)
