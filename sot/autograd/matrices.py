"""Jacobians and Hessians whose rows are computed when they are indexed. The executor inlines this module."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from sot.autograd.api import Function, flattened, of_one_argument
from sot.autograd.calling import Request, bind, derive, is_traced, request


def _flat_result(fn: Function, is_batched: bool, xs: Any) -> Any:
    return flattened(fn(xs), is_batched)


def _total_gradient(wanted: Request, fn: Function, xs: Any) -> Any:
    return derive(wanted, "reverse", fn, (xs,), {}, None)[1]


def _measure(wanted: Request, fn: Function, xs: Any, is_batched: bool) -> Any:
    """A copy of the arguments, and the batch size, rows and columns of the Jacobian."""
    output, copied = derive(wanted, "value", fn, (xs,), {}, None)
    results, arguments = flattened(output, is_batched), flattened(copied, is_batched)
    if len(results) != len(arguments):
        raise ValueError(f"a batch of {len(arguments)} arguments gives {len(results)} results")
    return copied, (*results.shape, arguments.shape[1])


def _compute_rows(wanted: Request, fn: Function, xs: Any, is_batched: bool, sizes: Any, rows: Any) -> Any:
    flat_fn = functools.partial(_flat_result, fn, is_batched)
    block = np.empty((sizes[0], len(rows), sizes[2]), flattened(xs, is_batched).dtype)
    for place in range(len(rows)):
        seed = np.zeros(sizes[:2])
        seed[:, rows[place]] = 1
        block[:, place] = flattened(derive(wanted, "reverse", flat_fn, (xs,), {}, seed)[1], is_batched)
    return block


class Jacobian:
    """The matrix of `fn`'s derivatives at `xs`, with a row for each element of the result.

    Arguments and results are flattened and joined. With `is_batched` their first axis runs over independent items,
    and the shape is `(items, rows, columns)`.
    """

    def __init__(self, fn: Function, xs: Any, is_batched: bool = False, *, backend: str = "llvm") -> None:
        self._wanted, self._is_batched = request(0, False, None, backend, True), bool(is_batched)
        self._fn = of_one_argument(fn, xs) if callable(fn) else fn
        self._xs, self._sizes = bind(_measure, self._wanted, self._fn)(xs, self._is_batched)
        self._known: dict[int, Any] = {}

    @property
    def shape(self) -> tuple[int, ...]:
        return self._sizes if self._is_batched else self._sizes[1:]  # type: ignore[no-any-return]

    def __len__(self) -> int:
        return self.shape[0]

    def _compute(self, rows: Any) -> Any:
        return bind(_compute_rows, self._wanted, self._fn)(self._xs, self._is_batched, self._sizes, rows)

    def _rows(self, rows: Any) -> Any:
        if is_traced() or not len(rows):
            return self._compute(rows)
        if missing := [row for row in dict.fromkeys(rows.tolist()) if row not in self._known]:
            self._known.update(zip(missing, self._compute(np.array(missing)).swapaxes(0, 1), strict=True))
        return np.stack([self._known[row] for row in rows.tolist()], axis=1)

    def __getitem__(self, index: Any) -> Any:
        given = index if type(index) is tuple else (index,)
        items = []
        for item in given:
            if item is None:
                raise IndexError("a Jacobian cannot be given a new axis; index it first")
            for _ in range(len(self.shape) + 1 - len(given) if item is Ellipsis else 1):
                items.append(slice(None) if item is Ellipsis else item)
        axis = 1 if self._is_batched else 0
        item = items[axis] if len(items) > axis else slice(None)
        rows = np.arange(self._sizes[1])[item]
        block = self._rows(np.array(rows).reshape(-1))
        own = slice(None) if type(item) is slice else np.arange(rows.size).reshape(rows.shape) if rows.ndim else 0
        return (block if self._is_batched else block[0])[(*items[:axis], own, *items[axis + 1 :])]

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.asarray(self[:], dtype)


class Hessian(Jacobian):
    """The matrix of `fn`'s second derivatives at `xs`. Its result is one number, or one for each item of a batch."""

    def __init__(self, fn: Function, xs: Any, is_batched: bool = False, *, backend: str = "llvm") -> None:
        super().__init__(fn, xs, is_batched, backend=backend)
        items, results, columns = self._sizes
        if results != 1:
            raise RuntimeError(f"a Hessian needs a function with one result, and this one has {results}")
        self._fn, self._sizes = functools.partial(_total_gradient, self._wanted, self._fn), (items, columns, columns)
