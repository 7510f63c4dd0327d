"""Finds short integer branches that are better computed on both sides.

LLVM does that by itself, but not across an overflow check, and a branch on data is often mispredicted.
"""

from __future__ import annotations

from typing import NamedTuple

from sot.ir.graph import Block, If, Jump, Node, Region, Value
from sot.ir.types import ScalarType
from sot.ops.primitives import CheckedArithmetic, Map

_LONGEST = 5  # nodes, in both arms together


class Arm(NamedTuple):
    nodes: list[Node]
    jump: Jump


class Diamond(NamedTuple):
    condition: Value
    if_true: Arm
    if_false: Arm


def _is_harmless(node: Node) -> bool:
    op = node.op
    is_plain = isinstance(op, Map) and not op.may_fault and op.function.cost == 1 and op.inputs[-1].kind in "biu"
    return isinstance(op, CheckedArithmetic) or (
        is_plain and bool(node.result and isinstance(node.result.type, ScalarType))
    )


def _arm(region: Region, block: Block) -> Arm | None:
    nodes, last = [each for each in region if isinstance(each, Node) and _is_harmless(each)], region[-1]
    is_simple = len(nodes) == len(region) - 1 and isinstance(last, Jump) and last.label is block.label
    return Arm(nodes, last) if is_simple and isinstance(last, Jump) else None


def as_diamond(block: Block) -> Diamond | None:
    first = block.body[0]
    if not isinstance(first, If) or not all(isinstance(each.type, ScalarType) for each in block.label.parameters):
        return None
    nested, following = _arm(first.body, block), _arm(block.body[1:], block)
    if not (nested and following):
        return None
    nodes = nested.nodes + following.nodes
    if len(nodes) > _LONGEST or not any(isinstance(node.op, CheckedArithmetic) for node in nodes):
        return None
    return Diamond(first.condition, *((nested, following) if first.truth else (following, nested)))
