"""Works out scalars that depend on constants alone, such as `1 / np.sqrt(2.0)`."""

from __future__ import annotations

from typing import Any

import numpy as np

from sot.ir.graph import Graph, Node, nodes
from sot.ir.types import BOOL, INT, ScalarType
from sot.ops.arguments import is_constant
from sot.ops.primitives import Convert, Map
from sot.ops.spelling import NAMESPACE, number_source
from sot.passes.editing import Substitution, splice


def evaluate(node: Node, known: Substitution) -> Any:
    """The scalar that a node makes of known numbers, worked out as the reference back end would.

    None for any other node, and if NumPy or Python has something to say, which it must at run time.
    """
    kind = node.result and node.result.type
    is_arithmetic = isinstance(node.op, Map | Convert) and all(is_constant(known.operand(x)) for x in node.operands)
    # Conditions and sizes stay values; the builder has folded those that it could.
    if not (is_arithmetic and isinstance(kind, ScalarType)) or kind in (BOOL, INT):
        return None
    source = node.op.source(node, lambda operand: number_source(known.operand(operand)))
    try:
        with np.errstate(all="raise"):
            number = eval(source, dict(NAMESPACE))
    except (ArithmeticError, ValueError):
        return None
    return number if np.isfinite(number) and type(number) is kind.cls else None


def fold_constants(graph: Graph) -> None:
    known = Substitution()
    for node in nodes(graph.body):
        if node.result and (number := evaluate(node, known)) is not None:
            known.values[node.result] = number
    if known.values:
        splice(graph.body, {value.node: [] for value in known.values})
        known.apply(graph.body)
