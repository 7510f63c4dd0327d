"""`histogram` and `bincount`."""

import numpy as np
import pytest
from harness import check, check_calls, ramp

import sot

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("bins", [1, 7, 1000])
@pytest.mark.parametrize("ends", [None, (-0.3, 0.7), (0, 1)])
def test_elements_next_to_the_edges(bins, ends):
    def binned(x, weights):
        return np.histogram(x, bins, ends), np.histogram(x, bins, range=ends, weights=weights)

    edges = np.linspace(*(ends or (-0.1, 0.9)), bins + 1)
    x = np.concatenate([edges, np.nextafter(edges, 2), np.nextafter(edges, -2), RNG.uniform(-0.1, 0.9, 70_000)])
    check(binned, x, RNG.normal(size=len(x)))
    assert "call[" not in str(sot.explain(binned, x, x).graphs[0])


@pytest.mark.parametrize("ends", [None, (0, 5), (5, 5), (5, 0), (0, np.inf), (1, 1 + 1e-15)])
def test_odd_ranges_and_elements(ends):
    values = [ramp(4, 5).T, np.ones(3), np.array([1, np.nan, np.inf]), ramp(0)]
    check_calls(lambda x: np.histogram(x * 2, 20, ends), [(each,) for each in values], breaks=None, native=False)


def test_bincount():
    def tally(labels, weights, fewest):
        return np.bincount(labels), np.bincount(labels, weights, fewest)

    labels = abs(ramp(50, dtype=np.int32))
    calls = [(labels, ramp(50) / 3, 0), (labels, ramp(50), 40), (-labels, ramp(50), 40), (labels, ramp(49), 3)]
    check_calls(tally, calls, native=False)
    assert "call[" not in str(sot.explain(tally, *calls[0]).graphs[0])
