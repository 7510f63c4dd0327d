"""Decides what is compiled and where frames come back to compiled code, and keeps the results."""

from __future__ import annotations

import importlib
import inspect
import itertools
import os
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from types import CodeType, FunctionType
from typing import Any

from sot import native, psdb
from sot.backends.notes import Notes
from sot.diagnostics import journal, steps
from sot.executor.debugging import FallbackRequest
from sot.executor.skipping import is_skipped
from sot.executor.tracing import Trace, trace
from sot.frontend.decoder import IS_SUPPORTED, refusal_to_decode
from sot.frontend.flow import Flow
from sot.frontend.resume import Callee
from sot.guards.checking import BECOMES_VARIABLE, Miss
from sot.guards.entries import Entry
from sot.ir.graph import Graph
from sot.passes import pass_names
from sot.passes.worth import SAVING_UNIT, graph_size, note_savings
from sot.points import DECORATED, CodeState, Point, lock
from sot.report import COUNTS, Recompile
from sot.utils.allowance import Allowance
from sot.utils.errors import (
    BreakGraphError,
    CallSite,
    ConditionalFallbackError,
    FallbackError,
    HasNoAttributeError,
    InnerError,
    PassError,
    PsdbCheckError,
    Reason,
)
from sot.utils.logs import logger
from sot.utils.settings import (
    ENV_DISABLE,
    ENV_ENABLE_0_SIZE_FALLBACK,
    ENV_ENABLE_COMPILE_TIME_LIMIT,
    ENV_EXPORT,
    ENV_FORCE_FALLBACK_SIR_IDS,
    ENV_MIN_GRAPH_SIZE,
    ENV_NUM_THREADS,
    ENV_PASSES,
    ENV_STRICT_MODE,
    check_settings,
)

BACKENDS = {"llvm": "sot.backends.llvm.engine", "numpy": "sot.backends.numpy.runner"}
MAX_ENTRIES = 32  # For each point.
MAX_FRUITLESS = 4  # Translations that yield no graph, for a helper or a point of re-entry.
_QUICK_TRACE = 200  # instructions
MAX_EVALUATED = 16  # Helpers of one name that `eval` or `exec` made, as some programs do in every iteration.
MAX_SECONDS_FOR_CODE, MAX_SECONDS = 40, 900  # Past them, nothing is translated a second time.

_graph_numbers = itertools.count()


def _apply_thread_count(_: object = None) -> None:
    native.set_thread_count(ENV_NUM_THREADS.get())


def _after_fork() -> None:
    """A forked worker may only ever run inherited code. It knows itself as a worker a little later than this."""
    if helpers := sys.modules.get("multiprocessing.util"):
        helpers.register_after_fork(native, _apply_thread_count)


os.register_at_fork(after_in_child=_after_fork)


def _note_fallback(point: Point, error: BreakGraphError, raising: Callable[[str], FallbackError] | None) -> None:
    code = point.code.code
    if not error.filename:
        error.filename, error.lineno = code.co_filename, code.co_firstlineno
    if point.is_static:
        raise error
    if code in psdb.NO_FALLBACK_CODES:
        raise PsdbCheckError(f"{code.co_qualname} should not fall back, but does: {error}")
    if raising:
        raise raising(f"{code.co_qualname} would run in CPython: {error}")
    journal.note_fallback(code, error)


def _is_vetoed(point: Point, number: int, entry: Entry) -> bool:
    """Whether a setting leaves this one entry to CPython."""
    if any(number in span for span in ENV_FORCE_FALLBACK_SIR_IDS.get()):
        _note_fallback(point, BreakGraphError(Reason.SETTING, f"SOT_FORCE_FALLBACK_SIR_IDS lists SIR_{number}"), None)
    elif ENV_ENABLE_0_SIZE_FALLBACK.get() and (name := entry.empty_array()):
        error = BreakGraphError(Reason.SETTING, f"{name} is empty, and SOT_ENABLE_0_SIZE_FALLBACK is on")
        _note_fallback(point, error, ConditionalFallbackError if ENV_STRICT_MODE.get() else None)
    else:
        return False
    return True


