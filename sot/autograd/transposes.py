"""The transposes of the primitives that are linear in each operand, and the rule for elementwise ops."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from sot.autograd import partials
from sot.autograd.emitter import Emitter, common_shape
from sot.autograd.errors import no_derivative
from sot.autograd.terms import lazy_term
from sot.ir import sizes
from sot.ir.graph import Node, Operand, Value, is_array
from sot.ir.types import DTYPES, ArrayType
from sot.ops import elementwise as ew
from sot.ops import products, rearranging
from sot.ops.arguments import shape_of
from sot.ops.creation import count
from sot.ops.idioms import with_rank
from sot.ops.indexing import Span, window
from sot.ops.linalg import Factorise
from sot.ops.movement import Compress, Expand, Gather, Scan, Scatter
from sot.ops.primitives import (
    Assign,
    Broadcast,
    Convert,
    Fill,
    Load,
    Map,
    MatrixProduct,
    Reduce,
    Store,
    array_operand,
    dtype_of,
)
from sot.ops.shapes import flip, permute, swapaxes

if TYPE_CHECKING:
    from sot.autograd.reverse import Sweep

_INDEX = DTYPES["l"]


def _add_summed(sweep: Sweep, operand: Any, term: Operand, over: Value | None) -> None:
    """Undoes the broadcasting of an operand to the shape of `over`, and its conversion."""
    g, own, shape = sweep.g, shape_of(operand), shape_of(over) if over else ()
    first = len(shape) - len(own)
    stretched = [axis for axis, size in enumerate(shape) if axis < first or (own[axis - first] == 1 and size != 1)]
    if over and stretched:
        full = g.spread(term, ArrayType.dense(dtype_of(term), sweep.tape.kind(over).shape, over.array.order))
        term = g.sum(full, stretched if own else range(len(shape)), keepdims=bool(own) and len(stretched) > first)
        if isinstance(term, Value) and len(shape_of(term)) > len(own):
            term = window(g, term, [0 if axis < first else Span(0, size) for axis, size in enumerate(term.array.shape)])
    if dtype_of(term) != dtype_of(operand):
        term = g.converted(term, dtype_of(operand))
    sweep.adjoints.add(operand, term)


def _map(sweep: Sweep, node: Node, op: Map, cotangent: Operand) -> None:
    g, result = sweep.g, node.result
    assert result
    dtype = dtype_of(result)
    terms = [lazy_term(g, dtype, each, sweep.tape.value) for each in (result, *node.operands)]
    for index, operand in enumerate(node.operands):
        if operand in sweep.activity:
            term = partials.times_partial(g, op.function.function, index, terms, cotangent, dtype)
            if term is not None:
                _add_summed(sweep, operand, term, result if is_array(result) else None)


def _broadcast(sweep: Sweep, node: Node, cotangent: Operand) -> None:
    g, base, result = sweep.g, array_operand(node), node.result
    assert result
    first = result.array.rank - base.array.rank
    if all(size in (1, wanted) for size, wanted in zip(base.array.shape, result.array.shape[first:], strict=True)):
        _add_summed(sweep, base, cotangent, result)
        return
    # Whether an axis is stretched is only known at run time.
    kind, own = sweep.tape.kind(result), sweep.tape.kind(base).shape
    positions = [
        with_rank(g, g.map(ew.MINIMUM, [count(g, kind.shape[axis]), size - 1], _INDEX), kind.rank, kind.rank - 1 - axis)
        for axis, size in enumerate(own, first)
    ]
    full = g.sum(g.spread(cotangent, kind), range(first))
    positions = [
        window(g, each, [*[0] * first, *(Span(0, size) for size in each.array.shape[first:])]) for each in positions
    ]
    g.emit(Scatter(ew.ADD), [sweep.adjoints.memory(base), full, *positions], None)


def _moved(rank: int, start: int, length: int) -> list[int]:
    """The permutation that brings some neighbouring axes to the front."""
    return [*range(start, start + length), *range(start), *range(start + length, rank)]


def _gather(sweep: Sweep, node: Node, op: Gather, cotangent: Value) -> None:
    g, base, positions = sweep.g, array_operand(node), list(map(sweep.tape.value, node.operands[1:]))
    rank = cotangent.array.rank
    values = permute(g, cotangent, _moved(rank, op.axis, rank - base.array.rank + len(positions)))
    target = permute(g, sweep.adjoints.memory(base), _moved(base.array.rank, op.axis, len(positions)))
    g.emit(Scatter(ew.ADD), [target, values, *positions], None)


def _expand(g: Emitter, target: Value, mask: Value, values: Value) -> None:
    copies = (g.copy(each, ArrayType.dense(each.array.dtype, each.array.shape)) for each in (mask, values))
    g.emit(Expand(), [target, *copies], None)


def transpose(sweep: Sweep, node: Node, cotangent: Operand) -> bool:
    """Adds to the cotangents of a node's operands, unless the node has to be linearised first."""
    g, tape, add, op, result = sweep.g, sweep.tape, sweep.adjoints.add, node.op, node.result
    first: Any = node.operands[0]
    assert result

    def full() -> Value:
        return g.spread(cotangent, tape.kind(result))

    match op:
        case Map():
            _map(sweep, node, op, cotangent)
        case Convert() | Fill():
            _add_summed(sweep, first, cotangent, result if is_array(result) else None)
        case Broadcast():
            _broadcast(sweep, node, cotangent)
        case Load():
            add(first, cotangent, node.operands[1:])
        case Reduce(function=ew.ADD):
            if shape_of(cotangent) and not op.keepdims:
                kept = iter(full().array.shape)
                cotangent = window(
                    g, full(), [None if axis in op.axes else Span(0, next(kept)) for axis in range(first.array.rank)]
                )
            add(first, cotangent)
        case Scan(function=ew.ADD):
            add(first, flip(g, g.value(op, [flip(g, full(), -1)], tape.kind(result)), -1))
        case Gather() if (shift := rearranging.shift_of(node)) is not None:
            add(first, rearranging.rotate(g, full(), op.axis, -tape.size(shift), result.array.order))
        case Gather():
            _gather(sweep, node, op, full())
        case Compress():
            source = array_operand(node, 1)
            memory = g.allocate(tape.kind(source), zeroed=True)
            _expand(g, memory, tape.value(first), full())
            sweep.adjoints.give(source, memory)
        case MatrixProduct():
            second = array_operand(node, 1)
            if first in sweep.activity:
                add(first, products.matmul(g, full(), swapaxes(g, tape.value(second), -1, -2)))
            if second in sweep.activity:
                add(second, products.matmul(g, swapaxes(g, tape.value(first), -1, -2), full()))
        case Factorise(function=np.linalg.solve) if first not in sweep.activity:
            add(
                array_operand(node, 1),
                g.value(
                    op,
                    [swapaxes(g, tape.value(first), -1, -2), g.copy(cotangent, tape.kind(result))],
                    tape.kind(result),
                ),
            )
        case _:
            return False
    return True


