import operator

import numpy as np
import pytest
from harness import check_calls, ramp
from programs import SUMS, check_lines, library_calls, program

from sot.ops.purity import behaviour_of
from sot.ops.spelling import NAMESPACE

CALLS = [(ramp(n, n) + 30 * np.eye(n), np.arange(n)[::-1] // 2) for n in (4, 6, 5)]


@pytest.mark.parametrize(
    "line",
    [
        "a[b] + 1, a[b, b], a[:, b] * 2, a[a > 0] * 2, a[[0, 2]], a[b[0], b], a[b > 0].sum(0)",
        "np.linalg.solve(a, b) + 1, np.linalg.inv(a) @ a, np.linalg.det(a), np.linalg.eigh(a + a.T)[0]",
        "np.linalg.qr(a).R * 2, np.linalg.svd(a)[1], np.linalg.slogdet(a), np.fft.fft(a).real",
        "np.concatenate([a, a + 1]) * 2, np.stack((b, b), 1), np.hstack([b, 1.5]), np.split(a, [1])",
        "np.sort(a, 0) - a, a.argsort(kind='stable'), a.argmax(), np.cumsum(b) + b, np.roll(a, 1, 0) - a, np.diff(a)",
        "np.nonzero(b), np.where(b)[0] + 1, np.unique(b, return_counts=True), np.bincount(b), np.repeat(b, b)",
        "np.eye(len(a)) + a, np.linspace(0, a[0, 0], len(b)) * b, np.einsum('ij,j', a, b), np.diag(a), np.tril(a)",
        "np.divmod(a, 3), np.modf(a), b.tolist(), np.allclose(a, a), np.array_equal(a, b), np.round(a / 7, 2)",
        "np.random.rand(len(a)) + b, np.random.normal(a), np.random.randint(0, 5), np.random.permutation(b)",
    ],
)
def test_pure_calls_stay_in_the_graph(line):
    check_lines([line], *CALLS, ulps=SUMS)


@pytest.mark.parametrize(
    "write",
    [
        "a[b] = 0",
        "a[a > 3] *= 2",
        "a[b, b] += 1",
        "a.sort()",
        "a.T.partition(1)",
        "a.put(b, 7)",
        "np.put(a, b, 7)",
        "np.copyto(a, b)",
        "np.copyto(src=b, dst=a)",
        "np.putmask(a, a > 0, 1)",
        "np.place(a, a > 0, [1])",
        "np.fill_diagonal(a, 0)",
        "np.put_along_axis(a, b[None], 0, 0)",
        "np.add.at(a, b, 1)",
        "np.add.accumulate(a, 0, None, a)",
        "np.add.reduce(a, 0, None, a[0])",
        "np.add.reduceat(a * 2, b, 0, None, a)",
        "np.add.outer(b, b, out=a)",
        "np.modf(a / 4, None, a)",
        "np.add(a, 1, a, where=a > 0)",
        "np.cumsum(a, 0, None, a)",
        "a.cumsum(0, None, a)",
        "a.clip(0, 1, a)",
        "np.clip(a, 0, 1, a)",
        "(a / 3).round(1, a)",
        "(a * 2).take(b, 0, a)",
        "(-a).conj(a)",
        "(-a).conjugate(a)",
        "(a * 2).dot(a * 3, a)",
        "a.max(0, a[0])",
        "a.mean(0, None, a[0])",
        "np.concatenate([b, b[:0]], 0, a[0])",
        "np.outer(b, b, a)",
        "np.einsum('i,j', b, b, out=a)",
        "np.nan_to_num(a, False)",
        "np.median(a, None, None, True)",
        "np.percentile(a, 50, overwrite_input=True)",
        "np.random.shuffle(a)",
        "operator.imul(a, [b])",
        "operator.setitem(a, b, 1)",
        "np.array(a, copy=False)[0] = 9",
        "np.array(a, copy=None, ndmin=3)[0] = 9",
        "np.asarray(a, order='C')[0] = 9",
        "np.moveaxis(a, 0, 1)[0] = 9",
        "np.einsum('ii->i', a)[:] = 9",
        "np.split(a, [2])[0][:] = 9",
        "np.atleast_3d(a)[0] = 9",
        "np.ndarray(2, float, a)[0] = 9",
        "np.meshgrid(a[0], a[1], copy=False, sparse=True)[0][:] = 9",
        "a.conj()[0] = 9",
        "a.T.ravel('K')[0] = 9",
        "np.float64(a)[0] = 9",
    ],
)
def test_writes_are_ordered_with_reads(write):
    lines = [f"before = a * 2; {write}; after = a * 2", "before + 1, after"]
    check_calls(program(*lines), CALLS[:2], ulps=SUMS, breaks=None)


def test_common_functions_need_no_library_call():
    lines = [
        "a.sum(0), a.max(), a.any(1), a.mean(), a.var(0), a.std(), np.linalg.norm(a), np.clip(a, 0, 1), a.astype(int)",
        "a @ a, a @ b, np.dot(b, b), np.outer(b, b), np.where(a > 0, a, b), np.arange(len(b)), np.array([b[0], 1])",
        "a[1:, ::-1], a.T, a.reshape(-1), a.copy(), np.zeros_like(a), np.full(3, b[0]), a ** 2, a[0, 0] ** 1.5",
        "a[0] = b; a[1:] += 1; a[0, 0] = 2; np.add(a, b, out=a)",
    ]
    assert not library_calls(lines, *CALLS[0])


def test_results_that_are_the_argument():
    lines = "np.asarray(a, order='C') is a, np.require(a), a.conj(), np.add(a, 1, a, where=True), np.real_if_close(a)"
    check_lines([lines], *CALLS, breaks=None)


def test_calls_that_numpy_rejects():
    lines = """
        np.ndarray.sum([1, c])
        np.ndarray.copy(c)
        np.generic.sum(a)
        a.clip(a_min=0, a_max=1)
        a.swapaxes(axis1=0, axis2=1)
        a.fill(value=1)
        np.float64(value=c)
        complex(c, None)
        operator.iadd(a, 1, function=2)
        np.array(a, order=c)
        a.sum(dtype=c)
    """
    check_lines(lines, (*CALLS[0], 2), (*CALLS[1], 3))


def test_large_arguments():
    lines = """
        np.concatenate([a, a[:7]]) + 1, np.diff(a, axis=0) * 2, np.tile(a[0], 2), np.sort(a, None), a[b] - 1
        np.pad(a, 1)[1:], np.take(a, [100], 0), np.repeat(a, 2, 1) + 1, a.T.reshape(-1), np.split(a, 2), a[a > 0].sum()
        np.convolve(a[0], a[1, :14]) + 1, np.fft.rfft(a).real, np.partition(a, 50)[:, 50], np.cumsum(a.T, 0) + a.T
    """
    calls = [(ramp(rows, columns), np.arange(13)) for rows, columns in [(200, 150), (200, 150), (180, 180), (130, 131)]]
    check_lines(lines, *calls, ulps=SUMS, alone=True)


def test_generators():
    def draw(rng, a):
        before = a + 1
        rng.random(out=a)
        middle = a + 1
        rng.standard_normal(None, np.float64, a[0])
        rng.shuffle(a)
        rng.permuted(a, axis=1, out=a)
        rng.random()
        return before, middle, a + rng.normal(size=a.shape), rng.integers(5), rng.choice(a), rng.permutation(a)

    check_calls(draw, [(np.random.default_rng(n), ramp(n, 3)) for n in (2, 3, 4)])


def test_lists_that_a_call_changes():
    def shorten(a):
        items = a.tolist()
        before = len(items)
        operator.delitem(items, 0)
        return before, len(items), items

    check_calls(shorten, [(ramp(4),), (ramp(5),)], breaks=None)


def test_errors_and_changing_results():
    singular = np.zeros((4, 4)), np.array([0, 1, 9, 2])
    lines = ["np.linalg.inv(a)", "a[0] = 1; a[b] = 2", "np.random.rand(); a[b]", "np.random.normal(0, a[0, 0] - 1)"]
    check_lines(lines, CALLS[0], singular, CALLS[0], ulps=SUMS)
    rotation = np.array([[0.0, 1], [-1, 0]])
    check_lines(["np.linalg.eigvals(a) * 2"], *[(np.eye(2),), (rotation,)] * 20, ulps=4, native=False, breaks=None)


def test_functions_with_hidden_effects_are_unknown():
    scipy_linalg = pytest.importorskip("scipy.linalg")
    functions = [np.save, np.seterr, np.random.set_state, np.ndarray.resize, np.ndarray.setflags, np.ndarray.byteswap]
    functions += [np.ndarray.tofile, operator.call, operator.delitem, scipy_linalg.clarkson_woodruff_transform]
    assert [each for each in functions if behaviour_of(each)] == []


def test_scipy_may_be_imported_after_the_first_translation(monkeypatch):
    special = pytest.importorskip("scipy.special")
    monkeypatch.setitem(NAMESPACE, "scipy", None)
    check_calls(lambda x: x * special.gamma(2.5), [(ramp(5),)], ulps=4)
