"""Turns the faults of a fused nest into NumPy's own warnings, by having NumPy repeat it op by op.

Once a nest has been judged a few times its verdict is reused, so a program that always warns stays fast.
"""

from __future__ import annotations

import ctypes
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from sot.backends.llvm.arguments import Layout
from sot.backends.llvm.nests import Access, Nest, Operation, Scalar, operands_of
from sot.ir.graph import Fault, Node
from sot.ops import elementwise as ew
from sot.ops.faults import caller_at

_TRIALS = 8
_WORD = np.dtype(np.int64)
_PHRASES = {
    Fault.DIVIDE: "divide by zero",
    Fault.OVER: "overflow",
    Fault.UNDER: "underflow",
    Fault.INVALID: "invalid value",
}
_NEVER_DIVIDING = (ew.ADD, ew.SUBTRACT, ew.MULTIPLY, ew.SQUARE, ew.SQRT, None)

Verdict = dict[Fault, list[tuple[str, Node]]]


def _element_at(address: int, dtype: Any) -> Any:
    return np.frombuffer((ctypes.c_char * dtype.itemsize).from_address(address), dtype)


def _warn(fault: Fault, name: str, node: Node) -> None:
    caller_at(node.location, node.muted)(warnings.warn, f"{_PHRASES[fault]} encountered in {name}", RuntimeWarning)


@dataclass
class Case:
    nest: Nest
    layout: Layout
    overwritten: set[Access]  # Reads that the nest has itself written over.
    precedents: Verdict = field(default_factory=dict)
    trials: int = 0

    def judge(self, faults: Fault, arguments: int) -> list[Callable[[], None]]:
        """Returns a call for each warning. The runtime makes them once the nest's work is sure to be kept."""
        self.trials += 1
        if self.trials <= _TRIALS or any(fault not in self.precedents for fault in faults):
            self.precedents = {key: value for key, value in self.precedents.items() if key not in faults} | self._try(
                faults, arguments
            )
        return [partial(_warn, fault, name, node) for fault in faults for name, node in self.precedents.get(fault, ())]

    def _word(self, key: Any, arguments: int) -> int:
        return key if isinstance(key, int) else int(_element_at(arguments + self.layout.offsets[key], _WORD)[0])

    def _leaf(self, term: Access | Scalar, arguments: int, earlier: list[Any]) -> Any:
        word = partial(self._word, arguments=arguments)
        if isinstance(term, Scalar):
            is_passed = term in self.layout.offsets
            return (
                _element_at(arguments + self.layout.offsets[term], term.dtype)[0]
                if is_passed
                else term.dtype.type(term.operand)
            )
        strides = [word(stride) for stride in term.strides]
        shape = [word(extent) if stride else 1 for extent, stride in zip(self.nest.extents, strides, strict=True)]
        base, start = self.layout.base_of(term) if term.root else (term.offset, 0)
        start += word(base)
        if term.root and not term.shifts:
            return as_strided(_element_at(start, term.dtype), shape, strides, writeable=False)
        offsets: Any = sum(
            index * stride for index, stride in zip(np.indices(shape, sparse=True), strides, strict=True)
        )
        offsets = start + offsets + sum(earlier[number] * word(factor) for number, factor in term.shifts)
        if not term.root:
            return offsets
        lowest = int(offsets.min())
        at_each_byte = as_strided(
            _element_at(lowest, term.dtype), [int(offsets.max()) - lowest + 1], [1], writeable=False
        )
        return at_each_byte[offsets - lowest]

    def _try(self, faults: Fault, arguments: int) -> Verdict:
        nest, verdict = self.nest, Verdict()
        values: list[Any] = []
        untried: list[Operation] = []

        def attempt(name: str, node: Node, function: Any, *operands: Any) -> Any:
            def record(phrase: str, flags: int) -> None:
                fault = next(key for key, known in _PHRASES.items() if known == phrase)
                if not fault & node.muted and all(known != (name, node) for known in verdict.get(fault, ())):
                    verdict.setdefault(fault, []).append((name, node))

            with np.errstate(all="call", call=record):
                return function(*operands)

        for term in nest.terms:
            if term in self.overwritten or any(values[index] is None for index in operands_of(term)):
                values.append(None)
                untried += [term] if isinstance(term, Operation) and term.may_fault else []
            elif not isinstance(term, Operation):
                values.append(self._leaf(term, arguments, values))
            else:
                operands = [np.atleast_1d(values[index]) for index in term.operands]
                function = (
                    term.function.function if term.function else lambda array, dtype=term.dtype: array.astype(dtype)
                )
                values.append(attempt(term.name, term.node, function, *operands))
        if (op := nest.reduction) and op.may_fault:
            terms = np.broadcast_to(values[nest.result], [self._word(extent, arguments) for extent in nest.extents])
            axes = tuple(axis for axis, is_reduced in enumerate(nest.reduced) if is_reduced)
            ufunc = op.function.function
            attempt(op.alias, nest.node, ufunc.accumulate if nest.keeps_order else ufunc.reduce, terms, axes)
            for fault in faults if nest.resumes != 0 and not untried else ():  # In adding to what came before.
                if fault is not Fault.DIVIDE and not fault & nest.node.muted:
                    verdict.setdefault(fault, [(op.alias, nest.node)])

        # What is left happened in an op whose operand is gone, most often the in-place operator itself.
        for fault in faults:
            suspects = [
                each
                for each in untried
                if not fault & each.node.muted and (fault is not Fault.DIVIDE or each.function not in _NEVER_DIVIDING)
            ]
            if fault not in verdict and suspects:
                likeliest = max(
                    suspects, key=lambda each: each.function.cost if each.function and fault is not Fault.OVER else 0
                )
                verdict[fault] = [(likeliest.name, likeliest.node)]
        return verdict


class Judge:
    def __init__(self) -> None:
        self.cases: list[Case | None] = []  # By site. Scalar code has sites too, but exits instead.

    def add(self, case: Case | None) -> int:
        self.cases.append(case)
        return len(self.cases) - 1

    def __call__(self, site: int, faults: int, arguments: int) -> list[Callable[[], None]]:
        case = self.cases[site]
        assert case
        return case.judge(Fault(faults), arguments)
