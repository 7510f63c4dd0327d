"""Decides what is compiled and where frames come back to compiled code, and keeps the results.

The trampoline in C calls into this module only when its guard trees miss.
"""

from __future__ import annotations

import importlib
import inspect
import os
import threading
import weakref
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from types import CodeType, FunctionType
from typing import Any

from sot import native
from sot.executor.skipping import is_skipped
from sot.executor.tracing import Trace, trace
from sot.frontend.decoder import IS_SUPPORTED
from sot.frontend.flow import Flow
from sot.frontend.recursion import self_calling_twin
from sot.frontend.resume import Callee, build_resume_code
from sot.ir.graph import Graph
from sot.passes import pass_names
from sot.passes.worth import SAVING_UNIT, graph_size, note_savings
from sot.report import COUNTS, Break, Findings
from sot.utils.allowance import Allowance
from sot.utils.errors import BreakGraphError, FallbackError, InnerError, PassError, Reason
from sot.utils.logs import logger
from sot.utils.settings import ENV_MIN_GRAPH_SIZE, ENV_NUM_THREADS, ENV_PASSES, ENV_STRICT_MODE, check_settings

BACKENDS = {"llvm": "sot.backends.llvm.engine", "numpy": "sot.backends.numpy.runner"}
MAX_ENTRIES = 32  # For each point.
MAX_FRUITLESS = 4  # Translations that yield no graph, for a helper or a point of re-entry.
MAX_EVALUATED = 16  # Helpers of one name that `eval` or `exec` made, as some programs do in every iteration.
DECORATED: weakref.WeakSet[Any] = weakref.WeakSet()

# One translation at a time, and none across a fork: LLVM's own lock would stay taken in the child.
_lock = threading.RLock()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]


class Point(native.Point):
    """A place in a code object at which a frame can start, be handed to CPython, or come back."""

    def __init__(self, code: CodeState, position: int, depth: int, callee: Callee | None = None) -> None:
        self.translator, self.code, self.position, self.callee = code.translator, code, position, callee
        self.stack_depth, self.is_start = depth, position == 0
        self.entries = self.graphs = 0
        self.history: dict[Any, Any] = {}
        self.failures: dict[Any, int] = {}

    @property
    def is_static(self) -> bool:
        return self.is_start and self.callee is None and self.code.code is self.translator.static_code

    def translate(self, function: FunctionType, slots: Sequence[Any]) -> None:
        entries = self.entries
        if self.is_start and function in DECORATED:
            self.translator.allowance.renew()
        elif self.translator.must_wait:
            return
        with _lock, self.translator.allowance.spending():
            if not self.discarded and self.entries == entries:  # Another thread may have made the same one.
                self.translator.translate(self, function, slots)

    def build_resume_code(self) -> CodeType | None:
        with _lock:
            code = self.code
            if self.is_start and self.callee is None and not code.stops and not self.graphs:
                return None
            stops = {position: code.point(position, code.flow.depths[position]) for position in code.stops}
            return build_resume_code(code.flow, self.position, self.stack_depth, stops, self.callee)

    def find_twin(self, wrapper: Any, is_deep: bool) -> tuple[Any, FunctionType] | bool | None:
        """Asked once a wrapper has often run its plain function, or is nested deeply in the C stack."""
        gains = self.helped_callees or any(point.graphs for point in self.code.points.values())
        return self_calling_twin(wrapper._function, wrapper) if is_deep or not gains else False

    def give_up(self, path: list[Any], program: native.Program) -> None:
        """Leaves to CPython what a program did, because entering it has cost more than it saved."""
        with _lock:
            program.retired = True
            if not self.discarded:
                self.add(path)
                self.graphs -= 1
                del self.resume_code

    def drop_stop(self) -> None:
        with _lock:
            if self.closed or not self.translator.must_wait:
                self.code.set_stops(self.code.stops - {self.position})

    def add(self, path: list[Any]) -> None:
        self.tree = self.tree or native.GuardTree()
        self.tree.add(path)
        self.entries += 1


@dataclass
class CodeState:
    translator: Translator
    code: CodeType
    stops: set[int] = field(default_factory=set)  # Where CPython hands the frame back.
    points: dict[tuple[int, Callee | None], Point] = field(default_factory=dict)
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


