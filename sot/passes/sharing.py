"""When one result may do for several evaluations, and when that pays."""

from __future__ import annotations

from collections import defaultdict

from sot.ir import sizes
from sot.ir.aliasing import Aliasing
from sot.ir.graph import Graph, Jump, Loop, Node, Snapshot, Value, is_array, type_of
from sot.ir.types import ObjectType, ScalarType
from sot.ops.movement import Scan
from sot.ops.primitives import Allocate, Call, Length, Map, MatrixProduct, Unbox
from sot.passes.editing import operands_of, users

COSTLY = 30  # As `Elementwise.cost`: a function such as `exp`, which takes longer than a store and a load.
_SEEING_IDENTITY = frozenset({"is_", "is_not", "shares_memory", "may_share_memory"})


def is_reference(operand: object) -> bool:
    return isinstance(operand, Value) and not isinstance(operand.type, ScalarType)


def _sees_identity(node: Node) -> bool:
    return isinstance(node.op, Call) and getattr(node.op.function, "__name__", "") in _SEEING_IDENTITY


def is_function_of_operands(node: Node) -> bool:
    """Whether it has no effect, and gives equal results for equal operands."""
    op = node.op
    if isinstance(op, Call) and any(isinstance(type_of(each), ObjectType) for each in node.operands):
        return False  # The graph does not see what is in a list.
    is_undefined = isinstance(op, Allocate) and not op.zeroed
    return bool(node.result) and not (op.has_effect or is_undefined or _sees_identity(node))


def is_costly(node: Node, least_size: int = 0) -> bool:
    """Whether keeping its result is cheaper than fusing it into its readers. LLVM sees to scalars itself."""
    op = node.op
    if not is_function_of_operands(node) or isinstance(op, Unbox | Length):
        return False
    if isinstance(op, Call):
        return True
    arrays = [each.array for each in (node.result, *node.operands) if is_array(each)]
    if isinstance(op, Map):
        is_heavy = bool(arrays) and op.function.cost >= COSTLY
    else:
        is_heavy = op.makes_loops or isinstance(op, MatrixProduct | Scan)
    return is_heavy and (op.is_check or max(sizes.estimate(each.size) for each in arrays) >= least_size)


class Sharing:
    """Which results the program could tell apart, were they one object."""

    def __init__(self, graph: Graph) -> None:
        self.aliasing = aliasing = Aliasing(graph)
        self._retained: set[Value] = set(aliasing.written)
        self._holders: defaultdict[Value, set[Snapshot]] = defaultdict(set)
        for user in users(graph.body):
            keeps = isinstance(user, Jump | Loop) or (
                isinstance(user, Node) and user.op.is_opaque and (user.op.has_effect or _sees_identity(user))
            )
            if keeps or isinstance(user, Snapshot):
                for operand in filter(is_reference, operands_of(user)):
                    for source in aliasing.sources(operand):
                        self._holders[source].add(user) if isinstance(user, Snapshot) else self._retained.add(source)

    def is_transient(self, value: Value) -> bool:
        """Whether it is never written, carried or put in a list. It may reach an exit, which is taken only once."""
        return value not in self._retained

    def can_merge(self, first: Value, second: Value) -> bool:
        is_transient = self.is_transient(first) and self.is_transient(second)
        return is_transient and self._holders[first].isdisjoint(self._holders[second])

    def note_merge(self, first: Value, second: Value) -> None:
        self._holders[first] |= self._holders[second]
