"""Diagonal and triangular matrices, as comparisons of row and column indices."""

from __future__ import annotations

from typing import Any

import numpy as np

from sot.ir import sizes
from sot.ir.builder import Builder
from sot.ir.graph import Value
from sot.ir.sizes import Size
from sot.ops.arguments import as_dtype, as_size, is_integer, is_number, is_python_number, need_array
from sot.ops.creation import as_array, count, new_type, zeros
from sot.ops.idioms import laid_out, rows_and_columns
from sot.ops.indexing import Span, assign, window
from sot.ops.movement import Gather
from sot.ops.reductions import sum_
from sot.ops.registry import NotNative, implements
from sot.ops.selection import gather, setitem
from sot.ops.ufuncs import apply, where

_LARGEST_WRITTEN_OUT = 1 << 21  # Elements. Beyond it, NumPy gains by leaving fresh zero pages untouched.


def _offset(g: Builder, k: Any) -> Size:
    if not (is_integer(k) and is_python_number(k)):
        raise NotNative("the offset of a diagonal is not a Python int")
    offset = as_size(g, k)
    for margin in (2**31 - offset, 2**31 + offset):
        g.require(margin, "the diagonal is far outside the matrix")
    return offset


def _against_diagonal(g: Builder, comparison: np.ufunc, rows: Size, columns: Size, offset: Size) -> Value:
    """Compares each column with the one in which that diagonal crosses the row."""
    row, column = rows_and_columns(g, rows, columns)
    return apply(g, comparison, column, row if offset == 0 else apply(g, np.add, row, offset))


def _on_diagonal(g: Builder, rows: Size, columns: Size, offset: Size = 0) -> Value:
    if sizes.estimate(rows * columns) > _LARGEST_WRITTEN_OUT:
        raise NotNative("the matrix is large and mostly zero")
    return _against_diagonal(g, np.equal, rows, columns, offset)


@implements(np.eye)
def eye(g: Builder, N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Value:
    kind = new_type(g, (N, N if M is None else M), as_dtype(dtype))
    rows, columns = kind.shape
    return laid_out(g, _on_diagonal(g, rows, columns, _offset(g, k)), (0, 1), kind.dtype)


@implements(np.identity)
def identity(g: Builder, n: Any, dtype: Any = None) -> Value:
    return eye(g, n, dtype=dtype)


@implements(np.diag)
def diag(g: Builder, v: Any, k: Any = 0) -> Value:
    vector, offset = as_array(g, v), g.constant(_offset(g, k), "the offset of a diagonal")
    if vector.array.rank != 1:
        raise NotNative("no primitive views a diagonal")
    length, dtype = vector.array.size, vector.array.dtype
    shape = new_type(g, [length + abs(offset)] * 2, dtype).shape
    square = where(g, _on_diagonal(g, length, length), vector, dtype.type(0))
    if not offset:
        return square
    result = zeros(g, shape, dtype)
    with g.initialising():
        assign(g, window(g, result, [Span(max(-offset, 0), length), Span(max(offset, 0), length)]), square)
    return result


def _triangle(g: Builder, m: Any, k: Any, keeps: np.ufunc) -> Value:
    matrix = as_array(g, m)
    if matrix.array.rank < 2:
        raise NotNative("a triangle is native for matrices")
    rows, columns = matrix.array.shape[-2:]
    return where(g, _against_diagonal(g, keeps, rows, columns, _offset(g, k)), matrix, matrix.array.dtype.type(0))


@implements(np.triu)
def triu(g: Builder, m: Any, k: Any = 0) -> Value:
    return _triangle(g, m, k, np.greater_equal)


@implements(np.tril)
def tril(g: Builder, m: Any, k: Any = 0) -> Value:
    return _triangle(g, m, k, np.less_equal)


@implements(np.trace, "trace")
def trace(g: Builder, a: Any, *, dtype: Any = None) -> Value:
    matrix = as_array(g, a)
    if matrix.array.rank != 2:
        raise NotNative("trace is native for one matrix")
    index = count(g, sizes.minimum(*matrix.array.shape))
    total: Value = sum_(g, gather(g, matrix, [index, index], Gather()), dtype=dtype)
    return total


@implements(np.fill_diagonal)
def fill_diagonal(g: Builder, a: Any, val: Any) -> None:
    kind = need_array(a).array
    if kind.rank != 2 or not is_number(val) or kind.dtype.kind != "f" or not g.decide_equal(*kind.shape):
        raise NotNative("fill_diagonal is native for one number in a square matrix of floats")
    index = count(g, kind.shape[0])
    setitem(g, a, (index, index), val)
