import os
import subprocess
import sys

import numpy as np
import pytest
from harness import check, ramp
from hypothesis import given
from hypothesis import strategies as st
from programs import DTYPES, SUMS, arrays, check_lines, dtypes, lengths, ordinary, program, shapes, special_values

import sot


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_reduction(dtype):
    lines = "a.sum(), a.prod(1), a.max(0), np.min(a), a.any(1), np.all(a), a.mean(0), np.var(a), a.std(1, ddof=1)"
    check_lines([lines], (ordinary(5, 19, dtype=dtype),), ulps=SUMS)


@given(st.data(), shapes(1), dtypes, st.booleans())
def test_axes_and_layouts(data, shape, dtype, keepdims):
    axes = st.integers(-len(shape), len(shape) - 1)
    axis = data.draw(st.none() | axes | st.lists(axes, unique_by=lambda each: each % len(shape)).map(tuple))
    lines = [f"np.{name}(a, {axis}, keepdims={keepdims})" for name in ("sum", "max", "any", "mean")]
    calls = [(data.draw(arrays(each, dtype)),) for each in (shape, tuple(size + 2 * (size > 1) for size in shape))]
    check_lines(lines, *calls, ulps=SUMS, native=all(shape), breaks=None)


@pytest.mark.parametrize("line", ["a.sum()", "a.max(), a.min(0)", "a.any(), a.all(1)", "a.mean(1)", "a.var()"])
def test_special_values(line):
    calls = [(np.full((3, 21), -0.0),), (np.full((3, 21), 1e308),)]
    for value in special_values(float)[:3]:
        calls += [(np.where(ramp(3, 21) == 2, value, 1.0),), (np.where(ramp(3, 21) > 2, value, -value),)]
    check_lines([line], *calls, native=False, ulps=SUMS * ("var" in line))


def test_options():
    lines = """
        a.sum(dtype=np.int8), a.sum(0, np.float32), np.prod(a[0], dtype=float), a.mean(dtype="f"), a.mean(dtype=int)
        a.sum(dtype=bool), a.sum(dtype=np.dtype("i2")), a.sum(()), a.sum(initial=3), a.max(where=a > 2, initial=0)
        np.add.reduce(a), np.bitwise_xor.reduce(a, None), np.logical_xor.reduce(a, 1), np.subtract.reduce(a)
        np.sum(a[0, 0]), a[0, 0].max(), np.sum([a[0], a[1]], 0), np.max((a[0, 0], 2.5)), np.mean(b), np.sum(a, b)
        a.var(1, ddof=b, keepdims=True), a.var(keepdims=True), np.std(a, (0, 1)), a.var(ddof=0.5), np.var(a[0, 0])
        a.sum(axis=2)
        a.sum(axis=(0, 0))
        a.sum(axis=[0])
        a.mean(axis=[0])
        a.sum(axis=True)
        a[:0].max(0)
        a.sum(1, out=a[:, 0])
    """
    check_lines(lines, (ordinary(3, 4, dtype=int), 1), ulps=SUMS)


def test_empty_reductions():
    lines = ["a.sum(), a.sum(0), a.prod(1), a.any(), a.all(0)", "a.max(1)", "a.max(0)", "a.mean(0)", "a.var(ddof=3)"]
    check_lines(lines, *[(ramp(n, 3),) for n in (2, 3, 0, 1)], alone=True, ulps=SUMS, native=False, breaks=None)


@pytest.mark.parametrize("dtype", "?bfdD")
def test_norms(dtype):
    options = ["", "2, 0", "1, 1", "None, (0, 1)", "'fro'", "np.inf, 1", "axis=-1, keepdims=True", "keepdims=True"]
    lines = [f"np.linalg.norm(a, {each})" for each in options] + ["np.linalg.norm(a[0], 1)", "np.linalg.norm(a[0, 0])"]
    check_lines([*lines, "np.linalg.norm(a, axis=[0])"], (ordinary(3, 9, dtype=dtype),), ulps=SUMS)


@pytest.mark.parametrize("dtype", "bLfd")
def test_clip(dtype):
    lines = """
        np.clip(a, 0, 1), a.clip(1, None), np.clip(a, None, 0), np.clip(a, 3, 1), np.clip(a, 0.5, 2.5), a.clip(max=2)
        np.clip(a, b, 2), np.clip(a[2], 0, 1), np.clip(2, a, b), np.clip(2.5, 0, a), np.clip(a, None, None)
        np.clip(a, -0.0, 0.0), np.clip(a, np.nan, 1), np.clip(a[:, None], a, b), np.clip(a, 0.0, None)
    """
    values = special_values(dtype)
    check_lines(lines, (values, values[::-1]))


