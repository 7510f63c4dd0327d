"""The vector sine and cosine, over the whole range of their argument."""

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
