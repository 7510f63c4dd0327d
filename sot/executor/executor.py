"""Runs instructions on symbolic values, along every path at once.

Paths wait at jump targets and are taken up in reverse postorder, so all that can meet there have arrived. An
instruction is all or nothing: if it cannot be traced, its path is put back as it was and leaves by an exit.
Tracing reads the user's objects but never changes or calls them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from types import CodeType
from typing import Any, TypeAlias

from sot.executor import debugging, diagnosis, loops, merging, opcodes
from sot.executor.exits import Rebuilder, Sites
from sot.executor.fetching import Fetches
from sot.executor.forms import Form
from sot.executor.inputs import History, Inputs
from sot.executor.paths import RETURNED, Checkpoint, Fork, Frame, Path, references
from sot.executor.skipping import POLYFILLS
from sot.executor.values import Deferred, Function, Items, Object, RealList, Union, Unread
from sot.frontend.flow import Flow
from sot.frontend.instructions import Action
from sot.frontend.resume import Callee
from sot.guards.records import GuardSet
from sot.ir import sizes
from sot.ir.builder import BasicBlock, Builder, NotConstant
from sot.ir.graph import Compare, Exit, Location, Snapshot, Value
from sot.passes.operations import CallLog
from sot.utils.errors import BreakGraphError, CallSite, Reason, raises
from sot.utils.settings import ENV_TRACE_NUMPY, ENV_WITH_CONTROL_FLOW

# The paths that go round a loop again, and those that leave the region.
Outcome: TypeAlias = tuple[list[Path], list[Path]]
Site: TypeAlias = tuple[tuple[int, int], ...]  # An instruction and the calls that lead to it.

MAX_NODES = 6000
MAX_STEPS = 40_000  # About two seconds of tracing.
_MAX_STEPS_FOR_ONE_GRAPH = 100_000
MAX_INLINE_DEPTH = 24
_MAX_DEPTH_IN_GRADIENT = 48  # It cannot leave a deeper call to CPython.
_FRAMES_PER_GRADIENT = 6
_MAX_UNMERGED = 4
_MAX_SEPARATED = 16
_ENDS_STATEMENT = (Action.STORE_FAST, Action.STORE_ITEM, Action.STORE_ATTR, Action.STORE_DEREF, Action.POP)


class PathEnded(Exception):
    """No path came back from an inlined call."""


@dataclass(frozen=True)
class Departure:
    """Why an exit is in the graph, and where the frames that it leaves can be entered again."""

    error: BreakGraphError | None
    stops: tuple[tuple[CodeType, int], ...]
    outermost_stops: tuple[tuple[CodeType, int], ...]  # Those that matter if CPython runs the traced frame.


@dataclass
class Activation:
    function: Function
    flow: Flow
    is_atomic: bool = False  # CPython could not resume in it, so it must be pure and exits go back to before it.
    consumer: Callable[[Any], Value | bool] | None = None  # Takes what a generator yields; true stops it.
    branch_count: int = 0
    pinned: tuple[Any, ...] = ()

    @property
    def is_polyfill(self) -> bool:
        return bool(self.function.owner.value.__globals__.get("__name__") in POLYFILLS)


class Executor:
    def __init__(
        self, sites: Sites, guards: GuardSet, history: History, failures: dict[Site, int], *, needs_one_graph: bool
    ) -> None:
        self.sites, self.guards, self._failures = sites, guards, failures
        self.needs_one_graph = needs_one_graph
        self.g = Builder(self)
        self.log = CallLog()
        self.inputs = Inputs(guards, self.g, history)
        self.path = Path(0, [], [], self.g.entry)
        self.activations: list[Activation] = []
        self.flows: dict[Flow, set[int]] = {}  # With the positions that were traced.
        self.callers: list[Frame] = []
        self.captures: list[loops.Capture] = []
        self.loop_forms: dict[tuple[Flow, int], dict[merging.Slot, Form]] = {}
        self.unstable_loops: dict[tuple[Flow, int], BreakGraphError] = {}
        self.unrolled_loops: list[tuple[Flow, int]] = []
        self.departures: dict[Snapshot, Departure] = {}
        self.original_lists: dict[Object, Items | RealList] = {}
        self.written_objects: set[Object] = set()
        self.fetches = Fetches()
        self.captures_control_flow = ENV_WITH_CONTROL_FLOW.get()
        self.gradient_orders: list[int] = []  # For each gradient being traced, how often its code is differentiated.
        self.traces_numpy = ENV_TRACE_NUMPY.get()
        self.is_debugged = False  # The graph must run, or psdb would behave differently.
        self.has_dated_iterators = False
        self.is_last_step = True
        self.after_step: Callable[[], Any] | None = None
        self._successors: list[Path] | None = None
        self.step_count = 0
        self._atomic_failure: BreakGraphError | None = None

    @property
    def activation(self) -> Activation:
        return self.activations[-1]

    @property
    def flow(self) -> Flow:
        return self.activation.flow

    def frame(self, callee: Callee | None = None) -> Frame:
        path = self.path
        return Frame(
            self.activation.function, self.flow, path.position, tuple(path.variables), tuple(path.stack), callee
        )

    @property
    def location(self) -> Location:
        current = Frame(self.activation.function, self.flow, self.path.position, (), ())
        places = (frame.location for frame in (current, *reversed(self.callers)))
        return next((place for place in places if place.namespace.get("__name__") not in POLYFILLS), current.location)

    def locate(self, error: BreakGraphError) -> None:
        """Blames the current instruction, unless a deeper one has been blamed."""
        if not error.filename:
            error.filename, error.lineno, _ = self.location
        if not error.calls:
            frames = (*self.callers, self.frame())
            users = [each for each in frames if each.location.namespace.get("__name__") not in POLYFILLS]
            error.calls = tuple(CallSite.at(each.flow.code, each.location.line) for each in users)
            error.is_in_loop = any(each.position in members for each in frames for members in each.flow.loops.values())

    def current_site(self) -> Site:
        return (*((id(frame.flow), frame.position) for frame in self.callers), (id(self.flow), self.path.position))

    def failed_guesses(self) -> int:
        return self._failures.get(self.current_site(), 0)

    def note_effect(self) -> None:
        if self.activation.is_atomic and not self.gradient_orders:  # An exit from a gradient undoes its effects.
            raise BreakGraphError(Reason.SIDE_EFFECT, "an operator method or a generator has a side effect")
        self.path.is_stale = True

    def snapshot(self, speculative: bool = False) -> Snapshot:
        checkpoint = self.path.checkpoint
        assert checkpoint
        if not checkpoint.snapshot:
            rebuilder = Rebuilder(self.inputs, self.sites, checkpoint.heap)
            checkpoint.snapshot = rebuilder.continuing(checkpoint.frames, interpret=True)
        if not speculative:
            return checkpoint.snapshot
        site, failures, known = self.current_site(), self._failures, self.failed_guesses()

        def give_up_guess(program: Any) -> None:
            failures[site] = known + 1
            program.retired = True

        return replace(checkpoint.snapshot, on_frequent=give_up_guess)

    def raising_snapshot(self) -> Snapshot:
        frames = (*self.callers, self.frame(Callee.RESULT_IS_DROPPED))
        snapshot = Rebuilder(self.inputs, self.sites, self.path.heap).continuing(frames, interpret=True)
        return replace(snapshot, raises=True)

    def refresh_checkpoint(self) -> None:
        path = self.path
        if path.is_stale and not self.activation.is_atomic and path.position != RETURNED:
            path.checkpoint, path.is_stale = Checkpoint((*self.callers, self.frame()), path.heap), False

    def switch_to(self, path: Path) -> None:
        self.path, self.g.block, self.g.muted = path, path.block, path.muted

    def park(self, path: Path) -> None:
        """A waiting path may get nodes that can exit, when it is merged."""
        self.switch_to(path)
        self.refresh_checkpoint()

    def pinned(self) -> Iterator[Any]:
        """What is referred to from outside the current frame."""
        for frame in self.callers:
            yield from (*frame.variables, *frame.stack)
        for activation in self.activations:
            yield from (activation.function, *activation.pinned)

    def check_keepable(self, *values: Any) -> None:
        """An iterator is made late, so one that depends on the present length of a list or dict cannot be kept."""
        for value in references(values, {}) if self.has_dated_iterators else ():
            if isinstance(value, Deferred) and value.function in (reversed, iter, zip, enumerate, map, filter):
                raise BreakGraphError(Reason.ITERATOR, "an iterator over a list or dict is kept")

    def store(self, owner: Object, key: Any, value: Any) -> None:
        self.check_keepable(value)
        if owner.origin:
            self.written_objects.add(owner)
        self.path.heap = {**self.path.heap, (owner, key): value}

    def resolve(self, value: Any) -> Any:
        """The value itself, now that the trace depends on it. Its parts may still be unread or unions."""
        while isinstance(value, Unread | Union):
            if isinstance(value, Unread):
                value = self.inputs.read(value.origin)
            elif value in self.path.narrowed:
                value = value.alternatives[self.path.narrowed[value]]
            else:
                raise Fork(value)
        return value

    def split(self, condition: Value | bool) -> tuple[Path | None, Path | None]:
        """The current path if the condition is true and if it is false. The caller says where each goes on."""
        if isinstance(condition, Value) and not self.captures_control_flow:
            condition = self._specialise(condition)
        if isinstance(condition, bool):
            return (self.path, None) if condition else (None, self.path)
        taken, not_taken = (
            self.path.copy(block=block, branch_count=self.path.branch_count + 1) for block in self.g.branch(condition)
        )
        return taken, not_taken

    def _specialise(self, condition: Value) -> bool:
        node = condition.node
        if node and isinstance(node.op, Compare):
            left: Any = node.operands[0]
            difference = left - node.operands[1]
            if sizes.hint(difference) is not None and node.op.relation == ">=":
                return self.g.can_assume(difference) or not self.g.can_assume(-difference - 1)
            if node.op.relation != ">=" and (equal := self.g.decide_equal(difference, 0)) is not None:
                return equal == (node.op.relation == "==")
        raise BreakGraphError(
            Reason.CONTROL_FLOW, "a branch depends on run-time values, and SOT_WITH_CONTROL_FLOW is off"
        )

    def request_unrolling(self, size: sizes.Expr) -> None:
        """Restarts the loop whose unrolling would make a size constant, if there is one."""
        involved = {symbol.value for symbol in sizes.symbols(size)}
        for capture in reversed(self.captures):
            if capture.can_unroll and not involved.isdisjoint(capture.own_values):
                raise loops.Unroll(capture)

    def go_on(self, *successors: tuple[Path | None, int | None]) -> None:
        """Replaces falling through to the next instruction."""
        self._successors = []
        for path, position in successors:
            if path:
                assert position is not None
                path.position = position
                self._successors.append(path)

    def trace_region(self, start: Path, header: int | None) -> Outcome:
        """Traces one iteration of the loop at `header`, or with None the rest of the frame."""
        flow = self.flow
        members = flow.order if header is None else flow.loops[header]
        waiting: defaultdict[int, list[Path]] = defaultdict(list)
        back: list[Path] = []
        leaving: list[Path] = []
        first = start.position

        def route(paths: list[Path]) -> None:
            for path in paths:
                if path.position == header:
                    back.append(path)
                elif path.position not in members:
                    leaving.append(path)
                elif header is None and flow.order[path.position] <= flow.order[first]:
                    self.exit_to_header(path, None)
                else:
                    waiting[path.position].append(path)

        def run(path: Path) -> None:
            is_new_loop = path.position in flow.loops and path.position != header
            route(loops.trace_loop(self, path)[1] if is_new_loop else self._run_straight(path))

        run(start)
        while waiting:
            for path in self.merge(waiting.pop(min(waiting, key=flow.order.__getitem__))):
                run(path)
        return back, leaving

    def merge(self, paths: list[Path]) -> list[Path]:
        """One path if they have a common form. Otherwise a few go on apart, and the rest exit."""
        paths = self.separate(paths) if len(paths) > 1 else paths
        try:
            return [merging.merge(self, paths)]
        except BreakGraphError as error:
            for path in paths[_MAX_UNMERGED:]:
                self.switch_to(path)
                self.break_graph(error)
            return paths[:_MAX_UNMERGED]

    def separate(self, paths: list[Path]) -> list[Path]:
        """Forks the paths on unions that could not be merged as they are."""
        separated: list[Path] = []
        for path in paths:
            union = merging.lookalike_union(path) if len(separated) < _MAX_SEPARATED else None
            if union:
                self.switch_to(path)
            separated += self.separate(self._fork(union)) if union else [path]
        return separated

    def _run_straight(self, start: Path) -> list[Path]:
        """Runs a path, and the paths into which unions fork it, up to where others may join."""
        running, parked, is_forked = [start], [], False
        while running:
            path = running.pop()
            action = self.flow.instructions[path.position].action
            try:
                successors = self._step(path)
            except Fork as fork:
                running += self._fork(fork.union)
                is_forked = True
                continue
            for each in successors:
                position = each.position
                if (
                    position == RETURNED
                    or position in self.flow.targets
                    or len(successors) > 1
                    or (is_forked and action in _ENDS_STATEMENT)
                ):
                    self.park(each)
                    parked.append(each)
                else:
                    running.append(each)
        return parked

    def _fork(self, union: Union) -> list[Path]:
        forks = []
        for choice in range(len(union.alternatives)):
            is_last = choice == len(union.alternatives) - 1
            condition = True if is_last else self.g.compare(union.tag, "==", choice)
            if condition is False:
                continue
            blocks = [self.path.block] if condition is True else self.g.branch(condition)
            forks.append(self.path.copy(block=blocks[0], narrowed={**self.path.narrowed, union: choice}))
            if condition is True:
                break
            self.switch_to(self.path.copy(block=blocks[1]))
        return forks

    def _step(self, path: Path) -> list[Path]:
        self.switch_to(path)
        self.refresh_checkpoint()
        before, node_count = path.copy(), len(path.block.nodes)
        facts = path.block.facts
        try:
            return self._run_instruction()
        except PathEnded:
            return []
        except (BreakGraphError, Fork) as stop:
            if isinstance(stop, NotConstant):
                self.request_unrolling(stop.size)
            has_branched = before.block.end is not None
            del before.block.nodes[node_count:]
            before.block.end, before.block.facts = None, facts
            self.switch_to(before)
            if isinstance(stop, BreakGraphError):
                diagnosis.sharpen(stop, before.stack, self.flow.instructions[before.position])
                self.break_graph(stop)
            elif has_branched:
                self.break_graph(BreakGraphError(Reason.DATA_DEPENDENT, "the type of a special method's result varies"))
            else:
                raise
            return []

    def _run_instruction(self) -> list[Path]:
        self.step_count += 1
        most_steps = _MAX_STEPS_FOR_ONE_GRAPH if self.needs_one_graph or self.gradient_orders else MAX_STEPS
        if self.step_count > most_steps or self.g.node_count > MAX_NODES:
            raise BreakGraphError(Reason.LIMIT, "the graph is too large")
        self.flows[self.flow].add(self.path.position)
        steps = self.flow.instructions[self.path.position].steps
        self._successors = self.after_step = None
        for index, (action, argument) in enumerate(steps, 1):
            self.is_last_step = index == len(steps)
            opcodes.HANDLERS[action](self, argument)
        successors, self._successors = self._successors, None
        if successors is not None:
            return successors
        self.path.position += 1
        if finish := self.after_step:
            self.after_step = None
            self.refresh_checkpoint()
            self.path.position -= 1  # Guesses belong to the call.
            self.path.stack[-1] = finish()
            self.path.position += 1
        return [self.path]

    def break_graph(self, error: BreakGraphError) -> None:
        has_returned = self.path.position == RETURNED
        is_doomed = not has_returned and any(frame.is_doomed for frame in (self.frame(), *self.callers))
        if is_doomed:
            error = raises("an exception is being prepared")  # CPython words its message too.
        if not has_returned:
            self.locate(error)
        if self.activation.is_atomic or has_returned:
            self._atomic_failure = error
            snapshot = replace(self.snapshot())
            self.departures[snapshot] = self._departure(error, [])
            self.path.block.end = Exit(snapshot)
        else:
            self._depart(error, [] if is_doomed else self.flow.successors(self.path.position), interpret=True)

    def exit_to_header(self, path: Path, error: BreakGraphError | None) -> None:
        """Hands the next iteration of a loop to the graph that starts at its header."""
        self.switch_to(path)
        if self.activation.is_atomic:
            self.break_graph(error or BreakGraphError(Reason.UNSTABLE_LOOP, "the loop cannot be captured"))
            return
        if error:
            self.locate(error)
        self._depart(error, [], interpret=False)

    def _depart(self, error: BreakGraphError | None, stops: list[int], *, interpret: bool) -> None:
        rebuilder = Rebuilder(self.inputs, self.sites, self.path.heap)
        snapshot = rebuilder.continuing((*self.callers, self.frame()), interpret=interpret, is_break=True)
        snapshot.is_doomed = bool(error and error.reason is Reason.RAISES)
        self.departures[snapshot] = self._departure(error, stops)
        self.path.block.end = Exit(snapshot)

    def _departure(self, error: BreakGraphError | None, stops: list[int]) -> Departure:
        by_frame = [(each.flow, [] if each.is_doomed else each.flow.successors(each.position)) for each in self.callers]
        by_frame.append((self.flow, stops))
        places = [tuple((flow.code, position) for position in positions) for flow, positions in by_frame]
        return Departure(error, sum(places, ()), places[0])

    def trace_frame(self, function: Function, position: int, variables: list[Any], stack: list[Any]) -> BasicBlock:
        """Traces the outermost frame to its end, and returns the first block."""
        self._activate(Activation(function, self.sites.flow(function.code)))
        start = Path(position, variables, stack, self.g.entry)
        for path in self.trace_region(start, None)[1]:
            assert path.returned_from
            path.block.end = Exit(
                Rebuilder(self.inputs, self.sites, path.heap).returning(path.stack[-1], path.returned_from)
            )
        return self.g.entry

    def inline(self, activation: Activation, variables: list[Any], callee: Callee | None) -> Any:
        """Traces a call. Without a `callee`, CPython could not pick up its result, so it is atomic."""
        caller, was_last_step = self.path, self.is_last_step
        activation.is_atomic = self.activation.is_atomic or callee is None or not was_last_step
        activation.branch_count = caller.branch_count
        self._check_depth(activation)
        self.callers.append(self.frame(callee or Callee.RESULT_IS_DROPPED))
        self._activate(activation)
        known_departures = len(self.departures)
        try:
            returned = self.trace_region(caller.copy(position=0, variables=variables, stack=[]), None)[1]
            merged = merging.merge(self, returned) if returned else None
        except debugging.FallbackRequest:
            name = activation.flow.code.co_qualname
            raise BreakGraphError(Reason.FALLBACK_IN_CALLEE, f"{name} calls psdb.fallback()") from None
        finally:
            self.activations.pop()
            self.callers.pop()
            self.is_last_step, self._successors = was_last_step, None
        if merged is None:
            failure = self._atomic_failure if activation.is_atomic else None
            if failure and self.gradient_orders:  # An exception on another path must not hide a break.
                errors = (each.error for each in list(self.departures.values())[known_departures:])
                failure = next((each for each in errors if each and each.reason is not Reason.RAISES), failure)
            is_users = not (activation.is_polyfill or self.gradient_orders)
            if failure and is_users and failure.reason not in (Reason.RAISES, Reason.SIDE_EFFECT):
                failure.reason = Reason.BREAK_IN_CALLEE  # Its hint stays that of the cause.
            raise failure or PathEnded()
        result = merged.stack[-1]
        merged.position, merged.variables, merged.stack = caller.position, caller.variables, caller.stack
        merged.branch_count = caller.branch_count
        self.switch_to(merged)
        return result

    def _activate(self, activation: Activation) -> None:
        self.activations.append(activation)
        self.flows.setdefault(activation.flow, set())

    def _check_depth(self, activation: Activation) -> None:
        same = [each for each in self.activations if each.flow is activation.flow]
        deepest = _MAX_DEPTH_IN_GRADIENT if self.gradient_orders else MAX_INLINE_DEPTH
        is_deep = len(same) >= 4 and not self.gradient_orders
        if same and not activation.is_polyfill and (is_deep or activation.branch_count > same[-1].branch_count):
            raise BreakGraphError(Reason.RECURSION, f"{activation.flow.code.co_name} calls itself")
        if len(self.activations) >= deepest + _FRAMES_PER_GRADIENT * len(self.gradient_orders):
            raise BreakGraphError(Reason.LIMIT, "calls are nested too deeply")
