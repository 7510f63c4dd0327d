"""Errors, side effects and signals. No way out of a graph may give a wrong gradient."""

import math
import signal
import traceback
import tracemalloc
import warnings

import numpy as np
import pytest
from differences import assert_close, values
from harness import BACKENDS

import sot
from sot.autograd import GradientError, Jacobian, forward_grad, grad, jvp, value_and_grad, vjp

X = values(4)


def out_of_bounds(x, log):
    for i in range(9):
        log[0] += 1
        x[i] *= x[i]
    return x.sum()


def singular(x, log):
    return np.linalg.inv(np.ones((2, 2)) * x[0]).sum()


def raises_itself(x, log):
    log += 1
    if x.sum() > 0:
        raise ValueError(f"{x.sum():.2f} is not negative")
    return x.sum()


def always_raises(x, log):
    return (x + np.ones(3)).sum()


def never_found(x, log):
    for i in range(len(x)):
        if x[i] > 9:
            return x[i]
    raise LookupError("none")


def domain(x, log):
    return math.log(x[0] - 5) + x[np.array([1, 7])].sum()


def failure(function):
    log = np.zeros(1)
    with pytest.raises(Exception) as caught:
        function(X.copy(), log)
    lines = [each.lineno for each in traceback.extract_tb(caught.tb) if each.filename == __file__]
    return caught.type, str(caught.value), lines[-1], log[0]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("function", [out_of_bounds, singular, raises_itself, always_raises, never_found, domain])
def test_a_failed_check_raises_the_plain_error(function, backend):
    assert failure(grad(function, backend=backend)) == failure(function)


def test_errors_pass_through_translated_and_nested_calls():
    def caught(x, log):
        try:
            return grad(out_of_bounds)(x, log)
        except IndexError:
            return log[0]

    assert sot.symbolic_translate(caught)(X, np.zeros(1)) == 5
    assert failure(grad(lambda x, log: grad(out_of_bounds)(x, log).sum())) == failure(out_of_bounds)


def prints(x):
    print(x)
    return x.sum()


def prints_rarely(x):
    if x[0] > 100: print(x)  # fmt: skip  # noqa: E701
    return x.sum()


def transforms(x):
    return np.fft.rfft(x).real.sum()


def percentiles(x):
    return np.percentile(x, 30)


def draws(x):
    return np.random.gamma(x).sum()


def puts_by_keyword(x):
    np.put(x, [0], v=2)
    return x.sum()


def lists(x):
    return sum(row[0] for row in np.outer(x, x).tolist())


def partitions(x):
    x.partition(2)
    return x[0]


def multiplies_at(x):
    np.multiply.at(x, np.array([0, 0]), x[1])
    return x[0]


def overflows(x):
    for i in range(70): i = i << i  # fmt: skip  # noqa: E701
    return x.sum() * (i > 0)


def writes_through_a_library_view(x):
    np.einsum("ii->i", a := np.outer(x, x))[:] = 0
    return a.sum()


REFUSED = [
    prints,
    prints_rarely,
    transforms,
    percentiles,
    draws,
    puts_by_keyword,
    lists,
    partitions,
    multiplies_at,
    overflows,
    writes_through_a_library_view,
]


@pytest.mark.parametrize("function", REFUSED)
def test_what_cannot_be_differentiated_names_its_line(function):
    for call in grad(function), lambda x: jvp(function, x), sot.symbolic_translate(lambda x: grad(function)(x) + 1):
        with pytest.raises(GradientError) as caught:
            call(X)
        assert (caught.value.filename, caught.value.lineno) == (__file__, function.__code__.co_firstlineno + 1)


def test_a_caught_exception_is_refused():
    def forgiving(x, i):
        try:
            return x[i]
        except IndexError:
            return x[0] * 2

    function = grad(forgiving)
    assert_close(function(X, np.int64(1)), np.eye(4)[1])
    with pytest.raises(GradientError, match="CPython had to take over"):
        function(X, np.int64(9))


