import numpy as np
import pytest
from differences import assert_close, check, values

import sot
from sot.autograd import GradientError, custom_vjp, grad, jvp, register_hook

X = values(4)


@custom_vjp(lambda g, y, x: g * (1 - np.exp(-y)))
def softplus(x):
    return np.log1p(np.exp(x))


def filter_rule(g, y, x, gain, *, shift):
    return filtered(g[::-1], gain, shift=0.0)[::-1], np.sum(g * (y - shift)) / gain


@custom_vjp(filter_rule)
def filtered(x, gain, *, shift):
    return gain * np.fft.irfft(np.fft.rfft(x) * np.arange(3.0), 4) + shift


@custom_vjp(lambda g, y, tree: {"x": g[0] * y[1] - g[1] * y[0], "count": None})
def sin_and_cos(tree):
    return np.sin(tree["x"]), np.cos(tree["x"])


def root_rule(g, y, x):
    for _ in range(20):
        if y.sum() > 0:
            g = g * 1.0
    return g / (2 * y)


@custom_vjp(root_rule)
def root(x):
    y = x.copy()
    while np.abs(y * y - x).max() > 1e-14:
        y = (y + x / y) / 2
    return y


def test_a_rule_replaces_the_derivative():
    assert grad(softplus)(1000.0) == 1
    straight_through = custom_vjp(lambda g, y, x: g)(np.floor)
    assert_close(grad(lambda x: np.sum(straight_through(3 * x) ** 2))(X), 6 * np.floor(3 * X))
    assert_close(jvp(straight_through, X)[1], np.ones(4))
    assert_close(sot.symbolic_translate(softplus)(X), softplus(X))


def test_rules_serve_both_modes_and_higher_orders():
    def program(x, gain):
        for _ in range(18):
            x = softplus(x - 1)
            x[0] *= gain
        return filtered(x, gain, shift=1.0), sin_and_cos({"x": x, "count": 3}), root(x), softplus(gain)

    check(program, X, 0.8)


def test_a_rule_cannot_hide_a_dependence():
    def closes_over(x):
        return custom_vjp(lambda g, y, a: g)(lambda a: a * x)(2 * x)

    with pytest.raises(GradientError, match="not among its arguments"):
        grad(closes_over)(1.0)

    @custom_vjp(lambda g, y, a: g)
    def doubles(a):
        a *= 2
        return a

    with pytest.raises(GradientError, match="changes its argument in place"):
        jvp(doubles, X)
    with pytest.raises(ValueError, match=r"has the shape \(2,\), and needs \(4,\)"):
        jvp(custom_vjp(lambda g, y, a: g[:2])(np.sin), X)


def test_a_hook_changes_the_whole_gradient():
    def clipped(x, limit):
        y = x * x
        early = 3 * y.sum()
        register_hook(y, lambda g: np.minimum(g, limit))
        register_hook(y, lambda g: 2 * g)
        return early + y[0]

    assert_close(grad(clipped)(X, 3.5), 4 * X * [3.5, 3, 3, 3])
    assert_close(sot.to_static(grad(clipped))(X, 9.0), 4 * X * [4, 3, 3, 3])
    assert_close(sot.symbolic_translate(clipped)(X, 1.0), clipped(X, 1.0))


@pytest.mark.parametrize("backend", ["llvm", "numpy"])
def test_a_hook_sees_each_step(backend, capsys):
    seen = []

    def halving(x, a):
        for step in range(20):
            x = register_hook(x / 2, lambda g, step=step: seen.append((step, g)))
        register_hook(a, lambda g: print(g) or -g)
        return x * a.sum()

    function = grad(halving, (0, 1), backend=backend)
    for call in function, function, sot.symbolic_translate(lambda x, a: function(x, a)):
        seen.clear()
        assert_close(call(2.0**20, np.ones(2)), (2**-19, -np.ones(2)))
        assert seen == [(19 - back, 2 / 2**back) for back in range(20)]
        assert capsys.readouterr().out == "[1. 1.]\n"


def test_the_error_of_a_hook_is_raised():
    def refuse(g):
        raise KeyError("from the hook")

    with pytest.raises(KeyError, match="from the hook"):
        grad(lambda x: register_hook(x, refuse) * 2)(1.0)


def test_a_hook_cannot_record_in_a_lost_list():
    def local(x):
        seen = []
        return register_hook(x, seen.append) * 2

    with pytest.raises(GradientError, match="container that the differentiated function made"):
        grad(local)(1.0)
