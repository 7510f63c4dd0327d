"""The vector forms of maths functions, over the whole range of their arguments."""

import numpy as np
import pytest
from harness import check

RNG = np.random.default_rng(0)
ANGLES = {
    "small": RNG.uniform(-7, 7, 5000),
    "on both sides of the largest reduced": RNG.uniform(-3e6, 3e6, 5000),
    "next to the roots": np.arange(-400_000, 400_000, 97) * (np.pi / 2),
    "every magnitude": 10 ** RNG.uniform(-37, 37, 5000),
    "special": np.array([0.0, -0.0, np.nan, np.inf, -np.inf, 1.0] * 3),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("angles", ANGLES)
def test_sine_and_cosine(angles, dtype):
    check(lambda x: (np.sin(x), np.cos(x)), ANGLES[angles].astype(dtype), ulps=4)


@pytest.mark.parametrize("angle", [1e-200, 1e-310, 1e300])
def test_underflow_is_numpys(angle):
    with np.errstate(under="warn"):
        check(lambda x: (np.sin(x), np.cos(x)), np.full(20, angle), ulps=4)


def scattered(count=4000, digits=30):
    return RNG.choice([-1, 1], count) * 10 ** RNG.uniform(-digits, digits, count)


@pytest.mark.parametrize("digits", [1, 9, 300])
def test_remainders_are_exact(digits):
    a, b = scattered(digits=digits), scattered(digits=digits)
    near_multiples = np.nextafter(np.arange(4000) * (b / 4096), a)
    check(lambda a, b: (a % b, np.fmod(a, b), a % 360), a, b)
    check(lambda a, b: (a % b, np.fmod(a, b)), near_multiples, b / 4096)


@pytest.mark.parametrize("digits", [1, 300])
def test_hypot(digits):
    check(lambda a, b: np.hypot(a, b), scattered(digits=digits), scattered(digits=digits), ulps=4)


@pytest.mark.parametrize("scale", [0, 1, 700])
def test_complex_exponential(scale):
    check(lambda z: np.exp(z), RNG.uniform(-scale, scale, 4000) + 1j * scattered(digits=7), ulps=4)
