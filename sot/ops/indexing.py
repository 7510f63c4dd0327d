"""Basic indexing, for reads and writes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from sot.ir import sizes
from sot.ir.builder import Builder
from sot.ir.graph import CheckIndex, Operand, Value, is_array
from sot.ir.sizes import Size
from sot.ir.types import SCALAR_TYPES
from sot.ops.arguments import as_size, check_rank, is_integer, need_array, need_operand, shape_of
from sot.ops.casts import cast_for_store, element_of
from sot.ops.layout import broadcast_to
from sot.ops.primitives import Assign, Load, Slice, Store
from sot.ops.registry import NotNative, implements
from sot.utils.errors import raises


class Span(NamedTuple):
    start: Size
    length: Size
    step: int = 1


def resolve_index(g: Builder, index: Size, size: Size) -> Size:
    """The position that an index stands for, checked as cheaply as what is known allows."""
    if not g.can_assume(index):
        if not g.can_assume(-index - 1):
            position = g.integer(CheckIndex(), [index, size], 0, sizes.MAX_SIZE)
            next(sizes.atoms(position)).upper_bounds = (size - 1,)
            return position
        index = index + size
    if g.knows(index - size) or g.knows(-index - 1):
        raise raises("the index is out of bounds")
    if not (g.can_assume(size - index - 1) and g.can_assume(index)):
        g.check_index(index, size)
    return index


def _clamp_bound(g: Builder, bound: Size, size: Size, lowest: int, highest: Size) -> Size:
    if g.can_assume(bound):
        return g.minimum(bound, highest)
    if g.can_assume(-bound - 1):
        return g.maximum(bound + size, lowest)
    is_negative = sizes.minimum(sizes.maximum(-bound, 0), 1)
    return sizes.minimum(sizes.maximum(bound + size * is_negative, lowest), highest)


def resolve_slice(g: Builder, item: slice, size: Size) -> Span:
    step = 1 if item.step is None else g.constant(as_size(g, item.step), "the step of a slice")
    if step == 0 or abs(step) > 2**31:
        raise NotNative("the step of a slice is zero or huge")
    lowest, highest = (0, size) if step > 0 else (-1, size - 1)
    start, stop = (
        default if bound is None else _clamp_bound(g, as_size(g, bound), size, lowest, highest)
        for bound, default in zip((item.start, item.stop), (lowest, highest)[:: 1 if step > 0 else -1], strict=True)
    )
    distance = g.maximum(stop - start if step > 0 else start - stop, 0)
    return Span(start, (distance + abs(step) - 1) // abs(step), step)


def window(g: Builder, array: Value, items: Sequence[Size | Span | None]) -> Value:
    """A view. Each item is a position in range, a span in range, or None for a new axis."""
    kind = array.array
    base_strides = iter(kind.strides)
    shape: list[Size] = []
    strides: list[Size] = []
    walks: list[tuple[Size, int, int | None]] = []
    for item in items:
        if item is None:
            shape.append(1)
            strides.append(0)
        elif isinstance(item, Span):
            walks.append((item.start, item.step, len(shape)))
            shape.append(item.length)
            strides.append(next(base_strides) * item.step)
        else:
            walks.append((item, 0, None))
            next(base_strides)
    check_rank(len(shape))
    op = Slice(tuple(walk[2] for walk in walks), tuple(walk[1] for walk in walks))
    return g.value(op, [array, *(walk[0] for walk in walks)], replace(kind, shape=tuple(shape), strides=tuple(strides)))


def whole(array: Value) -> list[Size | Span | None]:
    return [Span(0, size) for size in array.array.shape]


def is_basic(item: Any) -> bool:
    return item is None or item is Ellipsis or isinstance(item, slice) or is_integer(item)


def _resolve(g: Builder, array: Value, index: Any) -> tuple[list[Size | Span | None], bool]:
    """One item for each axis and new axis, and whether they pick a single element."""
    items = list(index) if isinstance(index, tuple) else [index]
    if not all(map(is_basic, items)):
        raise NotNative("the index is not basic")
    ellipses = [place for place, item in enumerate(items) if item is Ellipsis]
    missing = array.array.rank - sum(item is not None and item is not Ellipsis for item in items)
    if missing < 0 or len(ellipses) > 1:
        raise raises("the index has too many items")
    is_element = not missing and all(map(is_integer, items))
    place = ellipses[0] if ellipses else len(items)
    items[place : place + 1] = [slice(None)] * missing
    remaining = iter(array.array.shape)
    resolved: list[Size | Span | None] = []
    for item in items:
        if isinstance(item, slice):
            resolved.append(resolve_slice(g, item, next(remaining)))
        else:
            resolved.append(None if item is None else resolve_index(g, as_size(g, item), next(remaining)))
    return resolved, is_element


def load(g: Builder, array: Value, positions: Sequence[Any]) -> Value:
    return g.value(Load(), [array, *positions], SCALAR_TYPES[array.array.dtype.type])


def item_at(g: Builder, array: Value, position: Size) -> Value:
    """Along the first axis, at a position in range."""
    return load(g, array, [position]) if array.array.rank == 1 else window(g, array, [position, *whole(array)[1:]])


def getitem(g: Builder, array: Value, index: Any) -> Value:
    items, is_element = _resolve(g, array, index)
    return load(g, array, items) if is_element else window(g, array, items)


def _same_view(first: Value, second: Operand) -> bool:
    if not (isinstance(second, Value) and first.node and second.node and isinstance(first.node.op, Slice)):
        return first is second
    return (first.node.op, first.node.operands, first.type) == (second.node.op, second.node.operands, second.type)


def assign(g: Builder, target: Value, source: Operand) -> None:
    kind = target.array
    if not kind.writeable:
        raise raises("the array is read-only")
    if _same_view(target, source):  # The second half of `a[i] += b`.
        return
    extra = len(shape_of(source)) - kind.rank
    if extra > 0:
        for size in shape_of(source)[:extra]:
            g.require_equal(size, 1, "the shapes cannot be broadcast together")
        source = window(g, need_array(source), [*[0] * extra, *whole(need_array(source))[extra:]])
    source = broadcast_to(g, element_of(g, cast_for_store(g, source, kind.dtype)), kind.shape)
    g.emit(Assign() if kind.rank else Store(), [target, source], None)


def setitem(g: Builder, array: Value, index: Any, value: Any) -> None:
    source = need_operand(value)
    if not array.array.writeable:
        raise raises("the array is read-only")
    items, is_element = _resolve(g, array, index)
    if not is_element:
        assign(g, window(g, array, items), source)
    elif is_array(source) and shape_of(source):
        raise NotNative("an array is stored in one element")
    else:
        positions: list[Any] = items
        g.emit(Store(), [array, cast_for_store(g, element_of(g, source), array.array.dtype), *positions], None)


@implements("fill")
def fill_in_place(g: Builder, a: Any, value: Any, /) -> None:
    if is_array(value):
        raise NotNative("fill takes a scalar")
    assign(g, need_array(a), need_operand(value))
