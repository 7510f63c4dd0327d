"""Gathers the cotangents of values, during the backward pass over one stretch of code.

Terms are added as late as possible. So an array that is only used whole never needs memory, its cotangent fuses like
any other expression, and several uses of one slice cost a single pass.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from sot.autograd import stencils
from sot.autograd.emitter import Emitter, derivative_type, order_of
from sot.autograd.sharing import owner_of
from sot.autograd.tape import Tape
from sot.ir import sizes
from sot.ir.graph import Operand, Value, is_array
from sot.ops import elementwise as ew
from sot.ops.arguments import shape_of
from sot.ops.casts import element_of
from sot.ops.indexing import Span, load, window
from sot.ops.primitives import Slice, Store, Transpose, array_operand, dtype_of
from sot.ops.shapes import permute


@dataclass
class _Update:
    """Of a view, or of one of its elements."""

    view: Value
    indices: tuple[Operand, ...] | None
    terms: list[Operand] = field(default_factory=list)
    taken: Operand | None = None  # If set, the terms replace what is there, of which this is a copy.

    def cancel(self) -> None:
        """To replace something by itself and more is to add the rest."""
        if (index := next((index for index, each in enumerate(self.terms) if each is self.taken), None)) is not None:
            self.terms.pop(index)
            self.taken = None


@dataclass
class _Array:
    memory: Value | None = None
    updates: dict[Any, _Update] = field(default_factory=dict)


def _key(view: Value, indices: tuple[Operand, ...] | None = None) -> Any:
    """Equal for views that are certain to be the same."""
    if indices is not None:
        return _key(view), indices
    if owner_of(view) is view:
        return view
    assert view.node
    return _key(array_operand(view.node)), view.node.op, view.node.operands[1:], view.array.shape


def _covers_base(view: Value) -> bool:
    assert view.node
    op, base = view.node.op, array_operand(view.node).array
    return not isinstance(op, Slice) or all(
        size == 1 if axis is None else (start, step, size) == (0, 1, view.array.shape[axis])
        for (start, step, axis), size in zip(op.walks(view.node), base.shape, strict=True)
    )


class Adjoints:
    def __init__(self, g: Emitter, tape: Tape) -> None:
        self._g, self._tape = g, tape
        self._numbers: defaultdict[Value, list[Operand]] = defaultdict(list)
        self._arrays: defaultdict[Value, _Array] = defaultdict(_Array)

    def has(self, array: Value) -> bool:
        state = self._arrays[owner_of(array)]
        return bool(state.memory or state.updates)

    def _for_base(self, view: Value, term: Operand) -> Operand:
        """A term for a view that covers its base, as one for the base."""
        g, node = self._g, view.node
        assert node
        if not shape_of(term):
            return term
        full = g.spread(term, self._tape.kind(view))
        if isinstance(node.op, Transpose):
            return permute(g, full, [node.op.permutation.index(axis) for axis in range(view.array.rank)])
        if not isinstance(node.op, Slice):
            return g.reshaped(full, self._tape.kind(array_operand(node)).shape)
        kept = window(
            g, full, [Span(0, size) if axis in node.op.axes else 0 for axis, size in enumerate(full.array.shape)]
        )
        return window(g, kept, [None if axis is None else Span(0, full.array.shape[axis]) for axis in node.op.axes])

    def add(self, value: Value, term: Operand, indices: Sequence[Operand] | None = None) -> None:
        """The term has the value's dtype, broadcasts to it, and never changes."""
        if not is_array(value):
            self._numbers[value].append(term)
            return
        state, place = self._arrays[owner_of(value)], None if indices is None else tuple(indices)
        while (
            place is None and owner_of(value) is not value and _key(value) not in state.updates and _covers_base(value)
        ):
            value, term = array_operand(value.node), self._for_base(value, term)  # type: ignore[arg-type]
        state.updates.setdefault(_key(value, place), _Update(value, place)).terms.append(term)

    def give(self, array: Value, memory: Value) -> None:
        """Adds a new dense array that nothing else refers to."""
        state = self._arrays[owner_of(array)]
        if owner_of(array) is array and not state.memory and memory.array.is_dense(order_of(array.array)):
            state.memory = memory
        else:
            self.add(array, memory)

    def _read(self, view: Value, indices: tuple[Operand, ...] | None) -> Value:
        memory = self._arrays[owner_of(view)].memory
        assert memory
        found = self._tape.replay(view, owner_of(view), memory)
        return found if indices is None else load(self._g, found, list(map(self._tape.value, indices)))

    def _apply(self, update: _Update, is_blank: bool) -> None:
        g, view, dtype = self._g, update.view, update.view.array.dtype
        is_replaced = is_blank or update.taken is not None
        terms = update.terms if is_replaced else [self._read(view, update.indices), *update.terms]
        total = g.total(terms, dtype) if terms else 0.0
        if update.indices is None:
            g.assign(self._read(view, None), total)
        else:
            indices = map(self._tape.value, update.indices)
            g.emit(Store(), [self._read(view, None), g.number(total, dtype), *indices], None)

    def _merge_slices(self, owner: Value, updates: Sequence[_Update]) -> list[stencils.Part]:
        """Takes over the terms that can be added in one pass."""
        by_shape: defaultdict[Any, list[stencils.Shifted]] = defaultdict(list)
        for update in updates:
            if update.indices is None and (start := stencils.start_of(update.view, owner)):
                by_shape[update.view.array.shape].append(stencils.Shifted(start, update.terms))
        for shape, slices in by_shape.items():
            for merge in (stencils.through_padding, stencils.by_overlap) if len(slices) > 1 else ():
                if parts := merge(self._g, self._tape, slices, list(map(self._tape.size, shape))):
                    return parts
        return []

    def memory(self, view: Value) -> Value:
        """The cotangent so far, which the caller may change."""
        g, owner = self._g, owner_of(view)
        state, is_blank = self._arrays[owner], False
        whole = None if state.memory else state.updates.pop(owner, None)
        for update in state.updates.values():
            update.cancel()
        parts = self._merge_slices(owner, list(state.updates.values()))
        updates = [each for each in state.updates.values() if each.terms or each.taken is not None]
        if not state.memory:
            kind, is_blank = self._tape.kind(owner), not whole
            is_covered = (
                not updates and sum(sizes.product(span.length for span in each.box) for each in parts) == kind.size
            )
            state.memory = (
                g.copy(g.total(whole.terms, kind.dtype), kind) if whole else g.allocate(kind, zeroed=not is_covered)
            )
        for update in updates:
            self._apply(update, is_blank)
            is_blank = False
        for box, terms in parts:
            target = window(g, state.memory, box)
            g.assign(target, g.total(terms if is_blank else [target, *terms], owner.array.dtype))
        state.updates = {}
        return self._read(view, None)

    def only_clears(self, value: Value) -> bool:
        """Whether nothing but a write of zeros is pending. That should wait for all that reads what it clears."""
        return all(not each.terms for each in self._arrays[value].updates.values()) if is_array(value) else False

    def take(self, value: Value) -> Operand | None:
        """The complete cotangent of a value, which broadcasts to it. None stands for zero."""
        if not is_array(value):
            terms = self._numbers.pop(value, None)
            return self._g.total(terms, dtype_of(value)) if terms else None
        state = self._arrays[value]
        if state.updates.keys() - {value}:
            self.memory(value)
        whole = self._arrays.pop(value).updates.get(value, _Update(value, None))
        terms = [*([state.memory] if state.memory and whole.taken is None else []), *whole.terms]
        return element_of(self._g, self._g.total(terms, value.array.dtype)) if terms else None

    def has_memory(self, array: Value) -> bool:
        state = self._arrays[array]
        return bool(state.memory or state.updates.keys() - {array})

    def take_own(self, value: Value) -> Any:
        """The same as a number, or as a dense array that nothing else refers to."""
        if not is_array(value):
            total = self.take(value)
            return self._g.copy(0.0 if total is None else total, derivative_type(value))
        self.memory(value)
        return self._arrays.pop(value).memory

    def overwrite(self, view: Value, indices: Sequence[Operand] | None = None) -> Operand | None:
        """The cotangent of what a write put in a place. That of what was there before starts from zero."""
        g, owner, place = self._g, owner_of(view), None if indices is None else tuple(indices)
        if not self.has(view):
            return None
        if view is owner and not place and not self.has_memory(owner):
            return self.take(owner)
        self.memory(view)
        found = self._read(view, place)
        taken: Operand = g.map(ew.POSITIVE, [found], view.array.dtype) if is_array(found) else found
        self._arrays[owner].updates[_key(view, place)] = _Update(view, place, taken=taken)
        return taken
