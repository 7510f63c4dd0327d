"""Gives the backward pass the values of the forward pass, saving as little as it can.

A value from outside any loop is simply kept. One from inside is computed again if that is cheap and needs no more
memory, and otherwise saved. An array that is overwritten later is either copied where it is read, or put back one
write at a time. A first backward pass makes each choice as it comes; `Tape.advice` improves them for a second.
"""

from __future__ import annotations

from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from sot.autograd.columns import Columns, Slot
from sot.autograd.emitter import Emitter, dense_like
from sot.autograd.errors import no_derivative
from sot.autograd.regions import leaves_by_jump, twin
from sot.autograd.sharing import Sharing
from sot.autograd.survey import Survey
from sot.ir import sizes
from sot.ir.aliasing import root_of
from sot.ir.graph import Block, Compare, If, Loop, Node, Operand, Region, Statement, Value, is_array, type_of, values_in
from sot.ir.sizes import Expr, Size, Symbol
from sot.ir.types import BOOL, INT, ArrayType, ObjectType, ScalarType, Type
from sot.ops.indexing import load
from sot.ops.movement import Expand, Gather, Scatter
from sot.ops.primitives import Assign, Broadcast, Convert, Count, Fill, Load, Map, Store, array_operand

_CHEAP = 8  # Up to a square root.
_MOST_STEPS = 40
_SLACK = 1.5  # A stencil's input is a little larger than its result, and serves other readers too.
_UNDOING = 1.25  # An undone element is also stored again.


@dataclass
class Advice:
    undone: dict[Value, set[Node]] = field(default_factory=dict)  # The writes to undo in each array.
    recomputed: set[Value] = field(default_factory=set)


class _Way(NamedTuple):
    """How an operand can be had. `saves` are the bytes of each new slot that it needs."""

    fetch: Callable[[], Any]
    saves: dict[Any, float] = {}  # noqa: RUF012
    steps: int = 0

    @property
    def cost(self) -> float:
        return sum(self.saves.values())


def _combined(parts: Sequence[_Way], build: Callable[..., Any], steps: int = 0) -> _Way:
    saves = {key: size for part in parts for key, size in part.saves.items()}
    return _Way(lambda: build(*(part.fetch() for part in parts)), saves, steps + sum(part.steps for part in parts))


def _bytes(kind: Type) -> float:
    if isinstance(kind, ArrayType):
        return max(sizes.estimate(kind.size), 1) * kind.dtype.itemsize
    return kind.dtype.itemsize if isinstance(kind, ScalarType) else 8


def _is_cheap(node: Node) -> bool:
    if isinstance(node.op, Map):
        return node.op.function.cost <= _CHEAP and bool(node.op.function.formula(node.op.inputs, False))
    return type(node.op) in (Convert, Compare, Fill, Count, Gather, Load)


