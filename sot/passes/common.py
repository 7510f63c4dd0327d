"""Computes once what the program computes twice from the same data.

Every pure node is given a number that says which value it has. Only some are then merged: a cheap array with two
readers might have to be stored, where each reader could have computed it.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from typing import Any

from sot.ir.graph import Block, Graph, If, Loop, Node, Region, Value, is_array, nodes, operand_key
from sot.ir.types import INT
from sot.ops.primitives import Call, Convert, Length, Map, Unbox
from sot.passes.editing import Substitution, Uses, splice
from sot.passes.sharing import Sharing, is_costly, is_function_of_operands, is_reference


def _kind(node: Node) -> object:
    """Equal for nodes that do the same, given equal operands."""
    assert node.result
    op = node.op
    action = (op.function, repr((op.arguments, op.keywords))) if isinstance(op, Call) else op
    return action, node.result.type, node.muted


def _is_elementwise(user: object) -> bool:
    return isinstance(user, Node) and isinstance(user.op, Map | Convert) and is_array(user.result)


def _may_repeat(graph: Graph) -> bool:
    """A quick look that ignores writes and scopes, and spares most graphs the analysis."""
    numbers: dict[Any, int] = {}
    seen: dict[Any, int] = {}
    for node in nodes(graph.body):
        if node.result:
            action = (
                node.op.function if isinstance(node.op, Call) else type(node.op),
                getattr(node.op, "function", None),
            )
            key = action, is_array(node.result) and node.result.array.shape, *(numbers.get(x, x) for x in node.operands)
            if key in seen and (_is_elementwise(node) or is_costly(node)):
                return True
            numbers[node.result] = seen.setdefault(key, hash(key))
    return False


def _homes(graph: Graph, uses: Uses) -> dict[Value | None, Node]:
    """For each elementwise result, the node whose loop will compute it: its own, unless all readers have the same."""
    homes: dict[Value | None, Node] = {}
    for node in reversed(list(nodes(graph.body))):
        if node.result and _is_elementwise(node):
            theirs = {homes.get(user.result, user) if isinstance(user, Node) else node for user in uses[node.result]}
            homes[node.result] = theirs.pop() if len(theirs) == 1 else node
    return homes


class _Merger:
    def __init__(self, graph: Graph) -> None:
        self.sharing, self.uses = Sharing(graph), Uses(graph.body)
        self.merged, self._inputs = Substitution(), graph.inputs
        self.repeats: list[Node] = []
        self._originals: dict[Value, Value] = {}  # The first of equal values is their number.
        self._available: dict[Any, Value] = {}
        self._clock = itertools.count(1)
        self._last_write: defaultdict[Value, int] = defaultdict(int)
        self._homes = _homes(graph, self.uses)

    def _note_writes(self, node: Node) -> None:
        for index in node.op.writes:
            self._last_write.update(
                dict.fromkeys(self.sharing.aliasing.sources(node.operands[index]), next(self._clock))
            )

    def _operand_key(self, operand: Any, node: Node) -> object:
        if not isinstance(operand, Value):
            return operand_key(operand)
        # A call may return a view of its operand, so an equal one will not do.
        number = self.merged.operand(operand) if node.op.may_return_operand else self._originals.get(operand, operand)
        if node.op.is_view or not is_reference(operand):
            return number
        return number, max(self._last_write[source] for source in self.sharing.aliasing.sources(operand))

    def walk(self, region: Region) -> None:
        known = len(self._available)
        for statement in region:
            if isinstance(statement, Node):
                self._note_writes(statement)
                self._number(statement)
            elif isinstance(statement, If | Block | Loop):
                if isinstance(statement, Loop):
                    # It may be waiting for another thread to write to an input.
                    self._last_write.update(dict.fromkeys(self._inputs, next(self._clock)))
                    for node in nodes(statement.body):
                        self._note_writes(node)
                self.walk(statement.body)
        while len(self._available) > known:
            self._available.popitem()

    def _number(self, node: Node) -> None:
        value = node.result
        if not (value and is_function_of_operands(node)) or value.type == INT:
            return
        if is_reference(value) and not node.op.is_view and value in self.sharing.aliasing.written:
            return
        if isinstance(node.op, Unbox | Length) and not self.sharing.is_transient(node.operands[0]):  # type: ignore[arg-type]
            return
        key = _kind(node), *(self._operand_key(each, node) for each in node.operands)
        first = self._available.setdefault(key, value)
        if first is value:
            return
        self._originals[value] = first
        self.repeats.append(node)
        pays = is_costly(node) or (value in self._homes and self._homes[value] is self._homes[first])
        if pays and (not is_reference(value) or self.sharing.can_merge(first, value)):
            self.sharing.note_merge(first, value)
            self.merged.values[value] = first


def merge_common_subexpressions(graph: Graph) -> None:
    if not _may_repeat(graph):
        return
    merger = _Merger(graph)
    merger.walk(graph.body)
    removed: dict[Node, Region] = {}
    for node in reversed(merger.repeats):  # One that is left unused need not warn, because its original has.
        assert node.result
        if node.result in merger.merged.values or not (merger.uses[node.result] or node.op.is_check):
            merger.uses.remove(node)
            removed[node] = []
    splice(graph.body, removed)
    merger.merged.apply(graph.body)
