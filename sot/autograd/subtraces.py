"""Traces a call apart from the code around it, and gives the exits that such a call can have."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from sot.autograd import api
from sot.autograd.calling import Departure
from sot.autograd.emitter import Emitter
from sot.autograd.errors import GradientError
from sot.executor import calls
from sot.executor.executor import Executor, PathEnded
from sot.executor.exits import Rebuilder
from sot.executor.paths import Frame
from sot.frontend.resume import Callee
from sot.ir import recipes
from sot.ir.builder import BasicBlock
from sot.ir.graph import Exit, Location, Operand, Snapshot, Value
from sot.ir.structure import successors
from sot.passes.operations import CallLog
from sot.utils.digraphs import reverse_postorder
from sot.utils.errors import BreakGraphError, Reason


class NeverReturns(Exception):
    """The call raises on every path."""

    def __init__(self, location: Location) -> None:
        self.location = location


def truncate(items: list[Any], length: int) -> None:
    del items[length:]


class Exits:
    """An exit undoes writes to arrays and appends to lists, and CPython goes on as if the call had been to `recover`.

    Without `arguments` for that, or where CPython cannot pick up a result, it goes back to before the call.
    """

    def __init__(self, ex: Executor, arguments: Sequence[Any] | None = None) -> None:
        self._ex, self._heap, self._arguments = ex, ex.path.heap, arguments
        self._location, self._earlier = ex.location, ex.snapshot()
        self._is_resumable = arguments is not None and ex.is_last_step and not ex.activation.is_atomic
        self._frames = (*ex.callers, ex.frame(Callee.RESULT_IS_PUSHED))
        self._undoing: list[recipes.Call] = []
        self._made: dict[Any, Snapshot] = {}
        raising = ex.raising_snapshot() if self._is_resumable else self._earlier
        self.g = Emitter(self._at, raising, ex.g.preconditions)
        self.g.location = ex.location

    def restore(self, backups: list[tuple[Value, Value]], lengths: list[tuple[Value, Operand]]) -> None:
        self._undoing = [
            recipes.Call(undo, tuple(map(recipes.Boxed, pair)))
            for undo, pairs in ((np.copyto, backups), (truncate, lengths))
            for pair in pairs
        ]
        self._made = {}

    def _at(self, location: Location | None, give_up_guess: Callable[[Any], None] | None = None) -> Snapshot:
        key = (location and location[:2], give_up_guess)
        if key not in self._made:
            location = location or self._location
            snapshot = self._recovering(location, give_up_guess) if self._is_resumable else self._earlier
            recipe = recipes.Sequence((*self._undoing, snapshot.recipe)) if self._undoing else snapshot.recipe
            self._made[key] = replace(
                snapshot, recipe=recipe, operands=recipes.operands(recipe), location=location, restarts=True
            )
        return self._made[key]

    def _recovering(self, location: Location, give_up_guess: Callable[[Any], None] | None) -> Snapshot:
        ex, function = self._ex, calls.polyfill(self._ex, api.after_exit)
        flow = ex.sites.flow(function.code)
        variables = (Departure(location, weakref.ref(ex.sites), give_up_guess), *(self._arguments or ()))
        frame = Frame(function, flow, 1, variables, ())  # Only a call of its own enters a frame at 0.
        return Rebuilder(ex.inputs, ex.sites, self._heap).continuing((*self._frames, frame), interpret=True)


def _failures(ex: Executor, entry: BasicBlock) -> list[Location]:
    """Where the call may raise. Any other way out of it is an error."""
    found = []
    for block in reverse_postorder(entry, successors):
        departure = ex.departures.get(block.end.snapshot) if isinstance(block.end, Exit) else None
        if departure and (error := departure.error) and isinstance(block.end, Exit):
            if error.reason is not Reason.RAISES:
                raise error if isinstance(error, GradientError) else _broken(error)
            found.append(Location(error.filename, error.lineno, {}))
            block.end = Exit(replace(block.end.snapshot, location=found[-1]))
    return found


def _broken(error: BreakGraphError) -> GradientError:
    return GradientError(
        error.reason, f"a gradient cannot pass a graph break: {error.detail}", error.filename, error.lineno
    )


@contextmanager
def apart(ex: Executor, orders: int) -> Iterator[BasicBlock]:
    """Within it the executor fills blocks of their own, which will be differentiated this many times."""
    outer, entry, captures = ex.path, BasicBlock(ex.path.block.facts), ex.captures_control_flow
    ex.switch_to(outer.copy(block=entry))
    ex.gradient_orders.append(orders)
    ex.captures_control_flow, log, ex.log = True, ex.log, CallLog()  # The user's passes do not reach in.
    try:
        yield entry
    finally:
        ex.gradient_orders.pop()
        ex.captures_control_flow, ex.log = captures, log
        ex.switch_to(outer)


def inline(ex: Executor, entry: BasicBlock, function: Any, *args: Any) -> Any:
    """Calls one of this package's functions, within `apart`."""
    location = ex.location
    try:
        result = calls.call(ex, calls.polyfill(ex, function), args)
    except (BreakGraphError, PathEnded) as error:
        failures = _failures(ex, entry)
        if isinstance(error, BreakGraphError) and error.reason is not Reason.RAISES:
            raise (error if isinstance(error, GradientError) else _broken(error)) from None
        raise NeverReturns(next(iter(failures), location)) from None
    _failures(ex, entry)
    return result
