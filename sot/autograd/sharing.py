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
    written: Value
    read: Value


_Links = dict[Value, frozenset[Value]]
_NONE = frozenset[Value]()


def _include(links: _Links, others: _Links) -> bool:
    """Whether anything was new."""
    grown = {name: links.get(name, _NONE) | own for name, own in others.items() if not own <= links.get(name, _NONE)}
    links |= grown
    return bool(grown)


@dataclass
class _State:
    partners: _Links = field(default_factory=dict)  # The other names that each may share memory with.
    stale: _Links = field(default_factory=dict)  # The other names under which each has been written.

    def copy(self) -> _State:
        return _State(dict(self.partners), dict(self.stale))

    def include(self, other: _State) -> bool:
        return _include(self.partners, other.partners) | _include(self.stale, other.stale)

    def rename(self, sources: dict[Value, list[Value]]) -> None:
        """Each key is defined anew, as any of the names listed for it."""
        groups = {
            new: _NONE.union(olds, *(self.partners.get(old, ()) for old in olds)) for new, olds in sources.items()
        }
        stale = {new: _NONE.union(*(self.stale.get(old, ()) for old in olds)) for new, olds in sources.items()}
        for new in sources:
            self.stale.pop(new, None)
            for other in self.partners.pop(new, _NONE).intersection(self.partners):
                self.partners[other] -= {new}
        for new, group in groups.items():
            alike = (other for other, olds in sources.items() if other is not new and not group.isdisjoint(olds))
            linked = group.difference(sources).union(alike)
            _include(self.partners, {new: linked} | dict.fromkeys(linked, frozenset([new])))
        _include(self.stale, stale)


def _owners(operands: Iterable[Operand | None]) -> list[Value]:
    return [owner_of(each) for each in operands if is_array(each)]


class Sharing:
    """`viewed_by` lists the arrays that a node's result may be a view of."""

    def __init__(self, region: Region, viewed_by: Callable[[Node], Iterable[Operand]]) -> None:
        self._viewed_by = viewed_by
        self.changes: defaultdict[Value, dict[Node, None]] = defaultdict(dict)  # The writes that reach each name.
        self.hazards: dict[Hazard, None] = {}
        self._arrivals: defaultdict[Label, _State] = defaultdict(_State)
        self._grown: set[Label] = set()
        self._region(region, _State())

    def _node(self, node: Node, state: _State) -> None:
        for name in _owners(node.operands) if state.stale and not node.op.is_view else ():
            self.hazards |= {Hazard(written, name): None for written in state.stale.get(name, ())}
        for written in _owners(node.operands[index] for index in node.op.writes):
            others = state.partners.get(written, _NONE)
            _include(state.stale, dict.fromkeys(others, frozenset([written])))
            for name in (written, *others):
                self.changes[name][node] = None
        if is_array(node.result) and owner_of(node.result) is node.result:
            viewed = _owners(node.operands if node.op.is_view else self._viewed_by(node))
            if viewed or node.result in state.partners or node.result in state.stale:
                state.rename({node.result: viewed})

    def _arrive(self, jump: Jump | Loop, state: _State) -> None:
        pairs = zip(jump.label.parameters, jump.arguments, strict=True)
        state = state.copy()
        state.rename({parameter: _owners([each]) for parameter, each in pairs if is_array(parameter)})
        if self._arrivals[jump.label].include(state):
            self._grown.add(jump.label)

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
                    self._grown.add(label)
                    while label in self._grown:
                        self._grown.remove(label)
                        self._region(statement.body, self._arrivals[label].copy())
                    state = self._arrivals[label].copy()
