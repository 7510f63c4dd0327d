"""The kernel of a reduction."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from sot.backends.llvm import memory
from sot.backends.llvm.kernels import Kernel
from sot.backends.llvm.lanes import BOOL, Variable, Vector, constant, each_part, parts
from sot.backends.llvm.memory import Group
from sot.backends.llvm.nests import Nest, Operation
from sot.backends.llvm.summation import PairwiseSum
from sot.backends.llvm.text import Word
from sot.ir import sizes
from sot.ops import elementwise as ew
from sot.ops.lanes import select
from sot.ops.primitives import Reduce
from sot.ops.reductions import identity

_ACCUMULATORS = 4
_ADDITIONS_IN_A_ROW = 16  # As many as NumPy's own pairwise sum makes.
_ROWS_AT_ONCE = 8
_AHEAD_IN_A_TILE = 1024  # bytes
_MOST_RESULTS, _MOST_OPERATIONS = 8, 16  # of a register tile


def is_settled(nest: Nest, total: Any) -> str:
    """Whether an `any` has found a true element, or an `all` a false one."""
    assert nest.reduction
    return str((total if nest.reduction.function is ew.LOGICAL_OR else ~total).name)


class ReducingKernel(Kernel):
    _results: Sequence[dict[int, Word]] = ({},)  # For each one that is computed at once, its own indices.

    @property
    def op(self) -> Reduce:
        assert self.nest.reduction
        return self.nest.reduction

    @property
    def _outer_reduced(self) -> list[int]:
        return [axis for axis in range(len(self.nest.extents) - 1) if self.nest.reduced[axis]]

    @property
    def _prefetch_distance(self) -> int:
        """Rows that are read side by side share the cache."""
        return super()._prefetch_distance if self.nest.reduced[-1] else _AHEAD_IN_A_TILE * (len(self._results) > 1)

    def _inner_loops(self) -> Any:
        if self.nest.reduced[-1]:
            return self._reduce_inner()
        self._reduce_outer()
        return None

    def _identity(self, width: int) -> Any:
        op = self.op
        return constant(self.code, identity(op.function, op.dtype), op.dtype, width)

    def combine(self, left: Any, right: Any) -> Any:
        op = self.op
        self.code.is_watching = op.may_fault
        return op.function.formula((op.dtype,), False)(left, right)  # type: ignore[misc]

    def _accumulate(self, total: Any, evaluate: Callable[[int], Any]) -> Any:
        """The caller answers for the faults of the result, which it passes on."""
        op, term = self.op, self.nest.terms[self.nest.result]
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
        return self._unwatched(total)

    def _unwatched(self, total: Any) -> Any:
        for part in parts(total):
            self.code.unchecked.pop(part.name, None)
        return total

    def _total_so_far(self) -> Any:
        is_resumed = Vector(self.code, BOOL, 1, self.code.compare("ne", self.bindings.size(self.nest.resumes), 0))
        return select(is_resumed, memory.load(self.code, self._target(0)[0], self.op.dtype), self._identity(1))

    def _halve(self, total: Any, width: int) -> Any:
        while (count := parts(total)[0].width) > width:
            halves = (
                each_part(lambda part, lanes=lanes: part.shuffle(list(lanes)), total)
                for lanes in (range(count // 2), range(count // 2, count))
            )
            total = self.combine(*halves)
        return total

    def _reduce_inner(self) -> Any:
        code, nest, op = self.code, self.nest, self.op
        wide = self.width * (2 if self._is_strided else _ACCUMULATORS)
        length = nest.extents[-1]
        narrow = self.width
        if isinstance(length, int) and length < 2 * wide:
            wide = narrow = self._fitted(narrow, length)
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
            if settled:
                code.leave_if(is_settled(nest, gather()), settled)

        clear()
        settled = code.label() if nest.can_settle_early and sizes.interval(length)[1] > 2 * block else None
        with self._loops(self._outer_reduced):
            self._blocks(block if pairwise or settled else None, run)
        if settled:
            code.jump(settled)
            code.start(settled)
        total = pairwise.finish(gather()) if pairwise else gather()
        if nest.resumes != 0:
            total = self._unwatched(self.combine(self._total_so_far(), total))
        code.is_watching = op.may_fault
        each_part(code.suspect, total)
        self._note_faults()
        if nest.target:
            memory.store(code, self._target(0)[0], total)
        return total

    @contextmanager
    def _outer_loops(self, kept: list[int]) -> Iterator[None]:
        """Several results that read the same vectors are computed at once, in registers."""
        code, axis = self.code, self.nest.tiled_axis
        if axis is None or self._is_strided:
            with self._loops(kept):
                yield
            return
        (start, stop), extent = self._ranges[axis], self.nest.extents[axis]
        count = max(_MOST_OPERATIONS // len(self.nest.operations), 2)
        count = min(count, _MOST_RESULTS, max(extent, 1) if isinstance(extent, int) else count)
        with self._loops([each for each in kept if each != axis]), code.loop(start, stop, count) as first:
            # Past the end the last one is repeated, and stores the same numbers again.
            last = code.add(stop, -1)
            self._results = [{axis: code.extreme("min", code.add(first, each), last)} for each in range(count)]
            yield

    def _each_result(self, position: Word, group: Group) -> Iterator[Callable[[int], Any]]:
        for indices in self._results:
            for axis, index in indices.items():
                self._indices[axis] = index
            self._evaluators = {}
            yield self._evaluator(position, group)

    def _stored(self, position: Word, group: Group) -> list[Any]:
        places = (self._target(position) for _ in self._each_result(position, group))
        return [memory.load(self.code, pointer, self.op.dtype, stride, group) for pointer, stride in places]

    def _store(self, position: Word, group: Group, values: list[Any]) -> None:
        for value, _ in zip(values, self._each_result(position, group), strict=True):
            pointer, stride = self._target(position)
            memory.store(self.code, pointer, value, stride, group)

    def _reduce_outer(self) -> None:
        """Rows are added to the result in order, as NumPy does, a few at a time while a vector stays in registers."""
        code, nest, op, count = self.code, self.nest, self.op, len(self._results)
        *slow, rows = self._outer_reduced
        has_calls = any(map(nest.is_library_loop, nest.terms))
        short = isinstance(nest.extents[-1], int) and nest.extents[-1] <= _ACCUMULATORS * self.width
        batch = 1 if has_calls else 256 if short else _ROWS_AT_ONCE * min(count, 2)
        is_one_batch = short and batch > 1 and sizes.interval(nest.extents[rows])[1] <= batch
        is_blocked = batch > 1 and op.alias != "reduce"  # BLAS keeps several partial sums of a product.
        width = self.width * (1 if self._is_strided or has_calls else _ACCUMULATORS if short and count == 1 else 2)

        def clear(position: Word, group: Group, _: object) -> None:
            self._store(position, group, [self._identity(group.width)] * count)

        def consume(position: Word, group: Group, _: object) -> None:
            totals = [Variable(code, op.dtype, group.width) for _ in range(count)]
            starts = [self._identity(group.width)] * count if is_blocked else self._stored(position, group)
            for total, start in zip(totals, starts, strict=True):
                total.set(start)
            with self._loops(slow if is_one_batch else []), ExitStack() as stack:
                if batch > 1:
                    self._indices[rows] = stack.enter_context(code.loop(first_row, last_row))
                for total, evaluate in zip(totals, self._each_result(position, group), strict=True):
                    total.set(self._accumulate(total.get(), evaluate))
                self._note_faults()
            sums = [total.get() for total in totals]
            if is_blocked:
                pairs = zip(self._stored(position, group), sums, strict=True)
                sums = [self._unwatched(self.combine(*pair)) for pair in pairs]
            code.is_watching = op.may_fault
            self._store(position, group, [each_part(code.suspect, each) for each in sums])

        with code.when(code.compare("eq", self.bindings.size(nest.resumes), 0)):
            self._steps(*self._ranges[-1], self.width, clear)
        with self._loops([] if is_one_batch else slow), code.loop(*self._ranges[rows], batch) as first_row:
            self._indices[rows] = first_row
            last_row = code.extreme("min", code.add(first_row, batch), self._ranges[rows][1])
            self._blocks(None, lambda start, stop: self._steps(start, stop, width, consume, self.width))
