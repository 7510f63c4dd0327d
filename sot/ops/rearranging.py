"""Functions that shift, repeat or reorder elements without changing them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sot.ir import sizes
from sot.ir.builder import Builder
from sot.ir.graph import Value
from sot.ir.sizes import Size
from sot.ops import numbers
from sot.ops.arguments import as_axes, as_axis, as_size, as_sizes, is_integer, is_number, need_array, need_flag
from sot.ops.casts import cast_for_store
from sot.ops.creation import array, as_array, count, empty, new_type
from sot.ops.idioms import flat, fortran_or_c, laid_out, slice_along, with_rank
from sot.ops.indexing import Span, assign, whole, window
from sot.ops.layout import copy_order, stretch
from sot.ops.movement import Gather
from sot.ops.registry import NotNative, implements
from sot.ops.selection import gather
from sot.ops.shapes import expand_dims, flip, permute, reshape
from sot.ops.ufuncs import apply, where


def _take_runs(g: Builder, a: Value, axis: int, positions: Value, order: Sequence[int]) -> Value:
    return gather(g, a, [positions], Gather(axis, is_ramp=True, takes_all=True), order)


def _natural_sizes(g: Builder, given: Any) -> list[Size]:
    found = as_sizes(g, given)
    if not all(map(g.can_assume, found)):
        raise NotNative("a count may be negative")
    return found


def _first_after_roll(g: Builder, shift: Size, size: Size) -> Size:
    """The position that a roll brings to the front, from 0 to `size`."""
    if isinstance(shift, int) and g.can_assume(size - abs(shift)):
        return size - shift if shift > 0 else -shift
    return size - as_size(g, numbers.apply_operator(g, operator.mod, shift, sizes.maximum(size, 1)))


def _roll_axis(g: Builder, a: Value, shift: Size, axis: int, order: Sequence[int]) -> Value:
    size = a.array.shape[axis]
    ahead = slice_along(g, count(g, 2 * size), 0, Span(_first_after_roll(g, shift, size), size))
    return _take_runs(
        g, a, axis, where(g, apply(g, np.less, ahead, size), ahead, apply(g, np.subtract, ahead, size)), order
    )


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
    for along, amount in zip(axes, shifts, strict=True):
        source = _roll_axis(g, source, amount, along, copy_order(kind, "K", kind.rank))
    return source


@implements(np.tile)
def tile(g: Builder, A: Any, reps: Any) -> Value:
    counts, source = _natural_sizes(g, reps), as_array(g, A)
    if not (g.can_assume(source.array.size - 1) and any(g.can_assume(each - 2) for each in counts)):
        raise NotNative("without a repetition the result is laid out and owned in another way")
    source = with_rank(g, source, len(counts))
    pairs = list(zip([1] * (source.array.rank - len(counts)) + counts, source.array.shape, strict=True))
    kind = new_type(g, [times * size for times, size in pairs], source.array.dtype)
    spread = expand_dims(g, source, tuple(range(0, 2 * len(pairs), 2)))
    return reshape(g, array(g, stretch(g, spread, [size for pair in pairs for size in pair]), order="C"), kind.shape)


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


def _nearest(g: Builder, index: Value, size: Size) -> Value:
    return apply(g, np.minimum, apply(g, np.maximum, index, 0), size - 1)


def _wrapped(g: Builder, index: Value, size: Size) -> Value:
    inside = where(g, apply(g, np.less, index, size), index, apply(g, np.subtract, index, size))
    return where(g, apply(g, np.less, index, 0), apply(g, np.add, index, size), inside)


def _reflected(g: Builder, index: Value, size: Size) -> Value:
    return apply(g, np.minimum, apply(g, np.absolute, index), apply(g, np.subtract, 2 * size - 2, index))


# For each mode, where an index outside the array reads, and how far outside it may lie.
_PAD_MODES: dict[str, tuple[Callable[[Builder, Value, Size], Value], Callable[[Size], Size]]] = {
    "edge": (_nearest, lambda size: sizes.MAX_SIZE),
    "wrap": (_wrapped, lambda size: size),
    "reflect": (_reflected, lambda size: size - 1),
}


def _pad_widths(g: Builder, widths: Any, rank: int) -> list[list[Size]]:
    is_nested = isinstance(widths, list | tuple) and any(isinstance(each, list | tuple) for each in widths)
    rows = list(widths) if is_nested else [widths]
    if is_nested and not all(isinstance(row, list | tuple) for row in rows):
        raise NotNative("the widths are ragged")
    if any(
        isinstance(each, Value | np.generic)
        for row in rows
        for each in (row if isinstance(row, list | tuple) else [row])
    ):
        raise NotNative("NumPy rejects some types of width")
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
    if mode not in _PAD_MODES or options:
        raise NotNative("this mode of padding is not native")
    position, reach = _PAD_MODES[mode]
    for axis, (size, (before, after)) in enumerate(zip(source.array.shape, widths, strict=True)):
        if not all(map(g.can_assume, (size - 1, reach(size) - before, reach(size) - after))):
            raise NotNative("the padding may be wider than the array")
        index = apply(g, np.subtract, count(g, before + size + after), before)
        source = _take_runs(g, source, axis, position(g, index, size), order)
    return source


@implements(np.meshgrid)
def meshgrid(g: Builder, *xi: Any, sparse: Any = False, indexing: Any = "xy") -> tuple[Value, ...]:
    if not xi or indexing not in ("xy", "ij"):
        raise NotNative("the indexing is unknown")
    vectors, rank = [flat(g, as_array(g, each)) for each in xi], len(xi)
    axes = [1, 0, *range(2, rank)] if indexing == "xy" and rank > 1 else list(range(rank))
    grids = [with_rank(g, vector, rank, rank - 1 - axis) for vector, axis in zip(vectors, axes, strict=True)]
    if not need_flag(sparse):
        shape = new_type(g, [vectors[axis].array.size for axis in axes], np.dtype(complex)).shape
        grids = [stretch(g, grid, shape) for grid in grids]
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
