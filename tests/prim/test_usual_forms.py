"""The NumPy that real programs use stays in the graph."""

import numpy as np
import pytest
from harness import check, check_calls, observe, ramp
from usual_forms import FORMS, SCIPY_FORMS, program

import sot
from sot.ir.graph import Loop, statements

ULPS = 64  # Many of these regroup a sum.
NAMES = """
array .shape .T zeros dot sum asarray exp .copy .reshape where log .dot sqrt cos abs sin zeros_like arange isscalar eye
mean ones .sum .flatten maximum shape radians linalg.norm linspace hstack random.randn deg2rad random.rand vstack max
.ndim empty any prod linalg.inv sign clip atleast_1d isfinite .transpose .astype diag .mean logical_and copy concatenate
isnan

errstate hypot resize minimum argmax size all argsort .size tile diff roll round degrees reshape .max cumsum .dtype
arctan2 .argmax transpose .any floor .item std power min append full_like outer full expand_dims log10 finfo isclose
.sort ones_like logical_or median repeat .tolist ceil atleast_2d unique rad2deg tan .squeeze nonzero expm1 matmul .min
.var interp tanh argmin square identity logical_not mod linalg.pinv linalg.lstsq linalg.solve random.uniform
random.randint random.choice random.normal random.seed random.random

stack arccos insert isinf meshgrid .ravel pad var .swapaxes arcsin dstack empty_like squeeze .argsort allclose add.at
argwhere bincount arctan asanyarray around divide less split .fill multiply isreal ndarray ndim average bitwise_xor
broadcast_arrays delete log1p .all cov array_equal nan_to_num searchsorted triu array_split broadcast_to fmax nanargmin
polyval rot90 .imag .nonzero .real .std add .cumsum linalg.det linalg.eig linalg.eigh linalg.cholesky linalg.svd
linalg.slogdet random.multinomial random.multivariate_normal random.default_rng random.binomial random.shuffle
random.standard_normal
"""
IN_LOOPS = """
mean hstack linalg.inv linalg.eigh linalg.lstsq median interp unique nonzero where add.at .sort cumsum split pad fft
nan_to_num broadcast_arrays random.randn random.choice random.shuffle random.seed random.default_rng Generator
"""


def check_form(form, namespace=None, repeats=0):
    function, args = program(form, namespace, repeats=repeats)
    try:
        assert observe(function, args, {}).error is None
        check_calls(function, [args], ulps=ULPS, backends=("llvm",))
        if repeats:
            (graph,) = sot.explain(function, *args).graphs
            assert any(isinstance(each, Loop) for each in statements(graph.body))
    except AssertionError as error:
        error.add_note(form)
        raise


def test_every_name_has_forms():
    assert set(NAMES.split()) <= FORMS.keys()


@pytest.mark.parametrize("name", FORMS)
def test_compiles_with_no_break(name):
    for form in FORMS[name]:
        check_form(form)


@pytest.mark.parametrize("name", IN_LOOPS.split())
def test_stays_in_a_native_loop(name):
    for form in FORMS[name][:2]:
        check_form(form, repeats=3)


@pytest.mark.parametrize("module", SCIPY_FORMS)
@pytest.mark.parametrize("repeats", [0, 3])
def test_scipy(module, repeats):
    namespace = {module: pytest.importorskip(f"scipy.{module}")}
    for form in SCIPY_FORMS[module][: 3 if repeats else None]:
        check_form(form, namespace, repeats)


@pytest.mark.parametrize(
    "select",
    [
        lambda x: np.nonzero(x > 0)[0],
        lambda x: np.where(x > 0)[0],
        lambda x: np.unique(x.round()),
        lambda x: np.argwhere(x > 0)[:, 0],
        lambda x: x[x > 0],
    ],
)
def test_sizes_that_depend_on_data_need_one_graph(select):
    def summary(x):
        found = select(x)
        return found * 2 + len(found), np.zeros(found.size)

    calls = [(ramp(12) * scale + shift,) for scale, shift in ((1, 0), (0.2, 1), (1, -100), (0.5, 100), (0, 1))]
    assert check_calls(summary, calls).translations == 1


def test_a_generator_made_inside_is_carried_round_a_loop():
    def walk(seed, steps):
        rng = np.random.default_rng(seed)
        position = np.zeros(2)
        for step in range(steps):
            position += rng.normal(size=2)
            if rng.random() < 0.3:
                rng = np.random.default_rng(step)
        return position, rng

    check_calls(walk, [(1, 20), (2, 30), (3, 0)])


def test_a_generator_made_inside_is_shared_and_survives_a_break():
    def draw(holder):
        holder["rng"] = rng = np.random.default_rng(3)
        first = rng.random(2)
        print(holder["rng"].integers(9), isinstance(rng, np.random.Generator), rng is holder["rng"], bool(rng))
        return first + rng.random(2), rng

    check(draw, {}, breaks=1)


def test_a_bad_seed_raises_after_the_earlier_draws():
    def draw(x, seed):
        x += np.random.rand(3)
        np.random.seed(seed)
        return np.random.default_rng(seed - 1).random()

    check_calls(draw, [(ramp(3), seed) for seed in (2, 3, -1, 0)], breaks=None)


def test_a_write_to_broadcast_arrays_is_numpys():
    def write(x, y):
        wide, _ = np.broadcast_arrays(x, y)
        wide[0] += 1
        return x * 2

    check(write, ramp(3), ramp(2, 3), breaks=None)
