"""Applies rules to a graph until none matches.

Each operation is tried as the end of a pattern, and a rewrite touches only its own neighbourhood, so the time is
linear in the graph. The graph itself changes once, at the end.
"""

from __future__ import annotations

import itertools
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from sot.ir.graph import (
    Block,
    Graph,
    If,
    Loop,
    Node,
    Region,
    Snapshot,
    Value,
    nodes,
    snapshot_of,
    values_in,
)
from sot.ir.types import INT, ScalarType
from sot.ops.movement import Expand
from sot.ops.primitives import Assign, Map, MatrixProduct
from sot.passes.editing import Site, Substitution, User, Uses, built_statements, checks_sizes, splice, used_values
from sot.passes.forms import leaves
from sot.passes.matching import Match, Matcher
from sot.passes.operations import CallLog, Operation
from sot.passes.replacing import Declined, Replacer, Tracer, is_fixed_view
from sot.passes.rules import Rule
from sot.report import Rewrite
from sot.utils.errors import BreakGraphError, PassError

MAX_GENERATIONS = 100
_NEIGHBOURS = 32  # On either side, among the calls of one function.


class _Place(NamedTuple):
    position: tuple[int, ...]  # What a rewrite adds comes after a node, by extending its position.
    epoch: int  # The same where no write and no start of an iteration comes between.
    stretch: int  # The same where no branch comes between either.


