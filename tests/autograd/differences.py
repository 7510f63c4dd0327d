"""Checks derivatives against central differences of the plain function."""

import numpy as np
from harness import BACKENDS, clone, counting

from sot.autograd import jvp, vjp
from sot.autograd.trees import Trees

leaves, rebuilt = Trees().leaves, Trees().rebuilt


def values(*shape, seed=0, low=0.3, high=1.3):
    return np.random.default_rng(seed).uniform(low, high, shape)


def direction(tree, seed):
    rng = np.random.default_rng(seed)
    return rebuilt(tree, [rng.normal(size=np.shape(leaf))[()] for leaf in leaves(tree)])


def inner(first, second):
    return sum(np.sum(a * b) for a, b in zip(leaves(first), leaves(second), strict=True))


def moved(args, along, step):
    pairs = zip(leaves(args), leaves(along), strict=True)
    shifted = [np.array(a + step * d, order="F" if np.asarray(a).flags.fnc else "C") for a, d in pairs]
    return rebuilt(
        args, [new if isinstance(a, np.ndarray) else type(a)(new) for a, new in zip(leaves(args), shifted, strict=True)]
    )


def difference(function, args, along, step=1e-6):
    ahead, behind = (function(*moved(args, along, sign * step)) for sign in (1, -1))
    return rebuilt(ahead, [(a - b) / (2 * step) for a, b in zip(leaves(ahead), leaves(behind), strict=True)])


def assert_close(actual, expected, tolerance=1e-6):
    scale = max(1.0, *(np.abs(each).max(initial=0) for each in leaves(expected)))
    for mine, theirs in zip(leaves(actual), leaves(expected), strict=True):
        assert np.shape(mine) == np.shape(theirs)
        assert np.isfinite(mine).all()
        np.testing.assert_allclose(mine, theirs, rtol=0, atol=tolerance * scale)


def check_first_order(function, *args, backends=BACKENDS):
    """The value and both modes."""
    expected = function(*clone(args))
    along, weights = direction(args, 1), direction(expected, 2)
    slope = difference(function, args, along)
    for backend in backends:
        given = clone(args)
        with counting() as growth:
            value, tangent = jvp(function, given, along, backend=backend)
            same_value, cotangent = vjp(function, given, weights, backend=backend)
        assert growth.native_runs >= 2 or backend != "llvm", "no native code ran"
        assert_close(given, args, 0)
        assert_close((value, same_value), (expected, expected), 1e-12)
        assert_close(tangent, slope)
        assert [np.shape(each) for each in leaves(cotangent)] == [np.shape(each) for each in leaves(args)]
        assert_close(inner(cotangent, along), inner(weights, tangent), 1e-10)


def check_second_order(function, *args, backends=BACKENDS):
    """Each mode over each mode, against differences of the first derivatives."""
    along, weights = direction(args, 3), direction(function(*clone(args)), 4)
    for backend in backends:

        def both(*xs, backend=backend):
            return jvp(function, xs, along, backend=backend)[1], vjp(function, xs, weights, backend=backend)[1]

        check_first_order(both, *args, backends=[backend])


def check(function, *args, backends=BACKENDS, second=("numpy",)):
    check_first_order(function, *args, backends=backends)
    check_second_order(function, *args, backends=second)
