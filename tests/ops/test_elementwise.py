import itertools

import numpy as np
import pytest
from harness import check, ramp
from hypothesis import given
from hypothesis import strategies as st
from programs import DTYPES, arrays, broadcastable, check_lines, dtypes, library_calls, ordinary, shapes, special_values

from sot.ops import elementwise

ROWS = [row for row in elementwise.TABLE.values() if isinstance(row.function, np.ufunc)]
OPERATOR_ROWS = [row for row in ROWS if row.symbol]
UNTABLED = ["gcd", "lcm", "fmod", "heaviside", "logaddexp", "nextafter", "float_power", "spacing", "bitwise_count"]
by_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)
by_kind = pytest.mark.parametrize("dtype", list(map(np.dtype, "?blBLfdD")), ids=str)


def has_loop(ufunc, dtype):
    try:
        return ufunc.resolve_dtypes((*[dtype] * ufunc.nin, None))[-1] != np.float16
    except TypeError:
        return False


def calls_of(ufuncs, dtype, extra=""):
    return [f"np.{each.__name__}({', '.join('ab'[: each.nin])}{extra})" for each in ufuncs if has_loop(each, dtype)]


def operators_of(dtype):
    return [row.symbol.format("a", "b") for row in OPERATOR_ROWS if has_loop(row.function, dtype)]


def is_exact(row, dtype):
    if row.name in ("sin", "cos", "hypot"):
        return False
    return dtype.kind != "c" and row.formula((dtype,), False) is not None


def all_pairs(dtype):
    values = special_values(dtype)
    return np.repeat(values, len(values)), np.tile(values, len(values))


def without_mixed_zeros(a, b):
    """Which zero NumPy's fmax and fmin pick depends on the place in the array."""
    kept = (a != 0) | (b != 0) if a.dtype.kind == "f" else ...
    return a[kept], b[kept]


@by_dtype
def test_every_ufunc_on_special_values(dtype):
    a, b = all_pairs(dtype)
    rows = [row for row in ROWS if row.name not in ("power", "fmax", "fmin", "reciprocal")]
    check_lines(calls_of([row.function for row in rows if is_exact(row, dtype)], dtype), (a, b))
    check_lines(calls_of([row.function for row in rows if not is_exact(row, dtype)], dtype), (a, b), ulps=4)
    check_lines(calls_of([np.fmax, np.fmin], dtype), without_mixed_zeros(a, b))
    check_lines(calls_of([np.power, np.reciprocal], dtype), (a, b), ulps=4)


@pytest.mark.parametrize("dtype", list(map(np.dtype, "ldD")), ids=str)
def test_other_ufuncs_run_numpys_loop(dtype):
    check_lines(calls_of([getattr(np, name) for name in UNTABLED], dtype), all_pairs(dtype), ulps=4)


@pytest.mark.parametrize("dtype", list(map(np.dtype, "?lLdD")), ids=str)
def test_rows_need_no_library_call(dtype):
    rows = [row for row in ROWS if dtype.kind in "fc" or dtype.kind in row.formulas]
    assert not library_calls(calls_of([row.function for row in rows], dtype), *all_pairs(dtype))


@by_kind
def test_every_ufunc_on_scalars(dtype):
    values = ordinary(4, dtype=dtype)
    check_lines(calls_of([row.function for row in ROWS], dtype), *itertools.pairwise(values), ulps=4)


