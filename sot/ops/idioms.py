"""Steps that many composites share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sot.ir.builder import Builder
from sot.ir.graph import Operand, Value
from sot.ir.sizes import Size
from sot.ir.types import ArrayType, DType
from sot.ops.arguments import need_array
from sot.ops.casts import cast
from sot.ops.creation import array, count
from sot.ops.indexing import Span, whole, window
from sot.ops.registry import NotNative
from sot.ops.shapes import reshape


def slice_along(g: Builder, a: Value, axis: int, item: Size | Span) -> Value:
    items = whole(a)
    items[axis] = item
    return window(g, a, items)


def with_rank(g: Builder, a: Value, rank: int, trailing: int = 0) -> Value:
    """Adds axes of size 1: `trailing` of them at the end, and the rest in front."""
    missing = rank - a.array.rank
    return window(g, a, [*[None] * (missing - trailing), *whole(a), *[None] * trailing]) if missing > 0 else a


def rows_and_columns(g: Builder, rows: Size, columns: Size) -> tuple[Value, Value]:
    """The indices of a matrix, ready to broadcast."""
    return with_rank(g, count(g, rows), 2, trailing=1), count(g, columns)


def laid_out(g: Builder, a: Operand, order: Sequence[int], dtype: DType | None = None) -> Value:
    """A new array, whose copying fuses away."""
    source = need_array(a)
    return need_array(cast(g, source, dtype or source.array.dtype, order))


def fortran_or_c(a: Value) -> Sequence[int]:
    """Fortran order for an array that is dense in that order only."""
    axes = range(a.array.rank)
    return axes[::-1] if a.array.is_dense(axes[::-1]) and not a.array.is_dense() else axes


def require_settled_order(g: Builder, kinds: Sequence[ArrayType]) -> None:
    """An axis that turns out to be of size 1, or an empty array, loses its say in the memory order of a result."""
    if not all(size == 1 or g.can_assume(size - 2) for kind in kinds for size in kind.shape):
        raise NotNative("the memory order depends on the sizes")


def reshaped(g: Builder, a: Value, shape: Sequence[Size]) -> Value:
    """For reading only, because it may be a view where NumPy makes a copy or the reverse."""
    if a.array.shape == tuple(shape):
        return a
    try:
        return reshape(g, a, tuple(shape))
    except NotNative:
        return reshape(g, array(g, a, order="C"), tuple(shape))


def flat(g: Builder, a: Value) -> Value:
    return reshaped(g, a, [a.array.size])


def owned_like(g: Builder, result: Value, example: Any) -> Value:
    """Some of NumPy's functions return a view of the array that they made, and which ones depends on the version."""
    return result if example.base is None else window(g, result, whole(result))
