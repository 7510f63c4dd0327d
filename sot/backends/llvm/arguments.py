"""The record in which a nest's run-time quantities reach its kernel, and the judge."""

from __future__ import annotations

from typing import Any, NamedTuple

from sot.backends.llvm.nests import Access, Nest, Scalar
from sot.ir import sizes
from sot.ir.graph import Value
from sot.ir.sizes import Expr, Size

TARGET = "target"


class Base(NamedTuple):
    """A pointer that several accesses share, such as the points of a stencil."""

    root: Value
    offset: Size


class Layout:
    def __init__(self, nest: Nest) -> None:
        self.offsets: dict[Any, int] = {}  # In bytes, for each size, base and scalar, and the target.
        self.size = 0
        counted = [access.offset for access in nest.accesses if not access.root]
        strides = [
            each for access in nest.accesses for each in (*access.strides, *(factor for _, factor in access.shifts))
        ]
        for size in (*nest.extents, *counted, *strides, nest.resumes):
            if isinstance(size, Expr):
                self._add(size)
        for read in nest.reads:
            self._add(self.base_of(read)[0])
        for term in nest.terms:
            if isinstance(term, Scalar) and isinstance(term.operand, Value | Expr):
                self._add(term, 16 if term.dtype.itemsize > 8 else 8)
        if nest.target:
            self._add(TARGET)

    def _add(self, key: Any, size: int = 8) -> None:
        if key not in self.offsets:
            self.offsets[key] = self.size
            self.size += size

    @staticmethod
    def base_of(read: Access) -> tuple[Base, int]:
        assert read.root
        fixed = dict(sizes.terms(read.offset)).get((), 0)
        return Base(read.root, read.offset - fixed), fixed
