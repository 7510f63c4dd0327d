"""Writes a stretch of the graph as a function that threads run side by side.

No thread can exit by itself, because the others have gone ahead. It gives the task up instead: what the task wrote
is put back, and the graph exits to where the task began.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from sot.backends.llvm.footprints import Box, outer_boxes
from sot.backends.llvm.frame import OFFSETS, RUN, Frame, Reference
from sot.backends.llvm.lanes import Vector, each_part
from sot.backends.llvm.nest_builder import byte_offset
from sot.backends.llvm.text import COLD, Word
from sot.backends.llvm.ufunc_loops import words
from sot.ir import sizes
from sot.ir.aliasing import root_of
from sot.ir.graph import Graph, Loop, Region, Snapshot, Statement, Value, snapshot_of
from sot.ir.recipes import Call, Sequence
from sot.ir.sizes import Size
from sot.ir.types import ArrayType
from sot.ops.primitives import Allocate
from sot.passes.editing import defined_in

_BODY = "internal i64 @NAME(ptr %run, ptr noalias %captured, i64 %start, i64 %stop) noinline"
_MOST_SAVED = 64 << 20  # bytes
_SAVED_IN_A_NANOSECOND = 15  # bytes


class _Captured(dict[Any, Any]):
    """Takes from the caller's table what the task turns out to need."""

    def __init__(self, outer: Mapping[Any, Any], capture: Callable[[Any], Any]) -> None:
        self._outer, self._capture = outer, capture

    def __missing__(self, key: Any) -> Any:
        return self.setdefault(key, self._capture(self._outer[key]))


class TaskFrame(Frame):
    is_task = True

    def __init__(self, caller: Frame, *, is_watched: bool) -> None:
        vars(self).update(vars(caller))
        self._begin_function()
        self.captured: dict[str, str] = {}  # By the caller's typed value.
        self.failure = self.code.label()
        self.fuel = self.code.slot("i64", "i64 0") if is_watched else None
        self.numbers = _Captured(caller.numbers, partial(each_part, self._capture_number))
        self.geometry = _Captured(caller.geometry, partial(self.capture, "i64"))
        self.references = _Captured(
            caller.references, lambda each: Reference("null", self.capture("ptr", each.address))
        )
        self._made: set[Value] = set()

    def capture(self, type: str, word: Any) -> Any:
        if not str(word).startswith("%"):
            return word
        if (typed := f"{type} {word}") not in self.captured:
            self.captured[typed] = self.code.load_on_entry(type, "%captured", 8 * len(self.captured))
        return self.captured[typed]

    def _capture_number(self, number: Vector) -> Vector:
        return replace(number, code=self.code, name=self.capture(number.type, number.name))

    def define(self, root: Value, reference: Reference) -> None:
        super().define(root, reference)
        self._made.add(root)

    def release(self, roots: set[Value]) -> None:
        super().release(roots & self._made)

    def exit_label(self, snapshot: Snapshot | None) -> str:
        return self.failure


class Written(NamedTuple):
    """A part of an array that a task may have to put back."""

    box: Box
    is_zero: bool  # Then it needs no copy.

    @property
    def corner_and_extents(self) -> tuple[list[Size], list[Size]]:
        ranges = zip(self.box.ranges, self.box.base.array.shape, strict=True)
        clamped = [(sizes.maximum(low, 0), sizes.minimum(high + 1, size)) for (low, high), size in ranges]
        return [low for low, _ in clamped], [sizes.maximum(stop - low, 0) for low, stop in clamped]

    @property
    def copy_type(self) -> ArrayType:
        kind = self.box.base.array
        return ArrayType.dense(kind.dtype, self.corner_and_extents[1], kind.order)


def plan_undoing(frame: Frame, region: Region, nanoseconds: float) -> list[Written] | None:
    """None if saving what the region overwrites would cost too much beside its own work."""
    found = []
    for box, is_written in outer_boxes(region, defined_in(region)).items():
        maker = root_of(box.base).node
        is_new = maker and isinstance(maker.op, Allocate) and frame.fusion.is_untouched(maker, region[0])
        if is_written and not (is_new and maker and maker.op == Allocate(zeroed=False)):
            found.append(Written(box, bool(is_new)))
    copies = [each.copy_type for each in found if not each.is_zero]
    saved = sum(sizes.estimate(kind.size) * kind.dtype.itemsize for kind in copies)
    return found if saved <= min(_MOST_SAVED, nanoseconds * _SAVED_IN_A_NANOSECOND / 5) else None


