"""Every elementwise op, each defined once.

NumPy decides the types. A row gives the arithmetic for the kinds of dtype where inline code pays; any other
ufunc, and any other kind, runs NumPy's own inner loop on blocks that fit the cache.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np

from sot import native
from sot.ir.graph import Fault
from sot.ir.types import DTYPES, DType
from sot.ops.lanes import Complex, Element, Lanes, select, truth

Formula = Callable[..., Any]


@dataclass(frozen=True, eq=False)
class Elementwise:
    function: Any
    symbol: str = ""  # The operator, as a format string.
    formulas: Mapping[str, Formula] = field(default_factory=dict)  # By the kind of the last operand's dtype.
    scalar_formulas: Mapping[str, Formula] = field(default_factory=dict)  # Where scalars differ from arrays.
    faults: str = "fc"  # The kinds for which NumPy may warn.
    cost: int = 1
    doubles_only: str = ""  # The kinds whose formula for arrays is one of vector_maths.py.

    @property
    def name(self) -> str:
        return str(self.function.__name__)

    def formula(self, inputs: tuple[DType, ...], is_scalar: bool) -> Formula | None:
        kind = inputs[-1].kind
        if kind in self.doubles_only and inputs[-1].char in "fF" and not (is_scalar and kind == "f"):
            return None
        return (self.scalar_formulas.get(kind) if is_scalar else None) or self.formulas.get(kind)

    def inner_loop(self, inputs: tuple[DType, ...], output: DType) -> tuple[int, int] | None:
        """The addresses of NumPy's loop for these types and of its data."""
        return find_inner_loop(self.function, f"{''.join(dtype.char for dtype in inputs)}->{output.char}")


@cache
def find_inner_loop(ufunc: Any, signature: str) -> tuple[int, int] | None:
    types = getattr(ufunc, "types", ())
    found = native.inner_loop(ufunc, types.index(signature)) if signature in types else None
    return found if found and found[0] else None


TABLE: dict[Any, Elementwise] = {}


def _by_kind(formulas: Mapping[str, Formula]) -> dict[str, Formula]:
    return {kind: formula for kinds, formula in formulas.items() for kind in kinds}


def define(
    function: Any,
    symbol: str = "",
    *,
    scalar: Mapping[str, Formula] | None = None,
    faults: str = "fc",
    cost: int = 1,
    doubles_only: str = "",
    **formulas: Formula,
) -> Elementwise:
    """Each keyword names dtype kinds: b(ool), i(nt), u(nsigned), f(loat), c(omplex)."""
    TABLE[function] = Elementwise(
        function, symbol, _by_kind(formulas), _by_kind(scalar or {}), faults, cost, doubles_only
    )
    return TABLE[function]


def lookup(ufunc: np.ufunc) -> Elementwise:
    return TABLE.get(ufunc) or define(ufunc, cost=100)


def _same(value: Element) -> Element:
    return value


def calling(name: str) -> Formula:
    return lambda first, *others: first.apply(name, *others)


def _constant(value: bool) -> Formula:
    return lambda a: a.equals(a) if value else ~a.equals(a)


def _warning_on_overflow(operation: str) -> dict[str, Formula]:
    def formula(a: Lanes, b: Lanes) -> Any:
        a.overflows(operation, b).report(Fault.OVER)
        return getattr(operator, operation)(a, b)

    return {"iu": formula}


def _negate_scalar(a: Lanes) -> Lanes:
    a.like(0).overflows("sub", a).report(Fault.OVER)
    return -a


def _absolute_scalar(a: Lanes) -> Lanes:
    a.like(0).overflows("sub", a).report(Fault.OVER)
    return (a < 0).select(-a, a)


