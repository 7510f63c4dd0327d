"""Tests of closeness and equality."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from sot.ir import sizes
from sot.ir.builder import Builder
from sot.ir.graph import Fault, Operand, Value, is_array
from sot.ir.types import DTYPES, ArrayType
from sot.ops import numbers, ufuncs
from sot.ops.arguments import is_constant, is_number, is_python_number, need_flag, shape_of
from sot.ops.casts import cast, to_python, truth
from sot.ops.creation import as_array, as_operand, fill
from sot.ops.idioms import fortran_or_c, owned_like
from sot.ops.primitives import dtype_of
from sot.ops.reductions import all_
from sot.ops.registry import NotNative, implements
from sot.ops.shapes import imag
from sot.ops.ufuncs import apply, common_dtype

_ISCLOSE_EXAMPLE = np.isclose([0], [0])


def _operate(g: Builder, function: Any, *operands: Operand) -> Any:
    """Python numbers stay Python numbers, and so take on the precision of an array that they meet later."""
    return (numbers if all(map(is_python_number, operands)) else ufuncs).apply_operator(g, function, *operands)


def _all_true(g: Builder, flags: Value) -> Operand:
    return truth(g, all_(g, flags) if shape_of(flags) else flags)


def _or_both_nan(g: Builder, flags: Value, x: Operand, y: Operand, equal_nan: Any) -> Value:
    if not need_flag(equal_nan):
        return flags
    return apply(g, np.logical_or, flags, apply(g, np.logical_and, apply(g, np.isnan, x), apply(g, np.isnan, y)))


def _check_tolerance(g: Builder, tolerance: Any) -> None:
    if not is_number(tolerance) or dtype_of(tolerance).kind not in "if":
        raise NotNative("a tolerance is not a real number")
    if not is_constant(tolerance):
        g.check(apply(g, np.isfinite, tolerance), "NumPy warns of a tolerance that is not finite")
    elif not abs(tolerance) < sizes.INT64_MAX:
        raise NotNative("a tolerance is huge or not a number")


@implements(np.isclose)
def isclose(g: Builder, a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Value:
    x, y = as_operand(g, a), as_operand(g, b)
    if "c" in (dtype_of(x).kind, dtype_of(y).kind):
        raise NotNative("complex numbers are compared by NumPy")
    for tolerance in (rtol, atol):
        _check_tolerance(g, tolerance)
    y = to_python(g, y, float) if is_python_number(y) else cast(g, y, common_dtype(y, 1.0))
    with g.muting(Fault.INVALID):
        distance = _operate(g, operator.abs, _operate(g, operator.sub, x, y))
        allowed = _operate(g, operator.add, atol, _operate(g, operator.mul, rtol, _operate(g, operator.abs, y)))
        is_near = apply(g, np.logical_and, apply(g, np.less_equal, distance, allowed), apply(g, np.isfinite, y))
        is_close = apply(g, np.logical_or, is_near, _operate(g, operator.eq, x, y))
    result = _or_both_nan(g, is_close, x, y, equal_nan)
    return owned_like(g, result, _ISCLOSE_EXAMPLE) if shape_of(result) else result


@implements(np.allclose)
def allclose(g: Builder, a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Operand:
    return _all_true(g, isclose(g, a, b, rtol, atol, equal_nan))


@implements(np.array_equal)
def array_equal(g: Builder, a1: Any, a2: Any, equal_nan: Any = False) -> Operand:
    x, y = as_array(g, a1), as_array(g, a2)
    if x.array.rank != y.array.rank:
        return False
    matches = [g.decide_equal(*pair) for pair in zip(x.array.shape, y.array.shape, strict=True)]
    if None in matches:
        raise NotNative("the shapes may differ")
    return all(matches) and _all_true(g, _or_both_nan(g, apply(g, np.equal, x, y), x, y, equal_nan))


@implements(np.isreal)
def isreal(g: Builder, x: Any) -> Operand:
    if not (is_array(x) and x.array.rank):
        raise NotNative("isreal is native for arrays")
    if x.array.dtype.kind == "c":
        return apply(g, np.equal, imag(g, x), 0)
    return fill(g, ArrayType.dense(DTYPES["?"], x.array.shape, fortran_or_c(x)), True)
