"""Strings made from run-time numbers. They are formatted at an exit, and only if something still refers to them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sot.executor import calls, containers
from sot.executor.inputs import is_plain_data
from sot.executor.values import Text, is_constant
from sot.ir.graph import type_of
from sot.ir.sizes import Expr
from sot.ir.types import ScalarType
from sot.ops.arguments import is_number
from sot.utils.errors import BreakGraphError, Reason

if TYPE_CHECKING:
    from sot.executor.executor import Executor


def join(*parts: str) -> str:
    return "".join(parts)


def _resolved(ex: Executor, value: Any) -> Any:
    value = ex.resolve(value)
    return tuple(_resolved(ex, part) for part in value) if type(value) is tuple else value


def is_string(value: Any) -> bool:
    return isinstance(value, str | Text) or containers.is_a(value, str)


def _hardest_case(value: Any) -> Any:
    """A format that takes this takes every value of the type."""
    if type(value) is tuple:
        return tuple(map(_hardest_case, value))
    if is_constant(value) and is_plain_data(value):
        return value
    if is_string(value):
        return ""
    if not (is_number(value) and isinstance(kind := type_of(value), ScalarType)):
        raise BreakGraphError(Reason.VALUE_NEEDED, "an array or an object is formatted as text")
    return kind.cls(np.array(math.nan if kind.dtype.kind in "fc" else -1).astype(kind.dtype))


def formatted(ex: Executor, function: Callable[..., str], args: Sequence[Any]) -> Any:
    """`function` makes a string from its arguments alone."""
    parts = _resolved(ex, tuple(args))
    trial = _hardest_case(parts)
    if is_constant(parts):
        return calls.fold(function, parts)
    template = parts[-1] if function is format else parts[0]
    if function not in (join, str, repr, ascii) and not is_constant(template):
        raise BreakGraphError(Reason.VALUE_NEEDED, "a format is only known at run time")
    if function is str.format and ("[" in template or "}}" in template):
        raise BreakGraphError(Reason.VALUE_NEEDED, "a format looks inside a run-time value, or is built from one")
    try:
        function(*trial)
    except (TypeError, ValueError, LookupError, AttributeError, OverflowError):
        raise BreakGraphError(Reason.VALUE_NEEDED, "formatting a run-time value may fail") from None
    return Text(function, parts)


def specialised(ex: Executor, value: Any) -> Any:
    """Makes the ints in a string constants, for a key or a name. That may unroll a loop."""
    if isinstance(value, Expr):
        return ex.g.constant(value, "a key")
    if type(value) is tuple:
        return tuple(specialised(ex, ex.resolve(part)) for part in value)
    if isinstance(value, Text) and is_constant(parts := specialised(ex, value.args)):
        return calls.fold(value.function, parts)
    return value
