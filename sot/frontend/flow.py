"""Control flow, stack depths and liveness of one code object."""

from __future__ import annotations

import inspect
from functools import cached_property
from types import CodeType

from sot.frontend.decoder import decode, variable_names
from sot.frontend.instructions import Action
from sot.utils.digraphs import natural_loops, reverse_postorder

_READS = {
    Action.LOAD_FAST, Action.DELETE_FAST, Action.TAKE_FAST, Action.MAKE_CELL, Action.LOAD_DEREF, Action.STORE_DEREF,
}  # fmt: skip
_INTROSPECTION = frozenset({"locals", "vars", "eval", "exec", "dir", "_getframe", "currentframe", "breakpoint"})


class Flow:
    """`order`, `loops` and `depths` cover what can run without an exception; `live` covers handlers too."""

    def __init__(self, code: CodeType) -> None:
        self.code = code
        self.names = variable_names(code)
        self.bytecode, self.instructions = decode(code)
        visited = reverse_postorder(0, self.successors)
        self.order = {position: rank for rank, position in enumerate(visited)}
        self.loops = natural_loops(visited, self.successors)
        self.targets = {each.target for each in self.instructions if each.target is not None}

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
    def depths(self) -> dict[int, int]:
        depths = {0: 0}
        for position in self.order:
            instruction = self.instructions[position]
            for successor in self.successors(position):
                jumps = successor == instruction.target
                if instruction.action is Action.FOR_ITER and jumps:
                    change = -1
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