class Translator:
    """The cache for one set of options."""

    def __init__(self, backend: str, passes: tuple[str, ...] = ()) -> None:
        if backend not in BACKENDS:
            raise ValueError(f"backend must be one of {', '.join(map(repr, BACKENDS))}, not {backend!r}")
        self.backend, self.passes = backend, passes
        self.passes_from_environment: set[str] = set()  # Each value of SOT_PASSES that it has compiled with.
        self.static_code: CodeType | None = None  # Its start must be one graph.
        self.starts: dict[int, Point] = {}  # By the id of the code, which its state keeps alive.
        self.findings: Findings | None = None
        self.last_graph: Graph | None = None
        self._codes: dict[int, CodeState] = {}
        self.allowance = Allowance()
        self._evaluated: Counter[str] = Counter()
        self._refusal = native.Point()
        self._refusal.closed = True
        self._reported: dict[tuple[str, int], set[str]] = {}

    @property
    def must_wait(self) -> bool:
        """Whether helpers and points of re-entry are left to CPython for now. Reports must not depend on a clock."""
        return self.allowance.left <= 0 and not (self.findings or ENV_STRICT_MODE.get())

    def reset(self) -> None:
        with _lock:
            for state in self._codes.values():
                for point in state.points.values():
                    point.discarded = point.closed = True
                    del point.tree, point.resume_code
            self.starts, self._codes, self._reported = {}, {}, {}
            self._evaluated.clear()

    def _state(self, code: CodeType) -> CodeState:
        return self._codes.get(id(code)) or self._codes.setdefault(id(code), CodeState(self, code))

    def flow(self, code: CodeType) -> Flow:
        return self._state(code).flow

    def point(self, code: CodeType, position: int, depth: int, callee: Callee | None) -> Point:
        return self._state(code).point(position, depth, callee)

    def add_start(self, function: FunctionType) -> native.Point:
        code = function.__code__
        if function not in DECORATED and code.co_filename == "<string>":
            self._evaluated[code.co_qualname] += 1
            if self._evaluated[code.co_qualname] > MAX_EVALUATED:
                return self._refusal  # It must not keep the code alive either.
        start = self.starts[id(code)] = self.point(code, 0, 0, None)
        start.closed = is_skipped(function)
        return start

    def prepare(self, function: FunctionType, calls: list[tuple[Any, ...]]) -> None:
        """Compiles for the last of these arguments without running, and for any size that differs in the others."""
        start = self.add_start(function)
        assert isinstance(start, Point)
        signature = inspect.signature(function, follow_wrapped=False)
        for args in calls:
            bound = signature.bind(*args)
            bound.apply_defaults()
            slots = tuple(bound.arguments[name] for name in function.__code__.co_varnames[: len(bound.arguments)])
            if args is calls[-1]:
                start.translate(function, slots)
            else:
                with _lock:
                    trace(
                        self, start.code.flow, 0, function, slots, start.history, start.failures, needs_one_graph=True
                    )

    def translate(self, point: Point, function: FunctionType, slots: Sequence[Any]) -> None:
        check_settings()
        native.set_thread_count(ENV_NUM_THREADS.get())
        if not IS_SUPPORTED:
            self._fall_back(point, Reason.UNSUPPORTED_SYNTAX, "this version of Python is not supported")
        elif function.__code__.co_flags & inspect.CO_GENERATOR:
            self._fall_back(point, Reason.UNSUPPORTED_SYNTAX, "a generator function runs in CPython")
        elif point.entries >= MAX_ENTRIES:
            self._fall_back(
                point, Reason.LIMIT, f"it was translated {MAX_ENTRIES} times, for ever new kinds of argument"
            )
        else:
            try:
                self._add_entry(point, function, slots)
            except RecursionError:
                point.entries += MAX_ENTRIES // 4  # A later call may have more room on the stack.
            except Exception as error:
                if isinstance(error, PassError) or (point.is_static and isinstance(error, BreakGraphError)):
                    raise
                COUNTS.internal_errors += 1
                point.closed = True
                logger.debug("internal error in %s", function.__qualname__, exc_info=True)
                if ENV_STRICT_MODE.get() or point.is_static:
                    raise InnerError(f"sot failed to translate {function.__qualname__}: {error!r}") from error
                self._fall_back(point, Reason.INTERNAL_ERROR, repr(error))

    def _fall_back(self, point: Point, reason: Reason, detail: str) -> None:
        code = point.code.code
        error = BreakGraphError(reason, detail, code.co_filename, code.co_firstlineno)
        if point.is_static:
            raise error
        if ENV_STRICT_MODE.get():
            raise FallbackError(f"{code.co_qualname} would run in CPython: {error}")
        point.closed = True
        COUNTS.fallbacks += 1
        logger.info("fallback: %s", error)
        if self.findings:
            self.findings.fallbacks.append(Break.of(error))

    def _note_break(self, point: Point, error: BreakGraphError) -> None:
        if point.is_static and error.reason is not Reason.RAISES:
            raise error
        if error.reason is Reason.RAISES:
            return
        reasons = self._reported.setdefault((error.filename, error.lineno), set())
        if error.detail not in reasons:
            COUNTS.breaks += not reasons  # A line counts once, however many of its steps CPython takes.
            reasons.add(error.detail)
            logger.info("graph break: %s", error)
            if self.findings:
                self.findings.add_break(Break.of(error))

    def _all_passes(self) -> tuple[str, ...]:
        self.passes_from_environment.add(setting := ENV_PASSES.get())
        return pass_names([*self.passes, setting]) if setting else self.passes

    def _add_entry(self, point: Point, function: FunctionType, slots: Sequence[Any]) -> None:
        COUNTS.translations += 1
        state = point.code
        logger.debug("translating %s from line %d", function.__qualname__, state.flow.instructions[point.position].line)
        traced = trace(
            self,
            state.flow,
            point.position,
            function,
            slots,
            point.history,
            point.failures,
            needs_one_graph=point.is_static,
            passes=self._all_passes(),
        )
        for origin in traced.guards.origins:
            origin.value = None  # The compiler's garbage must not keep the program's objects alive.
        for departure in traced.departures:
            if departure.error:
                self._note_break(point, departure.error)

        is_whole_call = point.is_start and not traced.departures
        is_required = point.is_static or not all(each.is_builtin for each in traced.rewrites)
        if is_required or graph_size(traced.graph, is_whole_call=is_whole_call) >= ENV_MIN_GRAPH_SIZE.get():
            if not is_whole_call:
                note_savings(traced.graph)
            program = importlib.import_module(BACKENDS[self.backend]).compile_graph(traced.graph)
            point.add(traced.guards.path_to(program))
            point.graphs += 1
            if not (is_whole_call or is_required):
                program.on_loss = partial(point.give_up, traced.guards.path_to(None))
                program.toll = ENV_MIN_GRAPH_SIZE.get() * SAVING_UNIT
            self._add_stops(point, traced, inlined=True)
            self.last_graph = traced.graph if point.is_static else self.last_graph
            if self.findings:
                self.findings.graphs.append(traced.graph)
                self.findings.rewrites += traced.rewrites
        else:
            point.add(traced.guards.path_to(None))
            self._add_stops(point, traced, inlined=False)
            is_users_entry = point.is_start and function in DECORATED
            point.closed = not (is_users_entry or point.graphs) and point.entries >= MAX_FRUITLESS
        del point.resume_code

    def _add_stops(self, point: Point, traced: Trace, *, inlined: bool) -> None:
        """Frames come back after each break and at the top of each loop, until that has proved pointless."""
        wanted: dict[int, set[int]] = {id(point.code.code): set()}
        for departure in traced.departures:
            for code, position in departure.stops if inlined else departure.outermost_stops:
                wanted.setdefault(id(code), set()).add(position)
        for code in traced.codes if inlined else ():
            wanted.setdefault(id(code), set()).update(self.flow(code).loops)
        for key, positions in wanted.items():
            state = self._codes[key]
            if not inlined and not point.is_start:
                positions = {each for each in positions if not state.point(each, state.flow.depths[each]).entries}
            idle = {point.position} if state is point.code and not point.graphs else set()
            state.set_stops((state.stops | positions) - idle)
