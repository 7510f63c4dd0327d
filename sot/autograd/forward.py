"""Forward mode: beside each active value goes its tangent, with memory, views and parameters of its own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sot.autograd import linearised, partials
from sot.autograd.activity import Activity
from sot.autograd.emitter import Emitter, dense_like, derivative_type, order_of
from sot.autograd.errors import no_derivative
from sot.autograd.markers import Custom, Hook, Outputs
from sot.autograd.regions import free_values
from sot.autograd.reverse import pull_back, run_rule
from sot.autograd.terms import Dual, lazy_term
from sot.ir.aliasing import root_of
from sot.ir.graph import Block, If, Jump, Label, Loop, Node, Operand, Region, Value, is_array
from sot.ir.types import ArrayType
from sot.ops import elementwise as ew
from sot.ops.library import fresh_array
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


class _Pusher:
    def __init__(self, g: Emitter, activity: Activity) -> None:
        self.g, self._activity = g, activity
        self.tangents: dict[Value, Any] = {}
        self._carried: dict[Label, list[int]] = {}

    def _is_active(self, operand: Any) -> bool:
        return operand in self._activity

    def tangent(self, operand: Operand) -> Any:
        """Views are made where they are used, because some come from before the region."""
        if not (isinstance(operand, Value) and operand in self._activity):
            return self.g.zeros(derivative_type(operand))
        if root_of(operand) is operand:
            return self.tangents[operand]
        node = operand.node
        assert node
        return self.g.view(
            node.op, [self.tangent(node.operands[0]), *node.operands[1:]], operand.array, operand.array.shape
        )

    def region(self, region: Region) -> None:
        g, original = self.g, list(region)
        region.clear()
        with g.into(region):
            for statement in original:
                if isinstance(statement, Block | Loop):
                    self._add_parameters(statement.label)
                if isinstance(statement, Jump | Loop):
                    self._add_arguments(statement)
                region.append(statement)
                if isinstance(statement, If | Block | Loop):
                    self.region(statement.body)
                elif isinstance(statement, Node) and statement in self._activity.nodes:
                    g.location = statement.location
                    self._node(statement)

    def _add_parameters(self, label: Label) -> None:
        self._carried[label] = [index for index, each in enumerate(label.parameters) if each in self._activity]
        for parameter in [label.parameters[index] for index in self._carried[label]]:
            kind, name = parameter.type, f"d_{parameter.name}" if parameter.name else ""
            if isinstance(kind, ArrayType):
                order = order_of(kind) if kind.is_dense(order_of(kind)) else None
                self.tangents[parameter] = fresh_array(replace(kind, writeable=True), kind.shape, order, name)
            else:
                self.tangents[parameter] = Value(derivative_type(parameter), name)
            label.parameters.append(self.tangents[parameter])

    def _add_arguments(self, jump: Jump | Loop) -> None:
        for index in self._carried[jump.label]:
            argument, wanted = jump.arguments[index], self.tangents[jump.label.parameters[index]].type
            tangent = None if argument is None else self.tangent(argument)
            if is_array(tangent) and wanted.is_dense(order_of(wanted)) and not tangent.array.is_dense(order_of(wanted)):
                tangent = self.g.copy(tangent, dense_like(wanted, tangent.array.shape))
            jump.arguments.append(tangent)

    def _node(self, node: Node) -> None:
        g, op, result = self.g, node.op, node.result
        if op.is_view or isinstance(op, Hook) or linearised.is_plumbing(node):
            return
        if op.writes:
            if type(op) not in _LINEAR or getattr(op, "function", None) not in (None, ew.ADD, ew.SUBTRACT):
                raise no_derivative(
                    f"{op.function.name}.at" if isinstance(op, Scatter) and op.function else str(op), node.location
                )
            operands = self._linear_operands(node)
            g.emit(op, [self.tangent(operands[0]), *operands[1:]], None)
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
        self.tangents[result] = tangent

    def _linear_operands(self, node: Node) -> list[Operand]:
        operands, index = list(node.operands), _LINEAR[type(node.op)]
        tangent = self.tangent(operands[index])
        # What a scatter writes must not lie in its target.
        operands[index] = (
            self.g.copy(tangent, derivative_type(tangent)) if isinstance(node.op, Scatter | Expand) else tangent
        )
        return operands

    def _nonlinear(self, node: Node) -> Operand | None:
        g, op, result = self.g, node.op, node.result
        assert result
        if isinstance(op, Convert):
            found: Operand = self.tangent(node.operands[0])
            return found
        if isinstance(op, Custom):
            return self._custom(node, op)
        if not isinstance(op, Map):
            return linearised.linearise(g, node, lambda each: self._dual(each, result))
        dtype = dtype_of(result)
        terms = [lazy_term(g, dtype, each, lambda operand: operand) for each in (result, *node.operands)]
        parts = [
            partials.times_partial(g, op.function.function, index, terms, self.tangent(operand), dtype)
            for index, operand in enumerate(node.operands)
            if operand in self._activity
        ]
        moving = [part for part in parts if part is not None]
        return g.total(moving, dtype) if moving else None

    def _dual(self, operand: Operand, result: Value) -> Dual:
        tangent = self.tangent(operand) if operand in self._activity and operand is not result else None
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
        return pull_back(g, region, [cotangent], [self.tangent(given) for _, given in pairs])[0]


def push_forward(g: Emitter, region: Region, inputs: Sequence[Value], seeds: Sequence[Operand]) -> list[Operand | None]:
    """Emits a region with its tangents, and returns those of its `Outputs`. None stands for zero."""
    closing = region.pop()
    assert isinstance(closing, Node)
    activity = Activity([*region, closing], inputs, closing.operands, by_reference=True)
    activity.refuse_hazards(only_library_views=True)
    g.has_selections |= activity.has_selections
    pusher, given, location = _Pusher(g, activity), dict(zip(inputs, seeds, strict=True)), g.location
    for root in {root_of(each): None for each in free_values([*region, closing]) if each in activity}:
        pusher.tangents[root] = g.copy(given.get(root, 0.0), derivative_type(root))
    pusher.region(region)
    g.location = location
    g.region.extend(region)
    return [pusher.tangent(each) if each in activity else None for each in closing.operands]
