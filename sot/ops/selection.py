"""Indexing by integer arrays and by masks, for reads and writes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sot import native
from sot.ir import sizes
from sot.ir.aliasing import is_fresh, root_of
from sot.ir.builder import Builder
from sot.ir.graph import Fault, Node, Operand, Value, is_array, operand_key
from sot.ir.sizes import Size
from sot.ir.types import DTYPES, ArrayType
from sot.ops import elementwise as ew
from sot.ops import indexing
from sot.ops.arguments import as_axis, check_rank, is_integer, need_array, shape_of
from sot.ops.casts import cast, cast_for_store, element_of
from sot.ops.creation import as_operand, count
from sot.ops.indexing import assign, whole, window
from sot.ops.lanes import Lanes
from sot.ops.layout import broadcast, broadcast_to, iteration_order
from sot.ops.movement import Compress, Expand, Gather, Scatter
from sot.ops.primitives import Convert, Map, Slice, array_operand, dtype_of
from sot.ops.reductions import all_, sum_
from sot.ops.registry import NotNative, implements
from sot.ops.shapes import permute
from sot.ops.ufuncs import apply, emit_map, where

_INDEX = DTYPES["l"]
_LOOK_BACK = 200  # nodes


def positions_in(index: Any, size: Any) -> Any:
    """What the graph's Python form calls."""
    if np.any((index < -size) | (index >= size)):
        raise IndexError("an index is out of bounds")
    return np.where(index < 0, index + size, index)


def _position(index: Lanes, size: Lanes) -> Lanes:
    position = (index < 0).select(index + size, index)
    is_inside = position.view(DTYPES["L"]) < size.view(DTYPES["L"])
    (~is_inside).report(Fault.RAISES)
    return is_inside.select(position, 0)


POSITION = ew.Elementwise(positions_in, formulas={"i": _position}, faults="i", cost=2)


def is_advanced(index: Any) -> bool:
    return any(is_array(item) or isinstance(item, list) for item in (index if isinstance(index, tuple) else (index,)))


def gather(
    g: Builder, array: Value, positions: Sequence[Value], op: Gather, order: Sequence[int] | None = None
) -> Value:
    """The positions are in range and have one shape, apart from sizes of 1."""
    shape, common = array.array.shape, broadcast(g, positions)[0]
    result = (*shape[: op.axis], *common, *shape[op.axis + len(positions) :])
    return g.value(op, [array, *positions], ArrayType.dense(array.array.dtype, result, order))


def _are_alike(first: Operand, second: Operand, unchanged: set[Node]) -> bool:
    """Whether two arrays were computed alike, from memory that has not changed since."""
    if first is second or not (isinstance(first, Value) and isinstance(second, Value)):
        return operand_key(first) == operand_key(second)
    mine, theirs = first.node, second.node
    if not (mine and theirs and {mine, theirs} <= unchanged and isinstance(mine.op, Map | Slice | Convert)):
        return False
    pairs = zip(mine.operands, theirs.operands, strict=False)
    return (mine.op, first.type) == (theirs.op, second.type) and all(_are_alike(*pair, unchanged) for pair in pairs)


def _cannot_change(mask: Value, effect: Node) -> bool:
    written = [root_of(each) for index in effect.op.writes if isinstance(each := effect.operands[index], Value)]
    is_separate = all(each is not root_of(mask) and (each.register is not None or is_fresh(each)) for each in written)
    return is_fresh(root_of(mask)) and is_separate


