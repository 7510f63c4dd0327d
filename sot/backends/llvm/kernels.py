"""Emits the loops of a nest, with explicit vectors.

A kernel is either written in place, or as a function over a range of its outermost loop that threads can share.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from sot.backends.llvm import memory
from sot.backends.llvm.lanes import WORD, Machine, Variable, Vector, constant, each_part, part_dtype, parts
from sot.backends.llvm.memory import ONE, Group
from sot.backends.llvm.nests import Access, Nest, Operation, Scalar
from sot.backends.llvm.summation import PairwiseSum
from sot.backends.llvm.text import COLD, Word
from sot.backends.llvm.ufunc_loops import call_inner_loop
from sot.ir import sizes
from sot.ir.sizes import Size
from sot.ir.types import DTYPES
from sot.ops import elementwise as ew
from sot.ops.lanes import select
from sot.ops.reductions import identity

_BLOCK = 512  # Elements between the calls of NumPy's loops: the buffers stay in the first-level cache.
_ACCUMULATORS = 4
_ADDITIONS_IN_A_ROW = 16  # As many as NumPy's own pairwise sum makes.
_ROWS_AT_ONCE = 8

Consumer = Callable[[Word, Group, Callable[[int], Any]], None]


@dataclass
class Bindings:
    """A nest's run-time quantities, as values of the function that is being written."""

    size: Callable[[Size], Word]
    pointers: dict[Access, str]
    scalars: dict[Scalar, Any]
    target: str | None


