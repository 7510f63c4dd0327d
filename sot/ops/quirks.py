"""What differs between releases of NumPy 2, found by asking the one that is installed."""

import numpy as np


def _dot_warns() -> bool:
    try:
        with np.errstate(invalid="raise"):
            np.dot(np.array([np.inf, 1.0]), np.zeros(2))
    except FloatingPointError:
        return True
    return False


with np.errstate(all="ignore"):
    # If not, it is the ** operator that looks at a scalar exponent's value, and may keep the base's dtype.
    POWER_LOOP_TAKES_SHORTCUTS = bool(np.isnan(np.power(np.full(2, -np.inf), 0.5)[0]))
CLIP_KEEPS_SIGN_OF_ZERO = bool(np.signbit(np.clip(np.full(2, -0.0), 0.0, 1.0)[0]))
DOT_WARNS = _dot_warns()
