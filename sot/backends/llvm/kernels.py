"""Emits the loops of a nest, with explicit vectors.

A kernel is either written in place, or as a function over a range of its outermost loop that threads can share.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from sot.backends.llvm import memory
from sot.backends.llvm.lanes import WORD, Machine, Variable, Vector, constant, each_part, part_dtype
from sot.backends.llvm.memory import ONE, Group
from sot.backends.llvm.nests import Access, Nest, Operation, Scalar, Shifts, operands_of
from sot.backends.llvm.text import COLD, HOT, Word
from sot.backends.llvm.ufunc_loops import call_inner_loop
from sot.ir import sizes
from sot.ir.sizes import Size
from sot.ir.types import DTYPES
from sot.ops import elementwise as ew
from sot.ops.primitives import Map

_BLOCK = 512  # Elements between the calls of NumPy's loops: the buffers stay in the first-level cache.
_UNBUFFERED_BLOCK = 1 << 20
_STRIP = 128
_CHEAP_POSITION = 4
_OUT_OF_CACHE, _AHEAD = 8 << 20, 4096  # bytes
_FAR_APART = 256  # bytes
_NARROWEST = 4  # A narrower vector would leave lanes of a register to compute on garbage, and raise flags.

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
        moving = [each for each in nest.accesses if each.root and nest.typical_stride(each) != 0]
        self._is_strided = not all(
            memory.is_compact(nest.typical_stride(each), each.dtype, is_read=each is not nest.target) for each in moving
        )
        if self._is_strided:
            self.width = min(self.width, _NARROWEST if nest.cost < 12 * len(moving) else 2 * _NARROWEST)
        self._buffer_width, self._staged = self.width, list[int]()
        if nest.target and (shifts := nest.moving_shifts(nest.target)):
            self.width = 1  # Two lanes could be one element. Costly positions are still worked out in vectors.
            self._buffer_width = vector_bytes // 8
            self._staged = [number for number, _ in shifts if nest.cost_of(number) > _CHEAP_POSITION]
        self._prefetched: set[object] = set()
        self._evaluators: dict[tuple[Word, Group], Callable[[int], Any]] = {}

    def _unfoldable_scalars(self) -> dict[Scalar, Any]:
        """LLVM would do arithmetic on scalars alone at compile time, which raises no flag, and would move arithmetic
        into the arms of a `where` with a constant, which raises false ones."""
        nest, wanted = self.nest, set[int]()
        foldable: dict[int, set[int]] = {}  # The terms that read no memory, with the scalars in them.
        for number, term in enumerate(nest.terms):
            if not isinstance(term, Operation):
                foldable |= {} if term in nest.reads else {number: {number} if isinstance(term, Scalar) else set()}
            elif all(each in foldable for each in term.operands):
                foldable[number] = set().union(*(foldable[each] for each in term.operands))
                wanted |= foldable[number] if term.may_fault else set()
            elif term.function is ew.WHERE and nest.may_fault:
                wanted.update(term.operands[1:])
        return {
            term: each_part(Vector.hidden, self.bindings.scalars.get(term) or self._constant(term, 1))
            for term in map(nest.terms.__getitem__, sorted(wanted))
            if isinstance(term, Scalar)
        }

    def _constant(self, term: Scalar, width: int) -> Any:
        return constant(self.code, term.dtype.type(term.operand), term.dtype, width)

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
        with self._outer_loops(kept):
            total = self._inner_loops()
        faults = self._finish_faults(setup, body)
        code.is_watching = was_watching
        return total, faults

    @contextmanager
    def _outer_loops(self, kept: list[int]) -> Iterator[None]:
        """A transposed operand is read in strips, so that each cache line is used up while it is still near."""
        nest, (start, stop) = self.nest, self._ranges[-1]

        def is_transposed(access: Access) -> bool:
            is_far = abs(sizes.estimate(access.strides[-1])) >= _FAR_APART
            return is_far and any(access.strides[axis] == access.dtype.itemsize for axis in kept)

        is_long = sizes.estimate(nest.extents[-1]) > 4 * _STRIP
        if nest.keeps_order or not (is_long and any(map(is_transposed, nest.accesses))):
            with self._loops(kept):
                yield
            return
        with self.code.loop(start, stop, _STRIP) as first, self._loops(kept):
            self._ranges[-1] = first, self.code.extreme("min", self.code.add(first, _STRIP), stop)
            yield

    @contextmanager
    def _loops(self, axes: list[int]) -> Iterator[None]:
        with ExitStack() as stack:
            for axis in axes:
                self._indices[axis] = stack.enter_context(self.code.loop(*self._ranges[axis]))
            yield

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
        shift = self._shift(target.shifts, position, ONE).name if target.shifts else 0
        pointer = self.code.offset(self.bindings.target, self.code.add(self._offset(target, position), shift))
        return pointer, self.bindings.size(target.strides[-1])

    def _in_buffer(self, number: int, position: Word) -> str:
        bytes_in = self.code.multiply(
            self.code.subtract(position, self._block_start), self.nest.terms[number].dtype.itemsize
        )
        return self.code.offset(self._buffers[number], bytes_in)

    def _evaluator(self, position: Word, group: Group) -> Callable[[int], Any]:
        """Each term is worked out once for each step."""
        known: dict[int, Any] = {}

        def evaluate(wanted: int) -> Any:
            for number in self.nest.needed_for(wanted, lambda each: each in known or each in self._buffers):
                if number not in known:
                    known[number] = self._term(number, position, group, known)
            return known[wanted]

        return self._evaluators.setdefault((position, group), evaluate)

    def _shift(self, shifts: Shifts, position: Word, group: Group) -> Vector:
        total: Vector = constant(self.code, 0, WORD, group.width)
        for number, factor in shifts:
            scale = Vector(self.code, WORD, 1, str(self.bindings.size(factor))).spread(group.width)
            total += self._evaluator(position, group)(number) * scale
        return total

    @property
    def _prefetch_distance(self) -> int:
        """In bytes. The processor's own prefetcher does not quite keep up with memory."""
        return _AHEAD

    def _prefetch(self, access: Access, pointer: str, group: Group) -> None:
        assert access.root
        size, distance = access.dtype.itemsize, self._prefetch_distance
        is_far = sizes.estimate(access.root.array.size) * size >= _OUT_OF_CACHE
        is_long = access.strides[-1] == size and sizes.estimate(self.nest.extents[-1]) * size >= 4 * distance > 0
        if is_far and is_long and group.active is None and (access.root, access.strides) not in self._prefetched:
            self._prefetched.add((access.root, access.strides))
            for line in range(0, group.width * size, 64):
                ahead = self.code.offset(pointer, distance + line)
                self.code.call("void", "llvm.prefetch.p0", f"ptr {ahead}", "i32 0", "i32 3", "i32 1")

    def _read(self, access: Access, position: Word, group: Group) -> Any:
        code, stride = self.code, self.bindings.size(access.strides[-1])
        moving = self.nest.moving_shifts(access)
        steady = tuple(shift for shift in access.shifts if shift not in moving)
        offset = code.add(self._offset(access, position), self._shift(steady, position, ONE).name if steady else 0)

        def offsets() -> Vector:
            return group.offsets(code, stride) + self._shift(moving, position, group)

        if not access.root:
            start = code.add(self.bindings.size(access.offset), offset)
            return Vector(code, WORD, 1, str(start)).spread(group.width) + offsets()
        pointer = code.offset(self.bindings.pointers[access], offset)
        if not moving:
            self._prefetch(access, pointer, group)
            return memory.load(code, pointer, access.dtype, stride, group)
        if self.nest.ramp_of(access) is None or group.active is not None or group.width == 1:
            return memory.gather(code, pointer, access.dtype, offsets())

        size, found = access.dtype.itemsize, Variable(code, access.dtype, group.width)
        first, last = (self._shift(moving, each, ONE) for each in (position, code.add(position, group.width - 1)))
        is_adjacent = (last - first).equals(size * (group.width - 1))
        with code.when(is_adjacent.name, HOT):
            found.set(memory.load(code, code.offset(pointer, first.name), access.dtype, size, group))
        known, self._evaluators = self._evaluators, {}
        with code.when((~is_adjacent).name, COLD):
            found.set(memory.gather(code, pointer, access.dtype, offsets()))
        self._evaluators = known
        return found.get()

    def _term(self, number: int, position: Word, group: Group, known: dict[int, Any]) -> Any:
        code, term = self.code, self.nest.terms[number]
        code.is_watching = isinstance(term, Operation) and term.may_fault
        if number in self._buffers:
            loaded = memory.load(code, self._in_buffer(number, position), term.dtype, term.dtype.itemsize, group)
            code.is_watching &= self.nest.is_library_loop(term)
            return each_part(code.suspect, loaded)
        if isinstance(term, Scalar):
            if term not in self._scalars:
                return self._constant(term, group.width)
            return each_part(lambda part: part.spread(group.width), self._scalars[term])
        if isinstance(term, Access):
            return self._read(term, position, group)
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
            self._evaluators, self._prefetched = {}, set()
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
                if is_full or not isinstance(left, int) or self.nest.reduction:
                    step(position, Group(tail_width, None if is_full else left))
                else:
                    fitted = self._fitted(tail_width, left)
                    step(position, Group(fitted, None if fitted == left else left))

    @staticmethod
    def _fitted(width: int, count: int) -> int:
        return min(width, max(_NARROWEST, 1 << max(count - 1, 0).bit_length()))

    def _blocks(self, size: int | None, run: Callable[[Word, Word], None]) -> None:
        """Runs over the vector axis a block at a time, first making each block's calls of NumPy's loops."""
        calls = [number for number, term in enumerate(self.nest.terms) if self.nest.is_library_loop(term)]
        start, stop = self._ranges[-1]
        if not (calls or size or self._staged):
            run(start, stop)
            return
        size = min(size or _BLOCK, _BLOCK) if calls or self._staged else size
        if len(calls) == 1 and self._loop_writes_target:
            needs_no_buffer = all(map(self._is_read_in_place, operands_of(self.nest.terms[calls[0]])))
            size = _UNBUFFERED_BLOCK if needs_no_buffer else size
        assert size
        with self.code.loop(start, stop, size) as self._block_start:
            end = self.code.extreme("min", self.code.add(self._block_start, size), stop)
            for number in calls:
                self._call_loop(number, end)
            for number in self._staged:
                self._fill_buffer(number, end)
            run(self._block_start, end)
        self._buffers = {}

    @property
    def _loop_writes_target(self) -> bool:
        """A new array that is the result of one of NumPy's loops needs no copy from a buffer."""
        nest, last = self.nest, self.nest.terms[self.nest.result]
        if not (nest.target and isinstance(nest.node.op, Map) and nest.is_library_loop(last)):
            return False
        return nest.target.dtype == last.dtype and nest.target.strides[-1] == last.dtype.itemsize

    def _is_read_in_place(self, number: int) -> bool:
        term = self.nest.terms[number]
        return isinstance(term, Scalar) or (isinstance(term, Access) and bool(term.root) and not term.shifts)

    def _new_buffer(self, number: int) -> str:
        return self.code.slot(f"[{_BLOCK * self.nest.terms[number].dtype.itemsize} x i8]", align=64)

    def _call_loop(self, number: int, end: Word) -> None:
        code, nest, start = self.code, self.nest, self._block_start
        call = nest.terms[number]
        assert isinstance(call, Operation) and call.function
        operands: list[tuple[str, Word]] = []
        for index in call.operands:
            term = nest.terms[index]
            if not self._is_read_in_place(index):
                operands.append((self._buffers.get(index) or self._fill_buffer(index, end), term.dtype.itemsize))
            elif isinstance(term, Access):
                operands.append((self._address(term, start), self.bindings.size(term.strides[-1])))
            else:
                operands.append((code.slot("[2 x i64]"), 0))
                memory.store(code, operands[-1][0], self._term(index, start, ONE, {}))
        is_last = number == nest.result and self._loop_writes_target
        self._buffers[number] = self._target(start)[0] if is_last else self._new_buffer(number)
        operands.append((self._buffers[number], call.dtype.itemsize))
        loop = call.function.inner_loop(nest.inputs(call), call.dtype)
        assert loop
        call_inner_loop(
            code, loop, [each[0] for each in operands], [code.subtract(end, start)], [each[1] for each in operands]
        )
        self._always_reads_flags |= call.may_fault  # Such a loop can fault on its way to a finite result.

    def _fill_buffer(self, number: int, end: Word) -> str:
        buffer, size = self._new_buffer(number), self.nest.terms[number].dtype.itemsize

        def consume(position: Word, group: Group, evaluate: Callable[[int], Any]) -> None:
            place = self.code.offset(buffer, self.code.multiply(self.code.subtract(position, self._block_start), size))
            memory.store(self.code, place, evaluate(number), size, group)

        self._steps(self._block_start, end, self._buffer_width, consume)
        self._buffers[number] = buffer
        return buffer

    def _inner_loops(self) -> Any:
        def consume(position: Word, group: Group, evaluate: Callable[[int], Any]) -> None:
            value = evaluate(self.nest.result)
            pointer, stride = self._target(position)
            memory.store(self.code, pointer, value, stride, group)

        def run(start: Word, stop: Word) -> None:
            if not self._loop_writes_target:
                self._steps(start, stop, self.width, consume)

        self._blocks(None, run)
