"""NumPy functions that are short programs over other ops, and so fuse with their neighbours."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from sot.ir import sizes
from sot.ir.builder import Builder
from sot.ir.graph import ALL_FAULTS, Operand, Value
from sot.ir.types import DTYPES
from sot.ops import numbers
from sot.ops.arguments import (
    as_axis,
    as_dtype,
    as_size,
    is_integer,
    is_number,
    is_python_number,
    need_array,
    need_flag,
    need_operand,
    shape_of,
)
from sot.ops.casts import cast, element_of, to_python
from sot.ops.creation import as_array, as_operand, count
from sot.ops.idioms import fortran_or_c, laid_out, owned_like, with_rank
from sot.ops.indexing import item_at
from sot.ops.layout import copy_order
from sot.ops.primitives import dtype_of
from sot.ops.quirks import CLIP_KEEPS_SIGN_OF_ZERO
from sot.ops.reductions import all_, mean, sum_
from sot.ops.registry import NotNative, implements
from sot.ops.ufuncs import apply, apply_operator, common_dtype, where

_LINSPACE_EXAMPLE = np.linspace(0, 1, 2)
_LONGEST_RANGE = 2.0**31
_MOST_DECIMALS = 22  # Up to here a power of ten is exact.
_MOST_COEFFICIENTS = 32


def _are_doubles(bounds: tuple[Any, ...]) -> bool:
    """Ints among them must be so small that subtracting them as floats is exact."""
    others = [each for each in bounds if dtype_of(each).char != "d"]
    return len(others) < len(bounds) and all(type(each) is int and abs(each) < 2**52 for each in others)


def _arange_of_floats(g: Builder, start: Any, stop: Any, step: Any) -> Value:
    """NumPy takes the distance between the first two elements for the step."""
    is_known = all(isinstance(each, float) for each in (start, stop, step))
    if g.host.failed_guesses() or (is_known and not (step and 0 < (stop - start) / step < _LONGEST_RANGE)):
        raise NotNative("the range is empty or huge")
    with g.muting(ALL_FAULTS):
        steps, second = apply(g, np.divide, apply(g, np.subtract, stop, start), step), apply(g, np.add, start, step)
        for relation, *operands in ((np.greater, steps, 0.0), (np.less, steps, _LONGEST_RANGE), (np.isfinite, second)):
            g.check(apply(g, relation, *operands), "the range is empty or huge", speculative=True)
        length = math.ceil((stop - start) / step) if is_known else to_python(g, apply(g, np.ceil, steps), int)
        index = count(g, as_size(g, length))
        values = apply(g, np.add, apply(g, np.multiply, index, apply(g, np.subtract, second, start)), start)
        return where(g, apply(g, np.equal, index, 0), start, where(g, apply(g, np.equal, index, 1), second, values))


@implements(np.arange)
def arange(g: Builder, *bounds: Any, dtype: Any = None) -> Operand:
    if len(bounds) == 3 and all(map(is_number, bounds)) and _are_doubles(bounds) and dtype is None:
        return _arange_of_floats(g, *(numbers.to_float(g, each) for each in bounds))
    if not 1 <= len(bounds) <= 3 or not all(is_integer(each) and is_python_number(each) for each in bounds):
        raise NotNative("arange is native for Python ints")
    given = [as_size(g, each) for each in bounds]
    start, stop = given[:2] if len(given) > 1 else (0, given[0])
    step = g.constant(given[2], "the step of arange") if len(given) == 3 else 1
    wanted = as_dtype(dtype, DTYPES["l"])
    if (
        step == 0
        or wanted.char not in "ld"
        or not all(g.can_assume(2**52 + sign * each) for each in given for sign in (1, -1))
    ):
        raise NotNative("arange may round or overflow")
    distance = g.maximum(stop - start if step > 0 else start - stop, 0)
    values = count(g, (distance + abs(step) - 1) // abs(step))
    values = values if step == 1 else apply(g, np.multiply, values, step)
    return cast(g, values if start == 0 else apply(g, np.add, values, start), wanted)


@implements(np.clip)
def clip(g: Builder, a: Any, a_min: Any, a_max: Any) -> Value:
    result = as_array(g, a)
    limits = [(ufunc, limit) for ufunc, limit in ((np.maximum, a_min), (np.minimum, a_max)) if limit is not None]
    if not limits:
        raise NotNative("clip needs a limit")
    dtype = common_dtype(result, *(need_operand(limit) for _, limit in limits))
    if dtype.kind == "c":
        raise NotNative("complex numbers are clipped by NumPy")
    clipped = cast(g, result, dtype)
    keeps_sign_of_zero = (
        CLIP_KEEPS_SIGN_OF_ZERO and len(limits) == 2 and not any(shape_of(need_operand(limit)) for _, limit in limits)
    )
    for ufunc, limit in limits:
        clipped = apply(g, ufunc, limit, clipped) if keeps_sign_of_zero else apply(g, ufunc, clipped, limit)
    assert isinstance(clipped, Value)
    return clipped


@implements("clip")
def clip_method(g: Builder, a: Any, min: Any = None, max: Any = None) -> Value:
    return clip(g, a, min, max)


@implements(np.linspace)
def linspace(g: Builder, start: Any, stop: Any, num: Any = 50, endpoint: Any = True, *, dtype: Any = None) -> Value:
    double = DTYPES["d"]
    if not (is_number(start) and is_number(stop)) or common_dtype(start, stop, 1.0) != double:
        raise NotNative("linspace is native between two numbers, in double precision")
    wanted, length, has_end = as_dtype(dtype, double), as_size(g, num), need_flag(endpoint)
    if wanted != double or sizes.estimate(length) < 2:
        raise NotNative("linspace converts its result, or has no step")
    g.require(length - 2, "linspace has no step")
    first, last = cast(g, start, double), cast(g, stop, double)
    distance = apply(g, np.subtract, last, first)
    step = apply(g, np.divide, distance, length - has_end)
    g.check(apply(g, np.equal, apply(g, np.equal, step, 0), apply(g, np.equal, distance, 0)), "the step underflows")
    index = count(g, length)
    values = apply(g, np.add, apply(g, np.multiply, index, step), first)
    if has_end:
        values = where(g, apply(g, np.equal, index, length - 1), last, values)
    return owned_like(g, values, _LINSPACE_EXAMPLE)


@implements(np.round, np.around, "round")
def round_(g: Builder, a: Any, decimals: Any = 0) -> Value:
    source, places = as_operand(g, a), g.constant(as_size(g, decimals), "the number of decimals")
    if dtype_of(source).kind != "f" or abs(places) > _MOST_DECIMALS:
        raise NotNative("round is native for real floats")
    if not places:
        return apply(g, np.rint, source)
    there, back = (np.multiply, np.divide) if places > 0 else (np.divide, np.multiply)
    scale = float(10 ** abs(places))
    rounded = apply(g, back, apply(g, np.rint, apply(g, there, source, scale)), scale)
    return laid_out(g, rounded, fortran_or_c(need_array(source))) if shape_of(source) else rounded


@implements(np.nan_to_num)
def nan_to_num(g: Builder, x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Operand:
    source = result = as_array(g, x)
    kind = source.array
    given = [each for each in (nan, posinf, neginf) if each is not None]
    if (
        kind.dtype.kind == "c"
        or nan is None
        or not all(is_number(each) and dtype_of(each).kind != "c" for each in given)
    ):
        raise NotNative("nan_to_num is native for real numbers")
    if kind.dtype.kind == "f":
        limits = np.finfo(kind.dtype)
        for is_replaced, replacement in (
            (apply(g, np.isnan, source), nan),
            (apply(g, np.equal, source, np.inf), limits.max if posinf is None else posinf),
            (apply(g, np.equal, source, -np.inf), limits.min if neginf is None else neginf),
        ):
            result = where(g, is_replaced, cast(g, replacement, kind.dtype), result)
    return laid_out(g, result, copy_order(kind, "K", kind.rank)) if kind.rank else element_of(g, result)


@implements(np.average)
def average(g: Builder, a: Any, axis: Any = None, weights: Any = None, *, keepdims: Any = False) -> Operand:
    values = as_array(g, a)
    kind = values.array
    if weights is None:
        if not g.can_assume(kind.size - 1):
            raise NotNative("NumPy divides by the size of the result")
        return mean(g, values, axis, keepdims=keepdims)
    factors, shape = as_array(g, weights), kind.shape
    along = as_axis(g, axis, kind.rank) if factors.array.rank == 1 and kind.rank > 1 else None
    shape = shape if along is None else (shape[along],)
    if factors.array.rank != len(shape):
        raise NotNative("the weights do not match the array")
    for size, wanted in zip(factors.array.shape, shape, strict=True):
        g.require_equal(size, wanted, "the weights do not match the array")
    if along is not None:
        factors = with_rank(g, factors, kind.rank, trailing=kind.rank - 1 - along)
    dtype = common_dtype(values, factors, *[np.float64(0)] * (kind.dtype.kind in "iub"))
    scale = sum_(g, factors, axis, dtype, keepdims=keepdims)
    is_usable = apply(g, np.not_equal, scale, 0)
    g.check(all_(g, is_usable) if shape_of(is_usable) else is_usable, "the weights sum to zero")
    weighted = apply(g, np.multiply, cast(g, values, dtype), cast(g, factors, dtype))
    return apply_operator(g, operator.truediv, sum_(g, weighted, axis, keepdims=keepdims), scale)


@implements(np.polyval)
def polyval(g: Builder, p: Any, x: Any) -> Operand:
    coefficients, point = as_array(g, p), as_array(g, x)
    if coefficients.array.rank != 1 or not 0 < sizes.estimate(coefficients.array.size) <= _MOST_COEFFICIENTS:
        raise NotNative("polyval is native for a few coefficients")
    total: Operand = point.array.dtype.type(0)
    for index in range(g.constant(coefficients.array.size, "the degree of a polynomial")):
        scaled = apply(g, np.multiply, total, point)
        total = apply_operator(g, operator.add, scaled, item_at(g, coefficients, index))
    return total


@implements(np.select)
def select(g: Builder, condlist: Any, choicelist: Any, default: Any = 0) -> Value:
    is_paired = all(type(each) in (list, tuple) for each in (condlist, choicelist)) and len(condlist) == len(choicelist)
    if not (
        is_paired and condlist and all(shape_of(need_array(each)) and dtype_of(each).kind == "b" for each in condlist)
    ):
        raise NotNative("select is native for arrays of flags")
    given = [need_operand(each) for each in (*choicelist, default)]
    *choices, result = (cast(g, each, common_dtype(*given)) for each in given)
    for condition, choice in reversed(list(zip(condlist, choices, strict=True))):
        result = where(g, condition, choice, result)
    return laid_out(g, result, range(len(shape_of(result))))
