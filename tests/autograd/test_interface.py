import functools
import subprocess
import sys
from collections import namedtuple

import numpy as np
import pytest
from differences import assert_close, values
from harness import counting

import sot
from sot import prim
from sot.autograd import Hessian, Jacobian, forward_grad, grad, jvp, stop_gradient, value_and_grad, vjp

X, Y = values(4), values(4, seed=1)


def energy(x, y, scale=1.0):
    return scale * np.sum(np.sin(x) * y)


def cube(x):
    return x**3


def test_arguments_are_chosen_by_position():
    assert_close(grad(energy)(X, Y), np.cos(X) * Y)
    assert_close(grad(energy, -1)(X, Y, scale=2.0), 2 * np.sin(X))
    value, (by_y, by_x) = value_and_grad(energy, [1, 0])(X, Y)
    assert_close((value, by_y, by_x), (energy(X, Y), np.sin(X), np.cos(X) * Y))


def test_one_array_given_twice_has_two_gradients():
    assert_close(grad(energy, (0, 1))(X, X), (np.cos(X) * X, np.sin(X)))


@pytest.mark.parametrize(
    ("x", "kind"), [(2.0, float), (2, float), (np.float32(2), np.float32), (np.array(2.0), np.ndarray)]
)
def test_a_gradient_has_the_type_of_its_argument(x, kind):
    found = grad(cube)(x)
    assert (type(found), found) == (kind, 12)


def test_single_precision_and_memory_order_are_kept():
    a = np.asfortranarray(values(2, 3), np.float32)
    found = grad(lambda a: (a * a * np.ones(3)).sum())(a)
    assert found.dtype == np.float32
    assert found.flags.f_contiguous
    assert_close(found, 2 * a)


Pair = namedtuple("Pair", ["first", "second"])


def test_containers():
    def total(tree):
        return tree["pair"].first * tree["pair"].second.sum() + sum(each * each for each in tree["list"][:3])

    found = grad(lambda tree: total({**tree, "list": [tree["list"][0], tree["list"][1], tree["list"][2]]}))(
        {"pair": Pair(2.0, X), "list": [1.0, 2.0, 3.0], "unused": (Y,)}
    )
    assert type(found["pair"]) is Pair
    assert found["list"] == [2, 4, 6]
    assert_close((found["pair"], found["unused"]), ((X.sum(), np.full(4, 2)), (np.zeros(4),)))
    assert grad(lambda xs: np.sum(np.array(xs) ** 2))([1.0] * 40) == [2.0] * 40


def test_results_are_new_arrays():
    v = np.ones(4)
    first, second = vjp(lambda x, y: x + y, (X, Y), v)[1]
    value, tangent = jvp(lambda x: x, X, v)
    arrays = [X, Y, v, first, second, value, tangent]
    assert not any(np.shares_memory(a, b) for index, a in enumerate(arrays) for b in arrays[:index])


def test_has_aux():
    found, aux = grad(lambda x: (x @ x, {"twice": 2 * x, "label": "a"}), has_aux=True)(X)
    assert_close((found, aux["twice"]), (2 * X, 2 * X))
    assert aux["label"] == "a"


def test_products_default_to_ones():
    assert_close(jvp(cube, X), (X**3, 3 * X**2))
    assert_close(vjp(np.multiply, [X, Y]), (X * Y, [Y, X]))
    assert_close(vjp(cube, X, [0, 1, 0, 0])[1], 3 * X**2 * [0, 1, 0, 0])
    assert_close(jvp(lambda pair: pair[0] * pair[1], [X, Y], [Y, None])[1], Y * Y + X)


def test_forward_grad():
    assert_close(forward_grad(energy, (0, 1))(X, Y), grad(energy, (0, 1))(X, Y))
    assert_close(forward_grad(lambda t: np.sin(t * X))(0.5), X * np.cos(0.5 * X))
    assert_close(forward_grad(lambda x: x[:2] * x[3])(X), np.eye(2, 4) * X[3] + np.outer(X[:2], [0, 0, 0, 1]))


def test_any_order():
    function, expected = np.sin, [np.cos(1), -np.sin(1), -np.cos(1), np.sin(1), np.cos(1), -np.sin(1)]
    for order, wanted in enumerate(expected):
        function = (forward_grad if order == 2 else grad)(function)
        assert_close(function(1.0), wanted)


def test_third_order_through_a_while_loop():
    def power(x):
        y = np.ones(1)
        while y[0] < 5:
            y *= x
        return y[0]

    assert_close(grad(grad(grad(power, backend="numpy")), backend="numpy")(1.5), 24 * 1.5)
    assert_close(grad(grad(grad(power)))(1.5), 24 * 1.5)


def test_nested_gradients_are_not_confused():
    assert grad(lambda x: x * grad(lambda y: x + y)(x))(1.0) == 1
    assert grad(lambda x: x * jvp(lambda y: x * y, x)[1])(3.0) == 6


def descend(x, y, steps):
    for _ in range(steps):
        value, slope = value_and_grad(energy)(x, y)
        x -= 0.1 * slope
    return (
        value,
        jvp(cube, x)[1],
        Jacobian(cube, x)[1],
        Hessian(lambda x: cube(x).sum(), x)[:, 2],
        forward_grad(energy)(x, y),
    )


def test_inside_a_translated_function():
    x, expected = X.copy(), X.copy()
    report = sot.explain(descend, x, Y, 30)
    assert (len(report.graphs), report.breaks) == (1, [])
    for _ in range(30):
        value = energy(expected, Y)
        expected -= 0.1 * np.cos(expected) * Y
    one_hot = np.eye(4)
    wanted = value, 3 * x**2, 3 * x**2 * one_hot[1], 6 * x * one_hot[2], np.cos(x) * Y
    assert_close((x, report.result), (expected, wanted))


