"""Fusion must pay, and must never be seen."""

import numpy as np
import pytest
from harness import check, check_calls, ramp

import sot
from sot.backends.llvm import engine


def llvm_text(function, *args):
    (graph,) = sot.explain(function, *args).graphs
    return engine.lower(graph).frame.module.text()


def allocations(function, *args):
    return llvm_text(function, *args).count("call ptr @sot_allocate")


def test_an_array_that_two_slices_cover_is_not_stored():
    def divergence(u):
        flux = u * u
        return flux[1:] - flux[:-1]

    check(divergence, ramp(30, 20))
    assert allocations(divergence, ramp(30, 20)) == 1


@pytest.mark.parametrize("rows", [1, 3, 8, 13])
@pytest.mark.parametrize("columns", [5, 16, 70])
def test_several_rows_of_products_at_once(rows, columns):
    def products(a, b):
        return (a[:, :, None] * b).sum(1), np.maximum(a[:, :, None], b).min(1)

    check_calls(products, [(ramp(rows + more, 37), ramp(37, columns)) for more in (0, 9)])


def helper(x):
    return np.exp(-x * x)


def test_a_chain_across_calls_and_views_allocates_only_its_result():
    assert allocations(lambda a, b: (helper(a) * b.T + 1.0).T - 2.0, ramp(300, 300), ramp(300, 300)) == 1


def test_a_reduction_of_an_outer_product_has_no_large_temporary():
    assert allocations(lambda x: np.abs(x[:, None] - x).min(axis=1), ramp(2000)) == 1


def test_a_stencil_into_another_array_allocates_nothing():
    def stencil(a, b):
        b[1:-1] = a[:-2] + a[2:]

    assert allocations(stencil, ramp(5000), ramp(5000)) == 0


def test_costly_work_is_not_repeated_under_a_broadcast():
    assert allocations(lambda a, x: a * np.exp(x), ramp(300, 300), ramp(300)) == 2


def test_large_nests_are_vectorised_and_shared():
    text = llvm_text(lambda a: a * 2.0, ramp(1_000_000))
    assert "fmul <" in text and "@sot_spread" in text


def test_a_temporary_is_computed_before_its_operand_is_overwritten():
    def function(a, b):
        doubled = a * 2.0
        alias = a[::-1]
        alias[...] = b
        return doubled + a

    shared = ramp(40)
    check_calls(function, [(ramp(40), ramp(40) + 1), (shared, shared)])


def test_an_exit_remakes_a_temporary_that_was_never_stored():
    def function(a, out, k):
        shifted = (a + 1).T
        out[0] = 5
        try:
            out[1] = out[k]
        except IndexError:
            return shifted, shifted.base
        return shifted * 2

    ints = ramp(20, 30, dtype=int)
    check_calls(function, [(ints, np.zeros(3), np.int64(k)) for k in (2, 7, 1)])


@pytest.mark.parametrize("size", [6, 50, 700])
@pytest.mark.parametrize("shift", [0, 1, -1, 3])
def test_carried_arrays_that_turn_out_to_overlap(size, shift):
    def function(memory, other, shift, steps):
        source, target = other[4:-4, ::2], memory[4:-4, ::2]
        for _ in range(steps):
            target[...] = source * 0.5 + target
            source = memory[4 + shift : len(memory) - 4 + shift, ::2]

    check(function, ramp(size + 8, size), ramp(size + 8, size) + 1, np.int64(shift), 3)


def test_rows_of_one_matrix_need_no_copy():
    def function(a, i, j):
        a[i] += a[j] * 2.0

    assert allocations(function, ramp(4, 500), np.int64(1), np.int64(2)) == 0
    check_calls(function, [(ramp(4, 500), np.int64(i), np.int64(j)) for i, j in [(1, 2), (2, 2), (-2, 2)]])


@pytest.mark.parametrize("count", [0, 1, 9])
def test_a_recurrence_through_memory(count):
    def function(a, b, count):
        for i in range(1, count):
            a[i] = a[i - 1] * 0.5 + b[i - 1]
        for i in range(1, count):
            a[i] = a[i - 1] + 1.0
            b[i] = 7.0

    shared = ramp(count)
    check_calls(function, [(ramp(count), ramp(count), count), (shared, shared, count), (ramp(12), ramp(12), 12)])


def test_overflow_on_the_branch_not_taken_is_not_an_exit():
    def function(n, steps):
        for _ in range(steps):
            n = n // 2 if n % 2 == 0 else 3 * n + 1
        return n

    assert check(function, 2**62, 70, backends=["llvm"]).translations == 1
    check(function, 2**62 + 1, 70, breaks=None)


@pytest.mark.parametrize("dtype", "bhilBHIL")
def test_vector_division_is_exact_at_every_magnitude(dtype):
    limits, rng = np.iinfo(dtype), np.random.default_rng(0)
    a, b = (rng.integers(limits.min, limits.max, 4000, dtype, endpoint=True) for _ in range(2))
    shifts = np.repeat(np.arange(limits.bits, dtype=dtype), 4000 // limits.bits + 1)[:4000]
    check(
        lambda a, b: (a // b, a % b, a // 7, a % 7, a // 4, a % 64), a >> shifts, b >> np.maximum(shifts, shifts[::-1])
    )


@pytest.mark.parametrize("shape", [(3,), (513,), (40, 700), (1_100_000,)])
@pytest.mark.parametrize(
    "function",
    [
        lambda a: np.tanh(a),
        lambda a: np.tanh(a.T[::-1]),
        lambda a: np.tanh(a * 0.5),
        lambda a: np.tanh(np.tanh(a)),
        lambda a: np.arctan2(a, 2.0),
        lambda a: np.arctan2(a[..., :1], a),
        lambda a: np.log(a - a.min()),
    ],
)
def test_an_inner_loop_of_numpy_fills_a_new_array(function, shape):
    check(function, ramp(*shape), ulps=4)


def test_assignment_that_reads_a_row_and_a_column_of_its_target():
    def relax(paths):
        for k in range(len(paths)):
            paths[:] = np.minimum(paths, paths[:, k, None] + paths[k] - 1)
            paths -= paths[0, ::-1]

    check(relax, ramp(9, 9, dtype=np.int32))
    check(relax, ramp(40, 40).T)
