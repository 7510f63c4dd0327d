"""Turns a loop with independent iterations into array statements, if its index runs along memory.

The index becomes the first axis of every value that depends on it, so `for j in range(n): b[j] += a[:, j] @ x` is
`b[:n] += x @ a[:, :n]`. The loop stays, with at most one trip: that tests for none, and keeps its snapshot valid.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Any

from sot.backends.llvm.footprints import has_independent_iterations
from sot.backends.llvm.fusion import exits_midway
from sot.backends.llvm.tasks import giving_up, line_of, out_of_memory
from sot.ir import sizes
from sot.ir.aliasing import Aliasing, root_of
from sot.ir.builder import Builder
from sot.ir.graph import (
    Block,
    Counter,
    Fault,
    Graph,
    If,
    Jump,
    Label,
    Loop,
    Node,
    Op,
    Operand,
    Region,
    Value,
    geometry_values,
    is_array,
    nodes,
    statements,
    type_of,
    values_in,
)
from sot.ir.sizes import Expr, Size
from sot.ir.types import DTYPES, INT, ArrayType, ScalarType
from sot.ops import elementwise as ew
from sot.ops.arguments import shape_of
from sot.ops.indexing import Span, whole, window
from sot.ops.primitives import (
    Allocate,
    Assign,
    Convert,
    Count,
    Load,
    Map,
    Reduce,
    Semantics,
    Slice,
    Store,
    Transpose,
    array_operand,
    dtype_of,
    size_operands,
)
from sot.ops.shapes import permute
from sot.passes.editing import Site

_FEWEST_TRIPS = 8
_INDEX = DTYPES["l"]


class _Unfit(Exception):
    """The loop stays as it is."""


def _require(condition: object) -> None:
    if not condition:
        raise _Unfit


def _as_array_op(op: Map) -> Map:
    """It must give the same numbers and the same kinds of warning."""
    function, kind = op.function, op.inputs[-1].kind
    is_same = function.formula(op.inputs, True) is function.formula(op.inputs, False)
    _require(op.semantics is not Semantics.PYTHON and (is_same or (kind == "f" and function is not ew.POWER)))
    is_operator = op.semantics is Semantics.SCALAR and function.symbol
    return replace(op, semantics=Semantics.UFUNC, alias=op.alias or f"scalar {function.name}" * bool(is_operator))


class _Site(Site):
    def note_effect(self) -> None:
        self._snapshot = out_of_memory(self.snapshot())


def _straight_body(loop: Loop) -> tuple[list[Node | Loop], Jump]:
    *body, last = loop.body
    straight = [each for each in body if isinstance(each, Node | Loop)]
    _require(loop.counter and len(straight) == len(body) and isinstance(last, Jump) and last.label is loop.label)
    assert isinstance(last, Jump)
    return straight, last


class _Vectoriser:
    def __init__(self, graph: Graph, loop: Loop, counter: Counter) -> None:
        assert counter.index.symbol
        self.index, self.first, self.count = counter.index.symbol, counter.first, counter.stop - counter.first
        body, self.beginning = list(nodes(loop.body)), loop.snapshot
        self.restart = None if line_of(loop) in graph.serial_lines else giving_up(graph, loop.snapshot, [loop])
        self.site = _Site(graph, body[0], loop.snapshot)
        self.g, self.has_one_write = Builder(self.site), not any(node.op.writes for node in body[:-1])
        self.invariant: list[Node] = []
        self.made: Region = []
        self.vectors: dict[Value, Value] = {}
        self.walked: list[ArrayType] = []  # The views of memory that the index moves through.
        self.stretched: list[Size] = []  # The axes that vectors have gained by broadcasting.
        self.equal_to_zero = {size for size, relation in graph.preconditions if relation == "=="} | {0}

    def _varies(self, operand: Operand) -> bool:
        return any(value is self.index.value or value in self.vectors for value in values_in(operand))

    def _line(self, size: Size) -> tuple[Size, int]:
        """Its value in the first iteration, and its step."""
        step = sizes.slope_of(size, self.index)
        _require(isinstance(step, int))
        assert isinstance(step, int)
        start = size + step * (self.first - self.index.expr)
        _require(not self._varies(start))
        return start, step

    def _new(self, op: Op, operands: list[Operand], like: Operand) -> Value:
        shape = (self.count, *shape_of(like))
        return self.g.value(op, operands, ArrayType.dense(dtype_of(like), shape, [*range(1, len(shape)), 0]))

    def _operand(self, operand: Operand, rank: int) -> Operand:
        """Ready to broadcast in a statement whose result had this rank."""
        if not self._varies(operand):
            return operand
        if isinstance(operand, Expr):
            vector = self._new(Count(), [], operand)
            for function, size in zip((ew.MULTIPLY, ew.ADD), reversed(self._line(operand)), strict=True):
                vector = self._new(Map(function, (_INDEX, _INDEX)), [vector, size], operand)
        else:
            assert isinstance(operand, Value)
            vector = self.vectors[operand]
        first, *rest = whole(vector)
        missing = rank - len(rest)
        return window(self.g, vector, [first, *[None] * missing, *rest]) if missing else vector

    def _view(self, base: Value, items: list[Any]) -> Value:
        """Of an array, with the index along the first axis."""
        moving = [
            item for item in items if item is not None and self._varies(item.start if isinstance(item, Span) else item)
        ]
        if base in self.vectors:
            _require(not moving)
            return window(self.g, self.vectors[base], [Span(0, self.count), *items])
        _require(len(moving) == 1 and isinstance(moving[0], Expr))
        place, (start, step) = items.index(moving[0]), self._line(moving[0])
        view = window(self.g, base, [*items[:place], Span(start, self.count, step), *items[place + 1 :]])
        axis = sum(item is None or isinstance(item, Span) for item in items[:place])
        view = permute(self.g, view, sorted(range(view.array.rank), key=lambda each: each != axis))
        self.walked.append(view.array)
        return view

    @staticmethod
    def _items(node: Node, op: Slice) -> list[Any]:
        assert node.result
        shape, items, done = node.result.array.shape, list[Any](), 0
        for start, step, axis in op.walks(node):
            if axis is not None:
                assert isinstance(step, int)
                items += [None] * (axis - done)
                done = axis + 1
            items.append(start if axis is None else Span(start, shape[axis], step))  # type: ignore[arg-type]
        return [*items, *[None] * (len(shape) - done)]

    def _vector(self, node: Node) -> Value | None:
        op, result, array = node.op, node.result, node.operands[0]
        match op, result:
            case Slice() as op, _:
                return self._view(array_operand(node), self._items(node, op))
            case Transpose(permutation=permutation), _:
                return permute(self.g, self.vectors[array_operand(node)], [0, *(each + 1 for each in permutation)])
            case Load(), Value():
                elements = self._view(array_operand(node), size_operands(node, 1))
                return self._new(Convert(dtype_of(result), dtype_of(result)), [elements], result)
            case Store(), _:
                target = self._view(array_operand(node), size_operands(node, 2))
                self.g.emit(Assign(), [target, self._operand(node.operands[1], 0)], None)
            case Assign(), _:
                self.g.emit(op, [self._operand(each, len(shape_of(array))) for each in node.operands], None)
            case Reduce() as op, Value():
                # BLAS sums strided doubles in a row too, but singles and `sum` would lose accuracy.
                _require(not op.may_fault or (op.alias != "reduce" and op.dtype.char in "dD"))
                moved = replace(op, axes=tuple(axis + 1 for axis in op.axes), in_c_order=False)
                return self._new(moved, [self.vectors[array_operand(node)]], result)
            case ((Map() | Convert()) as op, Value()):
                narrows = isinstance(op, Map) and op.narrows
                _require(not exits_midway(op) and (self.has_one_write or not narrows))
                self._note_stretching(node, shape_of(result))
                is_scalar = isinstance(op, Map) and not is_array(result)
                operands = [self._operand(each, len(shape_of(result))) for each in node.operands]
                return self._new(_as_array_op(op) if is_scalar and isinstance(op, Map) else op, operands, result)
            case _:
                raise _Unfit
        return None

    def _note_stretching(self, node: Node, shape: tuple[Size, ...]) -> None:
        varying = [shape_of(each) for each in node.operands if self._varies(each)]
        for axis in range(-len(shape), 0):
            if all(len(each) < -axis or each[axis] == 1 for each in varying):
                self.stretched.append(shape[axis])

    def take_made(self) -> Region:
        made = [*self.made, *self.g.block.nodes]
        self.made, self.g.block.nodes = [], []
        return made

    def _fill(self, vectors: list[Value], arguments: list[Operand | None]) -> None:
        given = [self._operand(each, 0) for each in arguments if each is not None]
        _require(len(given) == len(vectors))
        copies = [
            self.g.value(Convert(dtype_of(each), dtype_of(each)), [each], type_of(each)) if each in vectors else each
            for each in given
        ]
        with self.g.initialising():
            for vector, copy in zip(vectors, copies, strict=True):
                self.g.emit(Assign(), [vector, copy], None)

    def add_loop(self, loop: Loop) -> None:
        """An inner loop's variables become vectors. It writes nothing else, so that its exits can start over."""
        if not self.restart:
            raise _Unfit
        body, last = _straight_body(loop)
        parameters = loop.label.parameters
        _require(
            loop.counter and not any(map(self._varies, loop.counter[1:])) and self.site.snapshot() is self.beginning
        )
        _require(all(isinstance(each.type, ScalarType) and each.type != INT for each in parameters))
        _require(all(isinstance(each, Node) and not each.op.has_effect for each in body))
        vectors = [self._new(Allocate(), [], each) for each in parameters]
        self._fill(vectors, loop.arguments)
        self.vectors.update(zip(parameters, vectors, strict=True))
        before, label = self.take_made(), Label()
        for node in nodes(loop.body):
            self.add(node)
        self._fill(vectors, last.arguments)
        self.made = [*before, Loop(label, [], loop.counter, [*self.take_made(), Jump(label, [])], self.restart)]

    def add(self, node: Node) -> None:
        _require(not node.op.is_opaque and (node.op.writes or not node.op.has_effect))
        _require(not any(map(self._varies, geometry_values(node.result))))
        for target in (array_operand(node, place) for place in node.op.writes):
            is_shared = any(each.result is root_of(target) for each in self.invariant)  # No longer one for each trip.
            _require(not is_shared and (self._varies(target) or isinstance(node.op, Store)))
        self.site.location, self.g.muted = node.location, node.muted
        if not any(map(self._varies, node.operands)):
            _require(not node.op.writes)
            self.invariant.append(node)
            early = replace(node, snapshot=node.snapshot and self.beginning)
            if self.site.snapshot() is self.beginning:
                self.made = [*self.take_made(), early]
            else:
                self.made.append(early)  # What is there comes before the first write.
            return
        _require(not (node.result and node.result.type == INT) and not node.op.is_check)
        vector = self._vector(node)
        if vector and node.result:
            self.vectors[node.result] = vector

    def is_worthwhile(self) -> bool:
        """The widest accesses must become contiguous, and no value may be larger than the arrays that exist."""
        rank = max((kind.rank for kind in self.walked), default=0)
        widest = [kind for kind in self.walked if kind.rank == rank]
        largest = max((sizes.estimate(kind.size) for kind in widest), default=-1)
        is_bounded = all(sizes.estimate(each.array.size) <= largest for each in self.vectors.values())
        for size in self.stretched:  # Later calls may have other proportions.
            gaps = (gap for kind in widest for other in kind.shape[1:] for gap in (size - other, other - size))
            is_bounded &= isinstance(size, int) or not self.equal_to_zero.isdisjoint(gaps)
        return is_bounded and all(abs(sizes.estimate(kind.strides[0])) == kind.dtype.itemsize for kind in widest)


