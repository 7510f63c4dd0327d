"""Which buffers and objects are still needed at each statement, and which can live on the native stack."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from sot.ir.aliasing import is_fresh, root_of
from sot.ir.graph import (
    Block,
    Exit,
    Graph,
    If,
    Jump,
    Label,
    Loop,
    Node,
    Operand,
    Region,
    Statement,
    Value,
    direct_operands,
    is_array,
    snapshot_of,
    statements,
)
from sot.ir.types import ScalarType

_LARGEST_ON_STACK = 1024  # bytes
_STACK_BUDGET = 32 * 1024

Roots = frozenset[Value]


class Lifetimes:
    """Each counted root owns one reference, which is released where the root stops being `needed`."""

    def __init__(self, graph: Graph, is_deferred: Callable[[Value], bool]) -> None:
        self._is_deferred = is_deferred
        self._roots: dict[Value, Roots] = {}
        self.on_stack = self._choose_for_stack(graph)
        self.needed: dict[Statement | Label, Roots] = {}
        self._region(graph.body)

    def _choose_for_stack(self, graph: Graph) -> set[Value]:
        escaping, candidates = set(), []
        for statement in statements(graph.body):
            if isinstance(statement, Jump | Loop) or (isinstance(statement, Node) and statement.op.is_opaque):
                escaping |= {root_of(each) for each in direct_operands(statement) if isinstance(each, Value)}
            result = statement.result if isinstance(statement, Node) else None
            if result and is_array(result) and is_fresh(result) and not self._is_deferred(result):
                candidates.append(result)
        chosen, total = set(), 0
        for value in candidates:
            size = value.array.size * value.array.dtype.itemsize
            if (
                isinstance(size, int)
                and 0 < size <= _LARGEST_ON_STACK
                and total < _STACK_BUDGET
                and value not in escaping
            ):
                chosen.add(value)
                total += size + 64
        return chosen

    def is_counted(self, root: Value) -> bool:
        return not isinstance(root.type, ScalarType) and root.register is None and root not in self.on_stack

    def _roots_of(self, operands: Iterable[Operand]) -> Roots:
        found: set[Value] = set()
        for operand in operands:
            if isinstance(operand, Value):
                root = root_of(operand)
                if root not in self._roots:
                    own = frozenset([root] * self.is_counted(root))
                    self._roots[root] = (
                        self._roots_of(root.node.operands) if root.node and self._is_deferred(root) else own
                    )
                found |= self._roots[root]
        return frozenset(found)

    def _region(self, region: Region) -> Roots:
        needed: Roots = frozenset()
        for statement in reversed(region):
            snapshot = snapshot_of(statement)
            kept = self._roots_of(snapshot.operands) if snapshot else frozenset()
            match statement:
                case Node(result=result):
                    if statement.op.is_view or (result and self._is_deferred(result)):
                        self.needed[statement] = needed
                        continue
                    needed = needed - {result} | kept
                case Exit():
                    needed = kept
                case Jump():
                    needed = self.needed[statement.label]
                case If():
                    needed |= self._region(statement.body)
                case Block(label=label):
                    self.needed[label] = needed - set(label.parameters)
                    needed = self._region(statement.body)
                case Loop():
                    needed = self._loop(statement, needed | kept)
            needed = self.needed[statement] = needed | self._roots_of(direct_operands(statement))
        return needed

    def _loop(self, loop: Loop, outside: Roots) -> Roots:
        label, parameters = loop.label, set(loop.label.parameters)
        known = self.needed[label] = self.needed.get(label, frozenset()) | outside - parameters
        self.needed[label] = known | self._region(loop.body) - parameters
        if self.needed[label] != known:
            self._region(loop.body)
        return self.needed[label]
