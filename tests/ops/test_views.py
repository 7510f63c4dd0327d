import numpy as np
import pytest
from harness import check, check_calls, ramp
from hypothesis import given
from hypothesis import strategies as st
from programs import arrays, check_lines, dtypes, ordinary, shapes

bounds = st.sampled_from(["", "", "0", "1", "2", "-1", "-3", "9", "-40", "b", "-b", "b + 1"])
slices = st.builds("{}:{}:{}".format, bounds, bounds, st.sampled_from(["", "", "2", "-1", "-2"]))
items = st.one_of(slices, slices, st.sampled_from(["0", "-1", "b", "None", "..."]))
indices = st.lists(items, min_size=1, max_size=3).map(", ".join)
LAYOUTS = {
    "c": lambda *shape: ramp(*shape),
    "fortran": lambda *shape: ramp(*shape[::-1]).T,
    "rolled": lambda *shape: np.moveaxis(ramp(*shape[1:], shape[0]), -1, 0),
    "sliced": lambda *shape: ramp(*shape[:-1], 2 * shape[-1])[::-1, ..., ::2],
    "broadcast": lambda *shape: np.broadcast_to(ramp(shape[0], 1, shape[2]), shape),
}
by_layout = pytest.mark.parametrize("make", LAYOUTS.values(), ids=LAYOUTS)


@given(st.data(), shapes(1), st.lists(indices, min_size=1, max_size=3), dtypes)
def test_basic_indexing(data, shape, keys, dtype):
    calls = [(data.draw(arrays(tuple(size + n for size in shape), dtype)), b) for n, b in ((0, 1), (2, 3), (1, -2))]
    check_lines([f"a[{key}], a[{key}] + a[{key}]" for key in keys], *calls, breaks=None, native=False)


@given(st.data(), shapes(1, 2), indices, indices, st.sampled_from(["{} = {}", "{} += {}", "{} = 2 * {} + 1"]))
def test_assignment_within_one_array(data, shape, target, source, form):
    calls = [(data.draw(arrays(tuple(size + b for size in shape), writeable=True)), b) for b in (0, 2)]
    check_lines([form.format(f"a[{target}]", f"a[{source}]")], *calls, breaks=None, native=False)


@pytest.mark.parametrize("sizes", [(9, 18), (600,)])
def test_overlap(sizes):
    lines = """
        a[1:] = a[:-1]
        a[:, 1:] += a[:, :-1]
        a[:, :-1] = a[:, 1:] * 2
        a[::-1] = a
        a += a.T
        a -= a[0]
        a[:] = a[:, 2:3] + a
        a[1:-1, 1:-1] = a[2:, 1:-1] - a[:-2, 1:-1] + a[1:-1, 2:]
        a -= a.max(axis=0)
        np.add(a[0], a[:, 1], out=a[2])
        t = a[0] + 1; a[0] = 5; a[1] = t
        a[0], a[1] = a[1], a[0]
    """
    check_lines(lines, *[(ramp(n, n),) for n in sizes])


def test_arguments_that_overlap():
    memory = ramp(40)
    others = [ramp(20), memory[:20], memory[1:21], memory[19::-1], memory[::2], memory[20:]]
    check_lines(["a += b", "b[:] = a * 2", "a - b"], *[(memory[:20], other) for other in others])


def test_bad_indices():
    lines = ["a[b]", "a[0, -b]", "a[0] = 1; a[b] = 2", "a[0, 0, 0]", "a[..., ...]", "a[1.0]", "a[::0]", "a[2**70]"]
    check_lines(lines, *[(ramp(3, 4), b) for b in (1, 2, 3, -4, 5, np.uint64(2**63))], native=False, breaks=None)


@pytest.mark.parametrize("dtype", "?bLfD")
def test_stored_values_are_converted(dtype):
    values = [1, 2, 300, -1, 2.5, -2.5, 1e300, np.nan, 1j, np.int64(300), np.int8(-1), np.float64(300), np.array(300)]
    calls = [(np.zeros(3, dtype), value) for value in values]
    check_lines(["a[0] = b", "a[1:] = b", "a.fill(b)"], *calls, alone=True, native=False, breaks=None)


def test_unusual_assignments():
    lines = """
        a[0] = [1, 2.5, b, 4]
        a[1] = np.ones((1, 1, 4))
        a[...] = (a[1], a[2], a[0])
        a[True] = 3
        a[0, 0] = a[1, 1:2]
        a[0] = a[:2]
        a[0] = None
        a[0] = [[1, 2, 3, 4]]
        a[0, 1, ...] += b
        np.broadcast_to(a, (2, 3, 4))[0] = 1
        a.T[1:3] *= 2
    """
    check_lines(lines, (ramp(3, 4), 3), native=False, breaks=None)


@by_layout
def test_rearranging(make):
    lines = """
        a.T, a.transpose(1, 0, 2), a.transpose((2, 0, 1)), np.transpose(a), a.swapaxes(0, -1)
        a.reshape(-1), a.reshape(a.shape[0], -1), np.reshape(a, (-1, 1, a.shape[2])), a.reshape(a.shape)
        a[0].reshape(-1) * 2, a[:, :1].reshape(a.shape[0], -1), (a + 1).T.reshape(-1)
        a.ravel(), a.flatten(), a[0, 0].flatten(), a[0, 0].ravel()
        np.expand_dims(a, 1), np.expand_dims(a, (0, -1)), a[:1].squeeze(), a[:1].squeeze(0), a.squeeze()
        np.flip(a), np.flip(a, 1), np.broadcast_to(a, (2, *a.shape)), np.atleast_2d(a[0, 0]), np.atleast_1d(a)
        a.real, np.imag(a), (a * 1j).imag, np.real(a + 1j)
        a.shape, a.ndim, a.size, a.nbytes, a.itemsize, np.shape(a), np.size(a), len(a)
    """
    check_lines(lines, (make(2, 3, 4),), (make(3, 5, 2),))


