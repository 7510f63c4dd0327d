"""`concatenate` and its family: a new array, into which each part is computed directly."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sot.ir import sizes
from sot.ir.builder import Builder
from sot.ir.graph import Value, is_array
from sot.ir.sizes import Size
from sot.ir.types import ArrayType
from sot.ops.arguments import as_axis, as_dtype, is_python_number
from sot.ops.casts import cast
from sot.ops.creation import as_array, new_type
from sot.ops.idioms import flat, require_settled_order, slice_along, with_rank
from sot.ops.indexing import Span, assign
from sot.ops.primitives import Allocate
from sot.ops.registry import NotNative, implements
from sot.ops.shapes import expand_dims
from sot.ops.ufuncs import common_dtype

_MOST_PARTS = 32  # Each is a loop nest to compile.


def _parts(g: Builder, arrays: Any) -> list[Value]:
    if not isinstance(arrays, list | tuple) or not 0 < len(arrays) <= _MOST_PARTS:
        raise NotNative("joining is native for a short list of arrays")
    return [as_array(g, each) for each in arrays]


def _joined_order(g: Builder, kinds: Sequence[ArrayType]) -> list[int]:
    """An axis moves outward past another only if all parts that extend along both want that."""

    def votes(axis: int, outer: int) -> list[bool]:
        return [
            abs(sizes.estimate(kind.strides[axis])) > abs(sizes.estimate(kind.strides[outer]))
            for kind in kinds
            if 1 not in (kind.shape[axis], kind.shape[outer])
        ]

    axes = range(kinds[0].rank)
    if all(kind.is_dense() for kind in kinds):
        return list(axes)
    if any(any(votes(axis, outer)) for axis in axes for outer in range(axis)):
        require_settled_order(g, kinds)
    order: list[int] = []
    for axis in axes:
        place = len(order)
        for index in reversed(range(len(order))):
            wishes = votes(axis, order[index])
            if not all(wishes):
                break
            place = index if wishes else place
        order.insert(place, axis)
    return order


def _join(g: Builder, parts: Sequence[Value], axis: Any, dtype: Any = None) -> Value:
    kinds = [part.array for part in parts]
    if any(kind.rank != kinds[0].rank for kind in kinds):
        raise NotNative("the ranks differ")
    along = as_axis(g, axis, kinds[0].rank)
    wanted = as_dtype(dtype, as_dtype(np.result_type(*(kind.dtype for kind in kinds))))
    if not all(np.can_cast(kind.dtype, wanted, "same_kind") for kind in kinds):
        raise NotNative("a part cannot be cast")
    shape = list(kinds[0].shape)
    for kind in kinds[1:]:
        for other in range(len(shape)):
            if other != along:
                g.require_equal(kind.shape[other], shape[other], "the parts have different shapes")
        shape[along] += kind.shape[along]
    checked = new_type(g, shape, wanted)
    result = g.value(Allocate(), [], ArrayType.dense(wanted, checked.shape, _joined_order(g, kinds)))
    start: Size = 0
    with g.initialising():
        for part in parts:
            length = part.array.shape[along]
            assign(g, slice_along(g, result, along, Span(start, length)), part)
            start += length
    return result


@implements(np.concatenate)
def concatenate(g: Builder, arrays: Any, /, axis: Any = 0, *, dtype: Any = None) -> Value:
    parts = _parts(g, arrays)
    if any(map(is_python_number, arrays)):
        raise NotNative("a Python number takes on the precision of the other parts")
    return _join(g, [flat(g, part) for part in parts], 0, dtype) if axis is None else _join(g, parts, axis, dtype)


@implements(np.append)
def append(g: Builder, arr: Any, values: Any, axis: Any = None) -> Value:
    if axis is not None:
        return concatenate(g, (arr, values), axis)
    parts = _parts(g, (arr, values))
    as_given = [given if is_python_number(given) else part for given, part in zip((arr, values), parts, strict=True)]
    if common_dtype(*as_given) != common_dtype(*parts):
        raise NotNative("some versions of NumPy warn when a Python number widens the result")
    return concatenate(g, parts, None)


@implements(np.stack)
def stack(g: Builder, arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Value:
    parts = _parts(g, arrays)
    along = as_axis(g, axis, parts[0].array.rank + 1)
    return _join(g, [expand_dims(g, part, along) for part in parts], along, dtype)


@implements(np.hstack)
def hstack(g: Builder, tup: Any, *, dtype: Any = None) -> Value:
    parts = [with_rank(g, part, 1) for part in _parts(g, tup)]
    return _join(g, parts, int(parts[0].array.rank > 1), dtype)


@implements(np.vstack)
def vstack(g: Builder, tup: Any, *, dtype: Any = None) -> Value:
    return _join(g, [with_rank(g, part, 2) for part in _parts(g, tup)], 0, dtype)


@implements(np.column_stack)
def column_stack(g: Builder, tup: Any) -> Value:
    return _join(g, [with_rank(g, part, 2, trailing=1) for part in _parts(g, tup)], 1)


@implements(np.dstack)
def dstack(g: Builder, tup: Any) -> Value:
    return _join(g, [with_rank(g, part, 3, trailing=1) for part in _parts(g, tup)], 2)


def _index_parts(g: Builder, items: Sequence[Any]) -> list[Value]:
    """Python numbers take on the precision of the other items."""
    given = [each if is_python_number(each) else part for each, part in zip(items, _parts(g, items), strict=True)]
    return [as_array(g, cast(g, each, common_dtype(*given))) for each in given]


def join_rows(*items: Any) -> Any:
    return np.r_[items]


def join_columns(*items: Any) -> Any:
    return np.c_[items]


@implements(join_rows)
def _join_rows(g: Builder, *items: Any) -> Value:
    return _join(g, [with_rank(g, part, 1) for part in _index_parts(g, items)], 0)


@implements(join_columns)
def _join_columns(g: Builder, *items: Any) -> Value:
    return _join(g, [with_rank(g, part, 2, trailing=1) for part in _index_parts(g, items)], -1)


def by_index_object(candidate: Any) -> Callable[..., Any] | None:
    """The function that stands for indexing `np.r_` or `np.c_`."""
    return join_rows if candidate is np.r_ else join_columns if candidate is np.c_ else None


@implements(np.block)
def block(g: Builder, arrays: Any) -> Value:
    rows: list[Any] = arrays if type(arrays) is list and arrays else [None]
    if not all(type(row) is list and row and all(map(is_array, row)) for row in rows):
        raise NotNative("block is native for rows of arrays")
    kinds = [each.array for row in rows for each in row]
    if not all(kind.rank == 2 and kind.is_dense() and kind.dtype == kinds[0].dtype for kind in kinds):
        raise NotNative("block is native for matrices of one dtype, in C order")
    return _join(g, _parts(g, [_join(g, _parts(g, row), 1) for row in rows]), 0)