def _move(frame: Frame, written: Written, copy: str, *, restores: bool) -> None:
    base, kind = written.box.base, written.copy_type
    strides = base.array.strides
    corner = sum(index * stride for index, stride in zip(written.corner_and_extents[0], strides, strict=True))
    sides = [
        (frame.address(root_of(base), byte_offset(base) + corner), strides),
        (copy, (0,) * kind.rank if written.is_zero else kind.strides),
    ]
    (to, to_strides), (source, source_strides) = sides if restores else sides[::-1]
    frame.copy(
        to, source, ((kind.shape[axis], to_strides[axis], source_strides[axis]) for axis in kind.order), kind.dtype
    )


def _raise_memory_error() -> None:
    raise MemoryError


def out_of_memory(snapshot: Snapshot) -> Snapshot:
    """For code in which nothing else can fail, and which has no state that CPython could go on from."""
    return replace(snapshot, recipe=Sequence((snapshot.recipe, Call(_raise_memory_error, ()))), on_frequent=None)


def line_of(loop: Loop) -> tuple[str, int]:
    return loop.snapshot.location[:2]


def was_given_up(frame: Frame, loop: Loop) -> bool:
    return line_of(loop) in frame.graph.serial_lines


def giving_up(graph: Graph, snapshot: Snapshot, loops: list[Loop]) -> Snapshot:
    """An exit that discards these loops' work. If it is frequent, they are compiled again as they were written."""
    serial_lines, lines = graph.serial_lines, [line_of(loop) for loop in loops]

    def give_up(program: Any) -> None:
        serial_lines.update(lines)
        program.retired = True

    return replace(snapshot, on_frequent=give_up if loops else None)


def beginning_of(frame: Frame, first: Statement, loops: list[Loop]) -> Snapshot:
    """The state before a task, from which CPython goes on if the task is given up."""
    snapshot = snapshot_of(first)
    assert snapshot
    if isinstance(first, Loop) and first.counter:
        frame.bind(first.counter.index, frame.size(first.counter.first))
    return giving_up(frame.graph, snapshot, loops)


@contextmanager
def as_task(
    frame: Frame, count: Word, grain: Word, beginning: Snapshot, written: list[Written] | None
) -> Iterator[TaskFrame]:
    """The body runs from %start to %stop. Unless what it writes is listed, no signal can stop it."""
    code, holders, copies = frame.code, [], []
    written = None if beginning.restarts else written
    for each in written or ():
        if each.is_zero:
            copies.append(words(code, ["i64 0"] * 2))
            continue
        bytes_needed = frame.size(each.copy_type.size * each.copy_type.dtype.itemsize)
        code.leave_if(code.compare("sgt", bytes_needed, _MOST_SAVED), frame.exit_label(beginning))  # Sizes may grow.
        holders.append(code.call("ptr", "sot_allocate", RUN, f"i64 {bytes_needed}", "i64 0"))
        code.leave_if(code.value(f"icmp eq ptr {holders[-1]}, null"), frame.exit_label(beginning))
        copies.append(code.offset(holders[-1], OFFSETS["holder.elements"]))
        _move(frame, each, copies[-1], restores=False)

    task = TaskFrame(frame, is_watched=written is not None)
    yield task
    task.code.do("ret i64 0")
    task.code.start(task.failure)
    task.code.do("ret i64 1")
    body = frame.module.define(task.code, _BODY, "task")
    arguments = f"ptr @{body}", f"ptr {words(code, list(task.captured))}", f"i64 {count}", f"i64 {grain}"
    with code.when(code.compare("ne", code.call("i64", "sot_run_task", RUN, *arguments), 0), COLD), frame.scope():
        for each, copy in zip(written or (), copies, strict=True):
            _move(frame, each, copy, restores=True)
        code.jump(frame.exit_label(beginning))
        code.start(code.label())
    for holder in holders:
        code.call("void", "sot_release", RUN, f"ptr {holder}")
