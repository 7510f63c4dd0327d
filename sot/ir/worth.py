"""How much a graph stands to save, against the cost of entering it."""

from __future__ import annotations

import math

from sot.ir import sizes
from sot.ir.graph import Graph, Loop, Node, Value, is_array, statements

_LARGE = 10_000  # elements
_SCALAR_OP = 0.125


def _weight(node: Node) -> float:
    arrays = [each for each in (node.result, *node.operands) if isinstance(each, Value) and is_array(each)]
    if node.op.is_opaque or node.op.is_check:
        return 0
    if node.op.is_view or not (node.op.makes_loops or is_array(node.result)):
        return _SCALAR_OP * (1 + bool(arrays))
    return 2 if any(sizes.estimate(each.array.size) >= _LARGE for each in arrays) else 1


def graph_size(graph: Graph) -> float:
    """In NumPy calls saved. A loop that does any work of its own has no limit."""
    for loop in statements(graph.body):
        if isinstance(loop, Loop) and loop.repeats:
            body = [each for each in statements(loop.body) if isinstance(each, Node)]
            if 4 * sum(map(_weight, body)) >= sum(each.op.is_opaque for each in body) / 2:
                return math.inf
    return sum(_weight(each) for each in statements(graph.body) if isinstance(each, Node))
