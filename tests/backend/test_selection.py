"""Indexing by integer arrays and masks."""

import numpy as np
import pytest
from harness import check, check_calls, clone, ramp
from hypothesis import given
from hypothesis import strategies as st

import sot
from sot.ir.graph import nodes

DTYPES = [bool, np.int8, np.int64, np.float32, np.float64, np.complex128]


def ops_of(function, *args):
    return [
        str(node.op).partition("[")[0]
        for graph in sot.explain(function, *clone(args)).graphs
        for node in nodes(graph.body)
    ]


def check_native(function, *args, **options):
    check(function, *args, **options)
    assert "call" not in ops_of(function, *args)


def indices(count, size):
    return np.random.default_rng(count).integers(-size, size, count)


@pytest.mark.parametrize("count", [0, 3, 37, 300_000])
@pytest.mark.parametrize("dtype", DTYPES)
def test_gather_and_scatter_with_duplicates_and_negative_indices(dtype, count):
    def function(a, index, values):
        picked = a[index]
        a[index] = values
        return picked, a[index[::2]] * values[::2]

    check_native(function, ramp(50, dtype=dtype), indices(count, 50), ramp(count, dtype=dtype))


FORMS = [
    "i", "i, j", "i, :", ":, i", "i, 1", "1, :, i", "i[:, None], j", "..., i", "i, :, j", "i, None", ":, i, j",
    "[0, 2, -1]", "1:, i, ::2", "m", "m, 1", ":, n", "m, :", "i, ..., 0", "full", "None, i",
]  # fmt: skip


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_index(form):
    namespace = {}
    exec(
        f"def function(a, b, c, i, j, m, n, full):\n"
        f"    picked = a[{form}]\n"
        f"    b[{form}] = picked * 2\n"
        f"    c[{form}] = 7\n"
        f"    c[{form}] += 1\n"
        f"    return picked",
        namespace,
    )
    calls = []
    for shape in [(4, 5, 9), (6, 7, 20)]:
        a = ramp(*shape)
        calls.append((a, a + 1, a + 2, indices(3, 4), indices(4, 4)[:3], a[:, 0, 0] > 0, a[0, :, 0] > 0, a > 2))
    check_calls(namespace["function"], calls)
    assert "call" not in ops_of(namespace["function"], *calls[0])


@pytest.mark.parametrize("bad", [50, -51, 2**40])
def test_an_index_out_of_range_writes_nothing(bad):
    def read(a, index, out):
        out[:] = a[index] + 1

    def write(a, index, out):
        a[index] = out

    def accumulate(a, index, out):
        np.add.at(a, index, out)

    index = indices(37, 50)
    wrong = index.copy()
    wrong[30] = bad
    for function in (read, write, accumulate):
        check_calls(function, [(ramp(50), each, ramp(37)) for each in (index, wrong)])


def test_operands_that_overlap_the_target():
    def function(a, b, order):
        a[:] = b[order]
        a[order] = b
        a[a > 3] = b[b > 3][::-1]
        np.add.at(a, order, b)
        a[a % 20] = 1

    shared = ramp(20, dtype=int)
    order = np.random.default_rng(0).permutation(20)
    check_calls(function, [(shared, shared.copy(), order), (shared, shared, order)])


@given(st.integers(0, 90), st.sampled_from(DTYPES), st.sampled_from([1, -1, 3]), st.integers(-9, 15))
def test_masks_pack_and_spread_in_order(size, dtype, step, limit):
    def function(a, key, limit):
        mask = key > limit
        picked = a[mask]
        a[mask] = picked[::-1]
        return picked, len(picked)

    check_native(function, ramp(3 * size, dtype=dtype)[::step][:size], ramp(size), float(limit))


def update(a, b):
    mask = a > 0
    a[mask] = np.sqrt(a[mask]) / b[mask] + 1.0


def update_in_place(a, b):
    a[b != 0] /= b[b != 0]


def select_then_reduce(a, b):
    return (1.0 / b[b != 0]).sum(), a[a > 0].mean(), a[a < 0].max()


@pytest.mark.parametrize("shape", [(37,), (20, 30), (400_000,)])
@pytest.mark.parametrize("function", [update, update_in_place, select_then_reduce])
def test_masked_arithmetic_needs_no_packing_and_only_selected_elements_warn(function, shape):
    check(function, ramp(*shape), ramp(*shape) + 2, ulps=64)
    assert not {"compress", "expand", "call"} & set(ops_of(function, ramp(*shape), ramp(*shape) + 2))


def test_an_empty_selection_or_a_wrong_mask_behaves_as_in_numpy():
    check_calls(select_then_reduce, [(ramp(9), ramp(9)), (np.zeros(9), ramp(9))], ulps=64)
    check_calls(update, [(ramp(9), ramp(9)), (ramp(9), ramp(8))], native=False, breaks=None)


def test_a_gathered_operand_warns_by_its_op():
    check(lambda a, index: np.log(a[index]).sum() / a[index], ramp(50), indices(37, 50), ulps=64)


def test_an_update_of_a_new_array_fuses_unless_it_is_shared():
    def private(x):
        y = x * 2.0
        y += 1.0
        y *= x
        return y

    def shared(x):
        y = x * 2.0
        tail, box = y[1:], [y]
        y += 1.0
        return y, tail, box

    check(private, ramp(9))
    check(shared, ramp(9))
    assert "assign" not in ops_of(private, ramp(9))
