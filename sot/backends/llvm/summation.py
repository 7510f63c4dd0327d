"""Adds up the sums of blocks pairwise, so that the error grows with the logarithm of the length."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sot.backends.llvm import memory
from sot.backends.llvm.lanes import Machine, Variable
from sot.backends.llvm.text import Word
from sot.ir.types import DType


class PairwiseSum:
    """A stack of partial sums that carries like a binary counter: one entry for each set bit of the count."""

    def __init__(self, code: Machine, dtype: DType) -> None:
        self._code, self._dtype = code, dtype
        self._stack = code.slot(f"[{64 * dtype.itemsize} x i8]", align=16)
        self._count, self._filled = code.slot("i64"), code.slot("i64")
        self._total = Variable(code, dtype)
        for slot in (self._count, self._filled):
            code.store("i64 0", slot)

    @contextmanager
    def when_full(self, added: Word, block: int) -> Iterator[None]:
        code = self._code
        filled = code.add(code.load("i64", self._filled), added)
        code.store(f"i64 {filled}", self._filled)
        with code.when(code.compare("sge", filled, block)):
            code.store("i64 0", self._filled)
            yield

    def _absorb(self, value: Any, keep_count: str | None) -> str:
        """Adds the top of the stack to `value`, down to the height that `keep_count` leaves room for."""
        code = self._code
        code.is_watching = False
        height = code.call("i64", "llvm.ctpop.i64", f"i64 {code.load('i64', self._count)}")
        bottom = code.add(code.call("i64", "llvm.ctpop.i64", f"i64 {keep_count}"), -1) if keep_count else 0
        self._total.set(value)
        with code.loop(0, code.subtract(height, bottom)) as depth:
            place = code.multiply(code.subtract(code.add(height, -1), depth), self._dtype.itemsize)
            self._total.set(memory.load(code, code.offset(self._stack, place), self._dtype) + self._total.get())
        return code.offset(self._stack, code.multiply(bottom, self._dtype.itemsize))

    def push(self, value: Any) -> None:
        code = self._code
        count = str(code.add(code.load("i64", self._count), 1))
        place = self._absorb(value, count)
        memory.store(code, place, self._total.get())
        code.store(f"i64 {count}", self._count)

    def finish(self, value: Any) -> Any:
        self._absorb(value, None)
        return self._total.get()
