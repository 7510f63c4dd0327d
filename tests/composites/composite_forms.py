"""The forms in which each composite is tested.

A form is an expression in the arrays `a` and `b`, the int `n` and the float `x`. With operands of its rank it must be
native, unless it is listed in `LEFT_TO_NUMPY`; with any operands it must do what NumPy does.
"""

from typing import NamedTuple

import numpy as np
from harness import clone

import sot
from sot.ir.graph import nodes
from sot.ops import joining

REGROUPED = 64  # ulps


class Form(NamedTuple):
    source: str
    rank: int = 2
    ulps: int = 0

    def compile(self):
        return eval(f"lambda a, b, n, x: ({self.source})", {"np": np})


def ops_of(function, *args):
    graphs = sot.explain(function, *clone(args)).graphs
    return [str(node.op).partition("[")[0] for graph in graphs for node in nodes(graph.body)]


def forms(*sources, rank=2, ulps=0):
    return [Form(source, rank, ulps) for source in sources]


FORMS = {
    np.arange: forms("np.arange(n, len(a) * 3, 2)", "np.arange(x, x + 2, 0.3), np.arange(1, 0, -0.1)"),
    np.unravel_index: forms("np.unravel_index(a.argmax(), a.shape), np.unravel_index(n % 7, (2, 2, 2))"),
    np.block: forms("np.block([[a, a * 2], [a + 1, a]])"),
    np.select: forms("np.select([a > 3, b[0] > 0], [a, x], 1.5), np.select([a > b], [b])"),
    np.fill_diagonal: forms("np.fill_diagonal(a[:3, :3], x)"),
    joining.join_rows: forms("np.r_[a, x, n, b], np.r_[1, 2], np.r_[a]", rank=1) + forms("np.r_[a, b]"),
    joining.join_columns: forms("np.c_[a, b], np.c_[n, x]", rank=1) + forms("np.c_[a, b[:, 0]]"),
    np.clip: forms("np.clip(a, 1, b)"),
    np.ndarray.clip: forms("a.clip(max=n)"),
    np.linspace: forms("np.linspace(x, n, a.size + 2)", "np.linspace(0, x * n, 7, endpoint=False)"),
    np.round: forms("np.round(a), np.round(b / 7, 2), np.round(x, 1)"),
    np.around: forms("np.around(a, decimals=-1)"),
    np.ndarray.round: forms("a.round(1), a.max().round(3)"),
    np.nan_to_num: forms("np.nan_to_num(a), np.nan_to_num(b, nan=x, posinf=n, neginf=-1.5), np.nan_to_num(x)"),
    np.average: forms(
        "np.average(a, 0), np.average(a, weights=b != 1)", "np.average(a, 1, b[0] != 1, keepdims=True)", ulps=REGROUPED
    ),
    np.polyval: forms("np.polyval([2, x, 1], a), np.polyval(b[:3], n)", rank=1),
    np.concatenate: forms(
        "np.concatenate([a, b])",
        "np.concatenate((a.T, b.T[1:], a.T), 0)",
        "np.concatenate([a, b], axis=-1, dtype=complex)",
        "np.concatenate([a, b[::2]], axis=None)",
    ),
    np.append: forms("np.append(a, x), np.append(a, b, axis=0), np.append(b, [1, n])"),
    np.stack: forms("np.stack([a, b]), np.stack((a.T, b.T), axis=-1), np.stack([x, n])"),
    np.hstack: forms("np.hstack([a, b])") + forms("np.hstack((x, a, [n, 1]))", rank=1),
    np.vstack: forms("np.vstack([a, b[0]], dtype=np.float32)"),
    np.column_stack: forms("np.column_stack([a[:, 0], b])"),
    np.dstack: forms("np.dstack([a, b]), np.dstack([a[0], b[0]])"),
    np.split: forms("np.split(a, [1, 3]), np.split(b, [n, -1, 2], axis=1)", "np.split(a[:2], 2), np.split(b, 1, -1)"),
    np.array_split: forms("np.array_split(a, 3), np.array_split(b, 7, axis=-1), np.array_split(a, (2, 50))"),
    np.roll: forms("np.roll(a, n), np.roll(b, -1, 0)", rank=1)
    + forms(
        "np.roll(a, 1), np.roll(a, np.int32(n), axis=1) + b", "np.roll(a, (n, -2), (0, 1)), np.roll(b, 50, (0, -1))"
    ),
    np.tile: forms("np.tile(a, 2), np.tile(b, (3, 1, 2))", "np.tile(a[0], (len(b), 1))"),
    np.repeat: forms("np.repeat(a, 2), np.repeat(x, len(b))", "np.repeat(a, len(b), axis=0)"),
    np.ndarray.repeat: forms("a.repeat(3, -1)"),
    np.pad: forms(
        "np.pad(a, 1), np.pad(b, ((0, 2), (len(a), 1)), constant_values=x)",
        "np.pad(a, (1, 9), 'edge')",
        "np.pad(a, 2, mode='wrap')",
        "np.pad(a, [(1, 2), (2, 0)], mode='reflect')",
    ),
    np.meshgrid: forms(
        "np.meshgrid(a, b[1:]), np.meshgrid(a, [1, n], b, indexing='ij'), np.meshgrid(a, b, sparse=True)", rank=1
    ),
    np.flipud: forms("np.flipud(a)"),
    np.fliplr: forms("np.fliplr(a)"),
    np.moveaxis: forms("np.moveaxis(a, 0, -1), np.moveaxis(b, [0, 1], [2, 0])", rank=3),
    np.eye: forms("np.eye(3), np.eye(len(a), 4, n, dtype=a.dtype)"),
    np.identity: forms("np.identity(len(a)) * x, np.identity(2, int)"),
    np.diag: forms("np.diag(a), np.diag(b, -2), np.diag([x, n], k=1)", rank=1),
    np.triu: forms("np.triu(a), np.triu(b, n)"),
    np.tril: forms("np.tril(a, k=-1)", rank=3),
    np.trace: forms("np.trace(a)", ulps=REGROUPED),
    np.ndarray.trace: forms("a.trace(dtype=complex)", ulps=REGROUPED),
    np.argmax: forms("np.argmax(a), np.argmax(b, axis=0)", "np.argmax(a, -1, keepdims=True)"),
    np.argmin: forms("np.argmin(a, 1), np.argmin(b, 0, keepdims=True)", rank=3),
    np.ndarray.argmax: forms("a.argmax(), b.argmax(0, keepdims=True)", rank=1),
    np.ndarray.argmin: forms("abs(a - x).argmin()", rank=1, ulps=4),
    np.count_nonzero: forms("np.count_nonzero(a), np.count_nonzero(a != b, axis=0, keepdims=True)"),
    np.cumsum: forms("np.cumsum(a), np.cumsum(b, axis=-1)"),
    np.cumprod: forms("np.cumprod(a, 1)"),
    np.ndarray.cumsum: forms("a.cumsum(dtype=np.float32)", rank=1),
    np.ndarray.cumprod: forms("a.cumprod()", rank=1),
    np.ufunc.accumulate: forms("np.add.accumulate(a), np.maximum.accumulate(b), np.minimum.accumulate(a)", rank=1),
    np.diff: forms("np.diff(a), np.diff(b, 2, axis=0)"),
    np.isclose: forms(
        "np.isclose(a, b), np.isclose(a, x, atol=x), np.isclose(n, b, 0.5, equal_nan=True)",
        "np.isclose(x, n), np.isclose(a.max(), 1)",
    ),
    np.allclose: forms("np.allclose(a, b), np.allclose(a, a, equal_nan=True), np.allclose(x, 2.5)"),
    np.array_equal: forms("np.array_equal(a, b), np.array_equal(a, a, True), np.array_equal(a, a[1:])"),
    np.isreal: forms("np.isreal(a), np.isreal(b * 1j)"),
    np.inner: forms("np.inner(a, b), np.inner(a, b[0])", ulps=REGROUPED),
    np.vdot: forms("np.vdot(a, b)", ulps=REGROUPED),
    np.tensordot: forms(
        "np.tensordot(a, b, ([0, 2], [0, 2])), np.tensordot(a, b.T, 1)",
        "np.tensordot(a[0], b[0]), np.tensordot(a[0], b[0, 0], axes=0)",
        rank=3,
        ulps=REGROUPED,
    ),
    np.einsum: forms(
        "np.einsum('...i,...j->...ij', a, b), np.einsum('i...,...->...i', a, b[0])",
        "np.einsum('ij,kj->ik', a, b), np.einsum('ij,kj->ki', a, b), np.einsum('ji,jk', a, b)",
        "np.einsum('ij,ij->i', a, b), np.einsum('ij->', a), np.einsum('i,j->ji', a[0], b[0])",
        "np.einsum('ij,kj,ik->kj', a, b, a[:, :1])",
        ulps=REGROUPED,
    )
    + forms("np.einsum('bij,bkj->bik', a, b), np.einsum('ijk->kj', a)", rank=3, ulps=REGROUPED),
    np.cross: forms("np.cross(a[:, :3], b[0, :3]), np.cross(a[0, :3], [1, n, 2])"),
}

LEFT_TO_NUMPY = forms(
    "np.concatenate(a), np.concatenate([a, x], axis=None)",
    "np.pad(a, 9, 'wrap'), np.pad(a, 1, 'symmetric'), np.pad(a, 1, constant_values=(1, 2))",
    "np.tile(a, 1), np.tile(a, 0), np.repeat(a, [2])",
    "np.diag(a), np.trace(a, 1), np.triu(a[0])",
    "np.cumsum(a, 0), np.diff(a, 0), np.diff(a, prepend=0)",
    "np.linspace(0, 1, 1), np.linspace(0, 9, 4, dtype=int), np.linspace(a[0], b[0], 3)",
    "np.einsum('ij->ji', a), np.einsum('...i->...', a)",
)
