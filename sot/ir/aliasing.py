"""Which arrays may share memory."""

from __future__ import annotations

from collections import defaultdict

from sot.ir.graph import Block, Graph, Jump, Label, Loop, Node, Operand, Value, is_array, statements
from sot.ir.types import ScalarType


def root_of(value: Value) -> Value:
    """The input, parameter or result that `value` is a view of."""
    while value.node and value.node.op.is_view:
        base = value.node.operands[0]
        assert isinstance(base, Value)
        value = base
    return value


def is_fresh(value: Value) -> bool:
    """Whether its node makes new memory each time that it runs."""
    return bool(value.node and not value.node.op.is_view and not value.node.op.is_opaque)


class Aliasing:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._age: dict[Value, int] = dict.fromkeys(graph.inputs, 0)
        self._flows: defaultdict[Value, set[Value]] = defaultdict(set)
        self._labels: dict[Value, Label] = {}
        self._arrivals: defaultdict[Label, list[dict[Value, Operand | None]]] = defaultdict(list)
        self._sources: dict[Value, frozenset[Value]] = {}
        targets = []
        for age, statement in enumerate(statements(graph.body), 1):
            if isinstance(statement, Block | Loop):
                self._age.update(dict.fromkeys(statement.label.parameters, age + 10**9 * isinstance(statement, Block)))
            if isinstance(statement, Jump | Loop):
                arrival = dict(zip(statement.label.parameters, statement.arguments, strict=True))
                self._arrivals[statement.label].append(arrival)
                for parameter, argument in arrival.items():
                    self._labels[parameter] = statement.label
                    self._add_flow(parameter, argument)
            elif isinstance(statement, Node):
                targets += [statement.operands[index] for index in statement.op.writes]
                if statement.result:
                    self._age[statement.result] = age
                if statement.op.is_opaque:
                    self._mix(statement)
        self.written = {source for target in targets if is_array(target) for source in self.sources(target)}

    def _add_flow(self, into: Value | None, operand: object) -> None:
        if into and isinstance(operand, Value) and not isinstance(operand.type, ScalarType):
            self._flows[into].add(root_of(operand))

    def _mix(self, node: Node) -> None:
        """A result may be any operand, and a list that is written keeps the others."""
        for operand in node.operands:
            if node.op.may_return_operand:
                self._add_flow(node.result, operand)
            for index in node.op.writes:
                container = node.operands[index]
                if isinstance(container, Value) and not is_array(container):
                    self._add_flow(container, operand)
                    if isinstance(operand, Value) and not isinstance(operand.type, ScalarType):
                        self._add_flow(root_of(operand), container)

    def sources(self, value: object) -> frozenset[Value]:
        """The roots through which `value` may have got its memory."""
        assert isinstance(value, Value)
        root = root_of(value)
        if root not in self._sources:
            found, pending = {root}, [root]
            while pending:
                new = self._flows[pending.pop()] - found
                found |= new
                pending += new
            given = [each for each in found if each.register is not None]
            if given and (self._graph.overlapping_inputs or not all(map(is_array, given))):
                found.update(self._graph.inputs)
            self._sources[root] = frozenset(found)
        return self._sources[root]

    def is_written(self, value: Value) -> bool:
        return not self.written.isdisjoint(self.sources(value))

    def may_alias(self, first: Value, second: Value) -> bool:
        """Two parameters that are always given separate arrays are separate, even if a loop swaps them."""
        pending, seen = [(first, second)], set[tuple[Value, Value]]()
        while pending:
            older, newer = sorted(map(root_of, pending.pop()), key=self._age.__getitem__)
            if older is newer:
                return True
            if (older, newer) in seen or is_fresh(newer) or self.sources(older).isdisjoint(self.sources(newer)):
                continue
            if older not in self._labels or self._labels[older] is not self._labels.get(newer):
                return True
            seen.add((older, newer))
            given = ((arrival[older], arrival[newer]) for arrival in self._arrivals[self._labels[older]])
            pending += [(one, other) for one, other in given if isinstance(one, Value) and isinstance(other, Value)]
        return False
