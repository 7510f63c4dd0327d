"""Ops that only differentiation sees. None of them reaches a back end."""

from __future__ import annotations

from dataclasses import dataclass

from sot.ir.graph import Node, Op, Operand, Region, Value, nodes
from sot.ops.primitives import Convert, dtype_of
from sot.passes.editing import splice


@dataclass(frozen=True)
class Detach(Convert):
    """A copy through which no derivative passes."""

    reader: str = ""  # The function with a custom rule that it is an argument for.


@dataclass(frozen=True, eq=False)
class Pullback:
    """A traced Python function from one cotangent to others."""

    body: Region
    cotangent: Value
    results: tuple[Operand | None, ...]
    captured: tuple[Value, ...]  # What the body reads from outside.
    output: Value  # How the body refers to the value whose cotangent it is given.
    reads_output: bool


@dataclass(frozen=True, eq=False)
class Custom(Op):
    """A copy of the first operand. Then come the arguments that the rule has results for, and what it captures."""

    name: str
    rule: Pullback


@dataclass(frozen=True, eq=False)
class Hook(Op):
    """Passes through the rule the cotangent that later uses give the first operand. The others are captured."""

    rule: Pullback

    @property
    def has_effect(self) -> bool:
        return True


@dataclass(frozen=True)
class Outputs(Op):
    """Ends a region that is being differentiated, and names its results."""

    @property
    def has_effect(self) -> bool:
        return True


def strip_markers(region: Region) -> None:
    for node in nodes(region):
        if isinstance(node.op, Custom | Detach):
            dtype = dtype_of(node.operands[0])
            node.op, node.operands = Convert(dtype, dtype), node.operands[:1]
    hooks: dict[Node, Region] = {node: [] for node in nodes(region) if isinstance(node.op, Hook)}
    splice(region, hooks)
