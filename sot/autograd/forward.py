"""Forward mode: beside each active value goes its tangent, with memory, views and parameters of its own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sot.autograd import linearised, partials
from sot.autograd.activity import Activity
from sot.autograd.emitter import Emitter, derivative_type
from sot.autograd.errors import no_derivative
from sot.autograd.markers import Custom, Hook, Outputs
from sot.autograd.mirroring import Mirror
from sot.autograd.regions import free_values
from sot.autograd.reverse import pull_back, run_rule
from sot.autograd.terms import Dual, lazy_term
from sot.ir.aliasing import root_of
from sot.ir.graph import Node, Operand, Region, Value
from sot.ir.types import ArrayType, Type
from sot.ops import elementwise as ew
from sot.ops.movement import Compress, Expand, Gather, Scan, Scatter
from sot.ops.primitives import Assign, Convert, Fill, Load, Map, Reduce, Store, dtype_of

# The operand in which each of these is linear.
_LINEAR = {
    Convert: 0,
    Fill: 0,
    Load: 0,
    Gather: 0,
    Compress: 1,
    Reduce: 0,
    Scan: 0,
    Store: 1,
    Assign: 1,
    Scatter: 1,
    Expand: 2,
}


class _Pusher(Mirror):
    def __init__(self, g: Emitter, activity: Activity) -> None:
        super().__init__(g)
        self._activity = activity

    def is_chosen(self, operand: Any) -> bool:
        return operand in self._activity

    def companion_type(self, operand: Operand) -> Type:
        return derivative_type(operand)

    def rewrite(self, node: Node) -> None:
        self.g.region.append(node)
        if node in self._activity.nodes:
            self._push(node)

    def _push(self, node: Node) -> None:
        g, op, result = self.g, node.op, node.result
        if op.is_view or isinstance(op, Hook) or linearised.is_plumbing(node):
            return
        if op.writes:
            if type(op) not in _LINEAR or getattr(op, "function", None) not in (None, ew.ADD, ew.SUBTRACT):
                raise no_derivative(
                    f"{op.function.name}.at" if isinstance(op, Scatter) and op.function else str(op), node.location
                )
            operands = self._linear_operands(node)
            g.emit(op, [self.companion(operands[0]), *operands[1:]], None)
            return
        assert result
        kind = derivative_type(result)
        if not any(each in self._activity for each in linearised.inputs_of(node)):
            tangent = g.allocate(kind, zeroed=True) if isinstance(kind, ArrayType) else g.zeros(kind)
        elif type(op) in _LINEAR and not isinstance(op, Convert) and getattr(op, "function", ew.ADD) is ew.ADD:
            tangent = g.value(op, self._linear_operands(node), kind)
        else:
            found = self._nonlinear(node)
            tangent = g.copy(0.0 if found is None else found, kind)
        self.companions[result] = tangent

    def _linear_operands(self, node: Node) -> list[Operand]:
        operands, index = list(node.operands), _LINEAR[type(node.op)]
        tangent = self.companion(operands[index])
        # What a scatter writes must not lie in its target.
        operands[index] = (
            self.g.copy(tangent, derivative_type(tangent)) if isinstance(node.op, Scatter | Expand) else tangent
        )
        return operands

    def _nonlinear(self, node: Node) -> Operand | None:
        g, op, result = self.g, node.op, node.result
        assert result
        if isinstance(op, Convert):
            found: Operand = self.companion(node.operands[0])
            return found
        if isinstance(op, Custom):
            return self._custom(node, op)
        if not isinstance(op, Map):
            return linearised.linearise(g, node, lambda each: self._dual(each, result))
        dtype = dtype_of(result)
        terms = [lazy_term(g, dtype, each, lambda operand: operand) for each in (result, *node.operands)]
        parts = [
            partials.times_partial(g, op.function.function, index, terms, self.companion(operand), dtype)
            for index, operand in enumerate(node.operands)
            if operand in self._activity
        ]
        moving = [part for part in parts if part is not None]
        return g.total(moving, dtype) if moving else None

    def _dual(self, operand: Operand, result: Value) -> Dual:
        tangent = self.companion(operand) if operand in self._activity and operand is not result else None
        return Dual(self.g, derivative_type(operand), lambda: operand, tangent)

    def _custom(self, node: Node, op: Custom) -> Operand | None:
        """The rule is linear in its cotangent, so its transpose gives the tangent."""
        g, rule = self.g, op.rule
        assert node.result
        kind, arguments = derivative_type(node.result), node.operands[1 : 1 + len(rule.results)]
        cotangent = g.new(0.0, kind)
        with g.into([]) as region:
            results = run_rule(g, rule, cotangent, node.operands[1 + len(arguments) :], node.result)
            pairs = [
                (each, given)
                for each, given in zip(results, arguments, strict=True)
                if each is not None and given in self._activity
            ]
            g.emit(Outputs(), [g.copy(each, derivative_type(given)) for each, given in pairs], None)
        return pull_back(g, region, [cotangent], [self.companion(given) for _, given in pairs])[0]


def push_forward(g: Emitter, region: Region, inputs: Sequence[Value], seeds: Sequence[Operand]) -> list[Operand | None]:
    """Emits a region with its tangents, and returns those of its `Outputs`. None stands for zero."""
    closing = region.pop()
    assert isinstance(closing, Node)
    activity = Activity([*region, closing], inputs, closing.operands, by_reference=True)
    g.has_selections |= activity.has_selections
    pusher, given, location = _Pusher(g, activity), dict(zip(inputs, seeds, strict=True)), g.location
    for root in {root_of(each): None for each in free_values([*region, closing]) if each in activity}:
        pusher.companions[root] = g.copy(given.get(root, 0.0), derivative_type(root))
    pusher.region(region)
    g.location = location
    g.region.extend(region)
    return [pusher.companion(each) if each in activity else None for each in closing.operands]
