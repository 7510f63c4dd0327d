"""Decides which arrays are never stored, because the loops that read them can compute them instead.

Such an array is deferred to its homes: the reductions, assignments and stored arrays that it feeds. That is right
if no write to its operands comes in between, and if NumPy's warnings for it are neither lost nor raised late.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from sot.backends.llvm.footprints import cover, known_facts
from sot.backends.llvm.nest_builder import is_nest, iteration_shape
from sot.ir import sizes
from sot.ir.aliasing import Aliasing, root_of
from sot.ir.graph import (
    Block,
    Exit,
    Fault,
    Graph,
    If,
    Loop,
    Node,
    Op,
    Region,
    Statement,
    Value,
    direct_operands,
    is_array,
    snapshot_of,
)
from sot.ops.elementwise import conversion_exits
from sot.ops.movement import Expand, Gather, Scatter
from sot.ops.primitives import Broadcast, Convert, Count, Fill, Map, Window, array_operand
from sot.ops.selection import POSITION

_CHEAP = 3  # The cost that is cheaper to repeat than to store and load.
_CHEAP_FOR_LARGE = 16  # The same, for an array that is much larger than what it is made of, or than the cache.
_OFTEN, _OVERHEAD = 16, 256  # Storing an array costs as much as this many more elements.
_OUT_OF_CACHE = 1 << 19  # bytes


@dataclass(frozen=True)
class _Place:
    position: int
    stretch: int  # The same for statements that always run together, exits aside.
    loops: tuple[Loop, ...]
    depth: int


@dataclass(frozen=True)
class _Home:
    node: Node
    views: tuple[Any, ...]  # Different views of one array are different elements to compute.
    is_repeated: bool  # By broadcasting.


def _is_computed(node: Node) -> bool:
    return is_array(node.result) and isinstance(node.op, Map | Convert | Fill | Count | Gather)


def _can_compute(reader: Node, operand: Value) -> bool:
    """Whether the reader's loops can work out the operand's elements for themselves."""
    op = reader.op
    in_memory = [reader.operands[index] for index in (*op.writes, *[2] * isinstance(op, Expand))]
    return is_nest(reader) and operand not in in_memory


def exits_midway(op: Op) -> bool:
    """Whether it can find, while it runs, something that only NumPy may handle."""
    return (
        op.function is POSITION
        if isinstance(op, Map)
        else isinstance(op, Convert) and conversion_exits(op.given, op.wanted)
    )


def _only_exits(region: Region) -> bool:
    return (
        isinstance(region[-1], Exit)
        and not region[-1].snapshot.is_return
        and all(isinstance(each, Node) for each in region[:-1])
    )


class Fusion:
    def __init__(self, graph: Graph, aliasing: Aliasing) -> None:
        self._graph, self._aliasing = graph, aliasing
        self._places: dict[Statement, _Place] = {}
        self._loop_ends: dict[Loop, int] = {}
        self._readers: defaultdict[Value, list[Statement]] = defaultdict(list)
        self._keepers: defaultdict[Value, list[Statement]] = defaultdict(list)  # Through their snapshots.
        self._effects: list[Node] = []
        self._stretches = 0
        self._survey(graph.body, (), 0)

        computed = [each for each in self._places if isinstance(each, Node) and _is_computed(each)]
        self._costs: dict[Value, tuple[int, bool]] = {}
        for node in computed:
            self._estimate(node)
        self._homes: dict[Value, set[_Home]] = {}
        self._views_read: defaultdict[Value, list[Value]] = defaultdict(list)  # By readers that skip nothing.
        self._partial: set[Value] = set()  # Deferred, and some of their elements are never computed.
        self._last_use: dict[Value, int] = {}
        for node in reversed(computed):
            self._decide(node)

    def is_deferred(self, value: object) -> bool:
        return isinstance(value, Value) and root_of(value) in self._homes

    def _effects_between(self, first: int, last: int) -> list[Node]:
        start, stop = (
            bisect_right(self._effects, each, key=lambda effect: self._places[effect].position)
            for each in (first, last - 1)
        )
        return self._effects[start:stop]

    def _may_change(self, arrays: list[Value], effects: list[Node]) -> bool:
        written = (effect.operands[index] for effect in effects for index in effect.op.writes)
        return any(self._aliasing.may_alias(each, target) for target in filter(is_array, written) for each in arrays)

    def is_untouched(self, maker: Node, until: Statement) -> bool:
        """Whether an array is still as it was made when that statement begins."""
        made, place = self._places[maker], self._places[until]
        assert maker.result
        effects = self._effects_between(made.position, place.position)
        return made.loops == place.loops and not self._may_change([maker.result], effects)

    def _survey(self, region: Region, loops: tuple[Loop, ...], depth: int) -> None:
        stretch = self._stretches = self._stretches + 1
        for statement in region:
            self._places[statement] = _Place(len(self._places), stretch, loops, depth)
            for operand in set(filter(is_array, direct_operands(statement))):
                self._readers[operand].append(statement)
            snapshot = snapshot_of(statement)
            for operand in filter(is_array, snapshot.operands if snapshot else ()):
                self._keepers[root_of(operand)].append(statement)
            if isinstance(statement, Node) and statement.op.has_effect:
                self._effects.append(statement)
            if isinstance(statement, If | Block | Loop):
                self._survey(statement.body, (*loops, statement) if isinstance(statement, Loop) else loops, depth + 1)
                if isinstance(statement, Loop):
                    self._loop_ends[statement] = len(self._places)
                if not (isinstance(statement, If) and _only_exits(statement.body)):
                    stretch = self._stretches = self._stretches + 1

    def _estimate(self, node: Node) -> None:
        """The cost of an element if all before it is deferred too, and whether it comes from much smaller arrays."""
        assert node.result
        cost, is_outer = node.op.function.cost if isinstance(node.op, Map) else int(isinstance(node.op, Convert)), True
        if isinstance(node.op, Convert) and not array_operand(node).array.is_dense(array_operand(node).array.order):
            cost += _CHEAP  # A copy of scattered elements is worth keeping.
        for operand in set(node.operands):
            if is_array(operand) and operand.array.size == root_of(operand).array.size == node.result.array.size:
                own_cost, own_is_outer = self._costs.get(root_of(operand), (0, False))
                cost, is_outer = cost + own_cost, is_outer and own_is_outer
        self._costs[node.result] = min(cost, 1000), is_outer

    def _find_homes(self, value: Value, views: tuple[Any, ...], node: Node) -> set[_Home] | None:
        """None if some reader needs the array in memory."""
        assert node.result
        homes = set()
        for reader in self._readers[value]:
            if not isinstance(reader, Node):
                return None
            op, result = reader.op, reader.result
            if isinstance(op, Window):
                assert result
                found = self._find_homes(result, (*views, (op, reader.operands[1:], result.array.shape)), node)
                if found is None:
                    return None
                homes |= found
            elif _can_compute(reader, value):
                is_gathered = isinstance(op, Gather) and reader.operands[0] is value
                if node.op.may_fault and reader.muted != node.muted:
                    return None
                if not (result in self._partial or (isinstance(op, Gather) and is_gathered and not op.takes_all)):
                    self._views_read[node.result].append(value)
                own_views = (*views, *[reader] * is_gathered)
                excess = sizes.product(iteration_shape(reader)) - node.result.array.size
                for home in self._homes[result] if result in self._homes else [_Home(reader, (), False)]:
                    homes.add(
                        _Home(home.node, (*own_views, *home.views), sizes.estimate(excess) > 0 or home.is_repeated)
                    )
                if result in self._homes:
                    self._last_use[node.result] = max(self._last_use[node.result], self._last_use[result])
            else:
                return None
        return homes

    @staticmethod
    def _may_shrink(view: Value, node: Node) -> bool:
        """Whether the view may leave out elements."""
        while view is not node.result:
            assert view.node
            base = array_operand(view.node)
            if view.array.size != base.array.size and not isinstance(view.node.op, Broadcast):
                return True
            view = base
        return False

    def _is_read_in_full(self, node: Node) -> bool:
        assert node.result
        views = self._views_read[node.result]
        return not all(self._may_shrink(view, node) for view in views) or cover(views, known_facts(self._graph))

    def _decide(self, node: Node) -> None:
        value, place = node.result, self._places[node]
        assert value
        self._last_use[value] = place.position
        homes = None if self._aliasing.is_written(value) else self._find_homes(value, (), node)
        if homes is not None and self._is_worthwhile(node, homes) and self._is_safe(node, homes):
            self._homes[value] = homes
            self._partial |= set() if node.op.may_fault or self._is_read_in_full(node) else {value}
        else:
            del self._last_use[value]

    def _is_ramp(self, value: Value) -> bool:
        """Whether it leads to the positions of a roll. Rows load as vectors only while those are not stored."""
        readers = self._readers[value]
        if len(readers) != 1 or not isinstance(reader := readers[0], Node):
            return False
        if isinstance(reader.op, Gather):
            return reader.op.is_ramp and reader.operands[0] is not value
        return value.array.dtype.kind == "i" and is_array(reader.result) and self._is_ramp(reader.result)

    def _is_worthwhile(self, node: Node, homes: set[_Home]) -> bool:
        assert node.result
        place = self._places[node]
        cost, is_outer = self._costs[node.result]
        if any(self._places[home.node].loops != place.loops for home in homes) and cost:
            return False
        for keeper in self._keepers[node.result]:
            is_rare = not isinstance(keeper, Exit) or (
                not keeper.snapshot.is_return and self._places[keeper].depth > place.depth
            )
            if not is_rare:
                return False
        size = sizes.estimate(node.result.array.size)
        visits = (sizes.estimate(sizes.product(iteration_shape(home.node))) for home in homes if home.is_repeated)
        if cost and max(visits, default=0) > _OFTEN * (size + _OVERHEAD) and not self._is_ramp(node.result):
            return False
        repeats = len(homes) - 1 + any(home.is_repeated for home in homes)
        is_far = size * node.result.array.dtype.itemsize > _OUT_OF_CACHE
        is_stencil = len({home.node for home in homes}) == 1
        saves_more = (is_outer or (is_far and is_stencil)) and not any(home.is_repeated for home in homes)
        return cost * repeats <= (_CHEAP_FOR_LARGE if saves_more else _CHEAP)

    def _is_safe(self, node: Node, homes: set[_Home]) -> bool:
        value, place, op = node.result, self._places[node], node.op
        assert value
        last = self._last_use[value]
        for user in (*(home.node for home in homes), *self._keepers[value]):
            entered = [loop for loop in self._places[user].loops if loop not in place.loops]
            entered += [user] if isinstance(user, Loop) else []
            exits_late = isinstance(user, Node) and user.op.is_unrepeatable
            last = max(last, self._loop_ends[entered[0]] if entered else self._places[user].position + exits_late)
        self._last_use[value] = last
        between = self._effects_between(place.position, last)
        if op.may_fault:
            may_exit = self._graph.policy & Fault.RAISES or exits_midway(op)
            if not self._is_read_in_full(node) or any(
                self._places[each.node].stretch != place.stretch for each in homes
            ):
                return False
            if may_exit and (between or any(home.node.op.writes for home in homes)):
                return False
        read = [
            each
            for each in node.operands
            if isinstance(each, Value) and is_array(each) and self._aliasing.is_written(each)
        ]
        # Only an assignment sees to overlap itself.
        between += [home.node for home in homes if isinstance(home.node.op, Scatter | Expand)]
        return not self._may_change(read, between)
