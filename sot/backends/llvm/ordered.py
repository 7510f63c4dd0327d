"""The kernels in which each step depends on those before it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from sot.backends.llvm import memory
from sot.backends.llvm.kernels import Kernel
from sot.backends.llvm.lanes import WORD, Variable, Vector, each_part, suffix, vector_type
from sot.backends.llvm.memory import Group
from sot.backends.llvm.nests import Access
from sot.backends.llvm.reducing import ReducingKernel
from sot.backends.llvm.text import Word
from sot.ops import elementwise as ew
from sot.ops.movement import Compress


class ScanKernel(ReducingKernel):
    def _inner_loops(self) -> None:
        code, op = self.code, self.op
        total = Variable(code, op.dtype)
        start = self._identity(1)
        is_float_sum = op.function is ew.ADD and op.dtype.kind in "fc"
        total.set(-start if is_float_sum else start)  # Only -0.0 leaves every first element as it is.

        def consume(position: Word, group: Group, evaluate: Callable[[int], Any]) -> None:
            running = self._unwatched(self.combine(total.get(), evaluate(self.nest.result)))
            total.set(running)
            memory.store(code, self._target(position)[0], running)

        self._blocks(None, lambda first, stop: self._steps(first, stop, 1, consume))
        code.is_watching = op.may_fault
        each_part(code.suspect, total.get())
        self._note_faults()


def _count(flags: Vector) -> Vector:
    code, bits = flags.code, f"i{flags.width}"
    word = code.value(f"bitcast {flags} to {bits}")
    word = word if flags.width == 64 else code.value(f"zext {bits} {word} to i64")
    return Vector(code, WORD, 1, code.call("i64", "llvm.ctpop.i64", f"i64 {word}"))


def _packed(vector: Vector, selected: Vector) -> Vector:
    """Packing in a register is twice as quick, but LLVM can be trusted with that only for AVX-512's own types."""
    code, name = vector.code, suffix(vector.dtype, vector.width)
    if vector.dtype.itemsize >= 4 and vector.dtype.itemsize * vector.width == 64:
        operands = str(vector), str(selected), str(vector.like(0))
        return replace(vector, name=code.call(vector.type, f"llvm.experimental.vector.compress.{name}", *operands))
    slot = code.slot(vector.type)
    code.call("void", f"llvm.masked.compressstore.{name}", str(vector), f"ptr {slot}", str(selected))
    return replace(vector, name=code.load(vector.type, slot))


class MaskKernel(Kernel):
    """Packs the selected elements into a vector, or spreads a vector over them."""

    def emit(self, start: Word, stop: Word) -> tuple[Any, str]:
        values = self.nest.terms[self.nest.result]
        self._packs = isinstance(self.nest.node.op, Compress)
        self._cursor = self.code.slot("ptr")
        first = (
            self.bindings.pointers[values] if isinstance(values, Access) and not self._packs else self.bindings.target
        )
        self.code.store(f"ptr {first}", self._cursor)
        return super().emit(start, stop)

    def _inner_loops(self) -> None:
        target = self.nest.target
        assert target
        is_dense = target.strides[-1] == target.dtype.itemsize
        has_vectors = target.dtype.kind != "b" if self._packs else is_dense and target.dtype.kind in "iuf"
        self._blocks(None, lambda start, stop: self._steps(start, stop, self.width if has_vectors else 1, self._move))

    def _move(self, position: Word, group: Group, evaluate: Callable[[int], Any]) -> None:
        code, nest = self.code, self.nest
        assert nest.mask is not None and nest.target
        dtype, cursor = nest.target.dtype, code.load("ptr", self._cursor)
        selected = evaluate(nest.mask) if group.active is None else evaluate(nest.mask) & group.mask(code)
        value = evaluate(nest.result) if self._packs else None
        destination = cursor if self._packs else self._target(position)[0]
        count = _count(selected)
        if group.width == 1:
            with code.when(selected.name):
                memory.store(code, destination, value or memory.load(code, cursor, dtype))
        elif self._packs:
            packed = each_part(lambda part: _packed(part, selected), value)
            memory.store(code, cursor, packed, dtype.itemsize, Group(group.width, count.name))
        else:
            name, kind = suffix(dtype, group.width), vector_type(dtype, group.width)
            spread = code.call(kind, f"llvm.masked.expandload.{name}", f"ptr {cursor}", str(selected), f"{kind} poison")
            code.call("void", f"llvm.masked.store.{name}.p0", f"{kind} {spread}", f"ptr {destination}", str(selected))
        code.store(f"ptr {code.offset(cursor, (count * dtype.itemsize).name)}", self._cursor)
