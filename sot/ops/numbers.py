"""Python's own numbers: unbounded ints, and floats that raise instead of warning.

Wherever Python would raise or leave 64 bits, the graph exits and CPython does the step.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sot.ir import sizes
from sot.ir.builder import Builder
from sot.ir.graph import Compare, Operand, Value, is_array, type_of
from sot.ir.sizes import INT64_MAX, INT64_MIN, Expr, Size
from sot.ir.types import DTYPES, SCALAR_TYPES
from sot.ops import elementwise as ew
from sot.ops.arguments import as_size, is_constant, is_number, is_python_number, need_operand
from sot.ops.casts import element_of, require_exact_as_float, to_python, truth
from sot.ops.primitives import CheckedArithmetic, Map, Semantics, dtype_of
from sot.ops.registry import NotNative, implements
from sot.ops.ufuncs import OPERATORS

_MAX_TERMS = 8
_BY_ZERO = "division by zero"
_INT = DTYPES["l"]

# left <op> right as (sign of the difference, offset, relation to zero)
_SIZE_COMPARISONS = {
    operator.ge: (1, 0, ">="), operator.gt: (1, 1, ">="), operator.le: (-1, 0, ">="), operator.lt: (-1, 1, ">="),
    operator.eq: (1, 0, "=="), operator.ne: (1, 0, "!="),
}  # fmt: skip


def emit(
    g: Builder,
    function: ew.Elementwise,
    operands: Sequence[Operand],
    work_in: type,
    result: type,
    may_raise: bool = False,
) -> Value:
    op = Map(function, (np.dtype(work_in),) * len(operands), Semantics.PYTHON, may_raise=may_raise)
    return g.value(op, operands, SCALAR_TYPES[result])


def _emit_int(g: Builder, function: ew.Elementwise, operands: Sequence[Size], low: int, high: int) -> Expr:
    return g.integer(Map(function, (_INT,) * len(operands), Semantics.PYTHON), operands, low, high)


def negate(g: Builder, condition: Value | bool) -> Value | bool:
    if isinstance(condition, bool):
        return not condition
    node = condition.node
    if node and isinstance(node.op, Compare):
        left: Any = node.operands[0]
        right: Any = node.operands[1]
        if node.op.relation != ">=":
            return g.compare(left, "!=" if node.op.relation == "==" else "==", right)
        if sizes.fits_int64(left + 1):
            return g.compare(right, ">=", left + 1)
    return emit(g, ew.NOT, [condition], bool, bool)


def can_choose_among(values: Sequence[Any]) -> bool:
    """Whether they are scalars of one type that native code can hold."""
    is_held = all(is_number(each) and (type(each) is not int or sizes.fits_int64(each)) for each in values)
    return is_held and len(set(map(type_of, values))) == 1


def choose(g: Builder, condition: Value | bool, if_true: Operand, if_false: Operand) -> Operand:
    """Between two scalars of one type."""
    if isinstance(condition, bool):
        return if_true if condition else if_false
    dtype = dtype_of(if_true)
    op = Map(ew.WHERE, (DTYPES["?"], dtype, dtype), Semantics.PYTHON)
    return g.value(op, [condition, if_true, if_false], type_of(if_true)).operand


def _checked(g: Builder, operation: str, left: Size, right: Size) -> Size:
    exact: Size = getattr(operator, operation)(left, right)
    if sizes.fits_int64(exact) and len(list(sizes.terms(exact))) <= _MAX_TERMS:
        return exact
    low, high = sizes.interval(exact)
    if low > INT64_MAX or high < INT64_MIN:
        raise NotNative("an integer does not fit 64 bits")
    # A multiple stops short of the limits, which often proves that adding a little to it is safe.
    unit = math.gcd(*(factor for _, factor in sizes.terms(exact)))
    low, high = max(low, -(-INT64_MIN // unit * unit)), min(high, INT64_MAX // unit * unit)
    result = g.integer(CheckedArithmetic(operation), [left, right], low, high)
    symbol = next(sizes.atoms(result))
    symbol.lower_bounds = symbol.upper_bounds = (exact,)
    symbol.estimate = sizes.estimate(exact)
    return result


def _compare_sizes(g: Builder, function: Any, left: Size, right: Size) -> Value | bool:
    sign, offset, relation = _SIZE_COMPARISONS[function]
    larger, smaller = (left, right)[::sign]
    if sizes.fits_int64(smaller + offset):
        return g.compare(larger, relation, smaller + offset)
    if sizes.fits_int64(larger - offset):
        return g.compare(larger - offset, relation, smaller)
    return negate(g, g.compare(smaller, ">=", larger))


def _divide_ints(g: Builder, function: Any, left: Size, right: Size) -> Size:
    if isinstance(right, int) and right > 0:
        if function is operator.floordiv:
            return left // right
        if right & (right - 1) == 0:
            return _emit_int(g, ew.BITWISE_AND, [left, right - 1], 0, right - 1)
    is_positive = g.can_assume(right - 1)
    if not is_positive:
        g.check(g.compare(right, "!=", 0), _BY_ZERO)
        g.check(g.compare(left, "!=", INT64_MIN), "an integer does not fit 64 bits")
    if function is operator.floordiv:
        low, high = sizes.interval(left)
        reach = max(-low, high)
        return _emit_int(g, ew.FLOOR_DIVIDE, [left, right], 0 if is_positive and low >= 0 else -reach, reach)
    low, high = sizes.interval(right)
    result = _emit_int(g, ew.REMAINDER, [left, right], 0 if is_positive else min(low + 1, 0), max(high - 1, 0))
    if is_positive:
        next(sizes.atoms(result)).upper_bounds = (right - 1,)
    return result


def _combine_bits(g: Builder, function: Any, left: Size, right: Size) -> Size:
    bounds = [sizes.interval(left), sizes.interval(right)]
    natural = [high for low, high in bounds if low >= 0]
    if function is operator.and_ and natural:
        return _emit_int(g, ew.BITWISE_AND, [left, right], 0, min(natural))
    low, high = (0, 2 ** max(natural).bit_length() - 1) if len(natural) == 2 else (INT64_MIN, INT64_MAX)
    return _emit_int(g, OPERATORS[function], [left, right], low, high)


def _shift(g: Builder, function: Any, left: Size, right: Size) -> Size:
    g.require(right, "the shift is negative")
    if function is operator.rshift:
        if isinstance(right, int) and right < 63:
            return left // (1 << right)
        low, high = sizes.interval(left)
        return _emit_int(g, ew.RIGHT_SHIFT, [left, right], min(low, 0), max(high, 0))
    g.require(62 - right, "an integer does not fit 64 bits")
    factor = 2**right if isinstance(right, int) else _emit_int(g, ew.LEFT_SHIFT, [1, right], 1, 2**62)
    return _checked(g, "mul", left, factor)


def _int_power(g: Builder, base: Size, exponent: Size) -> Operand:
    if base == 2 and g.can_assume(exponent):
        return _shift(g, operator.lshift, 1, exponent)
    if not (isinstance(exponent, int) and exponent <= 8):
        raise NotNative("the power of an integer")
    if exponent < 0:
        return _on_floats(g, operator.pow, [base, exponent])
    result: Size = 1
    for _ in range(exponent):
        result = _checked(g, "mul", result, base)
    return result


def _on_ints(g: Builder, function: Any, operands: list[Size]) -> Operand:
    left, right = operands[0], operands[-1]
    if function in _SIZE_COMPARISONS:
        return _compare_sizes(g, function, left, right)
    if function in (operator.add, operator.sub, operator.mul):
        return _checked(g, function.__name__, left, right)
    if function in (operator.floordiv, operator.mod):
        return _divide_ints(g, function, left, right)
    if function in (operator.and_, operator.or_, operator.xor):
        return _combine_bits(g, function, left, right)
    if function in (operator.lshift, operator.rshift):
        return _shift(g, function, left, right)
    if function is operator.truediv:
        require_exact_as_float(g, left)
        require_exact_as_float(g, right)
        return _on_floats(g, function, [left, right])
    if function is operator.pow:
        return _int_power(g, left, right)
    if function is operator.invert:
        return -left - 1
    if function is operator.pos or (function is operator.abs and g.knows(left)):
        return left
    negated = _checked(g, "sub", 0, left)
    return negated if function is operator.neg else sizes.maximum(left, negated)


def _emit_finite(
    g: Builder, function: ew.Elementwise, operands: Sequence[Operand], work_in: type = float, cls: type = float
) -> Value:
    """Python raises where a finite input overflows, and where a number turns into NaN."""
    result = emit(g, function, operands, work_in, cls, may_raise=True)
    is_fine: Operand = emit(g, ew.ISFINITE, [result], cls, bool)
    # Python versions differ in how complex NaNs pass through, so CPython handles those.
    for operand in dict.fromkeys(operands if work_in is float else ()):
        if isinstance(operand, Value):
            is_fine = emit(g, ew.BITWISE_OR, [is_fine, emit(g, ew.ISNAN, [operand], float, bool)], bool, bool)
    g.check(is_fine, "the result is out of range")
    return result


def _on_floats(g: Builder, function: Any, operands: list[Operand]) -> Operand:
    elementwise = OPERATORS[function]
    if function in _SIZE_COMPARISONS:
        for operand in operands:
            require_exact_as_float(g, operand)
        return emit(g, elementwise, operands, float, bool)
    if "f" not in elementwise.formulas and not elementwise.inner_loop((DTYPES["d"],) * 2, DTYPES["d"]):
        raise NotNative("floats have no such operator")
    if function in (operator.truediv, operator.floordiv, operator.mod):
        g.check(truth(g, operands[1]), _BY_ZERO)
    if function is not operator.pow:
        return emit(g, elementwise, operands, float, float)
    base = to_python(g, operands[0], float)
    if is_constant(operands[1]) and operands[1] == 2:
        return _emit_finite(g, ew.MULTIPLY, [base, base])
    return _emit_finite(g, _MATH[math.pow], [base, operands[1]])


def _on_complex(g: Builder, function: Any, operands: list[Operand]) -> Operand:
    if function in (operator.eq, operator.ne):
        for operand in operands:
            require_exact_as_float(g, operand)
        return emit(g, OPERATORS[function], operands, complex, bool)
    if function is operator.abs:
        return _emit_finite(g, ew.ABSOLUTE, operands, complex, float)
    if function is operator.pow and is_constant(operands[1]) and operands[1] == 2:
        function, operands = operator.mul, [operands[0]] * 2
    if function not in (operator.add, operator.sub, operator.mul, operator.truediv, operator.neg, operator.pos):
        raise NotNative("this complex operator")
    return _emit_finite(g, OPERATORS[function], operands, complex, complex)


def apply_operator(g: Builder, function: Any, *operands: Operand) -> Operand:
    kinds = {dtype_of(operand).kind for operand in operands}
    if any(type(operand) is int and not sizes.fits_int64(operand) for operand in operands):
        raise NotNative("an integer does not fit 64 bits")
    if "c" in kinds:
        return _on_complex(g, function, list(operands))
    if "f" in kinds:
        return _on_floats(g, function, list(operands))
    if kinds == {"b"} and function in (operator.and_, operator.or_, operator.xor):
        return emit(g, OPERATORS[function], operands, bool, bool)
    if kinds == {"b"} and function is operator.invert:
        raise NotNative("~ on a bool is deprecated")
    return _on_ints(g, function, [as_size(g, operand) for operand in operands])


def _real_number(g: Builder, candidate: Any) -> Operand:
    number = element_of(g, need_operand(candidate))
    if is_array(number) or dtype_of(number).kind == "c":
        raise NotNative("a real number is needed")
    return number


@implements(float)
def to_float(g: Builder, x: Any, /) -> Operand:
    return to_python(g, _real_number(g, x), float)


@implements(int)
def to_int(g: Builder, x: Any, /) -> Operand:
    return to_python(g, _real_number(g, x), int)


@implements(complex)
def to_complex(g: Builder, *parts: Any) -> Operand:
    if len(parts) == 1 and is_number(parts[0]):
        return to_python(g, parts[0], complex)
    if len(parts) != 2:
        raise NotNative("complex takes a number or two parts")
    return emit(g, ew.MAKE_COMPLEX, [to_float(g, part) for part in parts], float, complex)


@implements(operator.index)
def index(g: Builder, a: Any, /) -> Size:
    return as_size(g, a)


def _rounding(function: Callable[..., Any], ufunc: np.ufunc) -> None:
    @implements(function)
    def rule(g: Builder, x: Any, /) -> Operand:
        if not is_number(x) or (not is_python_number(x) and (function is math.trunc or dtype_of(x).kind != "f")):
            raise NotNative("only floats and Python ints are rounded natively")
        is_whole = dtype_of(x).kind in "bi"
        return to_int(g, x if is_whole else emit(g, ew.lookup(ufunc), [_real_number(g, x)], float, float))


_rounding(round, np.rint)
_rounding(math.floor, np.floor)
_rounding(math.ceil, np.ceil)
_rounding(math.trunc, np.trunc)

_MATH: dict[Any, ew.Elementwise] = {}


def _math_function(name: str, arity: int, formula: ew.Formula, result: type = float, *, may_raise: bool = True) -> None:
    function = getattr(math, name)
    _MATH[function] = elementwise = ew.Elementwise(function, formulas={"f": formula}, cost=30)

    @implements(function)
    def rule(g: Builder, *arguments: Any) -> Operand:
        if len(arguments) != arity:
            raise NotNative(f"math.{name} takes {arity} arguments natively")
        operands = [to_float(g, argument) for argument in arguments]
        if name == "sqrt":
            g.check(emit(g, ew.LESS, [operands[0], 0.0], float, bool), "math domain error", truth=False)
        return _emit_finite(g, elementwise, operands) if may_raise else emit(g, elementwise, operands, float, result)


for _name in (
    "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sin", "cos", "tan", "sinh", "cosh", "asin", "acos",
    "acosh", "atanh",
):  # fmt: skip
    _math_function(_name, 1, ew.calling(_name))
for _name in ("pow", "fmod", "hypot"):
    _math_function(_name, 2, ew.calling(_name))
for _name in ("sqrt", "fabs", "tanh", "atan", "asinh", "cbrt", "erf", "erfc"):
    _math_function(_name, 1, ew.calling(_name), may_raise=False)
for _name in ("atan2", "copysign"):
    _math_function(_name, 2, ew.calling(_name), may_raise=False)
for _name in ("degrees", "radians", "isnan", "isinf", "isfinite"):
    _result = bool if _name.startswith("is") else float
    _math_function(_name, 1, ew.lookup(getattr(np, _name)).formulas["f"], _result, may_raise=False)
