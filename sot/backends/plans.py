"""Flattens recipes into the plans that native/plan.c follows."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any

from sot import native
from sot.ir import recipes
from sot.ir.graph import Node, Operand, Snapshot, Value
from sot.ir.recipes import Boxed, Call, Constant, Recipe, Register, Select, Tuple
from sot.ir.sizes import Expr
from sot.ops import primitives
from sot.ops.faults import caller_at


class Step(enum.IntEnum):
    """What a step makes, from its object and its numbers."""

    CONSTANT = 0  # the object
    REGISTER = enum.auto()  # that register
    BOOL = enum.auto()  # a Python number, from that word of the record on
    INT = enum.auto()
    FLOAT = enum.auto()
    COMPLEX = enum.auto()
    SCALAR = enum.auto()  # likewise a NumPy scalar; the object is its dtype
    ARRAY = enum.auto()  # from holder, data, identity, writeable, shape and strides; the object is its dtype
    OBJECT = enum.auto()  # what the holder in that word holds
    TUPLE = enum.auto()  # of the results of those steps
    CALL = enum.auto()  # the object, with the results of those steps
    SELECT = enum.auto()  # the first step's result is an index into the others


class PlanWriter:
    """`box` adds the steps for an operand and returns the number of the last."""

    def __init__(self, box: Callable[[PlanWriter, Operand], int]) -> None:
        self._box = box
        self._steps: list[tuple[int, Any, tuple[int, ...]]] = []
        self._numbers: dict[Recipe, int] = {}
        self._boxed: dict[Any, int] = {}

    def add(self, kind: Step, subject: Any, *numbers: int) -> int:
        self._steps.append((kind, subject, numbers))
        return len(self._steps) - 1

    def operand(self, operand: Operand) -> int:
        if not isinstance(operand, Value | Expr):
            return self.add(Step.CONSTANT, operand)
        if operand not in self._boxed:
            is_input = isinstance(operand, Value) and operand.register is not None
            self._boxed[operand] = self._write(Register(operand.register)) if is_input else self._box(self, operand)  # type: ignore[union-attr, arg-type]
        return self._boxed[operand]

    def finish(self, recipe: Recipe) -> native.Plan:
        for part in recipes.walk(recipe):
            self._numbers[part] = self._write(part)
        if self._numbers[recipe] != len(self._steps) - 1:
            self.add(Step.SELECT, None, self.add(Step.CONSTANT, 0), self._numbers[recipe])
        return native.Plan(tuple(self._steps))

    def _write(self, recipe: Recipe) -> int:
        parts = [self._numbers[part] for part in getattr(recipe, "parts", ())]
        match recipe:
            case Constant():
                return self.add(Step.CONSTANT, recipe.value)
            case Register():
                return self.add(Step.REGISTER, None, recipe.index)
            case Boxed():
                return self.operand(recipe.operand)
            case Tuple():
                return self.add(Step.TUPLE, None, *parts)
            case Call():
                return self.add(Step.CALL, recipe.function, *parts)
            case Select():
                return self.add(Step.SELECT, None, *parts)
        return parts[-1]


def call_recipe(node: Node) -> Recipe:
    """Making it performs a library call."""
    op = node.op
    assert isinstance(op, primitives.Call)

    def recipe(part: Any) -> Recipe:
        if isinstance(part, primitives.Slot):
            return Boxed(node.operands[part.position])
        if isinstance(part, slice):
            return Call(slice, tuple(map(recipe, (part.start, part.stop, part.step))))
        if isinstance(part, tuple | list):
            items = Tuple(tuple(map(recipe, part)))
            return Call(list, (items,)) if isinstance(part, list) else items
        return Constant(part)

    arguments = tuple(map(recipe, (*op.arguments, *(value for _, value in op.keywords))))
    if op.function is list or op.is_all_or_nothing:  # These never warn.
        return Call(op.function, arguments)
    call = caller_at(node.location, node.muted, len(arguments), tuple(name for name, _ in op.keywords))
    return Call(call, (Constant(op.function), *arguments))


def frequent_exit_handlers(plans: dict[Snapshot, native.Plan]) -> dict[native.Plan, Any]:
    return {plan: snapshot.on_frequent for snapshot, plan in plans.items() if snapshot.on_frequent}