def count_true(g: Builder, mask: Value) -> tuple[Value, Size]:
    """An equal mask that was counted before stands in for this one, so that what both select has one size."""
    recent: list[Node] = []
    unchanged: set[Node] = set()
    is_changed = False
    for node in reversed(g.block.nodes[-_LOOK_BACK:]):
        if node.op.has_effect and not _cannot_change(mask, node):
            break
        is_changed |= node.op.has_effect
        unchanged |= set() if is_changed else {node}
        recent.append(node)
    for node in recent:
        if node.result and isinstance(node.op, Compress) and _are_alike(node.operands[0], mask, unchanged):
            return array_operand(node), node.result.array.size
    total = g.integer(Convert(_INDEX, _INDEX), [sum_(g, mask)], 0, sizes.interval(mask.array.size)[1])
    symbol = next(sizes.symbols(total))
    symbol.upper_bounds, symbol.estimate = (mask.array.size,), max(2, sizes.estimate(mask.array.size) // 2)
    return mask, total


def compress(g: Builder, mask: Value, array: Value) -> Value:
    mask, total = count_true(g, mask)
    return g.value(Compress(), [mask, array], ArrayType.dense(array.array.dtype, [total]))


def _match_mask(g: Builder, mask: Value, shape: Sequence[Size]) -> None:
    if not 0 < mask.array.rank <= len(shape):
        raise NotNative("the mask has no axes or too many")
    for size, wanted in zip(mask.array.shape, shape, strict=False):
        g.require_equal(size, wanted, "the mask does not match the array")


def _only_mask(index: Any) -> Value | None:
    """The mask, if the index selects by it alone."""
    return index if is_array(index) and dtype_of(index).kind == "b" else None


class _Selection(NamedTuple):
    view: Value  # With the slices applied, and the indexed axes first.
    indices: list[Value]  # One for each of those axes.
    are_positions: list[bool]  # Known to be in range, and not negative.
    place: int  # Where NumPy puts their common shape in the result.


def _select(g: Builder, array: Value, index: Any) -> _Selection:
    given = index if isinstance(index, tuple) else (index,)
    items = [as_operand(g, item) if isinstance(item, list) else item for item in given]
    arrays = [item for item in items if is_array(item)]
    check_rank(len(arrays) + 1)  # NumPy's iterator takes them all, and the result.
    if not all(indexing.is_basic(item) or (is_array(item) and item.array.rank) for item in items) or any(
        each.array.dtype.kind not in "biu"
        or each.array.dtype.char in "LQ"
        or (each.array.dtype.kind == "b" and each.array.rank > 1)
        for each in arrays
    ):
        raise NotNative("this kind of index is not native")
    # Integers count as indexed axes, and if those are not adjacent NumPy moves them to the front.
    is_indexed = [is_array(item) or is_integer(item) for item in items]
    span = is_indexed[is_indexed.index(True) : len(items) - is_indexed[::-1].index(True)]
    basic = [slice(None) if is_array(item) else item for item in items]
    view = indexing.getitem(g, array, (*basic, *[Ellipsis] * all(item is not Ellipsis for item in items)))
    explicit = sum(item is not Ellipsis and not is_integer(item) for item in items)
    widths = [view.array.rank - explicit if item is Ellipsis else int(not is_integer(item)) for item in items]
    axes = [sum(widths[:place]) for place, item in enumerate(items) if is_array(item)]
    indices = []
    for axis, each in zip(axes, arrays, strict=True):
        if each.array.dtype.kind == "b":
            _match_mask(g, each, [view.array.shape[axis]])
        indices.append(compress(g, each, count(g, each.array.shape[0])) if each.array.dtype.kind == "b" else each)
    others = [axis for axis in range(view.array.rank) if axis not in axes]
    place = sum(widths[: is_indexed.index(True)]) if all(span) else 0
    return _Selection(
        permute(g, view, [*axes, *others]), indices, [each.array.dtype.kind == "b" for each in arrays], place
    )


def _common_indices(g: Builder, selection: _Selection) -> tuple[tuple[Size, ...], list[Value]]:
    shape, indices = broadcast(g, selection.indices)
    if (
        len(indices) > 1
        and not g.can_assume(sizes.product(shape) - 1)
        and len({shape_of(each) for each in indices}) > 1
    ):
        raise NotNative("NumPy checks no index if they broadcast to nothing")
    for size, is_position in zip(selection.view.array.shape, selection.are_positions, strict=False):
        if not is_position:
            g.require(size - 1, "an empty axis is indexed")
    return shape, [need_array(each) for each in indices]


def _as_result(g: Builder, gathered: Value, selection: _Selection) -> Value:
    rank, place = gathered.array.rank, selection.place
    common = rank - selection.view.array.rank + len(selection.indices)
    return (
        permute(g, gathered, [*range(common, common + place), *range(common), *range(common + place, rank)])
        if place
        else gathered
    )


def getitem(g: Builder, array: Value, index: Any) -> Value:
    mask = _only_mask(index)
    if mask and mask.array.rank == array.array.rank:
        _match_mask(g, mask, array.array.shape)
        return compress(g, mask, array)
    selection = _select(g, array, index)
    shape, indices = _common_indices(g, selection)
    if not all(g.can_expect(size - 1) for size in selection.view.array.shape[len(indices) :]):
        raise NotNative("NumPy checks the indices even if they select nothing")
    rest = [
        axis for axis in selection.view.array.order if axis >= len(indices) and selection.view.array.shape[axis] != 1
    ]
    if rest != sorted(rest) or iteration_order(indices, len(shape)) != list(range(len(shape))):
        raise NotNative("the result would not be in C order")
    positions = [
        each if is_position else emit_map(g, POSITION, [each, size], (_INDEX, _INDEX), _INDEX)
        for each, size, is_position in zip(indices, selection.view.array.shape, selection.are_positions, strict=False)
    ]
    return _as_result(g, gather(g, selection.view, positions, Gather()), selection)


def _private(g: Builder, operand: Operand) -> Operand:
    """A copy that is made only if the write could reach the original."""
    return cast(g, operand, dtype_of(operand), range(len(shape_of(operand)))) if is_array(operand) else operand


def _checked_positions(g: Builder, index: Value, size: Size) -> Value:
    """All are checked before the first is used."""
    index = need_array(cast(g, index, _INDEX))
    is_inside = apply(g, np.logical_and, apply(g, np.greater_equal, index, -size), apply(g, np.less, index, size))
    g.check(all_(g, is_inside), "an index is out of bounds")
    return where(g, apply(g, np.less, index, 0), apply(g, np.add, index, size), index)


def _scatter(g: Builder, array: Value, index: Any, source: Operand, op: Scatter) -> None:
    selection = _select(g, array, index)
    common, indices = _common_indices(g, selection)
    if any(root_of(each) is root_of(array) for each in indices):
        raise NotNative("whether NumPy copies an index that it is overwriting depends on its release")
    if iteration_order(indices, len(common)) != list(range(len(common))) or any(
        sizes.estimate(stride) < 0 for each in indices for stride in each.array.strides
    ):
        raise NotNative("which of two equal indices wins depends on their layout")
    rest, place = selection.view.array.shape[len(indices) :], selection.place
    shape = (*rest[:place], *common, *rest[place:])
    if len(shape_of(source)) > len(shape):
        raise NotNative("the value has extra axes")
    if is_array(source):
        values = need_array(broadcast_to(g, source, shape))
        values = window(g, values, [*[None] * (len(shape) - values.array.rank), *whole(values)])
        ends = place + len(common)
        source = permute(g, values, [*range(place, ends), *range(place), *range(ends, len(shape))])
    positions = [
        each if is_position else _checked_positions(g, each, size)
        for each, size, is_position in zip(indices, selection.view.array.shape, selection.are_positions, strict=False)
    ]
    g.emit(op, [selection.view, _private(g, source), *positions], None)


def _storable(g: Builder, array: Value, value: Any) -> Operand:
    source = element_of(g, as_operand(g, value))
    if not array.array.writeable or (
        not is_array(source) and not np.can_cast(dtype_of(source), array.array.dtype, "same_kind")
    ):
        raise NotNative("the array is read-only, or the value changes kind")
    return cast_for_store(g, source, array.array.dtype)


def setitem(g: Builder, array: Value, index: Any, value: Any) -> None:
    source, mask = _storable(g, array, value), _only_mask(index)
    if mask and array.array.dtype.kind == "b" and not (is_fresh(mask) and mask is not root_of(array)):
        raise NotNative("NumPy does not copy a mask that it is overwriting")
    extra = array.array.rank - mask.array.rank if mask else -1
    if mask and (not is_array(source) or (extra == 0 and len(shape_of(source)) == 1)):
        _match_mask(g, mask, array.array.shape)
        if shape_of(source) in ((), (1,)):
            rows = window(g, mask, [*whole(mask), *[None] * extra]) if extra else mask
            assign(g, array, where(g, rows, source, array))
            return
        mask, total = count_true(g, mask)
        values = need_array(broadcast_to(g, source, [total]))
        is_own = is_fresh(values) and values is not root_of(array) and values.array.is_dense()
        g.emit(Expand(), [array, _private(g, mask), values if is_own else _private(g, values)], None)
    else:
        _scatter(g, array, index, source, Scatter())


def ufunc_at(g: Builder, ufunc: np.ufunc, a: Any, indices: Any, b: Any, /) -> None:
    array, source, function = need_array(a), as_operand(g, b), ew.lookup(ufunc)
    dtype = array.array.dtype
    is_exact = np.result_type(dtype, dtype_of(source)) == dtype and f"{dtype.char * 2}->{dtype.char}" in ufunc.types
    may_warn = dtype.kind in function.faults
    if not (is_advanced(indices) and is_exact and function.formula((dtype, dtype), False)) or function.cost > 1:
        raise NotNative("this ufunc.at is not native")
    if may_warn and native.fault_policy() & Fault.RAISES:
        raise NotNative("a fault could not raise before the first write")
    _scatter(g, array, indices, _storable(g, array, source), Scatter(function, may_warn))


@implements(np.take, "take")
def take(g: Builder, a: Any, indices: Any, axis: Any = None) -> Value:
    array, index = need_array(a), as_operand(g, indices)
    if not shape_of(index) or dtype_of(index).kind != "i" or (axis is None and array.array.rank != 1):
        raise NotNative("take is native for an array of signed indices along an axis")
    along = as_axis(g, 0 if axis is None else axis, array.array.rank)
    size = array.array.shape[along]
    g.require(array.array.size - 1, "an empty array is indexed")
    return gather(g, array, [emit_map(g, POSITION, [index, size], (_INDEX, _INDEX), _INDEX)], Gather(along))
