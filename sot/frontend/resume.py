"""Builds the code in which CPython carries on after an exit.

It has the variables, lines and exception table of the original. Its one argument is a continuation, which
fills in the frame. At a stop it saves the frame and returns to the trampoline (see native/trampoline.c).
"""

from __future__ import annotations

import enum
from collections import defaultdict
from collections.abc import Mapping
from types import CodeType
from typing import Any

from bytecode import Bytecode, CompilerFlags
from bytecode.instr import BinaryOp, CellVar, Instr, InstrLocation, Label, TryBegin, TryEnd

from sot import native
from sot.frontend.decoder import local_names
from sot.frontend.flow import Flow
from sot.frontend.instructions import Action, Instruction
from sot.utils.digraphs import reverse_postorder

_ANY_CURSOR = native.Cursor(None, 0, 1, 0, 0)


class Callee(enum.Enum):
    """What becomes of the result of an inlined call that is still running. Its continuation tops the stack."""

    RESULT_IS_PUSHED = enum.auto()
    RESULT_IS_DROPPED = enum.auto()


def _needed_positions(flow: Flow, first: int, handler: int | None, stops: Mapping[int, object], runs: bool) -> set[int]:
    """What CPython can reach before a stop. -1 stands for the prologue."""

    def following(position: int) -> list[int]:
        instruction = flow.instructions[position]
        targets = [position + 1 if instruction.falls_through else None, instruction.raw_target, instruction.handler]
        return [target for target in targets if target is not None]

    def successors(position: int) -> list[int]:
        if position >= 0:
            return [] if position in stops else following(position)
        return [first, *(following(first) if runs else ()), *(() if handler is None else (handler,))]

    return set(reverse_postorder(-1, successors)[1:])


def _starts_loop_to_take_over(flow: Flow, position: int, stops: Mapping[int, object]) -> bool:
    """If so, its iterator is replaced by a cursor, whose state guards can read (see native/cursor.c)."""
    if not stops or flow.instructions[position].raw[-1].name != "GET_ITER":
        return False
    for index in range(position + 1, len(flow.instructions)):
        if flow.instructions[index].action is Action.CALL:
            return True  # Of a comprehension, which the frame hook finds.
        if flow.instructions[index].action is Action.FOR_ITER:
            return not flow.loops.get(index, set()).isdisjoint(stops)
    return False


class _Writer:
    def __init__(self) -> None:
        self.items: list[Any] = []
        self.labels: defaultdict[int, Label] = defaultdict(Label)
        self.open: tuple[TryBegin, TryBegin] | None = None

    def protect_like(self, instruction: Instruction | None) -> None:
        original = instruction.protection if instruction else None
        if self.open and self.open[0] is not original:
            self.items.append(TryEnd(self.open[1]))
            self.open = None
        if original and not self.open:
            assert instruction and instruction.handler is not None
            self.open = original, TryBegin(self.labels[instruction.handler], original.push_lasti, original.stack_depth)
            self.items.append(self.open[1])

    def write(self, location: InstrLocation | None, *operations: tuple[Any, ...]) -> None:
        self.items += [Instr(*operation, location=location) for operation in operations]

    def copy(self, instruction: Instruction) -> None:
        self.protect_like(instruction)
        for raw in instruction.raw:
            if instruction.raw_target is not None:
                raw = Instr(raw.name, self.labels[instruction.raw_target], location=raw.location)
            self.items.append(raw)


def build_resume_code(
    flow: Flow, position: int, depth: int, stops: Mapping[int, object], callee: Callee | None
) -> CodeType:
    """Code that runs the instruction at `position`, or finishes its `callee`, and goes on to a stop."""
    code, instruction = flow.code, flow.instructions[position]
    first = position + 1 if callee else position
    location = InstrLocation(instruction.line, None, None, None)
    names = list(local_names(code))
    writer = _Writer()
    entry = writer.labels[first] if callee else Label()

    if flow.bytecode.flags & CompilerFlags.GENERATOR:
        writer.write(location, ("RETURN_GENERATOR",), ("POP_TOP",))
    writer.write(location, *[("LOAD_CONST", None)] * depth, ("LOAD_FAST", names[0]), ("UNARY_NEGATIVE",), ("POP_TOP",))
    if position > 0:
        writer.write(location, ("RESUME", 0))
    if callee:
        writer.protect_like(instruction)
        writer.write(instruction.raw[-1].location, ("UNARY_INVERT",))
        writer.protect_like(None)
        if callee is Callee.RESULT_IS_DROPPED:
            writer.write(location, ("POP_TOP",))
    writer.write(location, ("JUMP_FORWARD", entry))
    # Never run. `locals()`, `eval` and debuggers look inside a cell only if they find this earlier in the code.
    writer.write(location, *(("MAKE_CELL", CellVar(name)) for name in code.co_cellvars))

    for index in sorted(_needed_positions(flow, first, instruction.handler, stops, runs=not callee)):
        starts_here = index == position and not callee
        writer.items.append(writer.labels[index])
        if index in stops:
            writer.protect_like(None)
            where = InstrLocation(flow.instructions[index].line, None, None, None)
            writer.write(where, ("LOAD_CONST", stops[index]), ("UNARY_INVERT",), ("RETURN_VALUE",))
        if starts_here:
            writer.items.append(entry)
        if starts_here or index not in stops:
            writer.copy(flow.instructions[index])
            if _starts_loop_to_take_over(flow, index, stops):
                operations = ("LOAD_CONST", _ANY_CURSOR), ("SWAP", 2), ("BINARY_OP", BinaryOp.MATRIX_MULTIPLY)
                writer.write(flow.instructions[index].raw[-1].location, *operations)
    writer.protect_like(None)

    resumed = Bytecode(writer.items)
    for attribute in ("name", "qualname", "filename", "first_lineno", "cellvars", "freevars", "docstring"):
        setattr(resumed, attribute, getattr(flow.bytecode, attribute))
    resumed.argnames, resumed.argcount = names, 1
    resumed.flags = flow.bytecode.flags & ~(CompilerFlags.VARARGS | CompilerFlags.VARKEYWORDS)
    return resumed.to_code(stacksize=max(code.co_stacksize, depth) + 2, compute_exception_stack_depths=False)