def _floor_divmod(a: Lanes, b: Lanes, *, overflow_warns: bool) -> tuple[Lanes, Lanes]:
    by_zero = b.equals(0)
    by_zero.report(Fault.DIVIDE)
    if a.dtype.kind == "u":
        quotient, remainder = a.divide_toward_zero(by_zero.select(b.like(1), b))
    else:
        overflow = a.equals(np.iinfo(a.dtype).min) & b.equals(-1)
        if overflow_warns:
            overflow.report(Fault.OVER)
        quotient, remainder = a.divide_toward_zero((by_zero | overflow).select(b.like(1), b))
        rounded_up = ~remainder.equals(0) & ((remainder ^ b) < 0)
        quotient, remainder = rounded_up.select(quotient - 1, quotient), rounded_up.select(remainder + b, remainder)
    return by_zero.select(quotient.like(0), quotient), remainder


def _float_remainder(a: Lanes, b: Lanes) -> Lanes:
    """It has the divisor's sign."""
    rest = a.apply("fmod", b)
    is_opposite = ((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0))
    return (rest + is_opposite.select(b, 0)).apply("copysign", b)


def _exponential(a: Complex) -> Complex:
    return Complex(*a.real.call_library("cexp", a.imag))


def _divide_complex(a: Complex, b: Complex) -> Complex:
    """Smith's method, with the operands of each case chosen first so that the other case cannot fault."""
    b.is_nan().report(Fault.INVALID)  # NumPy's comparison of the parts signals.
    real_larger = b.real.apply("fabs") >= b.imag.apply("fabs")
    large, small = real_larger.select(b.real, b.imag), real_larger.select(b.imag, b.real)
    by_zero = large.equals(0) & real_larger
    ratio = small / by_zero.select(large.like(1), large)
    scale = large.like(1) / by_zero.select(large.like(1), large + small * ratio)
    first, second = real_larger.select(a.real, a.imag), real_larger.select(a.imag, a.real)
    tilted_first, tilted_second = (by_zero.select(part.like(0), part) * ratio for part in (first, second))
    imag = real_larger.select(second, tilted_first) - real_larger.select(tilted_first, second)
    one_or_zero = by_zero.select(large.like(0), 1)
    return Complex((first + tilted_second) * scale / one_or_zero, imag * scale / one_or_zero)


def _shift_count(b: Lanes) -> tuple[Lanes, Lanes]:
    bits = 8 * b.dtype.itemsize
    fits = (b >= 0) & (b < bits)
    return fits, fits.select(b, bits - 1)


def _shift_left(a: Lanes, b: Lanes) -> Lanes:
    fits, count = _shift_count(b)
    return fits.select(a << count, 0)


def _shift_right(a: Lanes, b: Lanes) -> Lanes:
    fits, count = _shift_count(b)
    return a >> count if a.dtype.kind == "i" else fits.select(a >> count, 0)


def _sign(a: Lanes) -> Lanes:
    return (a > 0).select(a.like(1), (a < 0).select(a.like(-1), a.equals(0).select(a.like(0), a)))


def _comparison(ufunc: np.ufunc, symbol: str, formula: Formula, *, is_equality: bool = False) -> Elementwise:
    def integers(a: Lanes, b: Lanes) -> Any:
        if a.dtype.kind == b.dtype.kind:
            return formula(a, b)
        negative = (a if a.dtype.kind == "i" else b) < 0  # int64 against uint64
        outcome = bool(ufunc(-1, 0) if a.dtype.kind == "i" else ufunc(0, -1))
        return negative.select(negative.like(outcome), formula(a.view(DTYPES["L"]), b.view(DTYPES["L"])))

    inexact: dict[str, Any] = {"bfc" if is_equality else "bf": formula}
    return define(ufunc, f"{{}} {symbol} {{}}", faults="" if is_equality else "c", iu=integers, **inexact)


def _logical(ufunc: np.ufunc, combine: Formula) -> Elementwise:
    return define(ufunc, faults="", biufc=lambda *operands: combine(*map(truth, operands)))


