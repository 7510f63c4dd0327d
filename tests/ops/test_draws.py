"""The harness compares the next draw of the global stream, and the state of a generator that is passed in."""

import threading

import numpy as np
import pytest
from harness import check, check_calls, counting, ramp

import sot
from sot.ir.graph import nodes

COMMON = [
    "r.random(), r.random(3), r.random(size=(2, n))",
    "r.standard_normal(), r.standard_normal(n), r.standard_normal()",
    "r.uniform(), r.uniform(-x, n), r.uniform(x, 9, size=(n, 2))",
    "r.normal(), r.normal(n, x), r.normal(scale=0.1, size=n)",
    "r.normal(a, x), r.normal(n, a * a), r.normal(a[:, None], a * a)",
    "r.exponential(), r.exponential(x, n)",
    "r.choice(n), r.choice([-1, 1]), r.choice(a), r.choice(a, size=(2, 3)), r.choice(range(1000))",
    "r.choice(3, p=[0.2, 0.5, 0.3]), r.choice(a, p=a**2 / (a**2).sum())",
]
LEGACY = ["r.rand(), r.rand(2, n), r.randn(), r.randn(n), r.random_sample()", "r.randint(n), r.randint(-5, 2**40, n)"]
MODERN = ["r.integers(n), r.integers(-5, 2**40, n), r.integers(1), r.integers(0, 2, size=7)"]
STREAMS = {"global": "np.random", "legacy": "np.random.RandomState(4)", "generator": "given"}


def repeating(source, stream):
    lines = f"def f(given, a, n, x):\n r = {STREAMS[stream]}\n return [({source}) for _ in range(20)], r.random()"
    exec(lines, namespace := {"np": np})
    return namespace["f"]


def arguments(n=3, x=0.5):
    return np.random.default_rng(5), ramp(6), n, x


@pytest.mark.parametrize(
    ("source", "stream"),
    [(source, stream) for stream in STREAMS for source in COMMON + (MODERN if stream == "generator" else LEGACY)],
)
def test_draws_are_native_and_the_same(source, stream):
    function = repeating(source, stream)
    check_calls(function, [arguments(), arguments(4, 2.5)])
    (graph,) = sot.explain(function, *arguments()).graphs
    calls = {str(node.op) for node in nodes(graph.body) if str(node.op).startswith("call")}
    assert calls <= {"call[list]", "call[append]", "call[RandomState]"}


@pytest.mark.parametrize("stream", ["global", "generator"])
@pytest.mark.parametrize(
    "source",
    ["r.normal(0, x)", "r.uniform(0, x)", "r.exponential(x)", "r.choice(n)", "r.random(n)", "r.choice(2, p=[x, 0.5])"],
)
def test_unusual_parameters_draw_and_raise_as_in_numpy(source, stream):
    unusual = [(3, 0.5), (0, -1.0), (-1, np.inf), (1, np.nan), (2, 0.0), (2, -0.0), (2, 0.5 + 1e-8)]
    check_calls(repeating(source, stream), [arguments(*each) for each in unusual], native=False, breaks=None)


def test_an_exit_after_a_draw_does_not_repeat_it():
    def walk(table):
        total = 0.0
        for _ in range(200):
            total += table[np.random.randint(len(table) + 1)] + np.random.randn()
        return total

    check(walk, ramp(30))


def test_a_long_loop_of_draws_keeps_its_order():
    def fill(out):
        for i in range(len(out)):
            out[i] = np.exp(out[i] + np.random.rand()).sum()

    check(fill, np.zeros((20_000, 16)), ulps=64)


def test_the_global_bit_generator_can_be_replaced():
    def draw():
        return [np.random.randn() + np.random.randint(9) for _ in range(30)]

    original, results = np.random.get_bit_generator(), []
    try:
        for function in (draw, translated := sot.symbolic_translate(draw), translated):
            np.random.set_bit_generator(np.random.Philox(3))
            results.append(function())
    finally:
        np.random.set_bit_generator(original)
    assert results[0] == results[1] == results[2]


def test_threads_that_share_a_stream_get_each_number_once():
    @sot.symbolic_translate
    def one_by_one(stream, out):
        for i in range(len(out)):
            out[i] = stream.random()

    stream, outs = np.random.default_rng(0), np.zeros((2, 200_000))
    other = threading.Thread(target=lambda: [stream.random(out=part) for part in outs[1].reshape(100, -1)])
    one_by_one(np.random.default_rng(), outs[0])
    with counting() as growth:
        other.start()
        one_by_one(stream, outs[0])
        other.join()
    assert growth.native_runs == 1
    assert np.array_equal(np.sort(outs, axis=None), np.sort(np.random.default_rng(0).random(outs.size)))
