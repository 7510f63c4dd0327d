"""How much a graph stands to save, against the cost of entering it.

The unit is one NumPy call on a small array, about a quarter of a microsecond. A graph break and the way back
into compiled code cost about two.
"""

from __future__ import annotations

import math

from sot.ir import sizes
from sot.ir.graph import Block, Graph, If, Loop, Node, Region, Value, is_array, nodes, snapshot_of, statements
from sot.ir.types import ScalarType
from sot.ops.primitives import Unbox

SAVING_UNIT = 16  # Native code counts in sixteenths.

_ELEMENTS_PER_CALL = 4000
_VIEW, _ELEMENT_ACCESS, _NUMPY_SCALAR_OP, _PYTHON_OP = 0.4, 0.2, 0.125, 0.04
_ITERATION = 0.05
_TYPICAL_TRIPS = 20
_BREAK = 2  # A graph from the call to the return does not pay for one.
_CALL_INTO_PYTHON, _UNBOXING = -0.25, -0.03  # These are dearer than in CPython.


def _saving(node: Node) -> float:
    arrays = [each for each in (node.result, *node.operands) if isinstance(each, Value) and is_array(each)]
    if node.op.is_opaque:
        return _UNBOXING if isinstance(node.op, Unbox) else _CALL_INTO_PYTHON
    if node.op.is_view:
        return _VIEW
    if node.op.makes_loops or is_array(node.result):
        return 1 + max(sizes.estimate(each.array.size) for each in arrays) // _ELEMENTS_PER_CALL
    kind = node.result and node.result.type
    return (
        _ELEMENT_ACCESS
        if arrays
        else _NUMPY_SCALAR_OP
        if isinstance(kind, ScalarType) and not kind.is_python
        else _PYTHON_OP
    )


def _total(region: Region) -> float:
    return sum(map(_saving, nodes(region)))


def _loop_saving(loop: Loop) -> float:
    """Of one iteration, in which inner loops count for many."""
    inner = [each for each in statements(loop.body) if isinstance(each, Loop) and each.repeats]
    nested = {id(each) for other in inner for each in statements(other.body)}
    repeated = sum(_loop_saving(each) for each in inner if id(each) not in nested)
    return _total(loop.body) + _ITERATION + _TYPICAL_TRIPS * repeated


def graph_size(graph: Graph, *, is_whole_call: bool) -> float:
    """A loop that saves anything in each iteration has no limit."""
    savings = [_loop_saving(each) for each in statements(graph.body) if isinstance(each, Loop) and each.repeats]
    if savings and sum(savings) > 0:
        return math.inf
    total = max(_total(graph.body) + _TYPICAL_TRIPS * sum(savings), 0)
    return total + _BREAK if is_whole_call and total >= _VIEW else total


def _note_savings(region: Region, before: float) -> None:
    for statement in region:
        if snapshot := snapshot_of(statement):
            snapshot.saving = max(snapshot.saving, before)
        if isinstance(statement, Node):
            before += _saving(statement)
        elif isinstance(statement, If | Block | Loop):
            _note_savings(statement.body, before)
            if isinstance(statement, Loop):
                statement.saving = max(_total(statement.body) + _ITERATION, 0)
            elif isinstance(statement, Block):
                before += _total([each for each in statement.body if not isinstance(each, Loop)]) / 2


def note_savings(graph: Graph) -> None:
    """Lets each run report what it saved. A loop may look worthwhile and yet be left at once, every time."""
    _note_savings(graph.body, 0)
