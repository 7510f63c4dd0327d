"""Running totals, and the differences that undo them."""

from __future__ import annotations

from typing import Any

import numpy as np

from sot.ir.builder import Builder
from sot.ir.graph import Value
from sot.ir.types import ArrayType
from sot.ops import elementwise as ew
from sot.ops.arguments import as_axis, as_dtype, as_size
from sot.ops.casts import cast
from sot.ops.creation import as_array
from sot.ops.idioms import flat, slice_along
from sot.ops.indexing import resolve_slice
from sot.ops.layout import iteration_order
from sot.ops.movement import Scan
from sot.ops.registry import NotNative, implements
from sot.ops.ufuncs import apply

# The kinds of dtype in which each has an identity that changes no bit of the first element.
_SCANNABLE: dict[np.ufunc, str] = {np.add: "biufc", np.multiply: "biuf", np.maximum: "biuf", np.minimum: "biuf"}
_HIGHEST_DIFFERENCE = 4


def accumulate(g: Builder, ufunc: np.ufunc, /, array: Any, axis: Any = 0, dtype: Any = None) -> Value:
    source = as_array(g, array)
    kind = source.array
    if ufunc not in _SCANNABLE or as_axis(g, axis, kind.rank) != kind.rank - 1:
        raise NotNative("only a few ufuncs accumulate natively, along the last axis")
    wanted = as_dtype(dtype, as_dtype(ufunc.accumulate(np.zeros(1, kind.dtype)).dtype))
    if wanted.kind not in _SCANNABLE[ufunc] or iteration_order([source], kind.rank) != list(range(kind.rank)):
        raise NotNative("the dtype or the memory order of this accumulation is not native")
    return g.value(Scan(ew.lookup(ufunc), wanted), [cast(g, source, wanted)], ArrayType.dense(wanted, kind.shape))


def _cumulative(ufunc: np.ufunc, *names: Any) -> None:
    @implements(*names)
    def rule(g: Builder, a: Any, axis: Any = None, dtype: Any = None) -> Value:
        if axis is None:
            return accumulate(g, ufunc, flat(g, as_array(g, a)), 0, dtype)
        return accumulate(g, ufunc, a, axis, dtype)


_cumulative(np.add, np.cumsum, "cumsum")
_cumulative(np.multiply, np.cumprod, "cumprod")


@implements(np.diff)
def diff(g: Builder, a: Any, n: Any = 1, axis: Any = -1) -> Value:
    result, times = as_array(g, a), g.constant(as_size(g, n), "the order of a difference")
    along = as_axis(g, axis, result.array.rank)
    if not 0 < times <= _HIGHEST_DIFFERENCE:
        raise NotNative("this order of difference is not native")
    for _ in range(times):
        earlier = resolve_slice(g, slice(None, -1), result.array.shape[along])
        later = earlier._replace(start=result.array.shape[along] - earlier.length)
        ufunc = np.not_equal if result.array.dtype.kind == "b" else np.subtract
        result = apply(g, ufunc, slice_along(g, result, along, later), slice_along(g, result, along, earlier))
    return result
