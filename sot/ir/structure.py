"""Turns the basic blocks of a trace into nested regions.

A block with one way in is placed where it is jumped to. Any other follows a `Block` around the code of
its dominator. One that has left a loop for good moves out of it, unless it is a short way out.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from functools import partial

from sot.ir.builder import BasicBlock, Branch, Goto
from sot.ir.graph import Block, Counter, Exit, If, Jump, Loop, Operand, Region
from sot.utils.digraphs import immediate_dominators, natural_loops, predecessors, reverse_postorder

_SHORT_WAY_OUT = 12  # nodes


def successors(block: BasicBlock) -> list[BasicBlock]:
    if isinstance(block.end, Branch):
        return [block.end.not_taken, block.end.taken]
    return [block.end.target] if isinstance(block.end, Goto) else []


def _counter(block: BasicBlock) -> Counter | None:
    return block.end.condition if isinstance(block.end, Branch) and isinstance(block.end.condition, Counter) else None


class _Structurer:
    """Loop headers hold no nodes, and are entered by a single `Goto`."""

    def __init__(self, entry: BasicBlock, short_way_out: int) -> None:
        order = reverse_postorder(entry, successors)
        sources = predecessors(order, successors)
        parent = immediate_dominators(order, sources)
        loops = natural_loops(order, successors)
        self.headers = {block for block in order if block in loops or _counter(block)}
        self.weight = {block: len(block.nodes) + 1000 * (block in self.headers) for block in order}
        for block in reversed(order[1:]):
            self.weight[parent[block]] += self.weight[block]

        self.after_code: defaultdict[BasicBlock, list[BasicBlock]] = defaultdict(list)
        self.after_loop: defaultdict[BasicBlock, list[BasicBlock]] = defaultdict(list)
        self.labelled: set[BasicBlock] = set()
        for block in order[1:]:
            owner = parent[block]
            left = [header for header, members in loops.items() if owner in members and block not in members]
            is_merge = block not in self.headers and (len(sources[block]) > 1 or bool(block.label.parameters))
            counted_out = isinstance(owner.end, Branch) and _counter(owner) and block is owner.end.not_taken
            if counted_out and left in ([], [owner]):
                continue
            if left and (is_merge or self.weight[block] > short_way_out) and block not in self.headers:
                self.after_loop[left[0]].append(block)
            elif is_merge:
                (self.after_loop if _counter(owner) else self.after_code)[owner].append(block)
            else:
                continue
            self.labelled.add(block)

    def region(self, target: BasicBlock, arguments: list[Operand | None]) -> Region:
        region: Region = []
        self._fill(region, self._enter(region, target, arguments, set()), set())
        return region

    def _enter(
        self, region: Region, target: BasicBlock, arguments: list[Operand | None], open_loops: set[BasicBlock]
    ) -> BasicBlock | None:
        """Appends the way to `target`. Returns the block whose code comes next, if any."""
        if target in self.labelled or target in open_loops:
            region.append(Jump(target.label, arguments))
            return None
        if target not in self.headers:
            return target
        return self._wrap(
            region, self.after_loop[target], lambda inner: self._loop(inner, target, arguments, open_loops), open_loops
        )

    def _wrap(
        self,
        region: Region,
        followers: list[BasicBlock],
        write: Callable[[Region], BasicBlock | None],
        open_loops: set[BasicBlock],
    ) -> BasicBlock | None:
        if not followers:
            return write(region)
        inner: Region = []
        self._fill(inner, write(inner), open_loops)
        for follower in followers[:-1]:
            inner = [Block(follower.label, inner)]
            self._fill(inner, follower, open_loops)
        region.append(Block(followers[-1].label, inner))
        return followers[-1]

    def _loop(
        self, region: Region, header: BasicBlock, arguments: list[Operand | None], open_loops: set[BasicBlock]
    ) -> BasicBlock | None:
        body: Region = []
        inside = open_loops | {header}
        assert header.loop_snapshot
        region.append(Loop(header.label, arguments, _counter(header), body, header.loop_snapshot))
        if not _counter(header):
            self._fill(body, header, inside)
            return None
        assert isinstance(header.end, Branch)
        self._fill(body, self._enter(body, header.end.taken, [], inside), inside)
        return self._enter(region, header.end.not_taken, [], open_loops)

    def _fill(self, region: Region, block: BasicBlock | None, open_loops: set[BasicBlock]) -> None:
        while block:
            region += block.nodes
            write_end = partial(self._end, block=block, open_loops=open_loops)
            block = self._wrap(region, self.after_code[block], write_end, open_loops)

    def _end(self, region: Region, block: BasicBlock, open_loops: set[BasicBlock]) -> BasicBlock | None:
        end = block.end
        if isinstance(end, Exit):
            region.append(end)
            return None
        if isinstance(end, Goto):
            return self._enter(region, end.target, end.arguments, open_loops)
        assert end and not isinstance(end.condition, Counter)
        truth = self._nesting_cost(end.taken) <= self._nesting_cost(end.not_taken)
        nested, following = (end.taken, end.not_taken) if truth else (end.not_taken, end.taken)
        body: Region = []
        self._fill(body, self._enter(body, nested, [], open_loops), open_loops)
        region.append(If(end.condition, truth, body))
        return self._enter(region, following, [], open_loops)

    def _nesting_cost(self, block: BasicBlock) -> int:
        if block in self.labelled or (isinstance(block.end, Exit) and not block.end.snapshot.is_return):
            return -1
        return self.weight[block]


def structure(entry: BasicBlock, short_way_out: int = _SHORT_WAY_OUT) -> Region:
    return _Structurer(entry, short_way_out).region(entry, [])
