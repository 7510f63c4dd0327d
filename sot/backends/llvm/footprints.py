"""Which elements statements touch, and whether the iterations of a loop could meet in one."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import permutations, product
from typing import NamedTuple

from sot.backends.llvm.nest_builder import FIRST, along_axes, in_base
from sot.backends.llvm.nests import Position
from sot.ir import sizes
from sot.ir.aliasing import Aliasing, root_of
from sot.ir.bounds import Prover
from sot.ir.graph import Graph, Loop, Node, Statement, Value, is_array, nodes
from sot.ir.sizes import Size, Symbol
from sot.ir.types import INT
from sot.ops.primitives import Load, Store, array_operand, size_operands
from sot.passes.editing import defined_in

_MOST_PAIRS = 400  # of boxes that are compared for one loop


class Box(NamedTuple):
    """For each axis of an array, the lowest and the highest index."""

    base: Value
    ranges: tuple[tuple[Size, Size], ...]


def known_facts(graph: Graph) -> list[Size]:
    return [size for size, relation in graph.preconditions if relation == ">="]


def box_of(view: Value, positions: tuple[Position, ...] | None = None) -> Box:
    base, found = in_base(view, along_axes(view.array.rank) if positions is None else positions)
    ranges: list[tuple[Size, Size]] = []
    for (start, step, axis, _), size in zip(found, base.array.shape, strict=True):
        end = start if axis is None else start + step * (view.array.shape[axis] - 1)
        ranges.append((0, size - 1) if not isinstance(step, int) else (start, end) if step >= 0 else (end, start))
    return Box(base, tuple(ranges))


def are_disjoint(first: Box, second: Box, facts: list[Size]) -> bool:
    """Both are boxes of one array."""
    gaps = (gap for a, b in zip(first.ranges, second.ranges, strict=True) for gap in (b[0] - a[1], a[0] - b[1]))
    return any(Prover(facts, False).conditions(gap - 1) == [] for gap in gaps)


def cover(views: list[Value], facts: list[Size]) -> bool:
    """Whether two of these views of one array, such as `a[1:]` and `a[:-1]`, have all of its elements."""
    boxes = [
        box
        for view, box in zip(views, map(box_of, views), strict=True)
        if view.array.size == sizes.product(high - low + 1 for low, high in box.ranges)
    ]

    def are_halves(first: Box, second: Box) -> bool:
        axes = zip(first.ranges, second.ranges, first.base.array.shape, strict=True)
        parted = [(a, b, size) for a, b, size in axes if not a == b == (0, size - 1)]
        return len(parted) == 1 and all(
            (a[0], b[1]) == (0, size - 1) and Prover(facts, False).conditions(a[1] + 1 - b[0]) == []
            for a, b, size in parted
        )

    return any(are_halves(*pair) for pair in permutations(boxes, 2))


def _boxes_touched(node: Node) -> Iterator[tuple[Box, bool]]:
    """Each with whether it is written."""
    if isinstance(node.op, Load | Store):
        indices = size_operands(node, 1 + len(node.op.writes))
        yield box_of(array_operand(node), tuple(FIRST._replace(start=each) for each in indices)), bool(node.op.writes)
    elif not node.op.is_view:
        for place, operand in enumerate(node.operands):
            if is_array(operand):
                yield box_of(operand), place in node.op.writes


def _bound(size: Size, varying: set[Value], *, is_upper: bool) -> Size | None:
    """One that holds whatever these values are."""

    def varies(atom: sizes.Atom) -> bool:
        return any(symbol.value in varying for symbol in sizes.symbols(atom.expr))

    while atom := max(filter(varies, sizes.atoms(size)), key=lambda each: each.serial, default=None):
        slope = sizes.slope_of(size, atom)
        low, high = (-1, 1) if slope is None else sizes.interval(slope)
        bounds = atom.upper_bounds if (low >= 0) == is_upper else atom.lower_bounds
        if slope is None or low < 0 < high or not bounds:
            return None
        size += slope * (bounds[0] - atom.expr)
    return size


def widened(box: Box, varying: set[Value]) -> Box:
    """One that covers the box whatever these values are, in an array that does not depend on them."""
    while box.base in varying:
        assert box.base.node
        box = box_of(array_operand(box.base.node))
    ranges: list[tuple[Size, Size]] = []
    for (low, high), size in zip(box.ranges, box.base.array.shape, strict=True):
        lowest, highest = _bound(low, varying, is_upper=False), _bound(high, varying, is_upper=True)
        ranges.append((0 if lowest is None else lowest, size - 1 if highest is None else highest))
    return Box(box.base, tuple(ranges))


def outer_boxes(region: list[Statement], inner: set[Value]) -> dict[Box, bool]:
    """What a region touches of the arrays that exist without it, and whether it writes there."""
    found: dict[Box, bool] = {}
    for node in nodes(region):
        for box, is_written in _boxes_touched(node):
            if root_of(box.base) not in inner:
                wide = widened(box, inner)
                found[wide] = found.get(wide, False) or is_written
    return found


def _in_root(box: Box) -> Box:
    while box.base.node and box.base.node.op.is_view:
        box = box_of(array_operand(box.base.node))
    return box


def has_independent_iterations(loop: Loop, graph: Graph, aliasing: Aliasing) -> bool:
    """Whether no iteration writes what another one touches."""
    counter, inner = loop.counter, defined_in(loop.body)
    if not (counter and counter.index.symbol) or loop.carries_values:
        return False
    merged = (value for value in inner if not value.node and is_array(value) and aliasing.is_written(value))
    if any(not aliasing.sources(value) <= inner for value in merged):
        return False
    boxes, facts, index = outer_boxes(loop.body, inner), known_facts(graph), counter.index
    written = [box for box, is_written in boxes.items() if is_written]
    pairs = [pair for pair in product(written, boxes) if aliasing.may_alias(pair[0].base, pair[1].base)]
    distance = Symbol(Value(INT), lowest=1, highest=sizes.MAX_SIZE)
    distance.lower_bounds, distance.upper_bounds = (1,), (counter.stop - 1 - counter.index.symbol.expr,)

    def shifted(symbol: Symbol) -> Size:
        return symbol.expr + distance.expr if symbol.value is index else symbol.expr

    def later(box: Box) -> Box:
        moved = ((sizes.substitute(low, shifted), sizes.substitute(high, shifted)) for low, high in box.ranges)
        return Box(box.base, tuple(moved))

    def never_meet(first: Box, second: Box) -> bool:
        if first.base is not second.base:
            first, second = (widened(_in_root(each), inner) for each in (first, second))
        orders = dict.fromkeys([(first, second), (second, first)])
        return first.base is second.base and all(are_disjoint(one, later(other), facts) for one, other in orders)

    return len(pairs) <= _MOST_PAIRS and all(never_meet(*pair) for pair in pairs)