def _is_last_write(g: Emitter, target: Value, positions: list[Value]) -> Value:
    """For each position, whether no later one is the same."""
    common = common_shape(positions)
    turns = g.reshaped(count(g, sizes.product(common)), common)
    latest = g.allocate(ArrayType.dense(_INDEX, target.array.shape[: len(positions)]))
    g.emit(Scatter(), [latest, turns, *positions], None)
    return g.map(ew.EQUAL, [g.gather(latest, positions), turns], _INDEX, DTYPES["?"])


def _scatter(sweep: Sweep, node: Node, op: Scatter) -> None:
    g, target, source = sweep.g, array_operand(node), node.operands[1]
    if op.function not in (None, ew.ADD, ew.SUBTRACT):
        raise no_derivative(f"{op.function.name}.at", node.location)
    memory, positions = sweep.adjoints.memory(target), list(map(sweep.tape.value, node.operands[2:]))
    if source in sweep.activity:
        term, dtype = g.gather(memory, positions), target.array.dtype
        if op.function is None:
            is_last = with_rank(
                g, _is_last_write(g, memory, positions), term.array.rank, memory.array.rank - len(positions)
            )
            term = g.map(ew.WHERE, [is_last, term, 0.0], dtype)
        term = g.map(ew.NEGATIVE, [term], dtype) if op.function is ew.SUBTRACT else term
        shape = (*common_shape(node.operands[2:]), *target.array.shape[len(positions) :])
        _add_summed(sweep, source, term, Value(ArrayType.dense(dtype, shape)))
    if op.function is None:
        g.emit(op, [memory, target.array.dtype.type(0), *positions], None)


def transpose_write(sweep: Sweep, node: Node) -> None:
    g, op, target, adjoints = sweep.g, node.op, array_operand(node), sweep.adjoints
    if not adjoints.has(target):
        return
    match op:
        case Store() | Assign():
            taken = adjoints.overwrite(target, node.operands[2:] if isinstance(op, Store) else None)
            if taken is not None and node.operands[1] in sweep.activity:
                _add_summed(sweep, node.operands[1], taken, None if isinstance(op, Store) else target)
        case Scatter():
            _scatter(sweep, node, op)
        case Expand():
            memory, mask, values = adjoints.memory(target), sweep.tape.value(node.operands[1]), array_operand(node, 2)
            if values in sweep.activity:
                adjoints.add(values, g.value(Compress(), [mask, memory], sweep.tape.kind(values)))
            g.assign(memory, g.map(ew.WHERE, [mask, 0.0, memory], target.array.dtype))
        case _:
            raise no_derivative(str(op), node.location)
