"""Appends nodes to basic blocks, and knows what is true of sizes on the current path."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Protocol

from sot.ir import sizes
from sot.ir.bounds import Prover
from sot.ir.graph import (
    NO_FAULTS,
    Check,
    CheckIndex,
    Compare,
    Counter,
    Exit,
    Fault,
    Label,
    Location,
    Node,
    Op,
    Operand,
    Precondition,
    Snapshot,
    Value,
    is_array,
)
from sot.ir.sizes import Expr, Size
from sot.ir.types import BOOL, INT, Type
from sot.utils.errors import BreakGraphError, Reason, raises
from sot.utils.settings import ENV_BREAK_GRAPH_ON_GET_SYMBOLIC_VALUE

_MAX_FACTS = 24


@dataclass(eq=False, slots=True)
class Goto:
    target: BasicBlock
    arguments: list[Operand | None]


@dataclass(eq=False, slots=True)
class Branch:
    condition: Value | Counter  # A counter is true until it runs out.
    taken: BasicBlock
    not_taken: BasicBlock


@dataclass(eq=False, slots=True)
class BasicBlock:
    facts: tuple[Size, ...] = ()  # Sizes that are not negative here.
    label: Label = field(default_factory=Label)
    nodes: list[Node] = field(default_factory=list)
    end: Goto | Branch | Exit | None = None
    loop_snapshot: Snapshot | None = None


class NotConstant(BreakGraphError):
    """A size had to be a constant. Unrolling the loop that it depends on may make it one."""

    def __init__(self, size: Expr, purpose: str) -> None:
        super().__init__(Reason.DYNAMIC_SHAPE, f"{purpose} is only known at run time")
        self.size = size


class Host(Protocol):
    """What the builder needs from whoever drives it."""

    @property
    def location(self) -> Location: ...

    def snapshot(self, speculative: bool = False) -> Snapshot: ...

    def raising_snapshot(self) -> Snapshot:
        """In the middle of the current instruction."""

    def note_effect(self) -> None: ...

    def failed_guesses(self) -> int:
        """How many earlier translations of the current instruction kept failing a speculative check."""


class Builder:
    def __init__(self, host: Host) -> None:
        self.host = host
        self.entry = self.block = BasicBlock()
        self.preconditions: dict[Precondition, None] = {}
        self.muted = NO_FAULTS
        self.node_count = 0
        self._initialising = False

    @contextmanager
    def initialising(self) -> Iterator[None]:
        """Within it, writes go to an array that the program cannot see yet, so they are safe to repeat."""
        previous, self._initialising = self._initialising, True
        try:
            yield
        finally:
            self._initialising = previous

    @contextmanager
    def muting(self, faults: Fault) -> Iterator[None]:
        previous, self.muted = self.muted, self.muted | faults
        try:
            yield
        finally:
            self.muted = previous

    def emit(self, op: Op, operands: Sequence[Operand], result: Value | None, speculative: bool = False) -> None:
        may_exit = (
            op.is_check or op.may_fault or op.is_opaque or op.makes_loops or (is_array(result) and not op.is_view)
        )
        if op.is_unrepeatable:
            snapshot: Snapshot | None = self.host.raising_snapshot()
        else:
            snapshot = self.host.snapshot(speculative) if may_exit else None
        node = Node(op, tuple(operands), result, self.host.location, snapshot, self.muted)
        if op.has_effect and not self._initialising:
            self.host.note_effect()
        if result:
            result.node = node
        self.block.nodes.append(node)
        self.node_count += 1

    def value(self, op: Op, operands: Sequence[Operand], type: Type) -> Value:
        result = Value(type)
        self.emit(op, operands, result)
        return result

    def integer(self, op: Op, operands: Sequence[Operand], lowest: int, highest: int) -> Expr:
        result = self.value(op, operands, INT)
        result.symbol = sizes.Symbol(result, lowest=lowest, highest=highest)
        return result.symbol.expr

    def compare(self, left: Size, relation: str, right: Size) -> Value | bool:
        difference = left - right
        if self.knows(difference) and (relation == ">=" or self.knows(-difference)):
            return relation != "!="
        if self.knows(-difference - 1) or (relation != ">=" and self.knows(difference - 1)):
            return relation == "!="
        return self.value(Compare(relation), (left, right), BOOL)

    def check(self, condition: Operand, failure: str, truth: bool = True, speculative: bool = False) -> None:
        """Exits at run time unless the condition has this truth."""
        if isinstance(condition, Value):
            self.emit(Check(truth), (condition,), None, speculative)
            self.block.facts = self._with_facts(condition, truth)
        elif bool(condition) != truth:
            raise raises(failure)

    def branch(self, condition: Value) -> tuple[BasicBlock, BasicBlock]:
        taken, not_taken = BasicBlock(self._with_facts(condition, True)), BasicBlock(self._with_facts(condition, False))
        self.block.end = Branch(condition, taken, not_taken)
        return taken, not_taken

    def _with_facts(self, condition: Value, truth: bool) -> tuple[Size, ...]:
        node = condition.node
        if not (node and isinstance(node.op, Compare)):
            return self.block.facts
        left, right = node.operands
        assert isinstance(left, int | Expr) and isinstance(right, int | Expr)
        if node.op.relation == ">=":
            return self._extended(left - right if truth else right - left - 1)
        if truth == (node.op.relation == "=="):
            return self._extended(left - right, right - left)
        return self._extended(*(size - 1 for size in (left - right, right - left) if self.knows(size)))

    def _extended(self, *facts: Size) -> tuple[Size, ...]:
        return (*self.block.facts, *facts)[-_MAX_FACTS:]

    def _conditions(self, size: Size, may_assume: bool) -> list[Size] | None:
        if isinstance(size, int):
            return [] if size >= 0 else None
        assumed = [each.size for each in self.preconditions if each.relation != "!="]
        assumed += [-each.size for each in self.preconditions if each.relation == "=="]
        return Prover([*self.block.facts, *assumed], may_assume).conditions(size)

    def knows(self, size: Size) -> bool:
        """Whether `size >= 0` for certain."""
        return self._conditions(size, may_assume=False) is not None

    def can_assume(self, size: Size) -> bool:
        """Whether `size >= 0` for certain, given preconditions that hold for the traced call."""
        conditions = self._conditions(size, may_assume=True)
        if any(symbol.is_short for each in conditions or () for symbol in sizes.symbols(each)):
            return False
        for condition in conditions or ():
            self.assume(condition, ">=")
        return conditions is not None

    def can_expect(self, size: Size) -> bool:
        """Whether `size >= 0` from here on. If that is only likely it is checked, until the check keeps failing."""
        if self.can_assume(size):
            return True
        is_likely = sizes.hint(size) is None and sizes.estimate(size) >= 0 and not self.host.failed_guesses()
        if not (is_likely and sizes.fits_int64(size)) or (holds := self.compare(size, ">=", 0)) is False:
            return False
        self.check(holds, "a size is unusual", speculative=True)
        return True

    def assume(self, size: Size, relation: str) -> None:
        if isinstance(size, Expr):
            self.preconditions[Precondition(size, relation)] = None

    def decide_equal(self, left: Size, right: Size) -> bool | None:
        """Whether two sizes are equal, if that is certain or the inputs decide it."""
        difference = left - right
        if self.knows(difference - 1) or self.knows(-difference - 1):
            return False
        if self.knows(difference) and self.knows(-difference):
            return True
        if (value := sizes.hint(difference)) is None:
            return None
        self.assume(difference, "!=" if value else "==")
        return not value

    def require(self, size: Size, failure: str) -> None:
        """Goes on only if `size >= 0`."""
        if not self.can_assume(size):
            self.check(self.compare(size, ">=", 0), failure)

    def require_equal(self, left: Size, right: Size, failure: str, speculative: bool = False) -> None:
        equal = self.decide_equal(left, right)
        self.check(self.compare(left, "==", right) if equal is None else equal, failure, speculative=speculative)

    def check_index(self, index: Size, size: Size) -> None:
        self.emit(CheckIndex(), (index, size), None)
        self.block.facts = self._extended(index, size - index - 1)

    def _needs_no_clamp(self, margin: Size) -> bool:
        """A condition with a quotient in it, such as that the last chunk is whole, may hold only by chance."""
        conditions = self._conditions(margin, may_assume=True) or ()
        atoms = (atom for each in conditions for atom in sizes.atoms(each))
        is_chancy = any(isinstance(atom, sizes.Function) and atom.apply is operator.floordiv for atom in atoms)
        may_be_short = any(symbol.may_be_short for symbol in sizes.symbols(margin))
        return self.knows(margin) if is_chancy or may_be_short else self.can_assume(margin)

    def minimum(self, left: Size, right: Size) -> Size:
        """`left` is the likely answer."""
        if self._needs_no_clamp(right - left):
            return left
        return right if self.knows(left - right) else sizes.minimum(left, right)

    def maximum(self, left: Size, right: Size) -> Size:
        """`left` is the likely answer."""
        if self._needs_no_clamp(left - right):
            return left
        return right if self.knows(right - left) else sizes.maximum(left, right)

    def constant(self, size: Size, purpose: str) -> int:
        """Specialises the graph on a size."""
        if isinstance(size, int):
            return size
        if (value := sizes.hint(size)) is None or any(symbol.is_restless for symbol in sizes.symbols(size)):
            raise NotConstant(size, purpose)
        if ENV_BREAK_GRAPH_ON_GET_SYMBOLIC_VALUE.get():
            raise NotConstant(size, purpose)
        self.assume(size - value, "==")
        return value
