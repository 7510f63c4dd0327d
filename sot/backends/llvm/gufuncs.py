"""Emits matrix products and factorisations: calls of NumPy's loops, or inline code for tiny matrices."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np

from sot.backends.llvm import launch, memory
from sot.backends.llvm.frame import Frame
from sot.backends.llvm.text import COLD, Word
from sot.backends.llvm.ufunc_loops import call_inner_loop
from sot.ir import sizes
from sot.ir.graph import Fault, Node, is_array
from sot.ir.sizes import Size
from sot.ir.types import ArrayType
from sot.ops import small_matrices
from sot.ops.elementwise import find_inner_loop
from sot.ops.linalg import Factorise
from sot.ops.primitives import array_operand, dtype_of


class _Stack(NamedTuple):
    """Matrices, vectors or numbers in memory, `gap` bytes apart."""

    address: str
    gap: Size
    shape: tuple[Size, ...]
    strides: tuple[Size, ...]


class _Call:
    def __init__(self, frame: Frame, node: Node, gufunc: np.ufunc) -> None:
        self.frame, self.code, self.node = frame, frame.code, node
        assert node.result and gufunc.signature
        self.dtype = dtype_of(node.result)
        self.names = [re.findall(r"\w+", core) for core in re.findall(r"\((.*?)\)", gufunc.signature)]
        self.loop = find_inner_loop(gufunc, f"{self.dtype.char * gufunc.nin}->{self.dtype.char}")
        places = [
            (frame.reference(each).address, each.array)
            for each in (array_operand(node, index) for index in range(gufunc.nin))
        ]
        if is_array(node.result):
            launch.allocate_result(frame, node)
            places.append((frame.reference(node.result).address, node.result.array))
        else:
            places.append((self.code.slot("[2 x i64]"), ArrayType.dense(self.dtype, ())))
        is_batched = places[0][1].rank > len(self.names[0])
        self.count = places[-1][1].shape[0] if is_batched else 1
        self.stacks = [
            _Stack(address, kind.strides[0] if is_batched else 0, kind.shape[is_batched:], kind.strides[is_batched:])
            for address, kind in places
        ]
        self.sizes = {
            name: size
            for names, stack in zip(self.names, self.stacks, strict=True)
            for name, size in zip(names, stack.shape, strict=True)
        }

    def _address(self, stack: _Stack, index: Word) -> str:
        return self.code.offset(stack.address, self.code.multiply(index, self.frame.size(stack.gap)))

    def through_numpy(self, first: Word, count: Word) -> None:
        frame, code, node = self.frame, self.code, self.node
        strides = [
            *(stack.gap for stack in self.stacks),
            *(stride for stack in self.stacks for stride in stack.strides),
        ]
        extents = [count, *map(frame.size, self.sizes.values())]
        code.call("i64", "sot_take_faults")
        assert self.loop
        call_inner_loop(
            code,
            self.loop,
            [self._address(stack, first) for stack in self.stacks],
            extents,
            [*map(frame.size, strides)],
        )
        if node.op.is_check:
            failed = code.value(f"and i64 {code.call('i64', 'sot_take_faults')}, {Fault.INVALID.value}")
            frame.exit_if(code.compare("ne", failed, 0), node)
        else:
            frame.watch(node)
            frame.check_faults(read_flags=True)

    def _element_addresses(self, stack: _Stack, index: Word) -> list[list[str]]:
        first = self._address(stack, index)
        (rows, columns), (down, across) = ((*each, 1, 1)[:2] for each in (stack.shape, stack.strides))
        return [
            [
                self.code.offset(first, self.frame.size(row * down + column * across))
                for column in range(sizes.estimate(columns))
            ]
            for row in range(sizes.estimate(rows))
        ]

    def inline(self, op: Factorise, index: Word) -> None:
        code = self.code
        *operands, result = (self._element_addresses(stack, index) for stack in self.stacks)
        values, is_trustworthy = op.small(
            *([[memory.load(code, each, self.dtype) for each in row] for row in matrix] for matrix in operands)
        )
        for addresses, row in zip(result, values, strict=True):
            for address, value in zip(addresses, row, strict=True):
                memory.store(code, address, value)
        with code.when((~is_trustworthy).name, COLD), self.frame.scope():  # type: ignore[attr-defined]
            self.through_numpy(index, 1)


def run_gufunc(frame: Frame, node: Node) -> None:
    frame.check_faults()
    code, op = frame.code, node.op
    call = _Call(frame, node, op.gufunc if isinstance(op, Factorise) else np.matmul)
    extents = list(call.sizes.values())
    work = frame.size(sizes.product([*extents, *extents[:1] * (3 - len(extents))]) * call.count // 16 + 100)
    frame.begin_long_work(work)
    is_small = call.dtype.kind == "f" and all(
        isinstance(size, int) and size <= small_matrices.LARGEST for size in extents
    )
    if isinstance(op, Factorise) and is_small:
        count = frame.size(call.count)
        with code.loop(0, count) as index, frame.scope():
            call.inline(op, index)
    else:
        call.through_numpy(0, frame.size(call.count))
    if node.result and not is_array(node.result):
        frame.numbers[node.result] = memory.load(code, call.stacks[-1].address, call.dtype)
