"""The entries of one point, and the ways of finding the one that applies.

By default the runtime walks the guard tree by itself. The other ways are for checking and measuring the guards: the
runtime then calls `Entries.matches`, and tries the entries that it gives.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from types import FunctionType
from typing import Any, TypeAlias

from sot import native
from sot.guards import checking
from sot.guards.checking import Miss
from sot.guards.records import Kind, Step
from sot.ir import sizes
from sot.ir.graph import Precondition
from sot.utils.errors import InnerError
from sot.utils.settings import (
    ENV_ENABLE_FASTER_GUARD,
    ENV_ENABLE_GUARD_TREE,
    ENV_ENABLE_STRICT_GUARD_CHECK,
    ENV_UNSAFE_CACHE_FASTPATH,
)

Match: TypeAlias = tuple[native.Program | None, list[Any]]

HITS_BEFORE_TRUST = 32
_RELATIONS = {">=": int.__ge__, "==": int.__eq__, "!=": int.__ne__}


def add_path(tree: native.GuardTree, steps: Sequence[Step], program: native.Program | None) -> int:
    """Returns the number of steps that it shares with earlier paths."""
    return tree.add(
        [*((step.key, step.kind, step.subject, step.numbers) for step in steps), (None, Kind.ENTRY, program, ())]
    )


@dataclass(eq=False)
class Entry:
    steps: list[Step]
    names: list[str]  # Of the registers.
    program: native.Program | None  # None says "use CPython".
    preconditions: Sequence[Precondition] = ()

    @cached_property
    def _own_tree(self) -> native.GuardTree:
        tree = native.GuardTree()
        add_path(tree, self.steps, self.program)
        return tree

    def check_in_c(self, function: FunctionType, slots: list[Any]) -> list[Match]:
        return self._own_tree.matches(function, slots)

    def check_in_python(self, function: FunctionType, slots: list[Any]) -> list[Match]:
        passed, registers = self.walk(function, slots)
        return [(self.program, registers)] * (passed == len(self.steps))

    def walk(self, function: FunctionType, slots: Sequence[Any]) -> tuple[int, list[Any]]:
        """How many steps succeed, and the registers by then."""
        registers = [function, *slots]
        for passed, step in enumerate(self.steps):
            if step.is_load:
                registers.append(native.load(step.kind, step.subject, registers[step.numbers[0]]))
            elif not checking.holds(step, registers):
                return passed, registers
        return len(self.steps), registers

    def broken_precondition(self, registers: Sequence[Any]) -> Precondition | None:
        def measure(symbol: sizes.Symbol) -> int:
            value = registers[symbol.value.register or 0]
            return int(value if symbol.part == "value" else getattr(value, symbol.part)[symbol.axis])

        holds = (
            _RELATIONS[relation](sizes.estimate(sizes.substitute(size, measure)), 0)
            for size, relation in self.preconditions
        )
        return next((each for each, is_met in zip(self.preconditions, holds, strict=True) if not is_met), None)

    def _spell(self, precondition: Precondition) -> str:
        def name(symbol: sizes.Symbol) -> str:
            whole = self.names[symbol.value.register or 0] or "value"
            return whole if symbol.part == "value" else f"{whole}.{symbol.part}[{symbol.axis}]"

        size, relation = precondition
        negative = sum(
            -factor * sizes.product(atom.expr for atom in atoms) for atoms, factor in sizes.terms(size) if factor < 0
        )
        return f"{sizes.format_size(size + negative, name)} {relation} {sizes.format_size(negative, name)}"

    def empty_array(self) -> str | None:
        """The name of an input that is guarded to have no elements."""
        for step in self.steps:
            geometry = step.numbers[4:]
            if step.kind is Kind.IS_ARRAY and 0 in geometry[: len(geometry) // 2]:
                return self.names[step.numbers[0]] or "an array"
        return None

    def describe(self) -> list[str]:
        checks = [checking.describe(step, self.names) for step in self.steps if not step.is_load]
        return checks + [self._spell(each) for each in self.preconditions]

    def explain_miss(self, passed: int, registers: Sequence[Any]) -> Miss:
        if passed < len(self.steps):
            return checking.explain_failure(self.steps[passed], registers, self.names)
        if broken := self.broken_precondition(registers):
            hint = "nothing to change if this stops; otherwise keep that number the same from call to call"
            return Miss(f"it is no longer true that {self._spell(broken)}", hint)
        return Miss("a guess about a run-time value kept failing", "nothing to change: the new graph does not guess")

    def trusting_steps(self, registers: Sequence[Any]) -> list[Step]:
        """The steps, with whatever was loaded only to be compared with one object taken for that object."""
        first_loaded = len(registers) - sum(step.is_load for step in self.steps)

        def pins(step: Step) -> bool:
            is_comparison = step.kind is Kind.EQUALS or (step.kind is Kind.IS_OBJECT and step.numbers[1])
            return bool(is_comparison) and step.numbers[0] >= first_loaded

        pinned = {step.numbers[0] for step in self.steps if pins(step)}
        steps, register = [], first_loaded
        for step in self.steps:
            if step.is_load:
                steps.append(Step(Kind.CONSTANT, registers[register], (0, register)) if register in pinned else step)
                register += 1
            elif not pins(step):
                steps.append(step)
        return steps


class Entries:
    def __init__(self, point: native.Point) -> None:
        self._point = point
        self._entries: list[Entry] = []
        self._tree = native.GuardTree()
        self._streak: tuple[Entry | None, int] = None, 0
        self._is_trusting = False

    def add(self, entry: Entry) -> None:
        self._entries.append(entry)
        add_path(self._tree, entry.steps, entry.program)
        self._is_strict = ENV_ENABLE_STRICT_GUARD_CHECK.get()
        self._checks_in_c, self._uses_tree = ENV_ENABLE_FASTER_GUARD.get(), ENV_ENABLE_GUARD_TREE.get()
        self._counts_hits = ENV_UNSAFE_CACHE_FASTPATH.get() and not self._is_strict
        is_plain = self._checks_in_c and self._uses_tree and not (self._is_strict or self._counts_hits)
        self._point.tree = self._tree if is_plain or self._is_trusting else self

    def explain_miss(self, function: FunctionType, slots: Sequence[Any]) -> Miss | None:
        """Why the entry that comes closest does not apply."""
        if not self._entries:
            return None
        walks = ((entry, *entry.walk(function, slots)) for entry in reversed(self._entries))
        entry, passed, registers = max(walks, key=lambda walk: walk[1])
        return entry.explain_miss(passed, registers)

    def matches(self, function: FunctionType, slots: list[Any]) -> list[Match]:
        if self._is_strict:
            return self._cross_checked(function, slots)
        if self._checks_in_c and self._uses_tree:
            found = self._tree.matches(function, slots)
        else:
            check = Entry.check_in_c if self._checks_in_c else Entry.check_in_python
            found = [match for entry in self._entries for match in check(entry, function, slots)]
        if self._counts_hits:
            self._count_hit(found)
        return found

    def _cross_checked(self, function: FunctionType, slots: list[Any]) -> list[Match]:
        found, expected = self._tree.matches(function, slots), []
        for entry in self._entries:
            in_python, in_c = entry.check_in_python(function, slots), entry.check_in_c(function, slots)
            if len(in_python) != len(in_c):
                guards = "\n".join(entry.describe())
                verdict = f"Python says {bool(in_python)} and C says {bool(in_c)}"
                raise InnerError(f"{verdict} to these guards of {function.__qualname__}:\n{guards}")
            expected += in_python
        if sorted(id(program) for program, _ in found) != sorted(id(program) for program, _ in expected):
            raise InnerError(f"the guard tree of {function.__qualname__} finds other entries than their own guards do")
        return found

    def _count_hit(self, found: list[Match]) -> None:
        hits = (
            (entry, registers)
            for program, registers in found
            for entry in self._entries
            if program and entry.program is program and not (program.retired or entry.broken_precondition(registers))
        )
        entry, registers = next(hits, (None, []))
        self._streak = entry, self._streak[1] + 1 if entry is self._streak[0] else 1
        if entry and self._streak[1] >= HITS_BEFORE_TRUST and not self._point.discarded:
            tree = native.GuardTree()
            add_path(tree, entry.trusting_steps(registers), entry.program)
            for each in self._entries:
                add_path(tree, each.steps, each.program)
            self._point.tree = self._tree = tree
            self._is_trusting = True
