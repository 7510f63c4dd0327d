"""Functions that shift, repeat or reorder elements without changing them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple

import numpy as np

from sot.ir import sizes
from sot.ir.builder import Builder
from sot.ir.graph import Node, Value
from sot.ir.sizes import Expr, Size
from sot.ir.types import DTYPES, ArrayType
from sot.ops import numbers
from sot.ops.arguments import as_axes, as_axis, as_size, as_sizes, is_integer, is_number, need_array, need_flag
from sot.ops.casts import cast_for_store
from sot.ops.creation import as_array, count, empty, new_type
from sot.ops.elementwise import ADD, Elementwise
from sot.ops.idioms import flat, fortran_or_c, laid_out, slice_along, with_rank
from sot.ops.indexing import Span, assign, whole, window
from sot.ops.lanes import Lanes
from sot.ops.layout import copy_order, stretch
from sot.ops.movement import Gather
from sot.ops.primitives import Map, array_operand, dtype_of, result_array
from sot.ops.registry import NotNative, implements
from sot.ops.selection import gather
from sot.ops.shapes import expand_dims, flip, permute, reshape
from sot.ops.ufuncs import apply, emit_map

_INDEX = DTYPES["l"]
_MOST_GATHERED_SLOWLY = 1 << 15  # Elements. Up to here, the saved dispatch outweighs NumPy's faster copy.


# The graph's Python form calls these three. Each is one op, so that it is cheap enough to fuse into every row.
def nearest_position(index: Any, size: Any) -> Any:
    return np.clip(index, 0, size - 1)


def wrapped_position(index: Any, size: Any) -> Any:
    return index % size


def reflected_position(index: Any, size: Any) -> Any:
    return np.minimum(abs(index), 2 * size - 2 - index)


def _nearest(index: Lanes, size: Lanes) -> Lanes:
    return (index < 0).select(index.like(0), (index < size).select(index, size - 1))


def _wrapped(index: Lanes, size: Lanes) -> Lanes:
    return (index < 0).select(index + size, (index < size).select(index, index - size))


def _reflected(index: Lanes, size: Lanes) -> Lanes:
    return (index < 0).select(-index, (index < size).select(index, size + size - index - 2))


class _Boundary(NamedTuple):
    position: Elementwise  # Where an index reads, given the size of the axis.
    reach: Callable[[Size], Size]  # How far outside the axis it may lie.


_BOUNDARIES = {
    "edge": _Boundary(Elementwise(nearest_position, "", {"i": _nearest}, faults=""), lambda size: sizes.MAX_SIZE),
    "wrap": _Boundary(Elementwise(wrapped_position, "", {"i": _wrapped}, faults=""), lambda size: size),
    "reflect": _Boundary(Elementwise(reflected_position, "", {"i": _reflected}, faults=""), lambda size: size - 1),
}


def _read_beyond(g: Builder, a: Value, axis: int, span: Span, mode: str, order: Sequence[int]) -> Value:
    """A span that covers every element of the axis, and may start before it or end after it."""
    index = apply(g, np.add, count(g, span.length), span.start)
    positions = emit_map(g, _BOUNDARIES[mode].position, [index, a.array.shape[axis]], (_INDEX, _INDEX), _INDEX)
    return gather(g, a, [positions], Gather(axis, is_ramp=True, takes_all=True), order)


def _leave_slow_rows_to_numpy(kind: ArrayType, axes: Container[int], narrowest: int = 4) -> None:
    """Along the innermost axis only adjacent elements load as vectors, and only as many as there are positions."""
    inner, width = kind.order[-1], kind.dtype.itemsize
    is_slow = inner in axes and (width < narrowest or sizes.estimate(kind.strides[inner]) != width)
    if is_slow and sizes.estimate(kind.size) > _MOST_GATHERED_SLOWLY:
        raise NotNative("NumPy copies long rows of narrow or spaced elements faster")


def _natural_sizes(g: Builder, given: Any) -> list[Size]:
    found = as_sizes(g, given)
    if not all(map(g.can_assume, found)):
        raise NotNative("a count may be negative")
    return found


def _within_one_turn(g: Builder, shift: Size, size: Size) -> Size:
    if isinstance(shift, int) and g.can_assume(size - abs(shift)):
        return shift
    return as_size(g, numbers.apply_operator(g, operator.mod, shift, sizes.maximum(size, 1)))


@implements(np.roll)
def roll(g: Builder, a: Any, shift: Any, axis: Any = None) -> Value:
    source, shifts = as_array(g, a), as_sizes(g, shift)
    kind = source.array
    if axis is None:
        rolled = roll(g, flat(g, source), shifts, 0)
        return window(g, rolled, whole(rolled)) if kind.rank == 1 else reshape(g, rolled, kind.shape)
    axes = [as_axis(g, each, kind.rank) for each in as_sizes(g, axis)]
    if len(shifts) == 1:
        shifts *= len(axes)
    elif len(axes) == 1:
        axes *= len(shifts)
    if not axes or len(axes) != len(shifts):
        raise NotNative("the shifts do not match the axes")
    _leave_slow_rows_to_numpy(kind, axes)
    for along, amount in zip(axes, shifts, strict=True):
        turn = _within_one_turn(g, amount, kind.shape[along])
        source = rotate(g, source, along, turn, copy_order(kind, "K", kind.rank))
    return source


def rotate(g: Builder, a: Value, axis: int, shift: Size, order: Sequence[int]) -> Value:
    """The shift is at most one turn."""
    return _read_beyond(g, a, axis, Span(-shift, a.array.shape[axis]), "wrap", order)


def shift_of(node: Node) -> Size | None:
    """None unless the gather is a rotation."""
    positions = array_operand(node, 1).node
    if not (positions and isinstance(positions.op, Map) and positions.op.function is _BOUNDARIES["wrap"].position):
        return None
    index, is_same_size = array_operand(positions).node, result_array(node).shape == array_operand(node).array.shape
    start = index.operands[1] if index and isinstance(index.op, Map) and index.op.function is ADD else None
    return -start if is_same_size and isinstance(start, int | Expr) else None


@implements(np.tile)
def tile(g: Builder, A: Any, reps: Any) -> Value:
    counts, source = _natural_sizes(g, reps), as_array(g, A)
    if not (g.can_assume(source.array.size - 1) and any(g.can_assume(each - 2) for each in counts)):
        raise NotNative("without a repetition the result is laid out and owned in another way")
    source = with_rank(g, source, len(counts))
    if source.array.rank > 1:
        _leave_slow_rows_to_numpy(source.array, source.array.order, narrowest=1)
    pairs = list(zip([1] * (source.array.rank - len(counts)) + counts, source.array.shape, strict=True))
    kind = new_type(g, [times * size for times, size in pairs], source.array.dtype)
    spread = expand_dims(g, source, tuple(range(0, 2 * len(pairs), 2)))
    # The result's base is a matrix, whose rows are what the last repetition copies.
    last = max(axis for axis, (times, _) in enumerate(pairs) if not g.decide_equal(times, 1))
    rows = sizes.product(kind.shape[:last]) * pairs[last][0]
    base = empty(g, (rows, sizes.product(source.array.shape[last:])), kind.dtype)
    with g.initialising():
        assign(g, reshape(g, base, tuple(size for pair in pairs for size in pair)), spread)
    return reshape(g, base, kind.shape)


@implements(np.repeat, "repeat")
def repeat(g: Builder, a: Any, repeats: Any, axis: Any = None) -> Value:
    if not is_integer(repeats):
        raise NotNative("repeat is native for one count")
    (times,), source = _natural_sizes(g, repeats), as_array(g, a)
    own = source.array.shape
    along = len(own) - 1 if axis is None else as_axis(g, axis, len(own))
    before, after = own[: along + 1], own[along + 1 :]
    shape = [source.array.size * times] if axis is None else [*before[:-1], before[-1] * times, *after]
    result = empty(g, shape, source.array.dtype)
    with g.initialising():
        assign(g, reshape(g, result, (*before, times, *after)), expand_dims(g, source, along + 1))
    return result


def _pad_widths(g: Builder, widths: Any, rank: int) -> list[list[Size]]:
    is_nested = isinstance(widths, list | tuple) and all(isinstance(each, list | tuple) for each in widths)
    rows = widths if is_nested else [widths if isinstance(widths, list | tuple) else [widths]]
    if not all(is_integer(each) and dtype_of(each).kind == "i" for row in rows for each in row):
        raise NotNative("the widths are not signed integers")
    pairs = [_natural_sizes(g, row) for row in rows]
    if len(pairs) not in (1, rank) or {len(pair) for pair in pairs} not in ({1}, {2}):
        raise NotNative("the widths do not match the axes")
    return [pair * (2 // len(pair)) for pair in pairs] * (rank // len(pairs))


def _pad_with(g: Builder, source: Value, widths: list[list[Size]], value: Any) -> Value:
    if not is_number(value):
        raise NotNative("pad is native for one constant")
    kind = source.array
    border = cast_for_store(g, value, kind.dtype)
    shape = [before + size + after for size, (before, after) in zip(kind.shape, widths, strict=True)]
    result = inner = empty(g, shape, kind.dtype, "C" if fortran_or_c(source) == range(kind.rank) else "F")
    with g.initialising():
        for axis, (size, (before, after)) in enumerate(zip(kind.shape, widths, strict=True)):
            for side in (Span(0, before), Span(before + size, after)):
                if side.length != 0:
                    assign(g, slice_along(g, inner, axis, side), border)
            inner = slice_along(g, inner, axis, Span(before, size))
        assign(g, inner, source)
    return result


@implements(np.pad)
def pad(g: Builder, array: Any, pad_width: Any, mode: Any = "constant", **options: Any) -> Value:
    source = as_array(g, array)
    if not (source.array.rank and isinstance(mode, str)):
        raise NotNative("pad is native for a named mode")
    widths, order = _pad_widths(g, pad_width, source.array.rank), fortran_or_c(source)
    if mode == "constant" and options.keys() <= {"constant_values"}:
        return _pad_with(g, source, widths, options.get("constant_values", 0))
    if mode not in _BOUNDARIES or options:
        raise NotNative("this mode of padding is not native")
    _leave_slow_rows_to_numpy(source.array, order)
    for axis, (size, (before, after)) in enumerate(zip(source.array.shape, widths, strict=True)):
        reach = _BOUNDARIES[mode].reach(size)
        if not all(map(g.can_assume, (size - 1, reach - before, reach - after))):
            raise NotNative("the padding may be wider than the array")
        source = _read_beyond(g, source, axis, Span(-before, before + size + after), mode, order)
    return source


@implements(np.meshgrid)
def meshgrid(g: Builder, *xi: Any, sparse: Any = False, indexing: Any = "xy") -> tuple[Value, ...]:
    if not xi or indexing not in ("xy", "ij"):
        raise NotNative("the indexing is unknown")
    vectors, rank = [flat(g, as_array(g, each)) for each in xi], len(xi)
    axes = [1, 0, *range(2, rank)] if indexing == "xy" and rank > 1 else list(range(rank))
    grids = [with_rank(g, vector, rank, rank - 1 - axis) for vector, axis in zip(vectors, axes, strict=True)]
    if not need_flag(sparse):
        shape = [vectors[axis].array.size for axis in axes]
        grids = [stretch(g, grid, new_type(g, shape, grid.array.dtype).shape) for grid in grids]
    return tuple(laid_out(g, grid, range(rank)) for grid in grids)


@implements(np.flipud)
def flipud(g: Builder, m: Any) -> Value:
    return flip(g, m, 0)


@implements(np.fliplr)
def fliplr(g: Builder, m: Any) -> Value:
    return flip(g, m, 1)


@implements(np.moveaxis)
def moveaxis(g: Builder, a: Any, source: Any, destination: Any) -> Value:
    rank = need_array(a).array.rank
    moved, places = (as_axes(g, tuple(as_sizes(g, each)), rank) for each in (source, destination))
    if len(moved) != len(places):
        raise NotNative("the axes do not pair up")
    arrivals, others = dict(zip(places, moved, strict=True)), (axis for axis in range(rank) if axis not in moved)
    return permute(g, a, [arrivals[place] if place in arrivals else next(others) for place in range(rank)])