def test_anything_goes_off_the_differentiated_path():
    def function(x, data):
        order = np.argsort(np.abs(np.fft.fft(x)))
        return x[order[0]] * np.median(data) + (np.median(x) > 0), order

    found, order = grad(function, has_aux=True)(X, X)
    assert_close(found, np.eye(4)[order[0]] * np.median(X))


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: grad(np.sin)(X), TypeError, r"one number, not an array of shape \(4,\)"),
        (lambda: grad(lambda x: None)(X), TypeError, "returns an object of type NoneType"),
        (lambda: grad(lambda x: x * 1j)(1.0), TypeError, "complex"),
        (lambda: grad(lambda n: n.sum())(np.arange(3)), TypeError, "n has the dtype int64"),
        (lambda: grad(lambda p: p["w"])({"w": 1.0, "name": "a"}), TypeError, r"p\['name'\] is"),
        (lambda: grad(np.sin, 1)(1.0), TypeError, "argnums is 1, but the call has 1"),
        (lambda: grad(np.sin, "x"), TypeError, "argnums"),
        (lambda: grad(3), TypeError, "not int objects"),
        (lambda: grad(lambda x, y: x)(1.0), TypeError, "missing 1 required positional argument"),
        (lambda: grad(np.sin, names="a b"), ValueError, "one identifier"),
        (lambda: grad(np.sin, backend="gpu"), ValueError, "backend must be"),
        (lambda: vjp(np.sin, X, np.ones(3)), ValueError, r"v has the shape \(3,\), and needs \(4,\)"),
        (lambda: jvp(np.add, (X, X), (X,)), ValueError, "v needs"),
    ],
)
def test_bad_input(call, kind, message):
    with pytest.raises(kind, match=message):
        call()


class Simulation:
    def __init__(self):
        self.state, self.calls, self.history = np.ones(4), 0, []

    def run(self, k):
        self.calls += 1
        for _ in range(20):
            self.state *= k
        k[:] = 0
        self.last = 2 * self.state
        self.history.append(self.state[0])
        return self.state.sum()


def test_effects_happen_once_and_the_argument_is_left_alone():
    simulation, k = Simulation(), X.copy()
    assert_close(grad(simulation.run)(k), 20 * X**19)
    assert_close((k, simulation.state, simulation.last, simulation.history), (X, X**20, 2 * X**20, [X[0] ** 20]))
    assert simulation.calls == 1


def test_written_arrays_can_be_logged():
    def logs(u, history):
        for _ in range(20):
            u = u.copy()
            u[0] *= u[1]
            history.append(u)
        return u[0]

    history = []
    assert grad(logs)(np.ones(2), history).tolist() == [1, 20]
    assert len(history) == 20


def test_repeated_calls_discard_their_writes():
    def advance(k, state):
        state *= k
        return state

    state = np.full(4, 2.0)
    assert_close(forward_grad(advance)(X, state), 2 * np.eye(4))
    assert_close(Jacobian(lambda k: advance(k, state), X)[:], 2 * np.eye(4))
    assert_close(state, np.full(4, 2.0))
    with pytest.raises(GradientError, match="would differ"):
        Jacobian(lambda x: x * np.random.rand(4), X)


def test_random_draws_are_constants():
    value, found = value_and_grad(lambda x, rng: x @ rng.normal(size=4))(X, np.random.default_rng(1))
    assert_close((value, found), (X @ found, np.random.default_rng(1).normal(size=4)))


def test_overlapping_arguments_that_are_written_are_refused():
    def function(c, a, b):
        a *= c
        return b.sum()

    memory, function = np.ones(4), grad(function)
    assert function(2.0, memory[:2], memory[2:]) == 0
    with pytest.raises(GradientError, match="may share memory"):
        function(2.0, memory[:2], memory[1:3])


def test_a_wrong_guess_is_taken_back():
    def function(x, y):
        return np.sum(x[x > 1] * y[y > 1])

    slope = grad(function, (0, 1))
    assert_close(slope(np.array([2.0, 3]), np.array([4.0, 5])), (np.array([4, 5]), np.array([2, 3])))
    assert_close(slope(np.array([2.0, 3]), np.array([4.0, 0])), (np.array([4, 4]), np.array([5, 0])))


