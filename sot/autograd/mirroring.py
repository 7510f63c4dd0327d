"""Gives chosen values a companion that goes wherever they go: through views, and along jumps."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

from sot.autograd.emitter import Emitter, dense_like, order_of
from sot.ir.aliasing import root_of
from sot.ir.graph import Block, If, Jump, Label, Loop, Node, Operand, Region, Value, is_array
from sot.ir.types import ArrayType, Type
from sot.ops.library import fresh_array


class Mirror(ABC):
    def __init__(self, g: Emitter) -> None:
        self.g = g
        self.companions: dict[Value, Any] = {}
        self._carried: dict[Label, list[int]] = {}

    @abstractmethod
    def is_chosen(self, operand: Any) -> bool: ...

    @abstractmethod
    def companion_type(self, operand: Operand) -> Type:
        """Dense, for an array."""

    @abstractmethod
    def rewrite(self, node: Node) -> None:
        """Emits the node, and what keeps the companions in step with it."""

    def companion(self, operand: Operand) -> Any:
        """Zero if it is not chosen. Views are made where they are used, because some come from before the region."""
        if not (isinstance(operand, Value) and self.is_chosen(operand)):
            return self.g.zeros(self.companion_type(operand))
        if root_of(operand) is operand:
            return self.companions[operand]
        assert operand.node
        base = self.companion(operand.node.operands[0])
        return self.g.view(operand.node.op, [base, *operand.node.operands[1:]], base.array, operand.array.shape)

    def region(self, region: Region) -> None:
        original = list(region)
        region.clear()
        with self.g.into(region):
            for statement in original:
                if isinstance(statement, Node):
                    self.g.location = statement.location
                    self.rewrite(statement)
                    continue
                if isinstance(statement, Block | Loop):
                    self._add_parameters(statement.label)
                if isinstance(statement, Jump | Loop):
                    self._add_arguments(statement)
                region.append(statement)
                if isinstance(statement, If | Block | Loop):
                    self.region(statement.body)

    def _add_parameters(self, label: Label) -> None:
        self._carried[label] = [index for index, each in enumerate(label.parameters) if self.is_chosen(each)]
        for parameter in [label.parameters[index] for index in self._carried[label]]:
            kind, name = self.companion_type(parameter), f"d_{parameter.name}" if parameter.name else ""
            if isinstance(kind, ArrayType):
                order = order_of(kind) if parameter.array.is_dense(order_of(kind)) else None
                self.companions[parameter] = fresh_array(
                    replace(kind, strides=parameter.array.strides), kind.shape, order, name
                )
            else:
                self.companions[parameter] = Value(kind, name)
            label.parameters.append(self.companions[parameter])

    def _add_arguments(self, jump: Jump | Loop) -> None:
        for index in self._carried[jump.label]:
            argument, wanted = jump.arguments[index], self.companions[jump.label.parameters[index]].type
            given = None if argument is None else self.companion(argument)
            if is_array(given) and wanted.is_dense(order_of(wanted)) and not _is_dense_as(given.array, wanted):
                given = self.g.copy(given, dense_like(wanted, given.array.shape))
            jump.arguments.append(given)


def _is_dense_as(kind: ArrayType, model: ArrayType) -> bool:
    return kind.is_dense(order_of(model))