class Rewriter:
    def __init__(self, graph: Graph, rules: Iterable[Rule], tracer: Tracer | None = None) -> None:
        self._graph, self._tracer = graph, tracer
        self._rules: defaultdict[Any, list[Rule]] = defaultdict(list)
        for rule in rules:
            assert rule.outputs[0].call
            self._rules[rule.outputs[0].call.canonical].append(rule)
        self._substitution = Substitution()
        self._matcher = Matcher(self._substitution, self._neighbours)
        self._uses = Uses(graph.body)
        self._places: dict[User, _Place] = {}
        self._numbers = itertools.count(1)
        self._by_function: defaultdict[Any, list[Operation]] = defaultdict(list)
        self._live: dict[Operation, None] = {}
        self._removed: set[Node] = set()
        self._changes: dict[Node, Region] = {}
        self._fired: list[Rewrite] = []
        self.has_writes = False

    def run(self, operations: Sequence[Operation]) -> list[Rewrite]:
        """Operations whose nodes are not in the graph are passed over."""
        self._adopt(self._graph.body, operations, _Place((), 0, 0))
        count = -1
        while count < len(self._fired):  # A rewrite may have removed the use that barred an earlier one.
            count = len(self._fired)
            pending = sorted(self._live, key=self._position, reverse=True)
            while pending:
                if (operation := pending.pop()) in self._live:
                    pending += reversed(self._rewrite(operation))
        if self._fired:
            splice(self._graph.body, self._changes)
            self._substitution.apply(self._graph.body)
        return self._fired

    def _adopt(self, region: Region, operations: Sequence[Operation], after: _Place) -> list[Operation]:
        self._survey(region, after, {node for each in operations for node in each.nodes})
        adopted = [each for each in operations if all(node in self._places for node in each.nodes)]
        for operation in adopted:
            self._live[operation] = None
            insort(self._by_function[operation.function], operation, key=self._position)
            self._matcher.producers.update({value: (operation, item) for item, value in operation.results.items()})
        return adopted

    def _survey(self, region: Region, start: _Place, pure: set[Node]) -> bool:
        """Returns whether anything is written. The writes of a pure call are to its own result."""
        _, epoch, stretch = start
        writes = False
        for statement in region:
            place = self._places[statement] = _Place((*start.position, next(self._numbers)), epoch, stretch)
            if snapshot := snapshot_of(statement):
                self._places.setdefault(snapshot, place)
            is_written = isinstance(statement, Node) and statement.op.has_effect and statement not in pure
            if isinstance(statement, If | Block | Loop):
                inner_epoch = next(self._numbers) if isinstance(statement, Loop) else epoch
                is_written = self._survey(
                    statement.body, _Place(start.position, inner_epoch, next(self._numbers)), pure
                )
                stretch = next(self._numbers)
            writes |= is_written
            if isinstance(statement, Loop) or (is_written and not isinstance(statement, If)):
                epoch = stretch = next(self._numbers)
        self.has_writes |= writes
        return writes

    def _place(self, operation: Operation) -> _Place:
        return self._places[operation.nodes[-1]]

    def _position(self, operation: Operation) -> tuple[int, ...]:
        return self._places[operation.nodes[-1]].position

    def _neighbours(self, root: Operation, function: Any) -> list[Operation]:
        peers, place = self._by_function[function], self._place(root)
        index = bisect_left(peers, place.position, key=self._position)
        near = (*peers[index : index + _NEIGHBOURS + 1], *reversed(peers[max(index - _NEIGHBOURS, 0) : index]))
        return [each for each in near if each is not root and self._place(each).stretch == place.stretch]

    def _rewrite(self, root: Operation) -> list[Operation]:
        """Returns the operations that have taken its place."""
        for rule in self._rules.get(root.function, ()):
            is_wanted = rule.is_exact or rule.name.lower() in root.passes
            if is_wanted and not (root.is_in_helper and root.made_by is rule):
                for match in self._matcher.matches(rule.outputs, root):
                    try:
                        return self._replace(rule, match, root)
                    except Declined:
                        continue
        return []

    def _doomed_nodes(self, match: Match, outputs: list[Value]) -> set[Node]:
        """Those of the match, except for the checks and the arithmetic of sizes, which the rest may rely on."""
        own = {node for operation in match.operations for node in operation.nodes}
        results = {value for operation in match.operations for value in operation.results.values()}
        kept: set[Node] = set()
        for node in own:
            if checks_sizes(node) or (node.result and node.result.type == INT and self._uses[node.result] - own):
                needed, pending = {node}, [node]
                while pending:
                    sources = {each.node for each in used_values(pending.pop()) if each.node} & own - needed
                    needed |= sources
                    pending += sources
                if not any(each.op.is_opaque or each.result in results for each in needed):
                    kept |= needed
        doomed = own - kept
        for node in doomed:
            if node.result and node.result not in outputs and not self._uses[node.result] <= doomed:
                raise Declined()
        return doomed

    def _anchor(self, inputs: list[Value], outputs: list[Value], doomed: Collection[Node]) -> Operation:
        """The replacement follows the last result, or else the first one that all inputs come before."""
        ends = sorted((self._matcher.producers[each][0] for each in outputs), key=self._position)
        if len(ends) > 1 and len({self._place(each).stretch for each in ends}) > 1:
            raise Declined()
        uses = (self._places[user].position for each in outputs for user in self._uses[each] if user not in doomed)
        first_use = min(uses, default=None) if len(ends) > 1 else None
        ready = max((self._places[each.node].position for each in inputs if each.node), default=())
        for end in reversed(ends):
            if ready < self._position(end) and (first_use is None or self._position(end) < first_use):
                return end
        raise Declined()

    def _usable_snapshot(self, operation: Operation, doomed: Collection[Node]) -> Snapshot | None:
        """A snapshot that no node had needed does not count as a use, so what it holds may be gone."""
        snapshot = operation.snapshot
        for operand in snapshot.operands if snapshot else ():
            for value in values_in(self._substitution.operand(operand)):
                if value.node in self._removed or value.node in doomed:
                    raise Declined()
        return snapshot

    def _replace(self, rule: Rule, match: Match, root: Operation) -> list[Operation]:
        outputs: list[Value] = [match.values[term] for term in rule.outputs]
        bound = leaves([match.values[term] for term in rule.inputs])
        inputs = [value for each in bound for value in values_in(each)]
        if (
            len(set(outputs)) < len(outputs)
            or any(isinstance(each.type, ScalarType) and each.type.is_python for each in outputs)
            or any(self._place(each).epoch != self._place(root).epoch for each in match.operations)
        ):
            raise Declined()
        doomed = self._doomed_nodes(match, outputs)
        if any(each.node in doomed for each in inputs):
            raise Declined()
        views = [match.values[term] for term in rule.inputs if is_fixed_view(match.values[term])]
        anchor = self._anchor([each for each in inputs if each not in views], outputs, doomed)
        site = Site(self._graph, anchor.nodes[-1], self._usable_snapshot(anchor, doomed))
        replacer = Replacer(rule, match, self._matcher, site, CallLog(root.passes), self._tracer)
        is_met = replacer.conditions_hold()
        self._graph.preconditions = list(replacer.g.preconditions)  # A refusal is guarded too.
        if not is_met:
            raise Declined()

        generation = min(each.generation for each in match.operations) + 1
        if generation > MAX_GENERATIONS:
            names = ", ".join(map(repr, sorted({each.name for each in self._fired[-MAX_GENERATIONS // 2 :]})))
            problem = f"the rules never end: {names} kept matching what was just put in, {MAX_GENERATIONS} times over"
            raise PassError(rule.name, problem, *site.location[:2])
        late = [each for each in views if self._places[each.node].position > self._position(anchor)]
        retaken = replacer.retake_views(late) if late else []
        results = replacer.build()
        g = replacer.g
        taken = {each for each in results if isinstance(each, Value) and (not each.node or each.node in self._places)}
        try:
            pairs = [
                (old, replacer.conform(old, new, doomed, self, taken))
                for old, new in zip(outputs, results, strict=True)
            ]
        except BreakGraphError:
            raise Declined() from None
        region = built_statements(g)
        replacer.check_writes(region)
        region[:0] = retaken
        operations = replacer.log.operations
        if rule.is_exact:
            _keep_name_in_warnings(site.node, region)
            operations = list(filter(None, map(Operation.of, nodes(region))))
        for operation in operations:
            operation.made_by, operation.generation = rule, generation

        self._graph.preconditions = list(g.preconditions)
        self._remove(match, doomed)
        self._changes[site.node] = [*([] if site.node in doomed else [site.node]), *region]
        self._uses.add(region)
        for old, new in pairs:
            self._substitution.values[old] = new
            self._uses[new] |= self._uses.pop(old, set())
            new.name = new.name or old.name
        lines = {node.location.line for node in doomed if node.location.filename == site.location.filename}
        self._fired.append(Rewrite(rule.name, *site.location[:2], tuple(sorted(lines)), rule.is_exact))
        return self._adopt(region, operations, self._place(anchor))

    def _remove(self, match: Match, doomed: set[Node]) -> None:
        for operation in match.operations:
            peers = self._by_function[operation.function]
            del peers[bisect_left(peers, self._position(operation), key=self._position)], self._live[operation]
            for value in operation.results.values():
                del self._matcher.producers[value]
        for node in doomed:
            self._uses.remove(node, self._substitution)
            self._changes[node] = []
        self._removed |= doomed

    def is_private(self, value: Value) -> bool:
        assert value.node
        epoch = self._places[value.node].epoch
        for user in self._uses[value]:
            if not isinstance(user, Node) or user.op.is_opaque or self._places[user].epoch != epoch:
                return False
            is_source = isinstance(user.op, Assign) and self._substitution.operand(user.operands[0]) is not value
            if (user.op.writes and not is_source) or (
                user.op.is_view and user.result and not self.is_private(user.result)
            ):
                return False
        return True

    def depends_on_strides(self, value: Value) -> bool:
        return not all(
            isinstance(user, Snapshot)
            or (isinstance(user, Node) and not (user.op.is_view or isinstance(user.op, MatrixProduct | Expand)))
            for user in self._uses[value]
        )


def _keep_name_in_warnings(old: Node, region: Region) -> None:
    for node in nodes(region):
        if isinstance(old.op, Map) and isinstance(node.op, Map):
            node.op = replace(node.op, alias=old.op.alias or old.op.function.name)
