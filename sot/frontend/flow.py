"""Control flow, stack depths and liveness of one code object."""

from __future__ import annotations

import copy
import inspect
from dataclasses import replace
from functools import cached_property
from types import CodeType

from sot.frontend.decoder import decode, variable_names
from sot.frontend.instructions import Action, Instruction, Step
from sot.utils.digraphs import natural_loops, reverse_postorder

_READS = {
    Action.LOAD_FAST, Action.DELETE_FAST, Action.TAKE_FAST, Action.MAKE_CELL, Action.LOAD_DEREF, Action.STORE_DEREF,
}  # fmt: skip
# Calls that read their caller's variables. The last two are those of pandas and numexpr.
_INTROSPECTION = frozenset({
    "locals", "vars", "eval", "exec", "dir", "_getframe", "currentframe", "breakpoint", "query", "evaluate",
})  # fmt: skip


def _ending_at_yield(instruction: Instruction) -> Instruction:
    if instruction.action is Action.RETURN:
        return replace(instruction, steps=(Step(Action.FINISH),))
    is_prologue = instruction.raw[-1].name == "RETURN_GENERATOR"
    if is_prologue or instruction.action is Action.YIELD:
        steps = (*(instruction.steps if is_prologue else ()), Step(Action.SUSPEND))
        return replace(instruction, steps=steps, falls_through=False)
    return instruction


class Flow:
    """`order`, `loops` and `depths` cover what can run without an exception; `live` covers handlers too."""

    def __init__(self, code: CodeType) -> None:
        self.code = code
        self.names = variable_names(code)
        self.bytecode, self.instructions = decode(code)
        self._stretches: dict[int, Flow] = {}
        self.too_long_to_unroll: set[int] = set()  # Loop headers, found by tracing.
        self._find_loops()

    def _find_loops(self) -> None:
        visited = reverse_postorder(0, self.successors)
        self.order = {position: rank for rank, position in enumerate(visited)}
        self.loops = natural_loops(visited, self.successors)
        self.targets = {each.target for each in self.instructions if each.target is not None}

    @property
    def is_reducible(self) -> bool:
        """Whether every cycle is a loop that is entered only at its header."""
        edges = ((position, successor) for position in self.order for successor in self.successors(position))
        backward = [(source, target) for source, target in edges if self.order[target] <= self.order[source]]
        entered = all(0 not in members for header, members in self.loops.items() if header)
        return entered and all(source in self.loops.get(target, ()) for source, target in backward)

    def between_yields(self, start: int) -> Flow:
        """A generator's code as a function that runs from `start` to the next yield. Past the beginning, it takes
        its stack as one variable more."""
        if start not in self._stretches:
            stretch = self._stretches[start] = copy.copy(self)
            stretch.live = self.live
            stretch.instructions = list(map(_ending_at_yield, self.instructions))
            if start:
                steps = (Step(Action.RESTORE), Step(Action.JUMP))
                stretch.instructions[0] = replace(self.instructions[0], steps=steps, target=start, falls_through=False)
            stretch._find_loops()
        return self._stretches[start]

    @property
    def parameter_count(self) -> int:
        starred = (self.code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)).bit_count()
        return self.code.co_argcount + self.code.co_kwonlyargcount + starred

    def successors(self, position: int) -> list[int]:
        instruction = self.instructions[position]
        following = [position + 1] if instruction.falls_through else []
        return following if instruction.target is None else [instruction.target, *following]

    def assigned_in(self, header: int) -> set[int]:
        steps = (step for position in self.loops[header] for step in self.instructions[position].steps)
        return {step.argument for step in steps if step.action is Action.STORE_FAST}

    @cached_property
    def returns_receiver(self) -> bool:
        """Whether every way out is `return self`."""
        if any(Step(Action.STORE_FAST, 0) in each.steps for each in self.instructions):
            return False
        return all(
            len(each.steps) == 1
            and position not in self.targets
            and self.instructions[position - 1].steps == (Step(Action.LOAD_FAST, 0),)
            for position, each in enumerate(self.instructions)
            if each.action is Action.RETURN
        )

    def cleans_up(self, position: int) -> bool:
        """Whether a try or with block surrounds the position. From 3.12 generators have other handlers too."""
        handler = self.instructions[position].handler
        if handler is None:
            return False
        name = self.instructions[handler].raw[-1].name
        return self.cleans_up(handler) if name == "CLEANUP_THROW" else name != "CALL_INTRINSIC_1"

    @cached_property
    def depths(self) -> dict[int, int]:
        depths = {0: 0}
        for position in self.order:
            instruction = self.instructions[position]
            for successor in self.successors(position):
                jumps = successor == instruction.target
                if instruction.action is Action.FOR_ITER and jumps:
                    change = -2 if instruction.raw[-1].name == "SEND" else -1
                elif instruction.raw[-1].name == "RETURN_GENERATOR":
                    change = 1
                else:
                    change = sum(raw.stack_effect(jumps) for raw in instruction.raw)
                depths.setdefault(successor, depths[position] + change)
        return depths

    @cached_property
    def live(self) -> list[int]:
        """For each position, a bit for every variable that may still be read."""
        count = len(self.instructions)
        if _INTROSPECTION.intersection(self.code.co_names):
            return [-1] * count
        cells = (*self.code.co_cellvars, *self.code.co_freevars)
        always = sum(1 << index for index, name in enumerate(self.names) if name in cells)
        always |= "__class__" in self.code.co_freevars  # super() reads the first argument.
        live = [always] * count
        changed = True
        while changed:
            changed = False
            for position in reversed(range(count)):
                instruction = self.instructions[position]
                needed = 0
                for successor in self.successors(position):
                    needed |= live[successor]
                for action, index in instruction.steps:
                    if action in _READS:
                        needed |= 1 << index
                    elif action is Action.STORE_FAST:
                        needed &= ~(1 << index)
                if instruction.handler is not None:
                    needed |= live[instruction.handler]
                if needed & ~live[position]:
                    live[position] |= needed
                    changed = True
        return live