class Translator:
    """The cache for one set of options."""

    seconds = 0.0  # Spent by all translators together, since the last reset.

    def __init__(self, backend: str, passes: tuple[str, ...] = ()) -> None:
        if backend not in BACKENDS:
            raise ValueError(f"backend must be one of {', '.join(map(repr, BACKENDS))}, not {backend!r}")
        self.backend, self.passes = backend, passes
        self.passes_from_environment: set[str] = set()  # Each value of SOT_PASSES that it has compiled with.
        self.static_code: CodeType | None = None  # Its start must be one graph.
        self.starts: dict[int, Point] = {}  # By the id of the code, which its state keeps alive.
        self.last_graph: Graph | None = None
        self._codes: dict[int, CodeState] = {}
        self.allowance = Allowance()
        self._evaluated: Counter[str] = Counter()
        self._refusal = native.Point()
        self._refusal.closed = True
        self._reported: dict[tuple[str, int], set[str]] = {}
        self._serial_lines: set[tuple[str, int]] = set()

    @property
    def must_wait(self) -> bool:
        """Whether helpers and points of re-entry are left to CPython for now. Reports must not depend on a clock."""
        return self.allowance.left <= 0 and not (journal.REPORT.get() or ENV_STRICT_MODE.get())

    def reset(self) -> None:
        with lock:
            for state in list(self._codes.values()):  # The hook may add the code that this runs.
                for point in state.points.values():
                    point.discarded = point.closed = True
                    point.forget_entries()
                    del point.resume_code
            self.starts, self._codes, self._reported, self._serial_lines = {}, {}, {}, set()
            self._evaluated.clear()

    def _state(self, code: CodeType) -> CodeState:
        return self._codes.get(id(code)) or self._codes.setdefault(id(code), CodeState(self, code))

    def flow(self, code: CodeType) -> Flow:
        return self._state(code).flow

    def point(self, code: CodeType, position: int, depth: int, callee: Callee | None) -> Point:
        return self._state(code).point(position, depth, callee)

    def recompiles_of(self, code: CodeType) -> list[Recompile]:
        return self._codes[id(code)].recompiles if id(code) in self._codes else []

    def add_start(self, function: FunctionType) -> native.Point:
        steps.refresh_observers()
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
                with lock:
                    trace(
                        self, start.code.flow, 0, function, slots, start.history, start.failures, needs_one_graph=True
                    )

    def translate(self, point: Point, function: FunctionType, slots: Sequence[Any]) -> None:
        check_settings()
        if ENV_DISABLE.get() and not point.is_static:
            return
        _apply_thread_count()
        began = time.perf_counter()
        try:
            self._translate(point, function, slots)
        finally:
            point.code.seconds += (seconds := time.perf_counter() - began)
            Translator.seconds += seconds

    def _translate(self, point: Point, function: FunctionType, slots: Sequence[Any]) -> None:
        try:
            miss = point.table.explain_miss(function, slots)
            if not (refusal := self._refusal_of(point, miss)):
                if miss:
                    point.code.recompiles.append(Recompile(*CallSite.at(point.code.code, point.line), *miss))
                    journal.note_recompile(point.code.recompiles[-1])
                self._add_entry(point, function, slots)
        except RecursionError:
            point.entries += MAX_ENTRIES // 4  # A later call may have more room on the stack.
        except FallbackRequest as request:
            self._fall_back(point, request.error, hides_callees=request.disable_eval_frame)
        except (PassError, PsdbCheckError, ConditionalFallbackError):
            raise
        except Exception as error:
            if point.is_static and isinstance(error, BreakGraphError):
                raise
            COUNTS.internal_errors += 1
            point.closed = True
            logger.debug("internal error in %s", function.__qualname__, exc_info=True)
            if ENV_STRICT_MODE.get() or point.is_static:
                kind = HasNoAttributeError if isinstance(error, AttributeError) else InnerError
                raise kind(f"sot failed to translate {function.__qualname__}: {error!r}") from error
            self._fall_back(point, BreakGraphError(Reason.INTERNAL_ERROR, repr(error)))
        else:
            if refusal:
                self._fall_back(point, refusal)

    def _refusal_of(self, point: Point, miss: Miss | None) -> BreakGraphError | None:
        if not IS_SUPPORTED:
            return BreakGraphError(Reason.UNSUPPORTED_SYNTAX, "this version of Python is not supported")
        if point.code.code.co_flags & inspect.CO_GENERATOR:
            return BreakGraphError(Reason.UNSUPPORTED_SYNTAX, "a generator function runs in CPython")
        if refusal := refusal_to_decode(point.code.code):
            return refusal
        is_slow = point.code.seconds > MAX_SECONDS_FOR_CODE or Translator.seconds > MAX_SECONDS
        if point.entries >= MAX_ENTRIES:
            detail = f"it was translated {MAX_ENTRIES} times, for ever new kinds of argument"
        elif miss and is_slow and ENV_ENABLE_COMPILE_TIME_LIMIT.get() and not point.is_static:
            detail = "translating has used up the time that SOT_ENABLE_COMPILE_TIME_LIMIT allows"
        else:
            return None
        error = BreakGraphError(Reason.RECOMPILED, detail + (f"; this time, {miss.reason}" if miss else ""))
        error.hint = miss.hint if miss and miss.hint != BECOMES_VARIABLE else error.hint
        return error

    def _fall_back(self, point: Point, error: BreakGraphError, *, hides_callees: bool = False) -> None:
        raising = partial(FallbackError, disable_eval_frame=hides_callees)
        _note_fallback(point, error, raising if ENV_STRICT_MODE.get() else None)
        point.closed, point.hides_callees = True, hides_callees

    def _note_break(self, point: Point, error: BreakGraphError) -> None:
        if error.reason is Reason.RAISES:
            return
        if point.is_static:
            raise error
        if checked := psdb.first_checked_for_breaks(error.calls):
            raise PsdbCheckError(f"{checked.function} should not break the graph, but does: {error}")
        reasons = self._reported.setdefault((error.filename, error.lineno), set())
        if error.detail not in reasons:
            COUNTS.breaks += not reasons  # A line counts once, however many of its steps CPython takes.
            reasons.add(error.detail)
            journal.note_break(error)

    def _all_passes(self) -> tuple[str, ...]:
        self.passes_from_environment.add(setting := ENV_PASSES.get())
        return pass_names([*self.passes, setting]) if setting else self.passes

    def _add_entry(self, point: Point, function: FunctionType, slots: Sequence[Any]) -> None:
        state = point.code
        journal.note_start(state.flow, point.position, slots)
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
        registers = [origin.value for origin in traced.guards.origins]
        for origin in traced.guards.origins:
            origin.value = None  # The compiler's garbage must not keep the program's objects alive.
        try:
            self._keep(point, function, traced, registers)
        finally:
            registers.clear()

    def _keep(self, point: Point, function: FunctionType, traced: Trace, registers: list[Any]) -> None:
        for departure in traced.departures.values():
            if departure.error:
                self._note_break(point, departure.error)

        graph, number, notes = traced.graph, next(_graph_numbers), Notes() if journal.wants_notes() else None
        entry = Entry(traced.guards.steps(), graph.register_names, None, graph.preconditions)
        is_whole_call = point.is_start and not traced.departures
        is_required = point.is_static or traced.is_debugged or not all(each.is_builtin for each in traced.rewrites)
        is_worthwhile = is_required or graph_size(graph, is_whole_call=is_whole_call) >= ENV_MIN_GRAPH_SIZE.get()
        if is_worthwhile and not _is_vetoed(point, number, entry):
            if not is_whole_call:
                note_savings(graph)
            entry.program = program = self._compile(graph, number, registers, notes)
            point.add(entry)
            point.graphs += 1
            if not (is_whole_call or is_required):
                program.on_loss = partial(point.give_up, Entry(entry.steps, entry.names, None))
                program.toll = ENV_MIN_GRAPH_SIZE.get() * SAVING_UNIT
            self._add_stops(point, traced, inlined=True)
            self.last_graph = graph if point.is_static else self.last_graph
        else:
            point.add(entry)
            self._add_stops(point, traced, inlined=False)
            is_users_entry = point.is_start and function in DECORATED
            point.closed = not (is_users_entry or point.graphs) and point.entries >= MAX_FRUITLESS
        del point.resume_code
        journal.note_entry(number, CallSite.at(point.code.code, point.line), traced, entry, notes)

    def _compile(self, graph: Graph, number: int, registers: list[Any], notes: Notes | None) -> native.Program:
        graph.serial_lines = self._serial_lines
        compile_graph: Callable[..., native.Program] = importlib.import_module(BACKENDS[self.backend]).compile_graph
        if not (notes and (folder := ENV_EXPORT.get())):
            return compile_graph(graph, notes)
        from sot.diagnostics.export import Export

        export = Export(folder, number, graph, registers)
        with export.hooked_exits():
            program = compile_graph(graph, notes)
        export.write_before_running(notes.llvm_ir)
        return program

    def _add_stops(self, point: Point, traced: Trace, *, inlined: bool) -> None:
        """Frames come back after each break and at the top of each loop, until that has proved pointless."""
        wanted: dict[int, set[int]] = {id(point.code.code): set()}
        for departure in traced.departures.values():
            for code, position in departure.stops if inlined else departure.outermost_stops:
                wanted.setdefault(id(code), set()).add(position)
        for flow in traced.flows if inlined else ():
            wanted.setdefault(id(flow.code), set()).update(flow.loops)
        # A first visit is often unlike the others: a cache is still None, or a list still empty.
        gets_second_try = point.entries == 1 and sum(map(len, traced.flows.values())) <= _QUICK_TRACE
        for key, positions in wanted.items():
            state = self._codes[key]
            if not inlined and not point.is_start:
                positions = {each for each in positions if not state.point(each, state.flow.depths[each]).entries}
            idle = {point.position} if state is point.code and not (point.graphs or gets_second_try) else set()
            state.set_stops((state.stops | positions) - idle)
