"""Forms that ordinary programs use, on first and later calls."""

import subprocess
import sys

import numpy as np
import pytest
from differences import assert_close, check, check_first_order, difference, values

import sot
from sot.autograd import GradientError, Hessian, grad, jvp
from sot.autograd.factorisations import cofactors


def power(x, n):
    return 1.0 if n == 0 else x * power(x, n - 1)


def test_recursion_of_a_known_depth():
    slope = grad(power)
    assert [slope(2.0, n) for n in (3, 10, 40)] == [n * 2.0 ** (n - 1) for n in (3, 10, 40)]
    with pytest.raises(GradientError, match="nested too deeply"):
        slope(2.0, 500)


def test_a_later_call_is_not_refused_for_its_new_size():
    def drains(x):
        items = [each * each for each in x]
        return items.pop() * items.pop()

    slope = grad(drains)
    for size in (3, 4, 5):
        assert_close(slope(np.ones(size)), np.r_[np.zeros(size - 2), 2, 2])


def test_a_break_is_not_hidden_by_an_error_that_it_causes():
    def squares(x):
        found = {}
        for i in range(len(x)):
            found[i] = x[i] ** 2
        return found[0]

    with pytest.raises(GradientError, match="a key is only known at run time"):
        grad(squares)(values(100))


def test_a_list_that_is_extended():
    def chain(x):
        items = [x[0]]
        for each in x:
            items += [each * items[-1], np.sin(each)]
        return np.sum(np.array(items) ** 2)

    check(chain, values(50))


@pytest.mark.parametrize("size", [3, 300])
def test_tolist(size):
    check_first_order(lambda x: sum(each * each for each in x.tolist()), values(size))


@pytest.mark.parametrize(
    "matrix",
    [
        [[0.0]],
        [[1.0, 2], [2, 4]],
        np.ones((3, 3)),
        np.diag([2.0, 1, 0, 3, 1, 1, 1, 1, 2]),
        [np.eye(2), np.ones((2, 2))],
    ],
)
def test_det_of_a_singular_matrix(matrix):
    check_first_order(np.linalg.det, np.array(matrix))


def test_cofactors_agree_with_the_usual_rule():
    a, along = values(3, 3), values(3, 3, seed=1)
    assert_close(cofactors(a), grad(np.linalg.det)(a))
    assert_close(difference(cofactors, (a,), (along,)), jvp(grad(np.linalg.det), a, along)[1])


def test_second_derivative_of_a_singular_det_is_refused():
    with pytest.raises(GradientError):
        Hessian(np.linalg.det, np.ones((2, 2)))[:]


def test_appends_before_an_error_are_made_once():
    def logs(x, log):
        for i in range(len(x) + 1):
            log.append(float(i))
            x[i] *= x[i]
        return x.sum()

    log = [0.0] * 300
    with pytest.raises(IndexError):
        grad(logs)(values(50), log)
    assert log[300:] == list(range(51))


def test_modules_that_numpy_imports_on_first_use():
    program = (
        "import numpy as np, sot.autograd\n"
        "assert sot.autograd.grad(lambda x: np.random.normal(x) + x * np.fft.fftfreq(4)[1])(1.0) == 1.25"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_code_of_a_lambda():
    static = sot.to_static(lambda x: x * 2)
    static(np.ones(2))
    namespace = {}
    exec(static.code, namespace)
    assert_close(namespace["lambda_"](np.ones(2)), np.full(2, 2.0))
