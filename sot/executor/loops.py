"""Traces a loop: as one loop of the graph if its variables settle, otherwise an iteration at a time."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from sot.executor import generators, iteration
from sot.executor.containers import MAX_LIST
from sot.executor.forms import Array, Either, Parameter, Same
from sot.executor.inputs import MAX_UNPACKED
from sot.executor.merging import Meeting
from sot.executor.paths import Fork, Path, Retrace
from sot.executor.values import Cursor, Unread, Zipped
from sot.frontend.instructions import Action
from sot.ir import sizes
from sot.ir.builder import BasicBlock, Branch, Goto
from sot.ir.graph import Counter, Value, type_of
from sot.ir.sizes import Size, Symbol
from sot.ir.types import INT
from sot.native import UNBOUND
from sot.ops.arguments import is_number, is_python_number
from sot.utils.errors import BreakGraphError, Reason

if TYPE_CHECKING:
    from sot.executor.executor import Executor, Outcome

_MAX_WIDENINGS = 8
# A loop is unrolled rather than make a list grow, if it takes this few iterations and instructions in all.
_SHORT_TRIPS = 16
_SHORT_STEPS = 2000
# Compiling takes about a second for this many nodes. Past it, only loops of a few iterations are unrolled.
_MAX_UNROLLED_NODES = 1000
_MAX_UNROLLED_STEPS = 5000  # Tracing takes a quarter of a second for this many.
_FEW_TRIPS = 4
_PEELED_STEPS = 60


@dataclass(eq=False)
class Capture:
    """A loop that is being traced once for all iterations."""

    trips: int | None
    own_values: set[Value] = field(default_factory=set)
    may_unroll: bool = True

    @property
    def can_unroll(self) -> bool:
        return self.may_unroll and self.trips is not None and self.trips <= MAX_UNPACKED

    def is_short(self, steps_per_trip: int) -> bool:
        trips = self.trips or 0
        return self.can_unroll and trips <= _SHORT_TRIPS and trips * steps_per_trip <= _SHORT_STEPS


class Peel(Exception):
    """Only the first iteration has other types than the rest."""


class Unroll(Exception):
    def __init__(self, capture: Capture) -> None:
        self.capture = capture


def trace_loop(ex: Executor, path: Path, *, may_peel: bool = True) -> Outcome:
    ex.park(path)
    cursor = None
    if ex.flow.instructions[path.position].action is Action.FOR_ITER:
        top = path.stack[-1]
        cursor = path.stack[-1] = ex.inputs.read(top.origin) if isinstance(top, Unread) else top
        if generators.is_stepped(cursor):
            cursor = None
        elif not isinstance(cursor, Cursor | Zipped):
            return _trace_once(ex, path, None)
    try:
        remaining = iteration.remaining(ex, cursor) if cursor else None
    except (BreakGraphError, Fork):
        return _trace_once(ex, path, None)  # The loop's first instruction meets it again.
    capture = Capture(remaining if isinstance(remaining, int) else None)
    is_unrolled = cursor is not None and iteration.needs_constant_position(ex, cursor)
    if path.position in ex.flow.too_long_to_unroll and _can_be_stepped(ex):
        capture.may_unroll = False
        if is_unrolled:
            iteration.fetch_alike_items(ex, cursor)
            ex.break_graph(BreakGraphError(Reason.LONG_UNROLLING, "unrolling this loop would take too long to compile"))
            return [], []
    if capture.trips is not None and (is_unrolled or capture.trips <= 1):
        return _unroll(ex, path, capture.trips)

    place = ex.flow, path.position
    if place in ex.unstable_loops and not capture.can_unroll:  # Enclosing loops would try it again and again.
        return _trace_once(ex, path, ex.unstable_loops[place])
    failure = BreakGraphError(Reason.CONTROL_FLOW, "SOT_WITH_CONTROL_FLOW is off")
    if ex.captures_control_flow and not is_unrolled:
        ex.captures.append(capture)
        node_count, is_peeled = ex.g.node_count, False
        try:
            return _capture(ex, path, capture, cursor if remaining is not None else None, may_peel=may_peel)
        except Peel:
            is_peeled = True
        except Unroll as request:
            if request.capture is not capture:
                raise
        except BreakGraphError as error:
            failure = BreakGraphError(Reason.UNSTABLE_LOOP, error.detail)
        finally:
            ex.captures.pop()
        ex.g.node_count = node_count
        if is_peeled or not capture.can_unroll:
            if may_peel:
                return _peel(ex, path)
            ex.unstable_loops[place] = failure
    if capture.trips is None or not capture.can_unroll:
        return _trace_once(ex, path, failure)
    return _unroll(ex, path, capture.trips)


def _follows_real_list(ex: Executor, path: Path) -> bool:
    """A list that grows while it is walked stops being followed item by item."""
    ex.switch_to(path)
    return iteration.is_open_ended(ex, path.stack[-1])


def _can_be_stepped(ex: Executor) -> bool:
    """Whether CPython can take each item, and enter a body that is compiled once."""
    return not (ex.needs_one_graph or ex.activation.is_atomic or ex.activation.is_polyfill)


def _unroll(ex: Executor, path: Path, trips: int) -> Outcome:
    header, leaving = path.position, []
    repeating, node_count, outer_loops = [path], ex.g.node_count, len(ex.unrolled_loops)
    step_count = ex.step_count
    is_limited = trips > _FEW_TRIPS and _can_be_stepped(ex)
    if is_limited:
        ex.unrolled_loops.append((ex.flow, header))
    for done in range(1, MAX_LIST + 2):
        starts, repeating = ex.merge(repeating), []
        for start in starts:
            back, out = trace_loop(ex, start) if _follows_real_list(ex, start) else ex.trace_region(start, header)
            repeating += back
            leaving += out
        if not repeating:
            break
        nodes, steps = ex.g.node_count - node_count, ex.step_count - step_count
        spent = max(nodes / _MAX_UNROLLED_NODES, steps / _MAX_UNROLLED_STEPS)
        if is_limited and spent * trips > done:
            # Inner loops go too: each item of this loop would otherwise get its own copy of them.
            for flow, position in ex.unrolled_loops[outer_loops:]:
                flow.too_long_to_unroll.add(position)
            raise Retrace()
    for path in repeating:
        ex.exit_to_header(path, BreakGraphError(Reason.UNSTABLE_LOOP, "a loop over unlike items is too long"))
    return [], leaving


def _peel(ex: Executor, path: Path) -> Outcome:
    """The first iteration may set up what the others only change."""
    back, leaving = ex.trace_region(path, path.position)
    for start in ex.merge(back) if back else ():
        leaving += trace_loop(ex, start, may_peel=False)[1]
    return [], leaving


def _trace_once(ex: Executor, path: Path, failure: BreakGraphError | None) -> Outcome:
    back, leaving = ex.trace_region(path, path.position)
    for each in back:
        ex.exit_to_header(each, failure)
    return [], leaving


def _widen_ahead(ex: Executor, meeting: Meeting, header: int) -> None:
    """Saves retracing the body: numbers that it assigns vary, and so does what varied on an earlier visit."""
    joiner, earlier = meeting.joiner, ex.loop_forms.get((ex.flow, header), {})
    assigned = {("variable", index) for index in ex.flow.assigned_in(header)}
    for slot, form in meeting.forms.items():
        assert isinstance(form, Same)
        value = form.value
        if slot in assigned and isinstance(value, Unread) and is_number(value.origin.value):
            value = ex.inputs.read(value.origin)
        known = earlier.get(slot)
        if (slot in assigned and is_number(value)) or isinstance(known, Array | Parameter | Either):
            form = joiner.open(value)
        if isinstance(known, Either) and (is_number(value) or value is UNBOUND):
            for _, alternative in known.alternatives:
                if isinstance(alternative, Parameter):
                    form = joiner.join(form, joiner.instantiate(alternative, [], ""))
        meeting.forms[slot] = form


def _settles_at_once(entry: Path, back: list[Path]) -> bool:
    """Whether a Python number, such as `total = 0`, has a NumPy type after any iteration."""

    def changes(first: Any, later: list[Any]) -> bool:
        kinds = {type_of(each) if is_number(each) and not is_python_number(each) else None for each in later}
        return is_python_number(first) and len(kinds) == 1 and None not in kinds

    return any(changes(first, [path.variables[index] for path in back]) for index, first in enumerate(entry.variables))


def _capture(ex: Executor, entry: Path, capture: Capture, cursor: Any, *, may_peel: bool) -> Outcome:
    header, node_count = entry.position, ex.g.node_count
    ex.refresh_checkpoint()
    meeting = Meeting(ex, entry, is_loop=True)
    _widen_ahead(ex, meeting, header)
    for _ in range(_MAX_WIDENINGS):
        block, steps_before = BasicBlock(entry.block.facts), ex.step_count
        start = meeting.start(block)
        start.is_stale = True
        start.branch_count += 1
        capture.own_values = set(block.label.parameters)
        back, leaving = _trace_iteration(ex, start, capture, cursor)
        back = ex.separate(back)
        is_small = cursor and ex.step_count - steps_before <= _PEELED_STEPS
        is_innermost = not any(each in ex.flow.loops[header] for each in ex.flow.loops if each != header)
        if may_peel and is_small and is_innermost and _settles_at_once(entry, back):
            raise Peel
        for path in back if cursor else ():
            path.stack[-1] = iteration.rewound(path.stack[-1], cursor)
        meeting.joiner.made_list_grow = False
        changed = [meeting.add(path) for path in back]
        if meeting.joiner.made_list_grow and capture.is_short(ex.step_count - steps_before):
            raise Unroll(capture)
        if not any(changed):
            meeting.connect([entry, *back], block)
            ex.loop_forms[ex.flow, header] = meeting.forms
            return [], leaving
        meeting.forget(back)
        ex.g.node_count = node_count
    raise BreakGraphError(Reason.UNSTABLE_LOOP, "the variables of a loop keep changing their types")


def _trace_iteration(ex: Executor, start: Path, capture: Capture, cursor: Any) -> Outcome:
    block, header = start.block, start.position
    body = BasicBlock(block.facts)
    counter = None
    if cursor:
        cursor = start.stack[-1]
        trips: Size | None = iteration.remaining(ex, cursor)
        assert trips is not None
        index = Value(INT, "i")
        highest = max(sizes.interval(trips)[1] - 1, 0)
        index.symbol = Symbol(index, lowest=0, highest=highest, estimate=max(sizes.estimate(trips) // 2, 1))
        index.symbol.lower_bounds, index.symbol.upper_bounds = (0,), (trips - 1,)
        capture.own_values.add(index)
        counter = Counter(index, 0, trips)
        start.stack[-1] = iteration.advanced(cursor, index.symbol.expr)
    ex.switch_to(start)
    ex.refresh_checkpoint()
    block.loop_snapshot = ex.snapshot()
    if not counter:
        block.end = Goto(body, [])
        return ex.trace_region(start.copy(block=body), header)

    done = start.copy(
        block=BasicBlock(block.facts), position=ex.flow.instructions[header].target, stack=start.stack[:-1]
    )
    block.end = Branch(counter, body, done.block)
    back, leaving = ex.trace_region(start.copy(block=body, has_item=True), header)
    done.is_stale = True
    ex.park(done)
    return back, [done, *leaving]
