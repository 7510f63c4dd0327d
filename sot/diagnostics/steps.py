"""Steps: the outermost calls of translated functions, or a whole program under `python -m sot`.

The runtime announces calls only while a setting asks.
"""

from __future__ import annotations

import atexit
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import TYPE_CHECKING, Any, Literal

from sot import native
from sot.report import Times
from sot.utils.errors import CallSite
from sot.utils.settings import (
    ENV_CE_DEBUG_MODE,
    ENV_COLLECT_INFO,
    ENV_DISABLE,
    ENV_ENABLE_STEP_PROFILER,
    on_step_setting_change,
    selected_info,
)
from sot.utils.wording import counted

if TYPE_CHECKING:
    from sot.diagnostics.runs import Runs

_IN_COMPILER = 3  # As in native/sot.h.
_STEP_REPORTS = {"subgraph_info", "subgraph_relation", "new_symbol_hit_rate"}
_lock = threading.RLock()
os.register_at_fork(after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]


class _Current(threading.local):
    step: Step | None = None


_current = _Current()


class Stopwatch:
    """Times this thread, from now on."""

    def __init__(self) -> None:
        native.count_timers(1)
        self._start = native.read_clock()

    def stop(self) -> Times:
        end = native.read_clock()
        native.count_timers(-1)
        *nanoseconds, runs, calls = (now - then for now, then in zip(end, self._start, strict=True))
        return Times._make((*(each / 1e9 for each in nanoseconds), runs, calls))


@contextmanager
def compiling() -> Iterator[None]:
    """Time within it does not count as the program's."""
    previous = native.enter_phase(_IN_COMPILER)
    try:
        yield
    finally:
        native.enter_phase(previous)


class StepProfiler:
    """Prints each function's first step at once, and the sum of its later ones at exit."""

    def __init__(self) -> None:
        self._later: dict[CallSite, tuple[int, Times]] = {}

    def add(self, site: CallSite, times: Times) -> None:
        with _lock:
            if not self._later:
                atexit.register(self.print_totals)
            if site in self._later:
                count, total = self._later[site]
                self._later[site] = count + 1, Times._make(map(sum, zip(total, times, strict=True)))
                return
            self._later[site] = 0, Times()
        sys.stderr.write(f"[sot] {site.function}, first step: {times}\n")

    def print_totals(self) -> None:
        with _lock:
            later, self._later = self._later, {}
            atexit.unregister(self.print_totals)
        for (name, *_), (count, times) in later.items():
            if count:
                sys.stderr.write(f"[sot] {name}, {counted(count, 'later step')}: {times}\n")


PROFILER = StepProfiler()


class Step:
    def __init__(self, site: CallSite, runs: Runs | None) -> None:
        self._site, self.runs = site, runs
        _current.step = self
        self._stopwatch = Stopwatch()

    def end(self) -> None:
        times = self._stopwatch.stop()
        _current.step = None
        if ENV_ENABLE_STEP_PROFILER.get():
            PROFILER.add(self._site, times)
        if self.runs:
            self.runs.report()


def begin(site: CallSite) -> Step | None:
    """Gives None within another step, and if no report needs one."""
    if _current.step:
        return None
    if not _STEP_REPORTS.isdisjoint(selected_info()):
        from sot.diagnostics.runs import Runs

        return Step(site, Runs())
    return Step(site, None) if ENV_ENABLE_STEP_PROFILER.get() else None


def _begin_call(function: FunctionType) -> Step | Literal[False] | None:
    """False has the runtime call the plain function."""
    return False if ENV_DISABLE.get() else begin(CallSite.at(function.__code__, function.__code__.co_firstlineno))


def _note_run(program: native.Program, registers: list[Any], outcome: Any) -> None:
    if _current.step and _current.step.runs:
        _current.step.runs.add(program, registers, outcome)


def refresh_observers() -> None:
    with _lock:
        collects = ENV_COLLECT_INFO.may_be_on or ENV_CE_DEBUG_MODE.may_be_on
        observes = collects or ENV_DISABLE.may_be_on or ENV_ENABLE_STEP_PROFILER.may_be_on
        native.set_observers(_begin_call if observes else None, _note_run if collects else None)


on_step_setting_change.append(refresh_observers)
