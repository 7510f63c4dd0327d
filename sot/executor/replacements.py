"""Traces the replacement of a user's pass at a match, under the guards of the frame that is being translated."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from sot.executor import calls, polyfills
from sot.executor.executor import Activation, Executor
from sot.executor.paths import Fork
from sot.guards.records import Kind
from sot.ir.builder import Builder
from sot.ir.graph import Graph, Location, Snapshot, Value, operand_key
from sot.ops.arguments import is_number
from sot.ops.library import call_library
from sot.ops.purity import Behaviour
from sot.passes.editing import Site, Substitution
from sot.passes.folding import evaluate
from sot.passes.operations import CallLog
from sot.passes.rewriting import Rewriter
from sot.passes.rules import REGISTERED, Rule
from sot.report import Rewrite
from sot.utils.errors import BreakGraphError, PassError, Reason, unsupported

_DEEPEST_CONSTANT = 6  # Operations between a literal of a pattern and the numbers that the program makes it of.


class _ReplacementExecutor(Executor):
    """Every exit goes back to before the match, so only what the replacement has made may be written."""

    def __init__(self, outer: Executor, site: Site, log: CallLog) -> None:
        super().__init__(outer.sites, outer.guards, {}, {}, needs_one_graph=True)
        self.site, self.inputs, self.log = site, outer.inputs, log
        self.g.preconditions = outer.g.preconditions
        self.switch_to(self.path.copy(muted=site.node.muted))
        caller = calls.polyfill(self, polyfills.truth)  # Any frame will do to call from.
        self._activate(Activation(caller, self.sites.flow(caller.code), is_atomic=True))
        log.is_in_helper = lambda: len(self.activations) > 2

    @property
    def location(self) -> Location:
        return self.site.location

    def snapshot(self, speculative: bool = False) -> Snapshot:
        return self.site.snapshot()

    def raising_snapshot(self) -> Snapshot:
        return self.site.raising_snapshot()

    def note_effect(self) -> None:
        pass

    def run(self, rule: Rule, args: Sequence[Any]) -> Any:
        function = self.inputs.read(self.guards.constant(rule.replacement))
        result = calls.export(self, calls.call(self, function, [calls.import_(self, each) for each in args]))
        errors = [each.error for each in self.departures.values() if each.error]
        if self.written_objects or any(each.reason is not Reason.RAISES for each in errors):
            raise unsupported("the replacement is not one pure graph")
        return result


class _Tracer:
    def __init__(self, outer: Executor) -> None:
        self._outer = outer

    def inline(self, site: Site, log: CallLog, rule: Rule, args: Sequence[Any]) -> tuple[Builder, Any]:
        outer, graph = self._outer, site.graph
        outer.g.preconditions = dict.fromkeys(graph.preconditions)  # Reading an input may add to them.
        ex = _ReplacementExecutor(outer, site, log)
        try:
            with suppress(BreakGraphError, Fork):
                return ex.g, ex.run(rule, args)
        finally:
            graph.preconditions, graph.inputs = list(outer.g.preconditions), list(outer.inputs.values)
        # Code that cannot be traced, such as another compiler's kernel, is called like a library function.
        g, function = site.builder(), rule.replacement
        try:
            return g, call_library(g, Behaviour(function, function, "the replacement"), args, {})
        except BreakGraphError as error:
            raise PassError(rule.name, error.detail, *site.location[:2]) from None

    def assume_equal(self, scalar: Value, number: Any) -> bool:
        inputs, known = self._outer.inputs.values, Substitution()

        def work_out(value: Value, depth: int) -> None:
            found = inputs[value].value if value in inputs and is_number(value) else None
            if value.node and depth:
                for operand in value.node.operands:
                    if isinstance(operand, Value) and is_number(operand):
                        work_out(operand, depth - 1)
                found = evaluate(value.node, known)
            if found is not None:
                known.values[value] = found

        work_out(scalar, _DEEPEST_CONSTANT)
        if operand_key(known.operand(scalar)) != operand_key(number):
            return False
        for origin in (inputs[each] for each in known.values if each in inputs):
            self._outer.guards.check(origin, Kind.EQUALS, origin.value)
        return True


def apply_users_passes(ex: Executor, graph: Graph) -> list[Rewrite]:
    rules: list[Rule] = []
    for name in ex.log.all_passes:
        registered = ex.guards.load(Kind.ITEM, ex.guards.constant(REGISTERED), name)
        ex.guards.check_whether_is(registered, registered.value)
        rules += registered.value
    return Rewriter(graph, rules, _Tracer(ex)).run(ex.log.operations)
