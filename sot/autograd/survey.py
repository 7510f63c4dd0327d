"""Where each statement and value of a region lies."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

from sot.autograd.regions import leaves_by_jump
from sot.ir import sizes
from sot.ir.graph import Block, If, Jump, Loop, Node, Region, Statement, Value, statements, values_in
from sot.ir.sizes import Size
from sot.passes.editing import defined_values

Loops = tuple[Loop, ...]


class Place(NamedTuple):
    position: int
    last: int  # The position of the last statement within it.
    region: Region
    offset: int
    owner: If | Block | Loop | None
    loops: Loops


class Survey:
    def __init__(self, region: Region) -> None:
        self.region = region
        self.places: dict[Statement, Place] = {}
        self.definers: dict[Value, Statement] = {}
        self._count = 0
        self._visit(region, None, ())
        self.may_be_absent = self._absent_parameters()
        loops = (each for each in self.places if isinstance(each, Loop))
        self._run_out = {each for each in loops if each.counter and not leaves_by_jump([each])}

    def _visit(self, region: Region, owner: If | Block | Loop | None, loops: Loops) -> None:
        for offset, statement in enumerate(region):
            position = self._count = self._count + 1
            self.definers.update(dict.fromkeys(defined_values(statement), statement))
            if isinstance(statement, If | Block | Loop):
                self._visit(statement.body, statement, (*loops, statement) if isinstance(statement, Loop) else loops)
            self.places[statement] = Place(position, self._count, region, offset, owner, loops)

    def _absent_parameters(self) -> set[Value]:
        jumps = [each for each in statements(self.region) if isinstance(each, Jump | Loop)]
        passed = [pair for jump in jumps for pair in zip(jump.label.parameters, jump.arguments, strict=True)]
        found: set[Value] = set()
        while new := {parameter for parameter, each in passed if each is None or each in found} - found:
            found |= new
        return found

    def contains(self, outer: Statement, inner: Statement) -> bool:
        return self.places[outer].position <= self.places[inner].position <= self.places[outer].last

    def loops_of(self, value: Value) -> Loops:
        definer = self.definers.get(value)
        if definer is None:
            return ()
        return (*self.places[definer].loops, definer) if isinstance(definer, Loop) else self.places[definer].loops

    def scope(self, value: Value) -> Region:
        """The statements that can see a value."""
        definer = self.definers.get(value)
        if definer is None or isinstance(definer, Loop):
            return definer.body if definer else self.region
        return self.places[definer].region[self.places[definer].offset + 1 :]

    def later(self, writes: Iterable[Node], root: Value, reader: Statement) -> list[Node]:
        """The writes to an array that may come after a reader."""
        repeating = self.places[reader].loops[len(self.loops_of(root)) :][:1]
        start = self.places[repeating[0] if repeating else reader].position
        return [each for each in writes if self.places[each].position >= start]

    def is_outer(self, size: Size | Value) -> bool:
        return all(value not in self.definers for value in values_in(size))

    def is_global(self, size: Size | Value) -> bool:
        """Whether it is visible at the end of the region."""
        definers = (self.definers[value] for value in values_in(size) if value in self.definers)
        return all(self.places[each].owner is None and not isinstance(each, Loop) for each in definers)

    def is_invariant(self, size: Size) -> bool:
        return not any(map(self.loops_of, values_in(size)))

    def trips(self, loop: Loop) -> Size | None:
        """None if a jump may end the loop."""
        return (
            sizes.maximum(loop.counter.stop - loop.counter.first, 0) if loop.counter and loop in self._run_out else None
        )

    def weight(self, loops: Loops) -> int:
        """About how often the innermost body runs."""
        counts = (
            sizes.estimate(each.counter.stop - each.counter.first) if each.counter else sizes.UNKNOWN_ESTIMATE
            for each in loops
        )
        return math.prod(max(count, 2) for count in counts)

    def is_conditional(self, statement: Statement) -> bool:
        """Whether most iterations of its loop may pass it by."""
        _, _, region, offset, owner, loops = self.places[statement]
        skips = (jump for each in region[:offset] for jump in leaves_by_jump([each]))
        return owner is not loops[-1] or any(jump.label is loops[-1].label for jump in skips)