class Model:
    weight = 3.0

    def __call__(self, x):
        return self.weight * x * x

    def loss(self, x):
        return self(x) + x

    slope = grad(loss, 1)


def test_callables_of_every_kind():
    model = Model()
    kinds = (
        model,
        model.loss,
        functools.partial(Model.loss, model),
        sot.symbolic_translate(cube),
        sot.to_static(cube),
        np.square,
    )
    assert [grad(each)(2.0) for each in kinds] == [12, 13, 13, 12, 12, 4]
    assert model.slope(2.0) == 13


def test_a_cached_call_runs_no_python():
    function, frames = grad(energy), []
    function(X, Y)
    sys.setprofile(lambda frame, event, argument: frames.append(frame) if event == "call" else None)
    try:
        function(X, Y)
    finally:
        sys.setprofile(None)
    assert frames == []


def test_code_is_shared_guarded_and_never_runs_out():
    def scaled(factor):
        return lambda x: np.sum(x * x) * factor

    with counting() as growth:
        for size in range(2, 12):
            assert_close(grad(scaled(size / 2))(np.ones(size)), np.full(size, size))
    assert growth.translations == 2
    for length in range(1, 40):
        assert grad(lambda xs: 2 * xs[0], backend="numpy")((1.0,) * length) == (2, *[0] * (length - 1))


def test_stop_gradient():
    assert_close(grad(lambda x: np.sum(x * stop_gradient(x)))(X), X)
    assert jvp(lambda x: x * stop_gradient({"x": x})["x"], 3.0) == (9, 3)
    assert grad(grad(lambda x: x * x * stop_gradient(x)))(3.0) == 6
    assert_close(grad(lambda x: x @ np.fft.fft(stop_gradient(x)).real)(X), np.fft.fft(X).real)
    assert not np.shares_memory(sot.symbolic_translate(lambda x: stop_gradient(x))(X), X)


def test_jacobian_is_lazy_and_indexable():
    a, x = values(3, 4), X.copy()
    jacobian = Jacobian(lambda x, c: (np.sin(a @ x), c * c), (x, 3.0))
    x[:] = 0
    expected = np.block([[np.cos(a @ X)[:, None] * a, np.zeros((3, 1))], [np.zeros(4), 6]])
    assert (jacobian.shape, len(jacobian)) == ((4, 5), 4)
    assert_close(jacobian[-1], expected[-1])
    with counting() as growth:
        assert jacobian[3, 4] == 6
    assert growth.native_runs == 0
    assert list(jacobian._known) == [3]
    for index in np.s_[:], np.s_[1:3, 2], np.s_[::-1, :2], np.s_[..., 0], np.s_[[0, 2], [1, 1]], np.s_[2:2]:
        assert_close(jacobian[index], expected[index])
    assert_close(np.asarray(jacobian), expected)
    with pytest.raises(IndexError):
        jacobian[4]


def test_batches():
    x = values(5, 3)
    jacobian = Jacobian(lambda x: x[:, :2] * x[:, 2:], x, is_batched=True)
    assert jacobian.shape == (5, 2, 3)
    assert_close(jacobian[:, 1], np.stack([0 * x[:, 0], x[:, 2], x[:, 1]], 1))
    hessian = Hessian(lambda x: cube(x).sum(1), x, is_batched=True)
    assert_close(hessian[:], 6 * x[:, :, None] * np.eye(3))
    with pytest.raises(RuntimeError, match="one result, and this one has 3"):
        Hessian(cube, x, is_batched=True)


def test_hessian_of_several_arguments():
    expected = np.block([[np.diag(-np.sin(X) * Y), np.diag(np.cos(X))], [np.diag(np.cos(X)), np.zeros((4, 4))]])
    assert_close(Hessian(energy, (X, Y))[:], expected)


def spread(x):
    return np.var(x) + np.mean(x)


@pytest.mark.parametrize(
    ("backend", "switches", "whole"),
    [
        ("llvm", {}, []),
        ("llvm", {"forward": False}, []),
        ("llvm", {"backward": False}, ["var", "mean"]),
        ("llvm", {"skip": "var"}, ["var"]),
        ("numpy", {}, ["var", "mean"]),
        ("numpy", {"eager": True, "backward": False}, []),
        ("numpy", {"eager": True, "skip": "mean"}, ["mean"]),
    ],
)
def test_prim_switches_choose_the_rule(backend, switches, whole):
    function = sot.to_static(value_and_grad(spread), backend=backend)
    function(X)
    with prim.prim_guard(None, **switches):
        assert_close(function(X)[1], (X - X.mean()) / 2 + 0.25)
    assert [name for name in ("var", "mean") if f"np.{name}(" in function.code] == whole


def test_gradients_have_names_in_code():
    for names, wanted in ((None, ("grad_x", "grad_y")), (("force", " load "), ("force", "load"))):
        function = sot.to_static(grad(energy, (0, 1), names=names))
        function(X, Y)
        assert function.code.endswith(f"return ({', '.join(wanted)})\n")

    @sot.to_static
    def function(x):
        return grad(cube, names="slope")(x)

    namespace = {}
    function(2.0)
    exec(function.code, namespace)
    assert "slope = " in function.code
    assert namespace["function"](2.0) == 12


def test_it_is_imported_on_first_use():
    program = (
        "import sys, sot\n"
        "assert 'sot.autograd' not in sys.modules\n"
        "assert sot.to_static(lambda x: sot.autograd.grad(lambda y: y * y)(x), backend='numpy')(3.0) == 6\n"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
