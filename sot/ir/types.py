"""The types of graph values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from sot.ir.sizes import Size, estimate, product

DType: TypeAlias = np.dtype[Any]

# By type code, because `long` and `long long` are equal as dtypes and yet have different scalar types.
DTYPES: dict[str, DType] = {code: np.dtype(code) for code in "?bhilqBHILQfdFD"}


def is_supported(dtype: DType) -> bool:
    return dtype.char in DTYPES and dtype.isnative and dtype.metadata is None


@dataclass(frozen=True, slots=True)
class ScalarType:
    cls: type  # bool, int, float, complex or a NumPy scalar type

    @property
    def dtype(self) -> DType:
        return np.dtype(self.cls)

    @property
    def is_python(self) -> bool:
        return not issubclass(self.cls, np.generic)

    def __str__(self) -> str:
        return self.cls.__name__ if self.is_python else f"np.{self.cls.__name__}"


BOOL, INT, FLOAT, COMPLEX = (ScalarType(cls) for cls in (bool, int, float, complex))
SCALAR_TYPES: dict[type, ScalarType] = {
    cls: ScalarType(cls) for cls in list[type]((bool, int, float, complex, *(each.type for each in DTYPES.values())))
}


@dataclass(frozen=True, slots=True)
class ArrayType:
    """Strides are in bytes. Their estimates are in the true order, which decides the layout of results."""

    dtype: DType
    shape: tuple[Size, ...]
    strides: tuple[Size, ...]
    writeable: bool = True

    @staticmethod
    def dense(dtype: DType, shape: Sequence[Size], order: Sequence[int] | None = None) -> ArrayType:
        """`order` lists the axes from the outermost in memory to the innermost; C order by default."""
        strides: list[Size] = [0] * len(shape)
        stride: Size = dtype.itemsize
        for axis in reversed(range(len(shape)) if order is None else order):
            strides[axis] = stride
            stride = stride * shape[axis]
        return ArrayType(dtype, tuple(shape), tuple(strides))

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return product(self.shape)

    @property
    def order(self) -> tuple[int, ...]:
        return tuple(sorted(range(self.rank), key=lambda axis: -abs(estimate(self.strides[axis]))))

    def is_dense(self, order: Sequence[int] | None = None) -> bool:
        expected = ArrayType.dense(self.dtype, self.shape, order).strides
        return all(size == 1 or a == b for size, a, b in zip(self.shape, self.strides, expected, strict=True))


@dataclass(frozen=True, slots=True)
class ObjectType:
    """A reference that native code only passes on: a list that grows, or a library call's result."""

    cls: type = object

    def __str__(self) -> str:
        return self.cls.__name__


Type: TypeAlias = ScalarType | ArrayType | ObjectType