ADD = define(np.add, "{} + {}", b=operator.or_, iufc=operator.add, scalar=_warning_on_overflow("add"))
SUBTRACT = define(np.subtract, "{} - {}", iufc=operator.sub, scalar=_warning_on_overflow("sub"))
MULTIPLY = define(
    np.multiply,
    "{} * {}",
    b=operator.and_,
    iuf=operator.mul,
    c=Complex.times_fused,
    scalar={"c": operator.mul, **_warning_on_overflow("mul")},
)
DIVIDE = define(np.divide, "{} / {}", cost=6, f=operator.truediv, c=_divide_complex)
FLOOR_DIVIDE = define(
    np.floor_divide, "{} // {}", faults="iuf", cost=20, iu=lambda a, b: _floor_divmod(a, b, overflow_warns=True)[0]
)
REMAINDER = define(
    np.remainder,
    "{} % {}",
    faults="iuf",
    cost=20,
    doubles_only="f",
    iu=lambda a, b: _floor_divmod(a, b, overflow_warns=False)[1],
    f=_float_remainder,
)
POWER = define(np.power, "{} ** {}", cost=40, scalar={"f": calling("pow")})
NEGATIVE = define(np.negative, "-{}", faults="", iufc=operator.neg, scalar={"iu": _negate_scalar})
POSITIVE = define(np.positive, "+{}", faults="", iufc=_same)
ABSOLUTE = define(
    np.absolute,
    "abs({})",
    faults="c",
    bu=_same,
    i=lambda a: (a < 0).select(-a, a),
    f=calling("fabs"),
    scalar={"i": _absolute_scalar, "c": lambda a: a.real.apply("hypot", a.imag)},
)
SQUARE = define(np.square, iuf=lambda a: a * a, c=lambda a: a.times_fused(a))
SQRT = define(np.sqrt, cost=8, f=calling("sqrt"))
RECIPROCAL = define(np.reciprocal, cost=6, f=lambda a: a.like(1) / a)
define(np.conjugate, faults="", iuf=_same, c=lambda a: Complex(a.real, -a.imag))
define(np.sign, faults="c", u=lambda a: (a > 0).astype(a.dtype), fi=_sign)
define(np.fabs, faults="", f=calling("fabs"))
define(np.copysign, faults="", f=calling("copysign"))
define(np.signbit, faults="", f=lambda a: a.view(np.dtype(f"i{a.dtype.itemsize}")) < 0)

_ufunc: np.ufunc
for _ufunc in (np.floor, np.ceil, np.trunc, np.rint):
    define(_ufunc, faults="", biu=_same, f=calling(_ufunc.__name__))
for _ufunc in (np.deg2rad, np.radians):
    define(_ufunc, f=lambda a: a * float(a.dtype.type(np.pi) / a.dtype.type(180)))
for _ufunc in (np.rad2deg, np.degrees):
    define(_ufunc, f=lambda a: a * float(a.dtype.type(180) / a.dtype.type(np.pi)))

# For one number the C library is quicker than NumPy's vector loop.
for _name in (
    "exp2", "expm1", "log", "log2", "log10", "log1p", "tan", "sinh", "cosh", "tanh", "cbrt",
    "arcsin", "arccos", "arctan", "arctan2", "arcsinh", "arccosh", "arctanh",
):  # fmt: skip
    define(getattr(np, _name), cost=30, scalar={"f": calling(_name.replace("arc", "a"))})
define(np.exp, cost=30, doubles_only="c", scalar={"f": calling("exp")}, c=_exponential)
define(np.hypot, cost=15, doubles_only="f", f=calling("hypot"))
define(np.fmod, faults="iuf", cost=15, doubles_only="f", f=calling("fmod"))
define(np.sin, cost=20, doubles_only="f", f=calling("sin"))
define(np.cos, cost=20, doubles_only="f", f=calling("cos"))