class Kernel:
    def __init__(
        self, code: Machine, nest: Nest, bindings: Bindings, vector_bytes: int, watches_underflow: bool
    ) -> None:
        self.code, self.nest, self.bindings = code, nest, bindings
        self._always_reads_flags = nest.may_fault and watches_underflow
        self._indices: list[Word] = [0] * len(nest.extents)
        self._ranges: list[tuple[Word, Word]] = [(0, bindings.size(extent)) for extent in nest.extents]
        self._buffers: dict[int, str] = {}
        self._block_start: Word = 0
        self._faults = code.slot("i64")
        self._largest_exponents: dict[tuple[str, int], Variable] = {}

        self._scalars = bindings.scalars | self._unfoldable_scalars()

        dtypes = [part_dtype(term.dtype) for term in nest.terms]
        self.width = vector_bytes // max(dtype.itemsize for dtype in dtypes)
        moving = [each for each in nest.accesses if each.root and each.strides[-1] != 0]
        strided = [each for each in moving if each.strides[-1] not in (each.dtype.itemsize, -each.dtype.itemsize)]
        self._is_strided = bool(strided)
        if strided:
            is_light = nest.cost < 12 * len(moving)
            self.width = 1 if is_light and 2 * len(strided) >= len(moving) else min(self.width, 8)
        if any(
            each.function in (ew.FLOOR_DIVIDE, ew.REMAINDER) and each.dtype.itemsize > 4 and each.dtype.kind in "iu"
            for each in nest.operations
        ):
            self.width = min(self.width, 2)

    def _unfoldable_scalars(self) -> dict[Scalar, Any]:
        """Arithmetic on scalars alone would raise no flag if LLVM did it at compile time."""
        hidden: dict[Scalar, Any] = {}
        foldable: dict[int, set[Scalar]] = {}  # The terms that read no memory, with the scalars in them.
        for number, term in enumerate(self.nest.terms):
            if isinstance(term, Scalar | Access) and term not in self.nest.reads:
                foldable[number] = {term} if isinstance(term, Scalar) else set()
            elif isinstance(term, Operation) and all(each in foldable for each in term.operands):
                foldable[number] = set().union(*(foldable[each] for each in term.operands))
                for each in sorted(foldable[number] - hidden.keys(), key=self.nest.terms.index) * term.may_fault:
                    known = self.bindings.scalars.get(each)
                    value = known or constant(self.code, each.dtype.type(each.operand), each.dtype)
                    hidden[each] = each_part(Vector.hidden, value)
        return hidden

    @staticmethod
    def shared_axis(nest: Nest) -> int:
        """The axis that threads divide: the outermost that is kept, if there is one."""
        return nest.reduced.index(False) if not all(nest.reduced) else 0

    def emit(self, start: Word, stop: Word) -> tuple[Any, str]:
        """Returns the number that a full reduction gives, and the faults that were raised."""
        code, nest = self.code, self.nest
        outside, was_watching = code.take_findings(), code.is_watching
        assert outside == ([], [])
        self._ranges[self.shared_axis(nest)] = start, stop
        setup, body = code.label(), code.label()
        code.jump(setup)
        code.start(body)
        kept = [axis for axis in range(len(nest.extents) - 1) if not nest.reduced[axis]]
        with self._loops(kept):
            loops = self._map if not nest.reduction else self._reduce_inner if nest.reduced[-1] else self._reduce_outer
            total = loops()
        faults = self._finish_faults(setup, body)
        code.is_watching = was_watching
        return total, faults

    @contextmanager
    def _loops(self, axes: list[int]) -> Iterator[None]:
        with ExitStack() as stack:
            for axis in axes:
                self._indices[axis] = stack.enter_context(self.code.loop(*self._ranges[axis]))
            yield

    @property
    def _outer_reduced(self) -> list[int]:
        return [axis for axis in range(len(self.nest.extents) - 1) if self.nest.reduced[axis]]

    def _offset(self, access: Access, position: Word) -> Word:
        offset: Word = 0
        for index, stride in zip((*self._indices[:-1], position), access.strides, strict=True):
            offset = self.code.add(offset, self.code.multiply(index, self.bindings.size(stride)))
        return offset

    def _address(self, access: Access, position: Word) -> str:
        return self.code.offset(self.bindings.pointers[access], self._offset(access, position))

    def _target(self, position: Word) -> tuple[str, Word]:
        target = self.nest.target
        assert target and self.bindings.target
        return self.code.offset(self.bindings.target, self._offset(target, position)), self.bindings.size(
            target.strides[-1]
        )

    def _in_buffer(self, number: int, position: Word) -> str:
        bytes_in = self.code.multiply(
            self.code.subtract(position, self._block_start), self.nest.terms[number].dtype.itemsize
        )
        return self.code.offset(self._buffers[number], bytes_in)

    def _evaluator(self, position: Word, group: Group) -> Callable[[int], Any]:
        known: dict[int, Any] = {}

        def evaluate(wanted: int) -> Any:
            for number in self.nest.needed_for(wanted, lambda each: each in known or each in self._buffers):
                if number not in known:
                    known[number] = self._term(number, position, group, known)
            return known[wanted]

        return evaluate

    def _term(self, number: int, position: Word, group: Group, known: dict[int, Any]) -> Any:
        code, term = self.code, self.nest.terms[number]
        code.is_watching = isinstance(term, Operation) and term.may_fault
        if number in self._buffers:
            loaded = memory.load(code, self._in_buffer(number, position), term.dtype, term.dtype.itemsize, group)
            code.is_watching &= self.nest.is_library_loop(term)
            return each_part(code.suspect, loaded)
        if isinstance(term, Scalar):
            if term not in self._scalars:
                return constant(code, term.dtype.type(term.operand), term.dtype, group.width)
            return each_part(lambda part: part.spread(group.width), self._scalars[term])
        if isinstance(term, Access):
            stride = self.bindings.size(term.strides[-1])
            if term.root:
                return memory.load(code, self._address(term, position), term.dtype, stride, group)
            first = Vector(code, WORD, 1, str(code.add(self.bindings.size(term.offset), self._offset(term, position))))
            steps = Vector(code, WORD, 1, str(stride)).spread(group.width)
            return first if group.width == 1 else first.spread(group.width) + group.lane_numbers(code) * steps
        operands, inputs = [known[each] for each in term.operands], self.nest.inputs(term)
        if not term.function:
            return ew.convert(operands[0], inputs[0], term.dtype)
        return term.function.formula(inputs, False)(*operands)  # type: ignore[misc]

    def _note_faults(self) -> None:
        """Folds this step's results into accumulators, which are looked at once, after the loops."""
        code = self.code
        unchecked, reported = code.take_findings()
        code.is_watching = False
        for value in unchecked:
            bits = value.view(DTYPES["L" if value.dtype.itemsize == 8 else "I"]) << 1
            key = (bits.dtype.char, bits.width)
            largest = self._largest_exponents.get(key) or self._largest_exponents.setdefault(
                key, Variable(code, bits.dtype, bits.width)
            )
            largest.set(largest.get().apply("umax", bits))
        for condition, fault in reported:
            with code.when(condition.fold("or").name, COLD):
                self._raise(fault.value)

    def _raise(self, faults: Word) -> None:
        both = self.code.value(f"or i64 {self.code.load('i64', self._faults)}, {faults}")
        self.code.store(f"i64 {both}", self._faults)

    def _finish_faults(self, setup: str, body: str) -> str:
        code, done = self.code, self.code.label()
        # Hidden, because the test of the results is also what keeps a discarded one from being optimised away.
        always = code.compare("ne", code.hide("i64", "1"), 0) if self._always_reads_flags else "false"
        is_suspect = Vector(code, DTYPES["?"], 1, always)
        for (char, _), largest in self._largest_exponents.items():
            is_suspect |= (largest.get() >= (0xFFE << 52 if char == "L" else 0xFF << 24)).fold("or")
        if self._always_reads_flags or self._largest_exponents:
            with code.when(is_suspect.name, COLD):
                self._raise(code.call("i64", "sot_take_faults"))
        code.jump(done)
        code.start(setup)
        code.store("i64 0", self._faults)
        for (char, width), largest in self._largest_exponents.items():
            largest.set(constant(code, 0, DTYPES[char], width))
        code.jump(body)
        code.start(done)
        return code.load("i64", self._faults)

    def _steps(self, start: Word, stop: Word, width: int, consume: Consumer, tail_width: int | None = None) -> None:
        """Whole vectors, and then what is left in masked ones."""
        code, tail_width = self.code, tail_width or width

        def step(position: Word, group: Group) -> None:
            consume(position, group, self._evaluator(position, group))
            self._note_faults()

        length = code.subtract(stop, start)
        whole = (
            length // width * width
            if isinstance(length, int)
            else length
            if width == 1
            else code.value(f"and i64 {length}, {-width}")
        )
        middle = code.add(start, whole)
        if whole != 0:
            with code.loop(start, middle, width) as position:
                step(position, Group(width))
        if whole != length:
            with code.loop(middle, stop, tail_width) as position:
                left = code.subtract(stop, position)
                is_full = tail_width == 1 or (isinstance(length, int) and length % tail_width == 0)
                is_exact = length == left and isinstance(left, int) and left <= 4 and not self.nest.reduction
                step(position, Group(tail_width) if is_full else Group(left) if is_exact else Group(tail_width, left))  # type: ignore[arg-type]

    def _blocks(self, size: int | None, run: Callable[[Word, Word], None]) -> None:
        """Runs over the vector axis a block at a time, first making each block's calls of NumPy's loops."""
        calls = [number for number, term in enumerate(self.nest.terms) if self.nest.is_library_loop(term)]
        start, stop = self._ranges[-1]
        if not (calls or size):
            run(start, stop)
            return
        size = min(size or _BLOCK, _BLOCK) if calls else size
        assert size
        with self.code.loop(start, stop, size) as self._block_start:
            end = self.code.extreme("min", self.code.add(self._block_start, size), stop)
            for number in calls:
                self._call_loop(number, end)
            run(self._block_start, end)
        self._buffers = {}

    def _new_buffer(self, number: int) -> str:
        return self.code.slot(f"[{_BLOCK * self.nest.terms[number].dtype.itemsize} x i8]", align=64)

    def _call_loop(self, number: int, end: Word) -> None:
        code, nest, start = self.code, self.nest, self._block_start
        call = nest.terms[number]
        assert isinstance(call, Operation) and call.function
        operands: list[tuple[str, Word]] = []
        for index in call.operands:
            term = nest.terms[index]
            if isinstance(term, Access) and term.root:
                operands.append((self._address(term, start), self.bindings.size(term.strides[-1])))
            elif isinstance(term, Scalar):
                operands.append((code.slot("[2 x i64]"), 0))
                memory.store(code, operands[-1][0], self._term(index, start, ONE, {}))
            else:
                operands.append((self._buffers.get(index) or self._fill_buffer(index, end), term.dtype.itemsize))
        self._buffers[number] = self._new_buffer(number)
        operands.append((self._buffers[number], call.dtype.itemsize))
        loop = call.function.inner_loop(nest.inputs(call), call.dtype)
        assert loop
        call_inner_loop(
            code, loop, [each[0] for each in operands], [code.subtract(end, start)], [each[1] for each in operands]
        )
        feeds_loop = any(nest.is_library_loop(other) and number in other.operands for other in nest.operations)
        self._always_reads_flags |= call.may_fault and (call.dtype.kind not in "fc" or feeds_loop)

    def _fill_buffer(self, number: int, end: Word) -> str:
        buffer, size = self._new_buffer(number), self.nest.terms[number].dtype.itemsize

        def consume(position: Word, group: Group, evaluate: Callable[[int], Any]) -> None:
            place = self.code.offset(buffer, self.code.multiply(self.code.subtract(position, self._block_start), size))
            memory.store(self.code, place, evaluate(number), size, group)

        self._steps(self._block_start, end, self.width, consume)
        self._buffers[number] = buffer
        return buffer

    def _map(self) -> None:
        def consume(position: Word, group: Group, evaluate: Callable[[int], Any]) -> None:
            pointer, stride = self._target(position)
            memory.store(self.code, pointer, evaluate(self.nest.result), stride, group)

        self._blocks(None, lambda start, stop: self._steps(start, stop, self.width, consume))

    def _identity(self, width: int) -> Any:
        op = self.nest.reduction
        assert op
        return constant(self.code, identity(op.function, op.dtype), op.dtype, width)

    def combine(self, left: Any, right: Any) -> Any:
        op = self.nest.reduction
        assert op
        self.code.is_watching = op.may_fault
        return op.function.formula((op.dtype,), False)(left, right)  # type: ignore[misc]

    def _accumulate(self, total: Any, evaluate: Callable[[int], Any]) -> Any:
        """The caller answers for the faults of the result, which it passes on."""
        op, term = self.nest.reduction, self.nest.terms[self.nest.result]
        assert op
        is_product = (
            isinstance(term, Operation)
            and term.function in (ew.MULTIPLY, ew.SQUARE)
            and self.nest.result not in self._buffers
        )
        if op.function is ew.ADD and op.dtype.kind == "f" and isinstance(term, Operation) and is_product:
            left, right = evaluate(term.operands[0]), evaluate(term.operands[-1])
            self.code.is_watching = True
            total = left.apply("fmuladd", right, total)
        else:
            total = self.combine(total, evaluate(self.nest.result))
        for part in parts(total):
            self.code.unchecked.pop(part.name, None)
        return total

    def _halve(self, total: Any, width: int) -> Any:
        while (count := parts(total)[0].width) > width:
            halves = (
                each_part(lambda part, lanes=lanes: part.shuffle(list(lanes)), total)
                for lanes in (range(count // 2), range(count // 2, count))
            )  # type: ignore[misc]
            total = self.combine(*halves)
        return total

    def _reduce_inner(self) -> Any:
        code, nest, op = self.code, self.nest, self.nest.reduction
        assert op
        wide = self.width * _ACCUMULATORS if not self._is_strided else max(self.width, _ACCUMULATORS)
        length = nest.extents[-1]
        narrow = self.width
        if isinstance(length, int) and length < 2 * wide:
            wide = narrow = min(narrow, 1 << max(length - 1, 0).bit_length())
        totals = {width: Variable(code, op.dtype, width) for width in (wide, narrow)}
        count = sizes.product(
            extent for extent, is_reduced in zip(nest.extents, nest.reduced, strict=True) if is_reduced
        )
        block = wide * _ADDITIONS_IN_A_ROW
        needs_blocks = op.dtype.kind in "fc" and op.function is ew.ADD and sizes.interval(count)[1] > block
        pairwise = PairwiseSum(code, op.dtype) if needs_blocks else None

        def clear() -> None:
            for width, total in totals.items():
                total.set(self._identity(width))

        def gather() -> Any:
            total = self._halve(totals[wide].get(), narrow)
            total = self._halve(total if wide == narrow else self.combine(total, totals[narrow].get()), 1)
            code.take_findings()
            return total

        def consume(position: Word, group: Group, evaluate: Callable[[int], Any]) -> None:
            before = totals[group.width].get()
            after = self._accumulate(before, evaluate)
            totals[group.width].set(after if group.active is None else select(group.mask(code), after, before))

        def run(start: Word, stop: Word) -> None:
            self._steps(start, stop, wide, consume, narrow)
            if pairwise:
                with pairwise.when_full(code.extreme("max", code.subtract(stop, start), wide), block):
                    pairwise.push(gather())
                    clear()

        clear()
        with self._loops(self._outer_reduced):
            self._blocks(block if pairwise else None, run)
        total = pairwise.finish(gather()) if pairwise else gather()
        code.is_watching = op.may_fault
        each_part(code.suspect, total)
        self._note_faults()
        if nest.target:
            memory.store(code, self._target(0)[0], total)
        return total

    def _reduce_outer(self) -> None:
        """Rows are added to the result in order, as NumPy does, a few at a time while a vector stays in registers."""
        code, nest, op = self.code, self.nest, self.nest.reduction
        assert op
        *slow, rows = self._outer_reduced
        has_calls = any(map(nest.is_library_loop, nest.terms))
        short = isinstance(nest.extents[-1], int) and nest.extents[-1] <= _ACCUMULATORS * self.width
        batch = 1 if has_calls else 256 if short else _ROWS_AT_ONCE
        width = self.width * (1 if self._is_strided or has_calls else _ACCUMULATORS if short else 2)

        def clear(position: Word, group: Group, evaluate: Callable[[int], Any]) -> None:
            pointer, stride = self._target(position)
            memory.store(code, pointer, self._identity(group.width), stride, group)

        def consume(position: Word, group: Group, evaluate: Callable[[int], Any]) -> None:
            pointer, stride = self._target(position)
            total = Variable(code, op.dtype, group.width)
            total.set(memory.load(code, pointer, op.dtype, stride, group))
            with ExitStack() as stack:
                if batch > 1:
                    self._indices[rows] = stack.enter_context(code.loop(first_row, last_row))
                total.set(self._accumulate(total.get(), evaluate))
                self._note_faults()
            code.is_watching = op.may_fault
            memory.store(code, pointer, each_part(code.suspect, total.get()), stride, group)

        self._steps(*self._ranges[-1], self.width, clear)
        with self._loops(slow), code.loop(*self._ranges[rows], batch) as first_row:
            self._indices[rows] = first_row
            last_row = code.extreme("min", code.add(first_row, batch), self._ranges[rows][1])
            self._blocks(None, lambda start, stop: self._steps(start, stop, width, consume, self.width))
