"""Calls the inner loops of NumPy's ufuncs, with no Python in between."""

from __future__ import annotations

from collections.abc import Sequence

from sot.backends.llvm.text import Code, Word


def words(code: Code, typed_values: Sequence[str]) -> str:
    """An array on the stack."""
    array = code.slot(f"[{max(len(typed_values), 1)} x i64]")
    for index, value in enumerate(typed_values):
        code.store(value, array, 8 * index)
    return array


def call_inner_loop(
    code: Code, loop: tuple[int, int], pointers: Sequence[str], extents: Sequence[Word], strides: Sequence[Word]
) -> None:
    arrays = (
        [f"ptr {each}" for each in pointers],
        [f"i64 {each}" for each in extents],
        [f"i64 {each}" for each in strides],
    )
    addresses = [*map(code.module.address, loop), *(words(code, array) for array in arrays)]
    code.call("void", "sot_inner_loop", *(f"ptr {address}" for address in addresses))
