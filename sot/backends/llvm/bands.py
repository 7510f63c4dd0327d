"""Finds bands: runs of nests, and of loops over nests, that can all be cut along one axis.

Each tile then passes through the whole run while it is in the cache, and on one thread. That fuses a reduction with
its users, reads a matrix once for several products, and moves an array's axis outside the user's own loop. It is
right if every nest keeps, at each index of the axis, to the same slab of each array that the band writes.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from sot.backends.llvm.frame import Frame
from sot.backends.llvm.nest_builder import build_nest, in_base, is_nest, iteration_shape
from sot.backends.llvm.nests import Access, Nest, Scalar
from sot.backends.llvm.parallel import WORTH_A_TASK, nanoseconds_for, trips_of
from sot.backends.llvm.tasks import Written, plan_undoing, was_given_up
from sot.ir import sizes
from sot.ir.aliasing import root_of
from sot.ir.graph import Fault, Jump, Loop, Node, Operand, Region, Statement, Value, is_array, nodes, values_in
from sot.ir.sizes import Size, Symbol
from sot.ir.types import INT
from sot.ops.movement import Scan
from sot.ops.primitives import Allocate, Load, array_operand
from sot.passes.editing import defined_in

LARGE = 1 << 19  # bytes that a second pass no longer finds in a core's own cache
SHORTEST_AXIS = 16
_TILE, _TILE_IN_LOOP = 1 << 17, 1 << 14  # bytes; an iteration should find the last one's in the first-level cache
_LARGEST_TILE = 1 << 20
_SHORTEST_RUN = 4096  # bytes that are read in a row, so that the prefetcher keeps up
_CACHE_LINE = 64
_PASSING_THROUGH = 8  # Bytes that are used only once count for this much less.
_FEWEST_ELEMENTS = 32  # of a nest's tile
_FEWEST_ROWS_SUMMED = 4  # With one, the tile would be no reduction at all.
_MOST_NESTS = 48


class Slab(NamedTuple):
    """At index i of the band, `start + step * i` along an axis of an array."""

    base: Value
    axis: int
    start: Size
    step: Size


class Use(NamedTuple):
    root: Value
    slab: Slab | None  # None if it is not confined to one.
    is_written: bool


class Member(NamedTuple):
    nest: Nest
    axis: int
    loops: tuple[Loop, ...]

    @property
    def is_total(self) -> bool:
        """Whether it reduces across the tiles, so that its result is ready only after the band."""
        return self.nest.reduced[self.axis]

    def slab_of(self, access: Access) -> Slab | None:
        assert access.origin
        base, positions = in_base(*access.origin)
        found = (
            Slab(base, axis, each.start, each.step)
            for axis, each in enumerate(positions)
            if each.axis == self.axis and isinstance(each.step, int) and each.step and not each.shifts
        )
        return next(found, None)

    @property
    def uses(self) -> list[Use]:
        accesses = (each for each in self.nest.accesses if each.root)
        return [Use(each.root, self.slab_of(each), each is self.nest.target) for each in accesses if each.root]

    def bytes_for_each_index(self, access: Access) -> Size:
        """A loop's nest may use only one element of each cache line that it loads."""
        walked = [axis for axis, stride in enumerate(access.strides) if stride != 0 and self.nest.extents[axis] != 1]
        closest = min((abs(sizes.estimate(access.strides[axis])) for axis in walked), default=0)
        width = max(access.dtype.itemsize, min(closest, _CACHE_LINE))
        return width * sizes.product(self.nest.extents[axis] for axis in walked if axis != self.axis)