@by_kind
def test_operators_on_special_scalars(dtype):
    pairs = list(zip(*all_pairs(dtype), strict=True))
    lines = [line for line in operators_of(dtype) if dtype.kind != "i" or "**" not in line]
    check_lines(lines, *pairs[:: 1 + len(pairs) // 40], ulps=4, native=False, breaks=None)


@pytest.mark.parametrize("dtype", list(map(np.dtype, "?hfD")), ids=str)
def test_operators_in_place_and_out(dtype):
    operands = ordinary(19, dtype=dtype), ordinary(19, dtype=dtype)[::-1], np.zeros((len(ROWS), 19), complex)
    rows = [row for row in OPERATOR_ROWS if row.function.nin == 2 and has_loop(row.function, dtype)]
    symbols = [row.symbol.split()[1] for row in rows if row.function.resolve_dtypes((dtype, dtype, None))[2] == dtype]
    in_place = [
        f"t = a.copy(); t {each}= b; c[{index}] = t"
        for index, each in enumerate(symbols)
        if each[0] not in "=!" and each not in ("<", ">", "<=", ">=")
    ]
    check_lines([*operators_of(dtype), *in_place], operands, ulps=4)
    calls = calls_of([row.function for row in ROWS if row.formulas], dtype, ", out=c[{}]")
    check_lines([line.format(index) for index, line in enumerate(calls)], operands, ulps=4)


@pytest.mark.parametrize(
    ("line", "dtype", "a", "b"),
    [
        ("a / b", "d", 1, 0),
        ("a / b", "f", 0, 0),
        ("a / b", "D", 1, 0),
        ("a // b", "l", -(2**63), -1),
        ("a % b", "B", 1, 0),
        ("a * b", "f", 1e30, 1e30),
        ("a + b", "b", 127, 1),
        ("-a", "B", 1, 0),
        ("abs(a)", "i", -(2**31), 0),
        ("a - b", "d", np.inf, np.inf),
        ("a < b", "d", np.nan, 1),
        ("a ** 3", "d", 1e200, 0),
        ("1 / (a * b)", "d", 1e200, 1e200),
        ("np.sqrt(a) > b", "d", -1, 0),
        ("np.log(a)", "d", 0, 0),
        ("np.exp(a)", "f", 100, 0),
        ("np.where(a > 0, np.sqrt(a), b)", "d", -1, 0),
        ("np.maximum(a, b) + a", "d", np.nan, 0),
    ],
)
def test_warnings(line, dtype, a, b):
    left, right = np.ones((2, 21), dtype)
    left[20], right[20] = a, b
    check_lines([line], (left, right), (left[20], right[20]), ulps=4, native=False, breaks=None)


@by_kind
def test_python_scalars_are_weak(dtype):
    lines = ["a + b", "b * a", "a / b", "a < b", "a == b", "np.maximum(a, b)", "np.where(a, a, b)"]
    array = ordinary(5, dtype=dtype)
    check_lines(lines, (array, 2), (array, 3), (array, 2.5), (array[1], 3), ulps=4 * (dtype.kind == "c"))
    check_lines(["a * True", "a + 1", "2.5 * a", "a * 1j", "a > -1", "a == 300"], (array,), (array[1],), ulps=4)


@pytest.mark.parametrize("dtype", "bLf")
def test_python_scalars_out_of_range(dtype):
    array = ordinary(5, dtype=dtype)
    calls = [(array, number) for number in (1, 2, 300, -1, 2**60 + 2**36 + 1, 2**63, 2**70, 1e300)]
    lines = ["a + b", "a < b", "a / b", "np.where(a > 1, a, b)", "np.clip(a, 0, b)"]
    check_lines(lines, *calls, alone=True, native=False, breaks=None)


@pytest.mark.parametrize("dtype", "?lfdD")
def test_constant_powers(dtype):
    exponents = ["0", "1", "2", "3", "4", "5", "0.5", "-1.0", "2.0", "3.0", "np.float64(2)", "np.int8(3)", "True"]
    lines = [form.format(each) for each in exponents for form in ("a ** {}", "np.power(a, {})")]
    values = special_values(dtype)
    check_lines([*lines, "2 ** (a != 0)", "2.0 ** a"], (values,), (ordinary(1, dtype=dtype)[0],), ulps=4)


@by_dtype
def test_casts(dtype):
    targets = [each for each in DTYPES if dtype.kind != "c" or each.kind in "bc"]
    exact = [each for each in targets if dtype.kind != "f" or each.kind not in "iu"]
    check_lines([f"a.astype(np.{each})" for each in exact], (special_values(dtype),))
    values = np.abs(ordinary(19, dtype=dtype)).astype(dtype)
    check_lines([form.format(each) for each in targets for form in ("a.astype('{}')", "np.{}(a[3])")], (values,))


@pytest.mark.parametrize(
    "line", ["a.astype(np.int8)", "a.astype(np.uint64)", "np.int32(a[0])", "(a * 1j).astype(float)"]
)
def test_casts_that_numpy_must_make(line):
    calls = [(np.full(3, value),) for value in (1.5, np.nan, -1.5, 1e30, 300.0)]
    check_lines([line], *calls, native=False, breaks=None)


def test_casting_rules_of_outputs():
    lines = """
        a += b
        b += a
        a /= 2
        a += 1.5
        np.add(a, b, out=a)
        np.add(a, a, b)
        np.add(a, b, out=a, casting="unsafe")
        np.add(a, a, dtype=np.float32)
        np.add(b, b, dtype=np.int64)
        np.add(a, 1.5, dtype=np.int64)
        np.less(a, b, dtype=bool)
        np.divide(a, a, dtype=np.float32)
        np.add(a, 1, out=(b,), where=a > 2)
        np.add(1, 2, out=a)
        np.add(a[None], 1, out=a)
        np.add(1, 2.5), np.sqrt(4), np.negative(1j), np.add(2**63, 1)
    """
    check_lines(lines, (ordinary(5, dtype=int), ordinary(5)))


@given(st.data(), dtypes, dtypes, shapes())
def test_broadcasting_layouts_and_promotion(data, first, second, shape):
    def draw(shape):
        return data.draw(arrays(shape, first)), data.draw(arrays(data.draw(broadcastable(shape)), second))

    other = tuple(size + (size > 1) for size in shape)
    check_lines(["a + b", "b * a", "a != b", "np.where(a, b, a)"], draw(shape), draw(other), ulps=4)


def test_sizes_that_become_one_or_stop_matching():
    pairs = [(4, 4), (5, 5), (5, 1), (1, 6), (0, 1), (3, 4), (7, 7)]
    check_lines(["a + b", "a += b", "a[:] = b"], *[(ramp(n), ramp(m)) for n, m in pairs])


def test_sizes_that_depend_on_data():
    calls = [(ramp(6), np.array(ends)) for ends in ([3, 3], [3, 1], [1, 4], [0, 1], [1, 0], [2, 3], [0, 3]) * 12]
    check_lines(["a[: b[0]] + a[: b[1]]", "a[: b[0]] = a[: b[1]] + 1"], *calls)


@pytest.mark.parametrize("dtype", "hfD")
def test_large_arrays(dtype):
    def formula(a, b):
        return a * b + a, np.where(a != b, a, b.T), np.exp(a[::-1] / 8)

    check(formula, ordinary(601, 601, dtype=dtype), ordinary(601, 601, dtype=dtype).T, ulps=4)


def test_a_past_warning_is_not_repeated():
    check_lines(["a / b"], *[(np.zeros(3), np.zeros(3))] * 12, (np.full(3, np.inf), np.ones(3)))


@pytest.mark.parametrize("line", ["a ** b", "np.power(a, b)", "np.power(a[2], 0.5), a[4] ** 0.5", "np.power(a[2], b)"])
def test_exponents_that_numpy_treats_specially(line):
    calls = [(special_values(float), exponent) for exponent in (1.5, 0.5, 2.0, -1.0, 0.0, 1.0)]
    check_lines([line], *calls, ulps=4, native=False, breaks=None)


@pytest.mark.parametrize("mode", ["raise", "ignore", "warn"])
def test_error_states(mode):
    lines = ["a / b", "a /= b", "a[0] = 1; a[1:] = a[1:] / b[1:]", "a * a * 1e-300", "a[2] / b[2]", "(a / b).sum()"]
    lines += ["np.exp(a * -800)", "np.divmod(a, b)", "a @ (b + 1e308)", "a.astype(int) // b.astype(int)"]
    with np.errstate(all=mode):
        calls = [(np.array([2, 1e-20, 3]), np.array([1, 2, last], float)) for last in (4, 0)]
        check_lines(lines, *calls, alone=True, ulps=4, native=False, breaks=None)


def test_unusual_arrays():
    unaligned = np.zeros(41, np.uint8)[1:].view(float)
    odd_strides = np.zeros(5, [("x", "D"), ("y", "d")])["x"]
    wide_bools = np.array([0, 1, 2, 255, 4], np.uint8).view(bool)
    calls = [
        (each,) for each in (ramp(5), unaligned, ramp(5, dtype=">f8"), ramp(5, dtype="e"), odd_strides, wide_bools)
    ]
    check_lines(["a * a", "a.sum()", "np.where(a, 1, 2)", "np.logical_not(a)"], *calls, native=False, breaks=None)
