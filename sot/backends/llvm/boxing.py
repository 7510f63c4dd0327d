"""Hands values to Python: stores their raw words in a record, and writes the plan that reads it."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from sot import native
from sot.backends.llvm import memory
from sot.backends.llvm.frame import Frame
from sot.backends.llvm.text import Word
from sot.backends.plans import PlanWriter, Step
from sot.ir.aliasing import root_of
from sot.ir.graph import Operand, Value, type_of
from sot.ir.recipes import Recipe
from sot.ir.sizes import Expr
from sot.ir.types import ArrayType, ScalarType
from sot.ops.faults import caller_at
from sot.ops.spelling import NAMESPACE, number_source

RECORD = "%record"
_PYTHON_NUMBERS = {bool: Step.BOOL, int: Step.INT, float: Step.FLOAT, complex: Step.COMPLEX}


_compiled = lru_cache(1024)(partial(compile, filename="<string>", mode="eval"))


def _evaluate(source: str, call: Callable[..., Any], *operands: Any) -> Any:
    return call(eval, _compiled(source), NAMESPACE, {"operands": operands})


class Boxer:
    def __init__(self, frame: Frame) -> None:
        self._frame = frame
        self.record_words = 1
        self._used = 0

    def plan(self, recipe: Recipe) -> native.Plan:
        self._used = 0
        with self._frame.scope():
            return PlanWriter(self._box).finish(recipe)

    def _record(self, store: Callable[[str], None], words: int = 1) -> int:
        first = self._used
        store(self._frame.code.offset(RECORD, 8 * first))
        self._used += words
        self.record_words = max(self.record_words, self._used)
        return first

    def _word(self, word: Word, type: str = "i64") -> int:
        """Even for a constant and odd for a word of the record."""
        return (
            2 * word
            if isinstance(word, int)
            else 2 * self._record(partial(self._frame.code.store, f"{type} {word}")) + 1
        )

    def _box(self, plan: PlanWriter, operand: Operand) -> int:
        frame, kind = self._frame, type_of(operand)
        if isinstance(kind, ScalarType):
            element = frame.number(operand)
            first = self._record(lambda place: memory.store(frame.code, place, element), 1 + (kind.dtype.itemsize > 8))
            return plan.add(_PYTHON_NUMBERS.get(kind.cls, Step.SCALAR), kind.dtype, first)
        assert isinstance(operand, Value)
        if frame.fusion.is_deferred(operand):
            return self._recompute(plan, operand)
        reference = frame.reference(operand)
        if not isinstance(kind, ArrayType):
            return plan.add(Step.OBJECT, None, self._word(reference.holder, "ptr") // 2)
        if root_of(operand) is not operand:
            plan.operand(root_of(operand))  # So that the view's base has the right shape.
        pointers = [self._word(each, "ptr") for each in reference[:2]]
        geometry = [self._word(frame.size(size)) for size in (*kind.shape, *kind.strides)]
        return plan.add(
            Step.ARRAY, kind.dtype, *pointers, self._word(reference.identity), 2 * kind.writeable, *geometry
        )

    def _recompute(self, plan: PlanWriter, value: Value) -> int:
        """An array that was never stored is made by NumPy, if the exit is ever taken."""
        node, steps = value.node, list[int]()
        assert node

        def name(operand: Operand) -> str:
            if not isinstance(operand, Value | Expr):
                return number_source(operand)
            steps.append(plan.operand(operand))
            return f"operands[{len(steps) - 1}]"

        source = node.op.source(node, name)
        return plan.add(Step.CALL, partial(_evaluate, source, caller_at(node.location, node.muted)), *steps)