@dataclass
class Band:
    extent: Size
    statements: Region = field(default_factory=list)  # All that it stands for.
    ahead: list[Node] = field(default_factory=list)  # These run once, before the tiles.
    members: dict[Node, Member] = field(default_factory=dict)
    written: list[Written] | None = None  # Set if it can be undone.
    outer: dict[Value, Size] = field(default_factory=dict)  # Indices along further axes, and their extents.

    @property
    def loops(self) -> list[Loop]:
        return list(dict.fromkeys(loop for member in self.members.values() for loop in member.loops))

    @property
    def writes(self) -> bool:
        return any(node.op.writes for node in self.members)

    @property
    def sums_rows(self) -> bool:
        return any(member.is_total and member.nest.target for member in self.members.values())

    def tiled(self) -> list[tuple[Member, Access]]:
        pairs = ((member, access) for member in self.members.values() for access in member.nest.accesses)
        return [(member, access) for member, access in pairs if access.root and access.strides[member.axis] != 0]

    def _passes(self) -> dict[Value | None, list[tuple[Member, Size]]]:
        """For each array, the nests that go through it and the bytes that they touch for each index."""
        inner, found = defined_in(self.statements), defaultdict[Value | None, dict[int, tuple[Member, Size]]](dict)
        for member, access in self.tiled():
            size = member.bytes_for_each_index(access)
            found[access.root][id(member)] = member, size if inner.isdisjoint(values_in(size)) else sizes.estimate(size)
        return {root: list(passes.values()) for root, passes in found.items()}

    @property
    def bytes_for_each_index(self) -> Size:
        """Those that should stay in the cache: from one iteration to the next, or else from one nest to the next."""
        total: Size = 1
        for passes in self._passes().values():
            size = max(
                (size for member, size in passes if member.loops or not self.loops), key=sizes.estimate, default=0
            )
            total += size if self.loops or len(passes) > 1 else size // _PASSING_THROUGH
        return total

    @property
    def tile_bytes(self) -> int:
        return _TILE_IN_LOOP if self.loops else _TILE if len(self.members) > 1 else sizes.MAX_SIZE

    @property
    def narrowest_tile(self) -> int:
        pairs = [(member, access) for member, access in self.tiled() if member.loops or not self.loops]
        rows = [sizes.estimate(member.bytes_for_each_index(access)) for member, access in pairs]
        steps = (
            access.strides[member.axis]
            for (member, access), row in zip(pairs, rows, strict=True)
            if 4 * row >= max(rows)
        )
        elements = max((sizes.estimate(sizes.product(member.nest.extents)) for member, _ in pairs), default=1)
        return max(
            _SHORTEST_RUN // max(min((abs(sizes.estimate(step)) for step in steps), default=1), 1),
            _FEWEST_ELEMENTS * sizes.estimate(self.extent) // max(elements, 1),
            _FEWEST_ROWS_SUMMED if self.sums_rows else 1,
        )

    @property
    def smallest_tile_bytes(self) -> int:
        return sizes.estimate(self.bytes_for_each_index) * self.narrowest_tile

    @cached_property
    def gain(self) -> float:
        """Roughly, the bytes that need not come from memory again."""
        extent, count = sizes.estimate(self.extent), sizes.estimate(self.extent * sizes.product(self.outer.values()))
        if count < max(SHORTEST_AXIS, 1.5 * self.narrowest_tile) or extent < self.narrowest_tile:
            return 0
        if self.smallest_tile_bytes > _LARGEST_TILE:
            return 0
        saved = 0.0
        for passes in self._passes().values():
            moved = [sizes.estimate(size) * math.prod(map(trips_of, member.loops)) for member, size in passes]
            saved += sum(moved) - (0 if any(member.loops for member, _ in passes) else max(moved))
            if self.sums_rows and extent >= 4 * SHORTEST_AXIS:  # Threads read whole rows, not a part of each.
                saved += max(moved) / 2
        is_too_quick = self.loops and nanoseconds_for(self.statements) < 4 * WORTH_A_TASK
        return 0 if is_too_quick else saved * count

    def within(self, other: Band) -> Band | None:
        """With an outer index along the other's axis, for when the slabs of either alone are too large."""
        pairs = [(member, other.members.get(node)) for node, member in self.members.items()]
        if not all(
            theirs and theirs.axis != mine.axis and not (mine.is_total or theirs.is_total) for mine, theirs in pairs
        ):
            return None
        index = Value(INT)
        index.symbol = Symbol(index, lowest=0, highest=sizes.interval(other.extent)[1], estimate=0)
        members = {
            node: member._replace(nest=member.nest.part(other.members[node].axis, index.symbol.expr, 1))
            for node, member in self.members.items()
        }
        return replace(self, members=members, outer={**self.outer, index: other.extent})