MAXIMUM = define(
    np.maximum, faults="c", biu=lambda a, b: (a > b).select(a, b), f=lambda a, b: ((a > b) | a.is_nan()).select(a, b)
)
MINIMUM = define(
    np.minimum, faults="c", biu=lambda a, b: (a < b).select(a, b), f=lambda a, b: ((a < b) | a.is_nan()).select(a, b)
)
define(np.fmax, faults="c", biu=MAXIMUM.formulas["i"], f=lambda a, b: ((a > b) | b.is_nan()).select(a, b))
define(np.fmin, faults="c", biu=MINIMUM.formulas["i"], f=lambda a, b: ((a < b) | b.is_nan()).select(a, b))

BITWISE_AND = define(np.bitwise_and, "{} & {}", biu=operator.and_)
BITWISE_OR = define(np.bitwise_or, "{} | {}", biu=operator.or_)
BITWISE_XOR = define(np.bitwise_xor, "{} ^ {}", biu=operator.xor)
INVERT = define(np.invert, "~{}", biu=operator.invert)
LEFT_SHIFT = define(np.left_shift, "{} << {}", iu=_shift_left)
RIGHT_SHIFT = define(np.right_shift, "{} >> {}", iu=_shift_right)

LESS = _comparison(np.less, "<", operator.lt)
LESS_EQUAL = _comparison(np.less_equal, "<=", operator.le)
GREATER = _comparison(np.greater, ">", operator.gt)
GREATER_EQUAL = _comparison(np.greater_equal, ">=", operator.ge)
EQUAL = _comparison(np.equal, "==", lambda a, b: a.equals(b), is_equality=True)
NOT_EQUAL = _comparison(np.not_equal, "!=", lambda a, b: ~a.equals(b), is_equality=True)

LOGICAL_AND = _logical(np.logical_and, operator.and_)
LOGICAL_OR = _logical(np.logical_or, operator.or_)
_logical(np.logical_xor, operator.xor)
_logical(np.logical_not, operator.invert)

ISNAN = define(np.isnan, faults="", biu=_constant(False), fc=lambda a: a.is_nan())
define(np.isinf, faults="", biu=_constant(False), fc=lambda a: a.is_infinite())
ISFINITE = define(np.isfinite, faults="", biu=_constant(True), fc=lambda a: ~(a.is_nan() | a.is_infinite()))

WHERE = define(np.where, "{1} if {0} else {2}", faults="", biufc=select)
NOT = define(operator.not_, "not {}", faults="", b=operator.invert)
REAL_PART = define(np.real, "{}.real", faults="", c=lambda a: a.real)
IMAG_PART = define(np.imag, "{}.imag", faults="", c=lambda a: a.imag)
MAKE_COMPLEX = define(complex, "complex({}, {})", faults="", f=Complex)


def convert(element: Element, source: DType, target: DType) -> Element:
    """NumPy's cast. From complex to real it is never asked for, because NumPy warns."""
    if target.kind == "b":
        return truth(element)
    if target.kind == "c":
        part = np.finfo(target).dtype
        if isinstance(element, Complex):
            return Complex(element.real.astype(part), element.imag.astype(part))
        real = element.astype(part)
        return Complex(real, real.like(0))
    assert not isinstance(element, Complex)
    if source.kind == "f" and target.kind in "iu":
        # Out of range the result depends on the machine and the loop, so NumPy has to make it.
        limits, whole = np.iinfo(target), element.apply("trunc")
        fits = (whole >= float(limits.min)) & (whole < float(limits.max + 1))
        (~fits).report(Fault.RAISES)
        element = fits.select(element, 0)
    return element.astype(target)


def conversion_exits(source: DType, target: DType) -> bool:
    return source.kind == "f" and target.kind in "iu"


def conversion_faults(source: DType, target: DType) -> bool:
    narrows = source.char in "dD" and target.char in "fF"
    return narrows or conversion_exits(source, target)
