"""Lets derivative rules be written in NumPy: what is done to a `Term` is added to the graph."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from sot.autograd.emitter import Emitter, derivative_type
from sot.ir.graph import Operand, Value
from sot.ir.sizes import Size
from sot.ir.types import DTYPES, ArrayType, DType, Type
from sot.ops import dispatch
from sot.ops import elementwise as ew
from sot.ops.arguments import is_constant, shape_of
from sot.ops.lanes import Lanes
from sot.ops.primitives import dtype_of

_BOOL = DTYPES["?"]
_TESTS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal, np.isnan)


def product_or_zero(a: Any, b: Any) -> Any:
    """`a * b`, but zero if either is, even if the other is infinite or NaN."""
    return np.where((a == 0) | (b == 0), 0, a * b)[()]


def _product_or_zero(a: Lanes, b: Lanes) -> Lanes:
    return (a.equals(0) | b.equals(0)).select(a.like(0), a * b)


PRODUCT_OR_ZERO = ew.Elementwise(product_or_zero, formulas={"f": _product_or_zero}, faults="")


def _unwrapped(part: Any) -> Any:
    if isinstance(part, Term):
        return part.operand
    if isinstance(part, np.ndarray):
        return part[()]  # NumPy makes this of a scalar that is compared with a term.
    return type(part)(map(_unwrapped, part)) if type(part) in (tuple, list) else part


class Term(NDArrayOperatorsMixin):
    """Arithmetic on it is done in `dtype`. Its operand is fetched when first used, so only what is read gets saved."""

    def __init__(self, g: Emitter, dtype: DType, fetch: Callable[[], Operand]) -> None:
        self.g, self.dtype, self._fetch = g, dtype, fetch

    @cached_property
    def operand(self) -> Any:
        return self._fetch()

    def wrap(self, result: Any) -> Any:
        if isinstance(result, Value):
            return Term(self.g, self.dtype, lambda: result)
        items = getattr(result, "items", result)
        return tuple(map(self.wrap, items)) if type(items) is tuple else result

    def apply(self, function: ew.Elementwise, arguments: Sequence[Any]) -> Any:
        operands = _unwrapped(arguments)
        dtype = _BOOL if all(dtype_of(each) == _BOOL for each in operands) else self.dtype
        return self.wrap(self.g.map(function, operands, dtype, _BOOL if function.function in _TESTS else None))

    def call(self, function: Any, *args: Any, **kwargs: Any) -> Any:
        keywords = {key: _unwrapped(each) for key, each in kwargs.items()}
        return self.wrap(dispatch.call(self.g, function, _unwrapped(args), keywords))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *arguments: Any) -> Any:
        return self.call(ufunc, *arguments) if ufunc is np.matmul else self.apply(ew.lookup(ufunc), arguments)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return self.apply(ew.WHERE, args) if function is np.where else self.call(function, *args, **kwargs)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray[Any, Any]:
        raise TypeError("a term has no elements until the graph runs")

    def __getitem__(self, index: Any) -> Any:
        return self.call(operator.getitem, self, index)

    def lifted(self, number: Any) -> Any:
        """A term, even if the argument is a constant."""
        return number if isinstance(number, Term) else Term(self.g, self.dtype, lambda: number)

    def times(self, tangent: Any, partial: Any) -> Any:
        """For a partial derivative that may be infinite."""
        return self.apply(PRODUCT_OR_ZERO, [tangent, partial])

    def gather(self, *positions: Any) -> Any:
        """Indexes the first axes by positions that are in range."""
        return self.wrap(self.g.gather(self.operand, _unwrapped(positions)))

    @property
    def shape(self) -> tuple[Size, ...]:
        return shape_of(self.operand)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def mT(self) -> Any:
        return np.swapaxes(self, -1, -2)

    def reshape(self, shape: Sequence[Size]) -> Any:
        array = self.g.spread(self.operand, ArrayType.dense(dtype_of(self.operand), self.shape or (1,)))
        return self.wrap(self.g.reshaped(array, shape))


def lazy_term(g: Emitter, dtype: DType, operand: Operand, fetch: Callable[[Operand], Operand]) -> Any:
    """A constant stays a number, so that a formula can look at it."""
    return dtype.type(operand) if is_constant(operand) else Term(g, dtype, lambda: fetch(operand))


class Dual(Term):
    """An operand or the result of the node that is being linearised. Without a tangent it is constant."""

    def __init__(self, g: Emitter, kind: Type, fetch: Callable[[], Operand], tangent: Operand | None) -> None:
        own = dtype_of(Value(kind))
        super().__init__(g, own if own.kind == "f" else DTYPES["d"], fetch)
        self.kind, self.is_active = kind, tangent is not None
        self.d: Any = Term(g, self.dtype, lambda: g.zeros(kind) if tangent is None else tangent)
        self.place: tuple[Any, ...] = ()  # In the tuple that a call returned.

    @staticmethod
    def of(value: Any, tangent: Term | None) -> Dual:
        return Dual(
            value.g, derivative_type(value.operand), lambda: value.operand, None if tangent is None else tangent.operand
        )

    def stacked(self, nested: Any) -> Dual:
        """What `np.array` makes of a number, or of nested lists."""

        def parts(part: Any, is_tangent: bool) -> Any:
            if type(part) in (list, tuple):
                return [parts(each, is_tangent) for each in part]
            return (part.d if isinstance(part, Dual) else 0.0) if is_tangent else part

        value, tangent = (self.call(np.array, parts(nested, each), self.dtype) for each in (False, True))
        return Dual.of(value, tangent)

    @property
    def shape(self) -> tuple[Size, ...]:
        return self.kind.shape if isinstance(self.kind, ArrayType) else ()
