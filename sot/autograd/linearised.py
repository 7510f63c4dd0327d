"""The tangents of the primitives that are neither linear nor elementwise. Reverse mode transposes the same code."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from sot.autograd import closed_forms, library
from sot.autograd.emitter import Emitter
from sot.autograd.errors import no_derivative
from sot.autograd.terms import Dual
from sot.ir.graph import Node, Operand
from sot.ir.types import ObjectType
from sot.ops import elementwise as ew
from sot.ops.draws import Draw
from sot.ops.linalg import Factorise
from sot.ops.movement import Scan
from sot.ops.primitives import MatrixProduct, Reduce, Unbox


def is_plumbing(node: Node) -> bool:
    """Whether it only makes an object. The derivative of a library call belongs to the node that unboxes its result."""
    return bool(node.result and isinstance(node.result.type, ObjectType))


def inputs_of(node: Node) -> Sequence[Operand]:
    call = library.call_behind(node)[0] if isinstance(node.op, Unbox) else None
    return library.influences(call) if call else node.operands


def linearise(g: Emitter, node: Node, dual: Callable[[Operand], Dual]) -> Operand:
    op = node.op
    assert node.result
    if isinstance(op, Unbox):
        return library.linearise(g, node, dual)
    if isinstance(op, Draw):
        rule = closed_forms.DRAWS[op.sampler.distribution]
        return rule(dual(node.result), *map(dual, op.parameters(node))).operand  # type: ignore[no-any-return]
    result, operands = dual(node.result), list(map(dual, node.operands))
    match op:
        case Reduce(function=ew.MAXIMUM | ew.MINIMUM):
            tangent = closed_forms.extreme(result, operands[0], op.axes, keepdims=op.keepdims)
        case Scan(function=ew.MULTIPLY):
            tangent = closed_forms.cumprod(result, operands[0], -1)
        case Scan(function=ew.MAXIMUM | ew.MINIMUM):
            tangent = closed_forms.running_extreme(result, *operands)
        case MatrixProduct():
            tangent = closed_forms.multilinear(np.matmul, *operands)
        case Factorise():
            tangent = closed_forms.RULES[op.function](result, *operands)
        case _:
            raise no_derivative(str(op), node.location)
    found: Operand = tangent.operand
    return found