class Tape:
    def __init__(self, g: Emitter, survey: Survey, sharing: Sharing, advice: Advice) -> None:
        self._g, self._survey, self._changes, self._advice = g, survey, sharing.changes, advice
        self.columns = Columns(g, survey)
        self.current: Statement = survey.region[-1]  # What is being reversed.
        self._slots: dict[Any, Slot] = {}
        self._known: ChainMap[Any, Any] = ChainMap()  # What has been fetched, in each open scope.
        self._indices: dict[Value, Size] = {}
        self._ways: dict[tuple[Operand, Statement], _Way] = {}
        self._is_timely = False
        self._undone_memory: set[Value] = set()
        self.prelude: Region = []  # What goes before the backward pass.
        self._copied: defaultdict[Value, dict[Any, tuple[Statement, float]]] = defaultdict(dict)

    def value(self, operand: Operand) -> Any:
        """As the statement that is being reversed saw it."""
        # Sizes and conditions are also asked for when undoing has not got that far, or has gone further.
        self._ways, self._is_timely = {}, isinstance(self.current, Node) and not isinstance(operand, Expr)
        return self._way(operand, self.current).fetch()

    def size(self, size: Size) -> Size:
        found: Size = self.value(size)
        return found

    def kind(self, operand: Operand) -> ArrayType:
        """The type of a new array like this one."""
        assert isinstance(operand, Value)
        return dense_like(operand.array, list(map(self.size, operand.array.shape)))

    @contextmanager
    def scope(self) -> Iterator[None]:
        self._known = self._known.new_child()
        yield
        self._known = self._known.parents

    def blank(self, kind: ArrayType) -> Value:
        """Zeros, of which the caller always overwrites the same part. So one array serves every iteration."""
        used = (value for size in kind.shape for value in values_in(size))
        is_fixed = all(
            each.register is not None or (each in self._survey.definers and self._survey.is_global(each))
            for each in used
        )
        with self._g.into(self.prelude if is_fixed else self._g.region):
            return self._g.allocate(kind, zeroed=True)

    def is_stable(self, array: Value) -> bool:
        """Whether an array of the forward pass, or from the tape, never changes."""
        return not self._changes.get(root_of(array)) and root_of(array) not in self._undone_memory

    def replay(self, view: Value, root: Value, memory: Value) -> Value:
        """The same view of another array."""
        if view is root:
            return memory
        assert view.node
        return self._viewed(view.node, self.replay(array_operand(view.node), root, memory))

    def _viewed(self, node: Node, base: Value) -> Value:
        def make() -> Value:
            assert node.result
            shape = list(map(self.size, node.result.array.shape))
            if isinstance(node.op, Broadcast):
                for axis in range(-base.array.rank, 0):
                    is_kept = node.result.array.shape[axis] == array_operand(node).array.shape[axis]
                    shape[axis] = base.array.shape[axis] if is_kept else shape[axis]
            starts: Any = node.operands[1:]
            return self._g.view(node.op, [base, *map(self.size, starts)], node.result.array, shape)

        found: Value = self._once((node, base), make)
        return found

    def _once(self, key: Any, make: Callable[[], Any]) -> Any:
        if key not in self._known:
            self._known[key] = make()
        return self._known[key]

    def _way(self, operand: Operand, reader: Statement) -> _Way:
        if not isinstance(operand, Value | Expr):
            return _Way(lambda: operand)
        if (operand, reader) not in self._ways:
            if isinstance(operand, Expr):
                way = self._size_way(operand)
            else:
                way = self._array_way(operand, reader) if is_array(operand) else self._scalar_way(operand)
            self._ways[operand, reader] = way
        return self._ways[operand, reader]

    def _size_way(self, size: Expr) -> _Way:
        symbols = list(dict.fromkeys(sizes.symbols(size)))
        return _combined(
            list(map(self._symbol_way, symbols)),
            lambda *found: sizes.substitute(size, dict(zip(symbols, found, strict=True)).__getitem__),
        )

    def _symbol_way(self, symbol: Symbol) -> _Way:
        value = symbol.value
        if symbol.part == "value" or self._survey.is_global(value):
            return self._scalar_way(value) if symbol.part == "value" else _Way(lambda: symbol.expr)

        def like() -> Value:
            new = Value(INT)
            new.symbol = Symbol(new, lowest=symbol.lowest, highest=symbol.highest, estimate=symbol.estimate)
            return new

        return self._saved(symbol, symbol.expr, self._survey.scope(value)[0], like)

    def _saved(
        self, key: Any, operand: Operand, before: Statement, like: Callable[[], Value], reader: Statement | None = None
    ) -> _Way:
        """With a `reader`, it is a copy of memory that may be overwritten."""
        g, loops, kind = self._g, self._survey.places[before].loops, type_of(operand)
        is_copy = isinstance(kind, ArrayType) and bool(loops or reader)
        kind = dense_like(kind) if isinstance(kind, ArrayType) and is_copy else kind
        cost = _bytes(kind) * self._survey.weight(loops) if loops or is_copy else 0

        def fetch() -> Any:
            if isinstance(kind, ObjectType) and loops:
                raise no_derivative("a call that is given a list made in a loop", g.location)
            if key not in self._slots:
                source = (lambda: g.copy(operand, kind)) if is_copy and not loops else (lambda: operand)
                self._slots[key] = self.columns.add(kind, [(before, source)], loops, getattr(operand, "name", ""))
            if reader:
                array = operand if is_array(operand) else array_operand(reader)  # type: ignore[arg-type]
                self._copied[root_of(array)][key, reader] = reader, cost
            return self._once(key, lambda: self.columns.read(self._slots[key], like(), self.size))

        return _Way(fetch, {} if key in self._slots else {key: cost})

    def _recomputed(self, value: Value) -> _Way | None:
        node = value.node
        if not (node and _is_cheap(node)):
            return None

        def compute(*operands: Operand) -> Operand:
            result = twin(value, self.size)
            self._g.emit(replace(node.op, may_raise=False) if isinstance(node.op, Map) else node.op, operands, result)
            return result.operand

        way = _combined([self._way(each, node) for each in node.operands], compute, 1)
        return way._replace(fetch=partial(self._once, value, way.fetch)) if way.steps <= _MOST_STEPS else None

    def _scalar_way(self, value: Value) -> _Way:
        if value in self._indices or self._survey.is_global(value):
            return _Way(lambda: self._indices.get(value, value.operand))
        if value in self._known:
            return _Way(lambda: self._known[value])
        node = value.node
        loader = node if node and isinstance(node.op, Load) else None
        saved = self._saved(value, value.operand, self._survey.scope(value)[0], lambda: twin(value, self.size), loader)
        if loader and saved.cost and any(self._way(loader.operands[0], loader)[1:]):
            return saved  # No whole array is saved or computed for the sake of one element.
        again = self._recomputed(value) if saved.cost else None
        return again if again and (again.cost < saved.cost or value in self._advice.recomputed) else saved

    def _later_changes(self, root: Value, reader: Statement) -> list[Node]:
        return self._survey.later(self._changes.get(root, ()), root, reader)

    def _changes_within(self, root: Value, statement: Statement) -> bool:
        return any(self._survey.contains(statement, each) for each in self._changes.get(root, ()))

    def _earliest_copy(self, root: Value, reader: Statement) -> Statement:
        """Where the array first is as the reader sees it. That is outside a branch only if also outside a loop."""
        places, first = self._survey.places, self._survey.scope(root)[0]
        best = statement = reader
        while statement is not first:
            _, _, region, offset, owner, _ = places[statement]
            earlier = region[offset - 1] if offset else owner
            is_branch = isinstance(earlier, If) or bool(offset and leaves_by_jump(region[offset - 1 : offset]))
            if earlier is None or ((offset or isinstance(earlier, Loop)) and self._changes_within(root, earlier)):
                break
            if root in self._survey.may_be_absent and (is_branch or not offset):
                break
            if (best is statement and not is_branch) or len(places[earlier].loops) < len(places[best].loops):
                best = earlier
            statement = earlier
        return best

    def _copy_way(self, array: Value, before: Statement, reader: Statement) -> _Way:
        is_changed = bool(self._changes.get(root_of(array)))
        return self._saved(
            (array, before), array, before, lambda: Value(self.kind(array)), reader if is_changed else None
        )

    def _array_way(self, array: Value, reader: Statement) -> _Way:
        survey, root = self._survey, root_of(array)
        reader = survey.scope(root)[0] if reader is root.node else reader  # A rule reads its own result.
        is_intact = not survey.loops_of(root) and not self._later_changes(root, reader)
        if is_intact and survey.is_global(array):
            return _Way(lambda: array)
        if array is not root:
            return self._view_way(array, reader)
        if is_intact:
            return self._saved(root, root, survey.scope(root)[0], lambda: self._slots[root].variable.new_value())
        if self._is_timely and self._is_restored(root, reader):
            return _Way(partial(self._restored, root))
        saved = self._copy_way(root, self._earliest_copy(root, reader), reader)
        is_here = survey.loops_of(root) == survey.places[self.current].loops and not self._changes.get(root)
        again = self._recomputed(root) if is_here and saved.cost else None
        return again if again and (again.cost <= _SLACK * saved.cost or root in self._advice.recomputed) else saved

    def _view_way(self, view: Value, reader: Statement) -> _Way:
        node = view.node
        assert node
        base = self._way(node.operands[0], reader)
        replayed = _combined([base], partial(self._viewed, node))
        if not base.cost or isinstance(node.op, Broadcast):
            return replayed
        saved = self._copy_way(view, reader, reader)
        return replayed if base.cost <= _SLACK * saved.cost else saved

    def _is_restored(self, root: Value, reader: Statement) -> bool:
        """Whether undoing has now brought the array back to what the reader saw."""
        places = self._survey.places
        entered = places[self.current].loops[len(places[reader].loops) :][:1]
        last = places[entered[0]].last if entered else places[self.current].position - 1
        later = self._own_changes(root, self._later_changes(root, reader))
        is_undone = root in self._advice.undone and self._advice.undone[root].issuperset(later)
        return is_undone and not any(places[reader].position <= places[each].position <= last for each in later)

    def _own_changes(self, root: Value, changes: Sequence[Node]) -> list[Node]:
        scope = self._survey.scope(root)
        first, last = self._survey.places[scope[0]].position, self._survey.places[scope[-1]].last
        return [each for each in changes if first <= self._survey.places[each].position <= last]

    def _restored(self, root: Value) -> Value:
        """A copy from the end of the array's scope, in which its writes are undone."""
        g, key, loops = self._g, (root, "last"), self._survey.loops_of(root)
        if key not in self._slots:
            scope, kind = self._survey.scope(root), dense_like(root.array)
            ends: list[Statement] = [*leaves_by_jump(scope), *scope[-1:] * isinstance(scope[-1], Node)]
            source = (lambda: root) if loops else (lambda: g.copy(root, kind))
            self._slots[key] = self.columns.add(kind, [(each, source) for each in ends], loops, root.name)
        found: Value = self._once(key, lambda: self.columns.read(self._slots[key], Value(self.kind(root)), self.size))
        self._undone_memory.add(root_of(found))
        return found

    def is_undone(self, node: Node) -> bool:
        return any(node in writes for writes in self._advice.undone.values())

    def undo(self, write: Node) -> None:
        g, op, target = self._g, write.op, array_operand(write)
        places: Any = write.operands[2:] if isinstance(op, Store | Scatter) else ()

        def old_elements() -> Operand:
            if isinstance(op, Store | Scatter):
                return load(g, target, places) if isinstance(op, Store) else g.gather(target, places)
            return target

        with g.into([]):
            kind = type_of(old_elements())
        kind = dense_like(kind) if isinstance(kind, ArrayType) else kind
        loops = self._survey.places[write].loops
        source = old_elements if loops else lambda: g.copy(old_elements(), kind)
        like = Value(kind if isinstance(op, Store) else self.kind(Value(kind)))
        old = self.columns.read(self.columns.add(kind, [(write, source)], loops, "overwritten"), like, self.size)
        memory = self.replay(target, root_of(target), self._restored(root_of(target)))
        if isinstance(op, Store | Scatter):
            g.emit(Store() if isinstance(op, Store) else Scatter(), [memory, old, *map(self.value, places)], None)
        else:
            g.assign(memory, old)

    def _undoing_cost(self, root: Value, writes: Sequence[Node]) -> float:
        survey = self._survey
        total = _bytes(root.type) * survey.weight(survey.loops_of(root))
        for write in writes:
            target = array_operand(write)
            if root_of(target) is not root or not isinstance(write.op, Store | Assign | Scatter | Expand):
                return float("inf")
            written = target.array.dtype.itemsize if isinstance(write.op, Store) else _bytes(target.type)
            if isinstance(write.op, Scatter):
                indexed = sizes.estimate(sizes.product(target.array.shape[: len(write.operands) - 2]))
                written *= max(_bytes(type_of(each)) for each in write.operands[2:]) / 8 / max(indexed, 1)
            total += _UNDOING * written * survey.weight(survey.places[write].loops)
        return total

    def advice(self) -> Advice | None:
        """What a second backward pass should do otherwise, now that all needs are known."""
        advice = Advice()
        for root, copies in self._copied.items():
            later = {each: None for reader, _ in copies.values() for each in self._later_changes(root, reader)}
            writes = self._own_changes(root, list(later))
            copying = sum({key: cost for (key, _), (_, cost) in copies.items()}.values())
            if writes and root not in self._survey.may_be_absent and self._undoing_cost(root, writes) < copying:
                advice.undone[root] = set(writes)
        for key, slot in list(self._slots.items()):
            value = key[0] if isinstance(key, tuple) else key
            if slot.loops and isinstance(value, Value) and value.node and not self._changes.get(value):
                self.current, self._ways, self._is_timely = value.node, {}, False
                again = self._recomputed(value)
                advice.recomputed |= {value} if again and not again.cost else set()
        return advice if advice.undone or advice.recomputed else None

    def was_reached(self, block: Block) -> Value:
        """Whether the forward pass went on after the block."""
        place = self._survey.places[block]
        sources: Any = [(block, lambda: False), (place.region[place.offset + 1], lambda: True)]
        flag = self.columns.read(self.columns.add(BOOL, sources, place.loops, "reached"), Value(BOOL), self.size)
        assert isinstance(flag, Value)
        return flag

    @contextmanager
    def reversing(self, loop: Loop) -> Iterator[None]:
        """Within it goes the code for one iteration. They are taken from the last to the first."""
        g, place, known = self._g, self._survey.places[loop], self._survey.trips(loop)
        self.current = loop
        if known is None:
            count = self.columns.count(loop)
            start: Any = self.columns.read(
                self.columns.add(INT, [(loop, partial(count.get, g))], place.loops), Value(INT), self.size
            )
            trips = count.get(g) - start
        else:
            trips = self.size(known)
        first = self.size(loop.counter.first) if loop.counter else 0
        with g.repeating(trips) as step, self.scope():
            if loop.counter:
                self._indices[loop.counter.index] = first + trips - 1 - step
            if not self.columns.has_fixed_rows((*place.loops, loop)):
                count = self.columns.count(loop)
                count.set(g, count.get(g) - 1)
            yield