class _Grower:
    """Takes statements into a band for as long as they fit."""

    def __init__(self, frame: Frame, nests: dict[Node, Nest], extent: Size, first_axis: int) -> None:
        self.frame, self.nests, self.first_axis = frame, nests, first_axis
        self.band, self.uses = Band(extent), list[Use]()
        self.pending: set[Value] = set()  # Totals.
        self.varying: set[Value] = set()  # From one iteration to the next.
        self.may_exit = bool(frame.graph.policy & Fault.RAISES)

    def _nest(self, node: Node) -> Nest:
        return self.nests.get(node) or self.nests.setdefault(node, build_nest(node, self.frame.fusion.is_deferred))

    def _clashes(self, uses: list[Use], others: list[Use]) -> bool:
        return any(
            self.frame.aliasing.may_alias(mine.root, theirs.root)
            for mine in uses
            for theirs in others
            if (mine.is_written or theirs.is_written) and (mine.slab is None or mine.slab != theirs.slab)
        )

    def _needs_a_total(self, operands: list[Operand]) -> bool:
        return any(root_of(value) in self.pending for operand in operands for value in values_in(operand))

    def _fits(self, member: Member) -> bool:
        nest, uses = member.nest, member.uses
        if member.is_total:
            uses = [each for each in uses if not each.is_written]
        if member.is_total and (member.loops or nest.keeps_order or nest.can_settle_early):
            return False
        starts = (value for each in uses if each.is_written and each.slab for value in values_in(each.slab.start))
        return self.varying.isdisjoint(starts) and not self._clashes(uses, [*uses, *self.uses])

    def _is_linked(self, member: Member) -> bool:
        known = {each.slab[:2] for each in self.uses if each.slab}
        return any(each.slab[:2] in known for each in member.uses if each.slab)

    def _join(self, nest: Nest, loops: tuple[Loop, ...]) -> bool:
        if (nest.keeps_order and not isinstance(nest.node.op, Scan)) or len(self.band.members) >= _MOST_NESTS:
            return False
        axes = range(len(nest.extents)) if self.band.members else [self.first_axis]
        choices = [Member(nest, axis, loops) for axis in axes if nest.extents[axis] == self.band.extent]
        linked = [each for each in choices if self._is_linked(each)]
        member = next(
            filter(self._fits, linked or (choices if loops or self.band.loops or not self.band.members else [])), None
        )
        if not member:
            return False
        self.band.members = {**self.band.members, nest.node: member}
        self.uses = self.uses + member.uses
        self.pending = self.pending | ({nest.node.result} if member.is_total and nest.node.result else set())
        narrowed = (each for each in nest.terms if isinstance(each, Scalar) and each.narrows)
        self.may_exit |= nest.exits_midway or any(each.operand in self.varying for each in narrowed)
        return True

    def _reads_what_is_written(self, roots: list[Value]) -> bool:
        return self._clashes([Use(root, None, False) for root in roots], self.uses)

    def _add_node(self, node: Node, loops: tuple[Loop, ...]) -> bool:
        op = node.op
        if op.is_view or self.frame.fusion.is_deferred(node.result):
            is_free = True
        elif is_nest(node):
            nest = self._nest(node)
            read = [each.root for each in nest.reads if each.root]
            if self._needs_a_total([*read, *(each.operand for each in nest.terms if isinstance(each, Scalar))]):
                return False
            has_fixed_shape = self.varying.isdisjoint(values_in(sizes.product(nest.extents)))
            if (has_fixed_shape or op.writes) and self._join(nest, loops):
                return True
            is_free = not (loops or op.has_effect or self._reads_what_is_written(read))
        elif op.has_effect or op.is_opaque or op.makes_loops or is_array(node.result):
            is_free = isinstance(op, Allocate) and not loops
        else:
            read = [root_of(array_operand(node))] if isinstance(op, Load) else []
            is_free = not (self._needs_a_total(list(node.operands)) or self._reads_what_is_written(read))
            if loops:
                self.uses = self.uses + [Use(root, None, False) for root in read]
                self.may_exit |= op.is_check or op.may_fault
        self.band.ahead = self.band.ahead + [node] * (is_free and not loops)
        return is_free

    def add(self, statement: Statement, loops: tuple[Loop, ...] = ()) -> bool:
        if isinstance(statement, Node):
            return self._add_node(statement, loops)
        if not (isinstance(statement, Loop) and statement.counter) or statement.label.parameters:
            return False
        *body, last = statement.body
        self.varying = self.varying | defined_in([statement])
        is_plain = isinstance(last, Jump) and last.label is statement.label
        is_plain &= not was_given_up(self.frame, statement)
        count = len(self.band.members)
        return is_plain and all(self.add(each, (*loops, statement)) for each in body) and len(self.band.members) > count

    def finished(self) -> Band | None:
        """None if it could be left half done."""
        band = replace(self.band)
        has_totals = any(member.is_total for member in band.members.values())
        if band.writes and has_totals and self.frame.graph.policy & Fault.RAISES:
            return None  # They are added up when it is too late to undo the writes.
        if any(not _is_one_pass(loop, band) for loop in band.loops) or (self.may_exit and band.writes):
            band.written = plan_undoing(self.frame, band.statements, nanoseconds_for(band.statements))
            return None if band.written is None or not band.loops else band
        return band


