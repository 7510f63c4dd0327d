"""Emits the function that runs a whole graph: its inputs, control flow and exits."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from sot import native
from sot.backends.llvm.bands import find_band
from sot.backends.llvm.boxing import RECORD, Boxer
from sot.backends.llvm.frame import FUEL, RUN, Frame, Reference
from sot.backends.llvm.lanes import WORD, Variable, Vector
from sot.backends.llvm.nodes import PREDICATES, NodeEmitter
from sot.backends.llvm.parallel import SharedLoop, plan_sharing, trips_of
from sot.backends.llvm.selects import Diamond, as_diamond
from sot.backends.llvm.tasks import as_task, beginning_of
from sot.backends.llvm.text import COLD, HOT, Word
from sot.backends.llvm.tiling import run_band
from sot.ir import sizes
from sot.ir.aliasing import root_of
from sot.ir.graph import (
    Block,
    Counter,
    Exit,
    If,
    Jump,
    Label,
    Loop,
    Node,
    Operand,
    Region,
    Snapshot,
    Value,
    is_array,
    statements,
)
from sot.ir.sizes import Size, Symbol
from sot.ir.types import ArrayType, ScalarType
from sot.ops.lanes import select
from sot.ops.primitives import dtype_of
from sot.passes.invariants import may_be_waiting
from sot.passes.worth import SAVING_UNIT

_BORROWED = 1
_LONGEST_UNWATCHED_LOOP = 1 << 22


def _own_geometry(value: Value) -> Iterator[tuple[str, int]]:
    """The sizes and strides that an array parameter brings with it."""
    kind = value.type
    found = (
        (symbol for size in (*kind.shape, *kind.strides) for symbol in sizes.symbols(size))
        if isinstance(kind, ArrayType)
        else ()
    )
    return iter(dict.fromkeys((symbol.part, symbol.axis) for symbol in found if symbol.value is value))


def _is_bounded(size: Size) -> bool:
    """Whether a trip count is small, or no more than the size of something in memory."""

    def is_from_memory(symbol: Symbol) -> bool:
        return symbol.part == "shape" or (bool(symbol.upper_bounds) and all(map(_is_bounded, symbol.upper_bounds)))

    is_linear = all(
        len(monomial) <= 1 and abs(factor) <= (16 if monomial else _LONGEST_UNWATCHED_LOOP)
        for monomial, factor in sizes.terms(size)
    )
    return sizes.interval(size)[1] <= _LONGEST_UNWATCHED_LOOP or (
        is_linear and all(map(is_from_memory, sizes.symbols(size)))
    )


def _saving_of(loop: Loop) -> int:
    return math.ceil(min(loop.saving, 1000) * SAVING_UNIT)


class Driver:
    def __init__(self, frame: Frame) -> None:
        self.frame, self.code = frame, frame.code
        self.boxer = Boxer(frame)
        self.plans: dict[Snapshot, native.Plan] = {}
        self._nodes = NodeEmitter(frame, self.boxer)
        self._saved = self.code.slot("i64", "i64 0")
        self._savings: dict[Label, int] = {}
        self._targets: dict[Label, str] = {}
        self._slots: dict[Value, Any] = {}

    def emit(self) -> None:
        frame, code, graph = self.frame, self.code, self.frame.graph
        prologue, body, miss = code.label(), code.label(), code.label()
        if any(isinstance(statement, Loop) for statement in statements(graph.body)):
            frame.fuel = code.slot("i64", f"i64 {FUEL}")
        for value in graph.inputs:
            pointer = code.load("ptr", "%registers", 8 * (value.register or 0))
            frame.unbox(value, pointer, code.offset(pointer, _BORROWED))
        for size, relation in graph.preconditions:
            code.leave_if(code.compare(PREDICATES[relation], frame.size(size), 0), miss, truth=False)
        code.jump(prologue)
        code.start(body)
        with frame.scope():
            self._region(graph.body)
        for snapshot, label in frame.exits.items():
            code.start(label)
            self.plans[snapshot] = self.boxer.plan(snapshot.recipe)
            saving = code.add(code.load("i64", self._saved), round(snapshot.saving * SAVING_UNIT))
            plan = frame.table_index(self.plans[snapshot])
            code.call("void", "sot_leave", RUN, plan, f"ptr {RECORD}", f"i64 {saving}")
            code.jump(miss)
        code.start(prologue)
        if frame.needs_clean_flags:
            code.call("i64", "sot_take_faults")
        code.jump(body)
        code.start(miss)
        code.do("ret void")
        code.name_slot(RECORD, f"[{self.boxer.record_words} x i64]")
        frame.module.define(code, "void @NAME(ptr %run, ptr %registers)", "entry")

    def _region(self, region: Region) -> None:
        frame, code = self.frame, self.code
        resumes_at = 0
        for place, statement in enumerate(region):
            if place < resumes_at:
                continue
            if not isinstance(statement, Node):
                frame.check_faults()
            if not isinstance(statement, Exit):
                frame.release(frame.owned - frame.lifetimes.needed[statement] - self._still_watched())
            match statement:
                case Loop() if not frame.is_task and (shared := plan_sharing(frame, statement)):
                    frame.emitted_loops.append(statement)
                    self._share(statement, shared)
                case Node() | Loop() if not frame.is_task and (band := find_band(frame, region, place)):
                    resumes_at = place + len(band.statements)
                    frame.emitted_loops.append(band)
                    run_band(frame, self._nodes, band, frame.lifetimes.needed[region[resumes_at]])
                    self._save(sum(_saving_of(loop) * trips_of(loop) for loop in band.loops))
                case Node():
                    self._nodes.emit(statement)
                case Exit():
                    code.jump(frame.exit_label(statement.snapshot))
                case Jump():
                    self._jump(statement.label, statement.arguments)
                case If():
                    self._if(statement)
                case Block(label=label) if diamond := as_diamond(statement):
                    self._select(label, diamond)
                case Block(label=label):
                    self._open(label)
                    with frame.scope():
                        self._region(statement.body)
                    self._arrive(label)
                case Loop():
                    self._loop(statement)

    def _still_watched(self) -> set[Value]:
        """An unchecked fault may yet exit to a snapshot whose last node has passed."""
        return self.frame.owned if self.code.unchecked or self.code.reported else set()

    def _if(self, statement: If) -> None:
        code = self.code
        inside, after = code.label(), code.label()
        last = statement.body[-1]
        is_cold = isinstance(last, Exit) and not last.snapshot.is_return
        arms = (inside, after, COLD * is_cold) if statement.truth else (after, inside, HOT * is_cold)
        code.branch(self.frame.number(statement.condition).name, *arms)
        code.start(inside)
        with self.frame.scope():
            self._region(statement.body)
        code.start(after)

    def _select(self, label: Label, diamond: Diamond) -> None:
        condition = self.frame.number(diamond.condition)
        for arm, predicate in ((diamond.if_true, condition), (diamond.if_false, ~condition)):
            self._nodes.predicate = predicate
            for node in arm.nodes:
                self._nodes.emit(node)
        self._nodes.predicate = None
        arguments = diamond.if_true.jump.arguments, diamond.if_false.jump.arguments
        for parameter, *choices in zip(label.parameters, *arguments, strict=True):
            self.frame.numbers[parameter] = select(condition, *(self._number(parameter, each) for each in choices))

    def _number(self, parameter: Value, argument: Operand | None) -> Any:
        return self.frame.number(0 if argument is None else argument, dtype_of(parameter))

    def _open(self, label: Label) -> None:
        code = self.code
        self._targets[label] = code.label()
        for value in label.parameters:
            if isinstance(value.type, ScalarType):
                self._slots[value] = Variable(code, value.type.dtype)
            else:
                self._slots[value] = {"holder": code.slot("ptr"), "address": code.slot("ptr")}
                self._slots[value] |= {key: code.slot("i64") for key in ("identity", *_own_geometry(value))}

    def _pass(self, parameter: Value, argument: Operand | None) -> None:
        frame, code, slots = self.frame, self.code, self._slots[parameter]
        if isinstance(parameter.type, ScalarType):
            slots.set(self._number(parameter, argument))
            return
        reference = frame.reference(argument) if isinstance(argument, Value) else Reference("null", "null")
        for key, slot in slots.items():
            if isinstance(key, str):
                code.store(f"{'i64' if key == 'identity' else 'ptr'} {getattr(reference, key)}", slot)
            else:
                part, axis = key
                size = getattr(argument.array, part)[axis] if isinstance(argument, Value) else 0
                code.store(f"i64 {frame.size(size)}", slot)

    def _jump(self, label: Label, arguments: list[Operand | None]) -> None:
        frame = self.frame
        dropped = frame.owned - frame.lifetimes.needed[label]
        for parameter, argument in zip(label.parameters, arguments, strict=True):
            self._pass(parameter, argument)
            root = root_of(argument) if isinstance(argument, Value) else None
            if root in dropped:
                dropped.remove(root)  # Its reference moves to the parameter.
            elif root and frame.lifetimes.is_counted(root):
                self.code.call("void", "sot_retain", f"ptr {frame.references[root].holder}")
        frame.release(dropped)
        self._save(self._savings.get(label, 0))
        self.code.jump(self._targets[label])

    def _save(self, saving: Word) -> None:
        if saving:
            self.code.store(f"i64 {self.code.add(self.code.load('i64', self._saved), saving)}", self._saved)

    def _arrive(self, label: Label) -> None:
        frame, code = self.frame, self.code
        code.start(self._targets[label])
        frame.owned = set(frame.lifetimes.needed[label])
        for value in label.parameters:
            slots = self._slots[value]
            if isinstance(slots, Variable):
                frame.numbers[value] = slots.get()
                continue
            frame.define(
                value,
                Reference(
                    *(
                        code.load(type, slots[key])
                        for key, type in (("holder", "ptr"), ("address", "ptr"), ("identity", "i64"))
                    )
                ),
            )
            frame.geometry |= {(value, *key): code.load("i64", slots[key]) for key in _own_geometry(value)}

    def _share(self, loop: Loop, shared: SharedLoop) -> None:
        frame, counter = self.frame, loop.counter
        assert counter
        trips = frame.size(counter.stop - counter.first)
        with as_task(frame, trips, shared.grain, beginning_of(frame, loop, [loop]), shared.written) as task:
            first, stop = (counter.first + task.new_size(end, 0, sizes.INT64_MAX, 0) for end in ("%start", "%stop"))
            Driver(task)._loop(replace(loop, counter=Counter(counter.index, first, stop)))
        if loop.label.parameters:  # What the chunks have cached is gone.
            self._open(loop.label)
            self._jump(loop.label, loop.arguments)
            self._arrive(loop.label)
        frame.burn(FUEL)
        self._save(self.code.multiply(trips, _saving_of(loop)))

    def _loop(self, loop: Loop) -> None:
        frame, code, counter = self.frame, self.code, loop.counter
        self._open(loop.label)
        needs_watching = not counter or not _is_bounded(counter.stop - counter.first)
        needs_watching |= any(
            isinstance(each, Loop)
            or (
                isinstance(each, Node)
                and (each.op.makes_loops or each.op.is_opaque or (is_array(each.result) and not each.op.is_view))
            )
            for each in statements(loop.body)
        )
        if counter:
            following, stop = code.slot("i64"), frame.size(counter.stop)
            code.store(f"i64 {frame.size(counter.first)}", following)
            if not needs_watching:
                frame.burn(code.extreme("max", frame.size(counter.stop - counter.first), 0))
        self._jump(loop.label, loop.arguments)
        self._arrive(loop.label)
        self._savings[loop.label] = _saving_of(loop)
        inside, after = code.label(), code.label()
        if counter:
            index = code.load("i64", following)
            frame.numbers[counter.index] = Vector(code, WORD, 1, index)
            code.branch(code.compare("slt", index, stop), inside, after)
            code.start(inside)
            code.store(f"i64 {code.value(f'add nsw i64 {index}, 1')}", following)
        with frame.scope():
            if needs_watching:
                frame.watch_signals(loop)
            if may_be_waiting(loop, frame.aliasing):
                code.do('call void asm sideeffect "", "~{memory}"()')  # Or LLVM would read the flag only once.
            self._region(loop.body)
        if counter:
            code.start(after)
