"""The places at which a frame can enter compiled code. The trampoline in C calls them only when their guards miss."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any

from sot import native
from sot.diagnostics import journal, steps
from sot.frontend.flow import Flow
from sot.frontend.recursion import self_calling_twin
from sot.frontend.resume import Callee, build_resume_code
from sot.guards.entries import Entries, Entry
from sot.report import Recompile
from sot.utils.settings import ENV_STRICT_MODE

if TYPE_CHECKING:
    from sot.translator import Translator

DECORATED: weakref.WeakSet[Any] = weakref.WeakSet()

# One translation at a time, and none across a fork: LLVM's own lock would stay taken in the child.
lock = threading.RLock()
os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock._at_fork_reinit)  # type: ignore[attr-defined]


class Point(native.Point):
    """A place in a code object at which a frame can start, be handed to CPython, or come back."""

    def __init__(self, code: CodeState, position: int, depth: int, callee: Callee | None = None) -> None:
        self.translator, self.code, self.position, self.callee = code.translator, code, position, callee
        self.stack_depth, self.is_start = depth, position == 0
        self.ignores_tracers = bool(self.translator.static_code or journal.REPORT.get() or ENV_STRICT_MODE.get())
        self.entries = self.graphs = 0
        self.table = Entries(self)
        self.history: dict[Any, Any] = {}
        self.failures: dict[Any, int] = {}

    @property
    def line(self) -> int:
        code = self.code
        return code.flow.instructions[self.position].line if self.position else code.code.co_firstlineno

    @property
    def is_static(self) -> bool:
        return self.is_start and self.callee is None and self.code.code is self.translator.static_code

    def translate(self, function: FunctionType, slots: Sequence[Any]) -> None:
        entries = self.entries
        if self.is_start and function in DECORATED:
            self.translator.allowance.renew()
        elif self.translator.must_wait:
            return
        with steps.compiling(), lock, self.translator.allowance.spending():
            if not self.discarded and self.entries == entries:  # Another thread may have made the same one.
                self.translator.translate(self, function, slots)

    def build_resume_code(self) -> CodeType | None:
        with lock, steps.compiling():
            code = self.code
            if self.is_start and self.callee is None and not code.stops and not self.graphs:
                return None
            stops = {position: code.point(position, code.flow.depths[position]) for position in code.stops}
            return build_resume_code(code.flow, self.position, self.stack_depth, stops, self.callee)

    def find_twin(self, wrapper: Any, is_deep: bool) -> tuple[Any, FunctionType] | bool | None:
        """Asked once a wrapper has often run its plain function, or is nested deeply in the C stack."""
        gains = self.helped_callees or any(point.graphs for point in self.code.points.values())
        return self_calling_twin(wrapper._function, wrapper) if is_deep or not gains else False

    def give_up(self, entry: Entry, program: native.Program) -> None:
        """Leaves to CPython what a program did, because entering it has cost more than it saved."""
        with lock:
            program.retired = True
            if not self.discarded:
                journal.note_giving_up(program)
                self.add(entry)
                self.graphs -= 1
                del self.resume_code

    def forget_entries(self) -> None:
        self.entries, self.table = 0, Entries(self)
        del self.tree

    def drop_stop(self) -> None:
        with lock:
            if self.closed or not self.translator.must_wait:
                self.code.set_stops(self.code.stops - {self.position})

    def add(self, entry: Entry) -> None:
        self.table.add(entry)
        self.entries += 1


@dataclass
class CodeState:
    translator: Translator
    code: CodeType
    stops: set[int] = field(default_factory=set)  # Where CPython hands the frame back.
    points: dict[tuple[int, Callee | None], Point] = field(default_factory=dict)
    recompiles: list[Recompile] = field(default_factory=list)
    seconds: float = 0  # Spent on translating it.
    _flow: Flow | None = None

    @property
    def flow(self) -> Flow:
        self._flow = self._flow or Flow(self.code)
        return self._flow

    def point(self, position: int, depth: int, callee: Callee | None = None) -> Point:
        if (position, callee) not in self.points:
            self.points[position, callee] = Point(self, position, depth, callee)
        return self.points[position, callee]

    def set_stops(self, stops: set[int]) -> None:
        if stops != self.stops:
            self.stops = stops
            for point in self.points.values():
                del point.resume_code
