"""Which arrays a write reaches under another name.

Derivatives follow names: an array that a jump passes on, that is broadcast, or that a library may have made a view of,
counts as a new one. That is right unless memory is written under one name and then read under the other.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from sot.ir.graph import Block, If, Jump, Label, Loop, Node, Operand, Region, Value, is_array
from sot.ops.primitives import Broadcast, array_operand


def owner_of(value: Value) -> Value:
    """The name whose derivative a view shares."""
    while value.node and value.node.op.is_view and not isinstance(value.node.op, Broadcast):
        value = array_operand(value.node)
    return value


class Hazard(NamedTuple):
    write: Node
    written: Value
    read: Value


@dataclass
class _State:
    pairs: set[tuple[Value, Value]] = field(default_factory=set)  # Each both ways round.
    stale: set[tuple[Value, Node, Value]] = field(default_factory=set)  # A name, and who changed it as what.

    def copy(self) -> _State:
        return _State(set(self.pairs), set(self.stale))

    def group(self, name: Value) -> set[Value]:
        return {name, *(other for first, other in self.pairs if first is name)}

    def rename(self, sources: dict[Value, list[Value]]) -> None:
        """Each key is defined anew, as any of the names listed for it."""
        groups = {new: {other for old in olds for other in self.group(old)} for new, olds in sources.items()}
        links = {(new, other) for new, group in groups.items() for other in group if other not in sources}
        links |= {
            (new, other)
            for new in groups
            for other in groups
            if new is not other and groups[new].intersection(sources[other])
        }
        inherited = {(new, *cause) for new, olds in sources.items() for name, *cause in self.stale if name in olds}
        self.pairs = (
            {pair for pair in self.pairs if sources.keys().isdisjoint(pair)} | links | {pair[::-1] for pair in links}
        )
        self.stale = {each for each in self.stale if each[0] not in sources} | inherited  # type: ignore[assignment]


def _owners(operands: Iterable[Operand | None]) -> list[Value]:
    return [owner_of(each) for each in operands if is_array(each)]


class Sharing:
    """`viewed_by` lists the arrays that a node's result may be a view of."""

    def __init__(self, region: Region, viewed_by: Callable[[Node], Iterable[Operand]]) -> None:
        self._viewed_by = viewed_by
        self.changes: defaultdict[Value, dict[Node, None]] = defaultdict(dict)  # The writes that reach each name.
        self.hazards: dict[Hazard, None] = {}
        self._arrivals: defaultdict[Label, _State] = defaultdict(_State)
        self._region(region, _State())

    def _node(self, node: Node, state: _State) -> None:
        if state.stale and not node.op.is_view:
            read = _owners(node.operands)
            self.hazards |= {Hazard(write, written, name): None for name, write, written in state.stale if name in read}
        for written in _owners(node.operands[index] for index in node.op.writes):
            for name in state.group(written):
                self.changes[name][node] = None
                state.stale |= {(name, node, written)} if name is not written else set()
        if is_array(node.result) and owner_of(node.result) is node.result:
            viewed = _owners(node.operands if node.op.is_view else self._viewed_by(node))
            if viewed or state.pairs or state.stale:
                state.rename({node.result: viewed})

    def _arrive(self, jump: Jump | Loop, state: _State) -> None:
        pairs = zip(jump.label.parameters, jump.arguments, strict=True)
        state = state.copy()
        state.rename({parameter: _owners([each]) for parameter, each in pairs if is_array(parameter)})
        self._arrivals[jump.label].pairs |= state.pairs
        self._arrivals[jump.label].stale |= state.stale

    def _region(self, region: Region, state: _State) -> None:
        for statement in region:
            match statement:
                case Node():
                    self._node(statement, state)
                case Jump():
                    self._arrive(statement, state)
                case If():
                    self._region(statement.body, state.copy())
                case Block(label=label):
                    self._region(statement.body, state)
                    state = self._arrivals[label].copy()
                case Loop(label=label):
                    self._arrive(statement, state)
                    while True:
                        state = self._arrivals[label].copy()
                        self._region(statement.body, state.copy())
                        if state == self._arrivals[label]:
                            break
