"""Dot and matrix products. Those with a vector, and tiny ones, are sums of products that fuse; BLAS does the rest."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from sot.ir import sizes
from sot.ir.builder import Builder
from sot.ir.graph import ALL_FAULTS, NO_FAULTS, Value
from sot.ir.types import ArrayType, DType
from sot.ops import elementwise as ew
from sot.ops.arguments import as_dtype, is_python_number, need_array, shape_of
from sot.ops.casts import cast
from sot.ops.creation import array, as_array, as_operand
from sot.ops.indexing import whole, window
from sot.ops.layout import broadcast, stretch
from sot.ops.primitives import MatrixProduct, Reduce, dtype_of
from sot.ops.quirks import DOT_WARNS
from sot.ops.reductions import UNROLLED_REDUCTION, emit_reduce
from sot.ops.registry import NotNative, implements
from sot.ops.shapes import ravel, reshape
from sot.ops.ufuncs import apply, emit_map, write_result

_LARGEST_INLINE_PRODUCT = 512  # multiplications
_MOST_ROWS, _FEWEST_COLUMNS = 8, 16


def _spread(g: Builder, operand: Value, pattern: Sequence[bool]) -> Value:
    """Adds an axis wherever the pattern is false."""
    own = iter(whole(operand))
    return operand if all(pattern) else window(g, operand, [next(own) if is_own else None for is_own in pattern])


def _sum_of_products(g: Builder, left: Value, right: Value, dtype: DType, name: str) -> Value:
    has_rows, has_columns = left.array.rank == 2, right.array.rank == 2
    left = _spread(g, left, [True] * left.array.rank + [False] * has_columns)
    terms = emit_map(g, ew.MULTIPLY, [left, right], (dtype, dtype), dtype, alias=name)
    op = Reduce(ew.ADD, (int(has_rows),), dtype, alias=name, in_c_order=has_rows and has_columns)
    return emit_reduce(g, op, terms)


def _suits_blas(kind: ArrayType) -> bool:
    inner, outer = sorted(map(sizes.estimate, kind.strides[-2:]))
    return inner == kind.dtype.itemsize and outer > 0


def _is_flat(g: Builder, left: ArrayType, right: ArrayType, dtype: DType) -> bool:
    """With few rows or few terms, BLAS spends longer on packing its operands than on the product."""
    rows, inner = left.shape
    is_along_rows = right.strides[1] == right.dtype.itemsize and sizes.estimate(right.shape[1]) >= _FEWEST_COLUMNS
    has_few_terms = isinstance(inner, int) and inner <= UNROLLED_REDUCTION
    return is_along_rows and (has_few_terms or (dtype.kind != "c" and g.can_assume(_MOST_ROWS - rows)))


def _stacked_rows_product(g: Builder, stack: Value, right: Value, name: str) -> Value:
    """A stack of matrices times one operand is a single tall product."""
    *rows, inner = stack.array.shape
    tall = _product(g, reshape(g, stack, (sizes.product(rows), inner)), right, name)
    return array(g, reshape(g, tall, (*rows, *right.array.shape[1:])), order="C")


def _product(g: Builder, first: Any, second: Any, name: str) -> Value:
    left, right = as_array(g, first), as_array(g, second)
    ranks = left.array.rank, right.array.rank
    if ranks[0] > 2 >= ranks[1] > 0 and left.array.is_dense():
        return _stacked_rows_product(g, left, right, name)
    if 0 in ranks or (max(ranks) > 2 and (name == "dot" or min(ranks) < 2)) or max(ranks) > 3:
        raise NotNative("the ranks are not native")
    dtype = as_dtype(np.result_type(dtype_of(left), dtype_of(right)))
    inner = left.array.shape[-1]
    g.require_equal(inner, right.array.shape[-min(2, ranks[1])], "the inner sizes differ")
    work = left.array.size * right.array.shape[-1]
    is_tiny = max(ranks) == 2 and isinstance(work, int) and work <= _LARGEST_INLINE_PRODUCT
    is_thin = max(ranks) == 2 and right.array.shape[-1] == 1
    if 1 in ranks or is_tiny or is_thin or (ranks == (2, 2) and _is_flat(g, left.array, right.array, dtype)):
        return _sum_of_products(g, left, right, dtype, name)

    operands = [need_array(cast(g, each, dtype)) for each in (left, right)]
    operands = [each if _suits_blas(each.array) else array(g, each, order="C") for each in operands]
    batch: tuple[sizes.Size, ...] = ()
    if max(ranks) == 3:
        batch, _ = broadcast(g, [window(g, each, [*whole(each)[:-2], 0, 0]) for each in operands])
        operands = [stretch(g, each, (*batch, *each.array.shape[-2:])) for each in operands]
    shape = (*batch, left.array.shape[-2], right.array.shape[-1])
    return g.value(MatrixProduct(), operands, ArrayType.dense(dtype, shape))


@implements(np.matmul)
def matmul(g: Builder, x1: Any, x2: Any, /, out: Any = None) -> Value:
    result = _product(g, x1, x2, "matmul")
    if out is not None and shape_of(need_array(out)) != shape_of(result):
        raise NotNative("the output may have another shape")
    return result if out is None else write_result(g, out, result)


@implements(np.dot, "dot")
def dot(g: Builder, a: Any, b: Any) -> Value:
    with g.muting(NO_FAULTS if DOT_WARNS else ALL_FAULTS):
        return _product(g, a, b, "dot")


def outer_ufunc(g: Builder, ufunc: np.ufunc, a: Any, b: Any, /) -> Value:
    if is_python_number(a) or is_python_number(b):
        raise NotNative("whether outer treats a Python number as weak depends on the version of NumPy")
    left, right = as_array(g, as_operand(g, a)), as_array(g, as_operand(g, b))
    if ufunc.nin != 2 or ufunc.nout != 1 or ufunc.signature:
        raise NotNative("outer needs an elementwise function of two operands")
    return apply(g, ufunc, _spread(g, left, [True] * left.array.rank + [False] * right.array.rank), right)


def _as_vector(g: Builder, a: Value) -> Value:
    """Dense, because it is read many times."""
    return ravel(g, a) if a.array.rank != 1 else a if a.array.is_dense() else array(g, a)


@implements(np.outer)
def outer(g: Builder, a: Any, b: Any) -> Value:
    left, right = (_as_vector(g, each) for each in (as_array(g, a), as_array(g, b)))
    return outer_ufunc(g, np.multiply, left, right)