@pytest.mark.parametrize("dtype", "fd")
@pytest.mark.parametrize("line", ["a.sum()", "a.T.sum(0)[0]", "a.sum(0)[0]", "a[::-1, ::3].sum()", "a[0] @ b"])
def test_large_sums_are_as_accurate_as_numpys(dtype, line):
    shape = (1_000_003, 2) if line == "a.sum(0)[0]" else (2, 1_000_003)
    a = (np.random.default_rng(0).random(shape) + 1).astype(dtype)
    b, function = np.full(a.shape[1], 1.1, dtype), program(line)
    (exact,), (plain,) = function(a.astype(np.longdouble), b.astype(np.longdouble)), function(a, b)
    before = sot.stats().native_runs
    (translated,) = sot.symbolic_translate(function)(a, b)
    assert sot.stats().native_runs > before
    assert abs(translated - exact) <= max(abs(plain - exact), 2 * np.spacing(plain))


def test_large_reductions():
    line = "a.sum(0), a.sum(1), a.max(), a.min(0), (a > 13).any(), (a > 0).sum(), a.T.mean(1), a[0] @ a.T, a[:, 0] @ a"
    check_lines([line], (ramp(701, 503),), (ramp(3, 150_001),), (ramp(150_001, 3),), ulps=SUMS)


def test_sums_have_the_same_bits_on_any_number_of_threads():
    script = """if True:
        import hashlib, numpy as np, sot
        a = np.random.default_rng(0).standard_normal((1201, 1003), np.float32)
        sums = sot.symbolic_translate(lambda a: (a.sum(), a.sum(0), a.sum(1), a @ a[0], a[:, 0] @ a, a[::2].var()))(a)
        assert sot.stats().native_runs
        print(hashlib.sha1(b"".join(each.tobytes() for each in sums)).hexdigest())
    """
    outputs = {
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"SOT_NUM_THREADS": count})
        for count in "13"
    }
    assert len(outputs) == 1


@given(st.data(), st.integers(1, 4), st.integers(1, 4), dtypes, dtypes)
def test_products(data, left_rank, right_rank, first, second):
    def draw(rows, inner, columns):
        left = (2, data.draw(st.sampled_from([3, 1])), rows, inner)[-left_rank:]
        right = (1, 3, inner, columns)[-right_rank:] if right_rank > 1 else (inner,)
        return data.draw(arrays(left, first)), data.draw(arrays(right, second))

    sizes = [data.draw(lengths) for _ in range(3)]
    check_lines(["a @ b", "np.dot(a, b)"], draw(*sizes), draw(*(size + (size > 1) for size in sizes)), ulps=SUMS)


@pytest.mark.parametrize("size", [3, 20])
def test_forms_of_products(size):
    lines = """
        a.dot(b), a.T @ a, a.T @ b.T, a[0] @ b[:, 0], 2 * a @ b[0], a @ b[:, :1], a[:1] @ b
        np.dot(a, 2), a @ list(b[0, :])
        np.outer(a[0], b[1]), np.outer(a[:2], b[0, 0]), np.subtract.outer(a[0], b.T), np.add.outer(1, a[0] > 0)
        np.outer(a[0, ::2], [1, 2]), np.add.outer(a.T, b[0]), np.add.outer(a.astype("f"), 2.0)
        np.matmul(a, b, out=a)
        b @= a
        np.dot(a, a, b)
        a @ b[1:]
        a @ 2
        np.matmul(a, b, out=a[1:])
    """
    check_lines(lines, (ramp(size, size), ramp(size, size).T.copy()), ulps=SUMS, breaks=None)


@pytest.mark.parametrize("size", [3, 20])
def test_products_of_special_values(size):
    calls = [(np.full((size, size), a), np.full((size, size), b)) for a, b in [(1e200, 1e200), (np.inf, 0), (-0.0, 1)]]
    check_lines(["a @ b", "a @ b[0]", "a[0] @ b[0]", "np.dot(a, b)"], *calls, alone=True, native=False)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int16, np.bool_])
def test_search_of_long_rows(dtype):
    def search(a):
        return a.argmax(), a.argmin(), a.argmax(1), np.argmin(a, axis=-1)

    table = ramp(7, 300, dtype=dtype)
    table[3, 200] = np.nan if table.dtype.kind == "f" else 100
    check(search, table)
    assert "call[" not in str(sot.explain(search, table).graphs[0])