@by_layout
def test_copies_and_their_order(make):
    forms = ["a.copy('{}')", "np.array(a, order='{}')", "a.astype('f', order='{}')", "np.ones_like(a, order='{}')"]
    lines = [form.format(order) for form in forms for order in "CFAK"]
    lines += [
        "a.copy(), a.copy(None), np.copy(a), np.zeros_like(a), np.full_like(a, 2.5, int), -a, np.empty_like(a).shape"
    ]
    lines += ["np.asarray(a), np.asarray(a, np.float32), np.ascontiguousarray(a), a.astype(float, copy=False)"]
    check_lines(lines, (make(2, 3, 4),), (make(3, 5, 2),))


def test_views_of_degenerate_shapes():
    lines = """
        a.reshape(-1), a.ravel(), a.T, a.squeeze(), a.copy(), a[...], a[()], a[None], np.flip(a)
        np.ascontiguousarray(a), np.ascontiguousarray(a.T), np.asarray(a), np.atleast_2d(a), a.flatten(), a + 1
    """
    check_lines(lines, *[(ramp(*shape),) for shape in [(), (1,), (0,), (1, 1), (3, 0), (1, 4), (4, 1)]])


def test_bad_shapes_and_axes():
    lines = """
        a.reshape(5, -1)
        a.reshape(-1, -1)
        a.reshape(b, 4)
        a.transpose(0, 0)
        a.swapaxes(0, 2)
        a.swapaxes(0, None)
        a.squeeze(0)
        a[:1].squeeze([0])
        np.broadcast_to(a, (4, 3))
        a.copy("X")
        np.zeros(-b)
        np.zeros((2**40, 2**40))
        np.zeros(3, order="K")
        np.zeros(2.0)
        np.array([[1, 2], [b]])
        np.array([1, b], order="X")
        np.arange(0, 5, 0)
        np.zeros((1,) * 65)
        a[(None,) * 63]
        np.empty((0, 2**62))
        np.zeros(b, "f,(")
        a[0, 0].copy("X")
        a[0, 0].astype(int, "X")
    """
    check_lines(lines, (ramp(3, 4), 2))


def test_parts_of_complex_arrays_are_views():
    check_lines(
        ["a.real += a.imag", "a.imag[1:] = a.real[:-1]", "a.real, a[1].imag"], (ordinary(9, dtype="F"),), breaks=None
    )


def test_creation():
    lines = """
        np.zeros(a), np.ones((a, 2), np.int8), np.zeros([2, a], complex, "F"), np.zeros(()), np.empty((a, 0))
        np.full(a, b), np.full((2, a), a), np.full(3, b, int), np.full(2, True), np.full((2, 2), [a, b])
        np.array(a), np.array(b), np.array([a, b]), np.array([[a, 1], [2, 3]], "f", order="F"), np.array([True, a])
        np.array([np.float32(b), 1.0]), np.array([np.int8(a), np.uint8(1)]), np.array([np.ones(a), np.zeros(a)])
        np.array([]), np.asarray((b, 1j)), np.array([b], int), np.zeros_like(b), np.ones_like([a, a]), np.copy(b)
        np.arange(a), np.arange(2, a), np.arange(a, -3, -2), np.arange(a, dtype=float), np.arange(0, b, 0.5)
        np.full(2, 2**63), np.array([2**63, 1]), np.array(2**63), np.full_like(np.ones(2, "B"), np.int64(-1))
        np.isscalar(a), np.isscalar(np.array(a)), np.float32(b), np.int8(a), np.float64(np.array(b)), np.bool(b)
    """
    check_lines(lines, (3, 1.5), (5, 2.5), (0, -0.0), (1, 7.0))


def test_vectors_that_cross():
    """NumPy makes no copy for these, and reads an element that it has just written."""
    check_lines(["a[2] = a[:, 3]", "a[:, 3] = a[2]", "a[0, ::2] = a[0, :3]"], (ramp(5, 5),), alone=True)


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_bounds_that_depend_on_data(step):
    bounds = [-(2**63), -7, -5, -1, 0, 2, 5, 7, 2**63 - 1]
    calls = [(ramp(n), np.array([start, stop])) for n in (5, 6) for start in bounds for stop in bounds]
    view = f"a[b[0] : b[1] : {step}]"
    check_lines([f"{view}, {view}.sum(), a[b[0] :: {step}] + 1", f"{view} += 1"], *calls)


@pytest.mark.parametrize("shape", [(24,), (6, 4), (4, 6), (2, 12), (2, 1, 3, 4), (3, 2, 2, 2), (-1, 2)])
@pytest.mark.parametrize(
    "view", [lambda a: a[:, :, ::2], lambda a: a[:, :, :4], lambda a: a[::-1, :, 4:], lambda a: a[:, :, :4].T]
)
def test_reshape_copies_exactly_where_numpy_does(view, shape):
    check(lambda a: view(a).reshape(shape), ramp(2, 3, 8))


def test_long_ranges_as_indices_and_arrays():
    def pick(table, labels):
        table[range(len(labels)), labels] -= 1
        return np.array(range(len(labels), 0, -2)), np.meshgrid(range(300), range(2))

    check_calls(pick, [(ramp(n, 3), np.arange(n) % 3) for n in (300, 400, 5)])