def _is_one_pass(loop: Loop, band: Band) -> bool:
    """Whether it moves through an array, so that it takes no longer than one of NumPy's own calls could."""
    inside = [each for each in band.members.values() if loop in each.loops]
    largest = max(sizes.estimate(sizes.product(each.nest.extents)) for each in inside)

    def moves(nest: Nest, access: Access) -> bool:
        spanned = (extent for extent, stride in zip(nest.extents, access.strides, strict=True) if stride != 0)
        assert loop.counter
        return loop.counter.index in values_in(access.offset) and 2 * sizes.estimate(sizes.product(spanned)) > largest

    is_innermost = all(each.loops == (loop,) for each in inside)
    return is_innermost and any(
        moves(each.nest, access) for each in inside for access in each.nest.accesses if access.root
    )


def _prefixes(grower: _Grower, region: Region) -> Iterator[Band]:
    for count, statement in enumerate(region, 1):
        members = len(grower.band.members)
        if not grower.add(statement) or not grower.band.members:
            return
        grower.band.statements = region[:count]
        if len(grower.band.members) > members and (band := grower.finished()):
            yield band


def _candidates(frame: Frame, region: Region, node: Node) -> Iterator[Band]:
    nests, shape, inner = (
        {node: build_nest(node, frame.fusion.is_deferred)},
        iteration_shape(node),
        defined_in(region[:1]),
    )
    accesses, outer = nests[node].accesses, list[Band]()
    for axis in sorted(
        range(len(shape)), key=lambda axis: -sum(abs(sizes.estimate(a.strides[axis])) for a in accesses)
    ):
        if shape[axis] == 1 or not inner.isdisjoint(values_in(shape[axis])):
            continue
        found = list(_prefixes(_Grower(frame, nests, shape[axis], axis), region))
        for band in found:
            for other in outer:
                band = band.within(other) or band
            yield band
        if (
            found
            and not found[-1].loops
            and found[-1].smallest_tile_bytes > _TILE * sizes.estimate(sizes.product(each.extent for each in outer))
        ):
            outer.append(found[-1])


def find_band(frame: Frame, region: Region, start: int) -> Band | None:
    """The best one that begins with this statement, if any is worthwhile."""
    first = region[start]
    if isinstance(first, Loop) and (first.label.parameters or nanoseconds_for([first]) < WORTH_A_TASK):
        return None
    node = next((each for each in nodes([first]) if is_nest(each) and not frame.fusion.is_deferred(each.result)), None)
    if not node or (node is first and 16 * sizes.estimate(sizes.product(iteration_shape(node))) < LARGE):
        return None
    best = max(_candidates(frame, region[start:], node), key=_merit, default=None)
    return best if best and best.gain > LARGE else None


def _merit(band: Band) -> float:
    """Of two that gain as much, the one whose tiles can be as small as they should."""
    return band.gain / (1 + 0.1 * (band.smallest_tile_bytes > band.tile_bytes))