def _vectorised(loop: Loop, graph: Graph, aliasing: Aliasing) -> Loop:
    counter, (body, last) = loop.counter, _straight_body(loop)
    assert counter
    _require(counter.index.symbol and not loop.label.parameters and any(node.op.writes for node in nodes(loop.body)))
    _require(sizes.estimate(counter.stop - counter.first) >= _FEWEST_TRIPS)
    vectoriser = _Vectoriser(graph, loop, counter)
    for statement in body:
        if isinstance(statement, Loop):
            vectoriser.add_loop(statement)
        else:
            vectoriser.add(statement)
    _require(vectoriser.is_worthwhile() and has_independent_iterations(loop, graph, aliasing))
    once = Counter(counter.index, counter.first, sizes.minimum(counter.stop, counter.first + 1))
    saving = loop.saving * sizes.estimate(vectoriser.count)
    return replace(loop, counter=once, body=[*vectoriser.take_made(), last], saving=saving)


def vectorise_loops(graph: Graph, done: list[Loop]) -> Graph:
    """The graph itself stays as it is, because reports show it. The loops that were replaced are added to `done`."""
    if graph.policy & Fault.RAISES or not any(isinstance(each, Loop) for each in statements(graph.body)):
        return graph
    aliasing = Aliasing(graph)

    def rebuilt(region: Region) -> Region:
        return [changed(each) if isinstance(each, If | Block | Loop) else each for each in region]

    def changed(statement: If | Block | Loop) -> If | Block | Loop:
        with suppress(_Unfit):
            if isinstance(statement, Loop):
                replacement = _vectorised(statement, graph, aliasing)
                done.append(statement)
                return replacement
        return replace(statement, body=rebuilt(statement.body))

    return replace(graph, body=rebuilt(graph.body))
