"""Why a gradient cannot be taken."""

from __future__ import annotations

from sot.ir.graph import Location
from sot.utils.errors import BreakGraphError, Reason


class GradientError(BreakGraphError):
    """Something on the way from the arguments to the result cannot be differentiated."""


class GradientTypeError(GradientError, TypeError):
    """An argument or a result is of a kind that has no gradient."""


class GradientValueError(GradientError, ValueError):
    """A vector does not have the shape of what it multiplies."""


def no_derivative(what: str, location: Location) -> GradientError:
    return GradientError(Reason.NO_DERIVATIVE, f"{what} has no derivative", location.filename, location.line)


def bad_type(detail: str) -> GradientError:
    return GradientTypeError(Reason.GRADIENT_ARGUMENT, detail)


def bad_value(detail: str) -> GradientError:
    return GradientValueError(Reason.GRADIENT_ARGUMENT, detail)
