"""The partial derivatives of every elementwise op. Both modes multiply by these.

A row has one formula for each operand, in terms of the result and the operands. Only what a formula reads is saved.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from sot.autograd.emitter import Emitter
from sot.autograd.errors import no_derivative
from sot.autograd.terms import PRODUCT_OR_ZERO, Term
from sot.ir.graph import Operand
from sot.ir.types import DTYPES, DType
from sot.ops import elementwise as ew
from sot.ops.arguments import is_constant
from sot.ops.primitives import dtype_of


def _applied(function: ew.Elementwise, *arguments: Any) -> Any:
    first = next((each for each in arguments if isinstance(each, Term)), None)
    return function.function(*arguments)[()] if first is None else first.apply(function, arguments)


def _special(name: str, *arguments: Any) -> Any:
    if "scipy.special" not in sys.modules:
        raise no_derivative("without scipy.special, the gamma function", arguments[0].g.location)
    return getattr(sys.modules["scipy.special"], name)(*arguments)


def _power_slope(y: Any, x: Any, p: Any) -> Any:
    if isinstance(p, Term):
        return _applied(PRODUCT_OR_ZERO, p, x ** (p - 1))
    return p if p in (0, 1) else p * (x if p == 2 else x * x if p == 3 else x ** (p - 1))


def _truth(condition: Any) -> Any:
    if not isinstance(condition, Term):
        return np.bool(condition)
    return condition if dtype_of(condition.operand).kind == "b" else condition != 0


def _share(loses: Any, ties: Any) -> Any:
    """Equal operands get half each, as a central difference gives."""
    return np.where(loses, 0.0, np.where(ties, 0.5, 1.0))


class Row(NamedTuple):
    """A formula of None means that the result does not move with that operand."""

    formulas: tuple[Callable[..., Any] | None, ...]
    is_tame: bool  # Its partials are finite wherever its operands are, and zero only by chance.


TABLE: dict[str, Row] = {}
_UNKNOWN: Any = NotImplementedError


def _define(names: str, *formulas: Callable[..., Any] | None, tame: bool = False) -> None:
    TABLE.update(dict.fromkeys(names.split(), Row(formulas, tame)))


_LN2, _LN10, _ROOT_PI = math.log(2), math.log(10), math.sqrt(math.pi)

_define("add", lambda y, a, b: 1, lambda y, a, b: 1)
_define("subtract", lambda y, a, b: 1, lambda y, a, b: -1)
_define("multiply", lambda y, a, b: b, lambda y, a, b: a, tame=True)
_define("product_or_zero", lambda y, a, b: b, lambda y, a, b: a)
_define("divide", lambda y, a, b: 1 / b, lambda y, a, b: -y * (1 / b))
_define("power float_power pow", _power_slope, lambda y, x, p: _applied(PRODUCT_OR_ZERO, y, np.log(x)))
_define("remainder", lambda y, a, b: 1, lambda y, a, b: -np.rint((a - y) / b))
_define("fmod", lambda y, a, b: 1, lambda y, a, b: -np.rint((a - y) / b))
_define("negative", lambda y, x: -1)
_define("positive conjugate", lambda y, x: 1)
_define("absolute fabs", lambda y, x: np.sign(x))
_define("copysign", lambda y, a, b: np.sign(a) * np.sign(y), None)
_define("nextafter", lambda y, a, b: 1, None)
_define("ldexp", lambda y, x, n: np.exp2(n), None)
_define("square", lambda y, x: 2 * x, tame=True)
_define("sqrt", lambda y, x: 0.5 / y)
_define("cbrt", lambda y, x: 1 / (3 * y * y))
_define("reciprocal", lambda y, x: -y * y)
_define("hypot", lambda y, a, b: a / y, lambda y, a, b: b / y)
_define("exp", lambda y, x: y)
_define("exp2", lambda y, x: y * _LN2)
_define("expm1", lambda y, x: np.exp(x))
_define("log", lambda y, x: 1 / x)
_define("log2", lambda y, x: (1 / _LN2) / x)
_define("log10", lambda y, x: (1 / _LN10) / x)
_define("log1p", lambda y, x: 1 / (1 + x))
_define("logaddexp", lambda y, a, b: np.exp(a - y), lambda y, a, b: np.exp(b - y))
_define("logaddexp2", lambda y, a, b: np.exp2(a - y), lambda y, a, b: np.exp2(b - y))
_define("sin", lambda y, x: np.cos(x), tame=True)
_define("cos", lambda y, x: -np.sin(x), tame=True)
_define("tan", lambda y, x: 1 + y * y, tame=True)
_define("sinh", lambda y, x: np.cosh(x))
_define("cosh", lambda y, x: np.sinh(x))
_define("tanh", lambda y, x: 1 - y * y, tame=True)
_define("arcsin asin", lambda y, x: 1 / np.sqrt((1 - x) * (1 + x)))
_define("arccos acos", lambda y, x: -1 / np.sqrt((1 - x) * (1 + x)))
_define("arctan atan", lambda y, x: 1 / (1 + x * x), tame=True)
_define("arcsinh asinh", lambda y, x: 1 / np.hypot(x, 1.0), tame=True)
_define("arccosh acosh", lambda y, x: 1 / (np.sqrt(x - 1) * np.sqrt(x + 1)))
_define("arctanh atanh", lambda y, x: 1 / ((1 - x) * (1 + x)))
_define("arctan2 atan2", lambda y, a, b: b / (a * a + b * b), lambda y, a, b: -a / (a * a + b * b))
_define("deg2rad radians", lambda y, x: math.pi / 180)
_define("rad2deg degrees", lambda y, x: 180 / math.pi)
_define("maximum", lambda y, a, b: _share(a < b, a == b), lambda y, a, b: _share(b < a, a == b))
_define("minimum", lambda y, a, b: _share(a > b, a == b), lambda y, a, b: _share(b > a, a == b))
_define("fmax fmin", lambda y, a, b: _share(a != y, a == b), lambda y, a, b: _share(b != y, a == b))
_define("where", None, lambda y, c, a, b: _truth(c), lambda y, c, a, b: ~_truth(c))
_define("heaviside", None, lambda y, x, h: x == 0)
_define("floor ceil trunc rint sign spacing", None)
_define("floor_divide", None, None)

_define("erf", lambda y, x: 2 / _ROOT_PI * np.exp(-x * x), tame=True)
_define("erfc", lambda y, x: -2 / _ROOT_PI * np.exp(-x * x), tame=True)
_define("erfinv", lambda y, x: _ROOT_PI / 2 * np.exp(y * y))
_define("expit", lambda y, x: y * (1 - y), tame=True)
_define("log_expit", lambda y, x: _special("expit", -x), tame=True)
_define("logit", lambda y, x: 1 / (x * (1 - x)))
_define("ndtr", lambda y, x: np.exp(-0.5 * x * x) / math.sqrt(2 * math.pi), tame=True)
_define("log_ndtr", lambda y, x: np.exp(-0.5 * x * x - y) / math.sqrt(2 * math.pi))
_define("ndtri", lambda y, x: np.exp(0.5 * y * y) * math.sqrt(2 * math.pi))
_define("gammaln lgamma", lambda y, x: _special("psi", x))
_define("gamma", lambda y, x: y * _special("psi", x))
_define("psi", lambda y, x: sys.modules["scipy.special._ufuncs"]._zeta(2.0, x))
_define("_zeta", _UNKNOWN, lambda y, s, x: -s * sys.modules["scipy.special._ufuncs"]._zeta(s + 1, x))
_define("betaln", *(lambda y, a, b, own=own: _special("psi", (a, b)[own]) - _special("psi", a + b) for own in (0, 1)))
_define("xlogy", lambda y, a, b: np.log(b), lambda y, a, b: _applied(PRODUCT_OR_ZERO, a, 1 / b))

_HOMES = ("numpy", "math", "scipy.special._ufuncs", Term.__module__)


def row_of(function: Any) -> Row | None:
    name = getattr(function, "__name__", "")
    is_known = any(getattr(sys.modules.get(home), name, None) is function for home in _HOMES)
    return TABLE.get(name) if is_known else None


def times_partial(
    g: Emitter, function: Any, index: int, terms: Sequence[Any], factor: Operand, dtype: DType
) -> Operand | None:
    """A tangent or cotangent times the partial derivative by one operand. `terms` are the result and the operands."""
    row = row_of(function)
    if row is None or (formula := row.formulas[index]) is _UNKNOWN:
        raise no_derivative(function.__name__, g.location)
    if formula is None:
        return None
    with np.errstate(all="ignore"):
        found = formula(*terms)
    partial = found.operand if isinstance(found, Term) else found
    if is_constant(partial) and partial in (1, -1):
        return factor if partial == 1 else g.map(ew.NEGATIVE, [factor], dtype)
    if is_constant(partial) and partial == 0:
        return None
    if dtype_of(partial) == DTYPES["?"]:
        return g.map(ew.WHERE, [partial, factor, 0.0], dtype)
    is_plain = (row.is_tame and not g.has_selections) or (is_constant(partial) and np.isfinite(partial))
    return g.map(ew.MULTIPLY if is_plain else PRODUCT_OR_ZERO, [factor, partial], dtype)
