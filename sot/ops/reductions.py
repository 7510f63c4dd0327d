"""Reductions along axes, and the statistics that are made of them."""

from __future__ import annotations

from typing import Any

import numpy as np

from sot.ir import sizes
from sot.ir.builder import Builder
from sot.ir.graph import Operand, Value
from sot.ir.sizes import Size
from sot.ir.types import DTYPES, SCALAR_TYPES, ArrayType, DType
from sot.ops import elementwise as ew
from sot.ops.arguments import as_axes, as_dtype, as_size, need_array, need_flag
from sot.ops.casts import cast
from sot.ops.creation import as_array
from sot.ops.layout import iteration_order
from sot.ops.primitives import Reduce, dtype_of
from sot.ops.registry import NotNative, implements
from sot.ops.ufuncs import apply

UNROLLED_REDUCTION = 4  # Back ends write out this many terms.

# The kinds of dtype in which each may be regrouped.
_REGROUPABLE = {
    np.add: "biufc", np.multiply: "biu", np.maximum: "biuf", np.minimum: "biuf", np.logical_and: "b",
    np.logical_or: "b", np.logical_xor: "b", np.bitwise_and: "biu", np.bitwise_or: "biu", np.bitwise_xor: "biu",
}  # fmt: skip


def identity(function: ew.Elementwise, dtype: DType) -> Any:
    if function.function.identity is not None:
        return np.array(function.function.identity).astype(dtype)[()]
    is_lowest = function is ew.MAXIMUM
    if dtype.kind in "iu":
        return dtype.type(np.iinfo(dtype).min if is_lowest else np.iinfo(dtype).max)
    return dtype.type(not is_lowest) if dtype.kind == "b" else dtype.type(-np.inf if is_lowest else np.inf)


def emit_reduce(g: Builder, op: Reduce, array: Value) -> Value:
    kind = array.array
    kept = [axis for axis in range(kind.rank) if op.keepdims or axis not in op.axes]
    shape: list[Size] = [1 if axis in op.axes else kind.shape[axis] for axis in kept]
    axes = kept if op.in_c_order else iteration_order([array], kind.rank)
    order = [kept.index(axis) for axis in axes if axis in kept]
    return g.value(op, [array], ArrayType.dense(op.dtype, shape, order) if kept else SCALAR_TYPES[op.dtype.type])


def reduce(
    g: Builder, ufunc: np.ufunc, /, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None, keepdims: Any = False
) -> Value:
    source = as_array(g, array)
    kind = source.array
    if ufunc not in _REGROUPABLE or not kind.rank or out is not None:
        raise NotNative(f"{ufunc.__name__} is not reduced natively")
    try:
        wanted = as_dtype(ufunc.reduce(np.zeros(1, kind.dtype), dtype=None if dtype is None else as_dtype(dtype)).dtype)
    except TypeError as error:
        raise NotNative(str(error)) from None
    axes = as_axes(g, axis, kind.rank)
    if not axes or wanted.kind not in _REGROUPABLE[ufunc]:
        raise NotNative("the order of this reduction matters")
    if ufunc.identity is None:
        for each in axes:
            g.require(kind.shape[each] - 1, "the reduction is empty")
    op = Reduce(ew.lookup(ufunc), tuple(sorted(axes)), wanted, need_flag(keepdims))
    return emit_reduce(g, op, need_array(cast(g, source, wanted)))


def _reduction_with_dtype(ufunc: np.ufunc, *names: Any) -> Any:
    @implements(*names)
    def rule(g: Builder, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Value:
        return reduce(g, ufunc, a, axis, dtype, keepdims=keepdims)

    return rule


def _reduction(ufunc: np.ufunc, *names: Any) -> Any:
    @implements(*names)
    def rule(g: Builder, a: Any, axis: Any = None, *, keepdims: Any = False) -> Value:
        return reduce(g, ufunc, a, axis, keepdims=keepdims)

    return rule


sum_ = _reduction_with_dtype(np.add, np.sum, "sum")
_reduction_with_dtype(np.multiply, np.prod, "prod")
_reduction(np.maximum, np.max, np.amax, "max")
_reduction(np.minimum, np.min, np.amin, "min")
_reduction(np.logical_or, np.any, "any")
all_ = _reduction(np.logical_and, np.all, "all")


def _averaged_count(g: Builder, array: Value, axis: Any, ddof: Size = 0) -> Size:
    count = sizes.product(array.array.shape[each] for each in as_axes(g, axis, array.array.rank)) - ddof
    g.require(count - 1, "NumPy warns of an empty mean")
    return count


def _divide_by_count(g: Builder, total: Value, count: Size) -> Operand:
    """NumPy divides by an int64, so in double precision, and rounds back."""
    return cast(g, apply(g, np.divide, total, cast(g, count, DTYPES["l"])), dtype_of(total))


@implements(np.mean, "mean")
def mean(g: Builder, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Operand:
    array = as_array(g, a)
    wanted = as_dtype(dtype, array.array.dtype if array.array.dtype.kind in "fc" else DTYPES["d"])
    count = _averaged_count(g, array, axis)
    return _divide_by_count(g, sum_(g, array, axis, wanted, keepdims=keepdims), count)


@implements(np.var, "var")
def var(g: Builder, a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Operand:
    array = as_array(g, a)
    if array.array.dtype.kind == "c":
        raise NotNative("the variance of complex numbers")
    count = _averaged_count(g, array, axis, as_size(g, ddof))
    deviation = apply(g, np.subtract, array, mean(g, array, axis, keepdims=axis is not None))
    return _divide_by_count(g, sum_(g, apply(g, np.square, deviation), axis, keepdims=keepdims), count)


@implements(np.std, "std")
def std(g: Builder, a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Operand:
    return apply(g, np.sqrt, var(g, a, axis, ddof=ddof, keepdims=keepdims))


@implements(np.linalg.norm)
def norm(g: Builder, x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Operand:
    array = as_array(g, x)
    axes = as_axes(g, axis, array.array.rank)
    is_vector = len(axes) == 1
    if array.array.dtype.kind == "c" or (need_flag(keepdims) if axis is None else len(axes) > 2):
        raise NotNative("this norm is not native")
    array = need_array(cast(g, array, array.array.dtype if array.array.dtype.kind == "f" else DTYPES["d"]))
    if ord is None or (ord == 2 if is_vector else ord == "fro" and len(axes) == 2):
        return apply(g, np.sqrt, sum_(g, apply(g, np.multiply, array, array), axis, keepdims=keepdims))
    if is_vector and ord == 1:
        total: Operand = sum_(g, apply(g, np.absolute, array), axis, keepdims=keepdims)
        return total
    if is_vector and ord == np.inf:
        return reduce(g, np.maximum, apply(g, np.absolute, array), axis, keepdims=keepdims)
    raise NotNative("this norm is not native")