@pytest.mark.parametrize("backend", BACKENDS)
def test_faults_are_silent_unless_they_raise(backend):
    function = grad(lambda x: np.log(x[0]) + np.log(x).sum(), backend=backend)
    with warnings.catch_warnings(record=True) as caught:
        assert function(np.zeros(2))[0] == np.inf
    assert caught == []
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        function(np.zeros(2))


def test_values_that_are_not_selected_do_not_poison_the_gradient():
    x = np.array([-1.0, 0, 4])
    assert_close(grad(lambda x: np.where(x > 0, x * np.sqrt(x), 0).sum())(x), np.array([0, 0, 3]))
    assert_close(grad(lambda x: np.sqrt(np.maximum(x[::2], 0)).sum())(x), np.array([0, 0, 0.25]))


def spin(x, steps):
    for _ in range(steps):
        x = x + 1e-9 * np.sqrt(x)
    return x


def test_signal_handlers_run_without_ending_the_gradient():
    ticks = []

    def tick(number, frame):
        ticks.append(number)
        if len(ticks) == stop_at:
            raise KeyboardInterrupt

    stop_at = None
    slope = forward_grad(spin)
    slope(1.0, 2), slope(1.0, 3)
    expected, previous = slope(1.0, 5_000_000), signal.signal(signal.SIGALRM, tick)
    signal.setitimer(signal.ITIMER_REAL, 0.003, 0.003)
    try:
        assert slope(1.0, 5_000_000) == expected
        assert ticks
        with pytest.raises(KeyboardInterrupt):
            stop_at = len(ticks) + 3
            slope(1.0, 2**31 - 1)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def one_at_a_time(a, w):
    for i in range(len(a)):
        a[i] = (a @ w) * a[i - 1]
    return a.sum()


def test_a_loop_that_writes_one_element_saves_one_element():
    """The NumPy back end runs the same graph, with memory that can be traced."""
    size, function = 1000, grad(one_at_a_time, (0, 1), backend="numpy")
    arguments = np.ones(size), np.full(size, 1 / size)
    function(*arguments)
    tracemalloc.start()
    try:
        function(*arguments)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 20 * 8 * size

    def product(a):
        for i in range(2, len(a)):
            a[i] = a[i] * a[i - 1] * a[i - 2]
        return a[-1]

    graph = str(sot.explain(grad(product), np.ones(size)).graphs[0])
    assert [line.split()[1] for line in graph.splitlines() if "= empty" in line] == [f"float64[{size - 2}]"]


class Particle:
    def __init__(self, x):
        self.x = x


def moves_objects(k, particles, grid):
    for particle in particles:
        particle.x = particle.x * k
    return sum(particle.x for particle in particles)


def moves_objects_of_another_list(k, particles, grid):
    for particle in particles:
        particle.x = particle.x * k
    return sum(particle.x for particle in grid[-1])


def fills_nested_lists(k, particles, grid):
    for i in range(100):
        grid[i][0] = k * i
    return sum(grid[i][0] for i in range(100))


def fills_its_own_nested_lists(k, particles, grid):
    rows = [[0.0] * 100 for _ in range(100)]
    for i in range(100):
        rows[i][i] = k * i
    return sum(rows[i][i] for i in range(100))


def fills_arrays_in_a_list(k, particles, grid):
    rows = [np.zeros(2) for _ in range(100)]
    for i in range(100):
        rows[i][0] = k * i
    return sum(row[0] for row in rows)


@pytest.mark.parametrize(
    "function",
    [
        moves_objects,
        moves_objects_of_another_list,
        fills_nested_lists,
        fills_its_own_nested_lists,
        fills_arrays_in_a_list,
    ],
)
def test_a_value_that_passes_through_a_long_container_is_refused(function):
    for transform in grad, forward_grad:
        particles = [Particle(1.0) for _ in range(100)]
        with pytest.raises(GradientError):
            transform(function)(2.0, particles, [*([0.0] * 100 for _ in range(100)), particles[::-1]])
