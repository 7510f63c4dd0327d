"""Finding and counting elements, as reductions."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from sot.ir import sizes
from sot.ir.builder import Builder
from sot.ir.graph import Operand, Value
from sot.ir.types import DTYPES, SCALAR_TYPES, ArrayType
from sot.ops import elementwise as ew
from sot.ops import numbers
from sot.ops.arguments import as_axis, as_size, as_sizes, is_integer, need_flag
from sot.ops.casts import cast, to_python
from sot.ops.creation import as_array, count
from sot.ops.idioms import flat, with_rank
from sot.ops.movement import Search
from sot.ops.primitives import Map, Reduce
from sot.ops.reductions import emit_reduce, reduce, sum_
from sot.ops.registry import NotNative, implements
from sot.ops.ufuncs import apply, where

# NumPy searches adjacent elements in one pass and a reduction takes two, so it wins only on short rows.
_LONGEST_SEARCHED_ROW, _ALWAYS_SEARCHED = 32, 256
_MOST_COUNTED_FLAGS = 2048  # NumPy counts in narrow lanes.
_COUNT_IS_PYTHON_INT = not isinstance(np.count_nonzero(()), np.generic)


def _search_rows(g: Builder, op: Search, source: Value, along: int, keeps: bool) -> Value:
    *rows, length = source.array.shape
    if keeps or along != len(rows) or not source.array.is_dense():
        raise NotNative("NumPy searches long rows faster")
    g.require(length - 1, "the search is empty")
    return g.value(op, [source], ArrayType.dense(DTYPES["l"], rows) if rows else SCALAR_TYPES[np.int64])


def _position_of(g: Builder, extreme: np.ufunc, a: Any, axis: Any, keepdims: Any) -> Value:
    """The first position that holds the extreme, which is a NaN if there is one."""
    source, keeps = as_array(g, a), need_flag(keepdims)
    if axis is None and keeps:
        raise NotNative("the result would keep axes that the search lacks")
    source = flat(g, source) if axis is None else source
    kind = source.array
    along = as_axis(g, 0 if axis is None else axis, kind.rank)
    length = kind.shape[along]
    is_long = sizes.estimate(length) > _LONGEST_SEARCHED_ROW and sizes.estimate(kind.size) > _ALWAYS_SEARCHED
    if is_long and kind.order[-1] == along:
        return _search_rows(g, Search("argmax" if extreme is np.maximum else "argmin"), source, along, keeps)
    is_best = apply(g, np.equal, source, reduce(g, extreme, source, along, keepdims=kind.rank > 1))
    if kind.dtype.kind == "f":
        is_best = apply(g, np.logical_or, is_best, apply(g, np.isnan, source))
    index = with_rank(g, count(g, length), kind.rank - along, trailing=kind.rank - along - 1)
    first = Reduce(ew.MINIMUM, (along,), DTYPES["l"], keeps, in_c_order=kind.rank > 1)
    return emit_reduce(g, first, where(g, is_best, index, length))


@implements(np.argmax, "argmax")
def argmax(g: Builder, a: Any, axis: Any = None, *, keepdims: Any = False) -> Value:
    return _position_of(g, np.maximum, a, axis, keepdims)


@implements(np.argmin, "argmin")
def argmin(g: Builder, a: Any, axis: Any = None, *, keepdims: Any = False) -> Value:
    return _position_of(g, np.minimum, a, axis, keepdims)


@implements(np.count_nonzero)
def count_nonzero(g: Builder, a: Any, axis: Any = None, *, keepdims: Any = False) -> Operand:
    source, is_total = as_array(g, a), axis is None and not need_flag(keepdims)
    kind, will_fuse = source.array, source.node and isinstance(source.node.op, Map)
    if is_total and kind.dtype.kind in "biu" and sizes.estimate(kind.size) > _MOST_COUNTED_FLAGS and not will_fuse:
        raise NotNative("NumPy counts stored integers faster")
    total: Value = sum_(g, cast(g, source, DTYPES["?"]), axis, keepdims=keepdims)
    return to_python(g, total, int) if is_total and _COUNT_IS_PYTHON_INT else total


@implements(np.unravel_index)
def unravel_index(g: Builder, indices: Any, shape: Any) -> tuple[Operand, ...]:
    dimensions = as_sizes(g, shape)
    if not (is_integer(indices) and dimensions and all(g.can_expect(size - 1) for size in dimensions)):
        raise NotNative("unravel_index is native for one index")
    rest: Any = as_size(g, indices)
    if not sizes.fits_int64(total := sizes.product(dimensions)):
        raise NotNative("the shape may be too large")
    g.check_index(rest, total)
    places = []
    for size in reversed(dimensions[1:]):
        rest, place = [numbers.apply_operator(g, each, rest, size) for each in (operator.floordiv, operator.mod)]
        places.append(place)
    return tuple(cast(g, each, DTYPES["l"]) for each in (rest, *reversed(places)))
