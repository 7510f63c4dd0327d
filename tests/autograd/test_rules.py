"""Every rule against differences, to second order. The op tables decide what has to be here."""

import math
import operator

import numpy as np
import pytest
from differences import check, values

from sot import prim
from sot.autograd import closed_forms, partials
from sot.autograd.movers import MOVERS
from sot.ops import elementwise, numbers, switches
from sot.ops.registry import FUNCTIONS

special, linalg = pytest.importorskip("scipy.special"), pytest.importorskip("scipy.linalg")

UFUNCS = [
    ufunc
    for ufunc in dict.fromkeys(each for each in vars(np).values() if isinstance(each, np.ufunc))
    if "d" * ufunc.nin + "->d" in ufunc.types and not ufunc.signature
]
SPECIAL = [each for name, each in vars(special).items() if isinstance(each, np.ufunc) and name in partials.TABLE]
MATH = [each for each in numbers._MATH if not each.__name__.startswith("is")]


def in_groups(items, size):
    """One graph for several functions keeps the compile time down."""
    groups = [items[start : start + size] for start in range(0, len(items), size)]
    return pytest.mark.parametrize(
        "group", groups, ids=["-".join(getattr(each, "__name__", each) for each in group) for group in groups]
    )


@in_groups(UFUNCS + SPECIAL, 12)
def test_ufuncs_on_arrays(group):
    cases = tuple((ufunc, ufunc.nin, int(ufunc is np.arccosh)) for ufunc in group)

    def every(x, y):
        return [ufunc(x + shift) if count == 1 else ufunc(x, y) for ufunc, count, shift in cases]

    check(every, values(2, 3, high=0.9), values(3, seed=1), backends=["llvm"])


@in_groups(UFUNCS + MATH, 16)
def test_functions_of_numbers(group):
    binary = ("pow", "fmod", "hypot", "atan2", "copysign")
    cases = tuple(
        (each, getattr(each, "nin", 1 + (each.__name__ in binary)), int("cosh" in each.__name__)) for each in group
    )

    def every(x, y):
        return [function(x + shift) if count == 1 else function(x, y) for function, count, shift in cases]

    check(every, 0.7, np.float64(0.45), backends=["llvm"])


def test_every_op_with_a_real_result_has_a_row():
    real = [
        row.function
        for row in (*elementwise.TABLE.values(), *numbers._MATH.values())
        if row.function in UFUNCS + MATH or row is elementwise.WHERE
    ]
    assert len(real) > 60
    assert [each.__name__ for each in real if not partials.row_of(each)] == []
    tested = {each.__name__ for each in UFUNCS + SPECIAL + MATH}
    assert set(partials.TABLE) - tested == {"where", "product_or_zero", "_zeta", "ldexp", "lgamma"}


def test_operators():
    def every(x, y, a, b):
        on_arrays = [
            x + y,
            x - a,
            x * y,
            a / x,
            x**y,
            x**2,
            x**3,
            x**-1,
            x**0.5,
            x**2.5,
            2**x,
            x % y,
            x // y,
            -x,
            abs(-x),
        ]
        on_numbers = [a + b, a - 1, a * b, a / b, a**b, a**2, a**3, 3**a, a % b, a // b, +a, max(a, b), min(a, b, 2)]
        return on_arrays, on_numbers, np.where(x > y, x, a), np.ldexp(x, 3), math.lgamma(a)

    check(every, values(4), values(4, seed=1), 0.7, 0.45)


INDEX = np.array([2, 0, 2])
MASK = np.array([True, False, True])


def spd(a):
    return a @ np.swapaxes(a, -1, -2) + np.eye(3)


def written(function, *args):
    def change(a, v):
        function(a, *[v if each is ... else each for each in args])
        return a * a

    return change


# Each takes a 3 x 3 matrix and a vector of three elements.
FORMS = {
    "sum": lambda a, v: (np.sum(a), a.sum(0), a.sum(1, keepdims=True), np.sum(a, where=MASK), np.nansum(a, 0)),
    "mean": lambda a, v: (np.mean(a), a.mean(0), np.mean(a, axis=(0, 1), keepdims=True), np.nanmean(a, 1)),
    "var": lambda a, v: (np.var(a), a.var(0, ddof=1), np.std(a, axis=1, keepdims=True), v.std()),
    "max": lambda a, v: (
        np.max(a),
        a.min(0),
        np.amax(a, 1, keepdims=True),
        np.amin(v),
        a.max(),
        np.min(v),
        np.ptp(a, 0),
    ),
    "prod": lambda a, v: (np.prod(a), a.prod(0), np.prod(a, axis=1, keepdims=True), np.prod(v - v[0])),
    "scans": lambda a, v: (
        np.cumsum(a),
        a.cumsum(0),
        np.cumprod(a, 1),
        a.cumprod(0),
        np.cumprod(v - v[1]),
        np.maximum.accumulate(a, 1),
    ),
    "norm": lambda a, v: (
        [np.linalg.norm(a), np.linalg.norm(a, "fro"), np.linalg.norm(a, axis=0)]
        + [np.linalg.norm(v - 0.8, order) for order in (1, 3, np.inf)]
    ),
    "clip": lambda a, v: (np.clip(a, 0.5, 1), a.clip(v), np.clip(a, None, v), np.nan_to_num(a), np.round(a, 1)),
    "products": lambda a, v: (
        a @ a,
        a @ v,
        v @ a,
        np.dot(v, v),
        a.dot(a.T),
        np.dot(2.0, v),
        np.inner(a, a),
        np.outer(v, a),
        np.vdot(a, a),
    ),
    "large products": lambda a, v: (np.tile(a, (4, 4)) @ np.tile(v, (12, 3)), np.matmul(a * v[:, None, None], a)),
    "stacked products": lambda a, v: (
        a[None, None] * v[:, None, None] @ a,
        a * v[:, None, None] @ v,
        np.dot(a[None], a[None]),
    ),
    "einsum": lambda a, v: (
        np.einsum("ij,j->i", a, v),
        np.einsum("ii", a),
        np.einsum("...j,j,jk->...k", a, v, a, optimize=True),
        np.einsum("ij->ji", a),
    ),
    "tensordot": lambda a, v: (
        np.tensordot(a, a),
        np.tensordot(a, v, 1),
        np.kron(a, v),
        np.cross(a, v),
        np.multiply.outer(v, v),
    ),
    "diagonals": lambda a, v: (
        np.diag(a),
        np.diag(v, 1),
        np.diagonal(a, -1),
        a.diagonal(),
        np.trace(a),
        a.trace(1),
        np.diagflat(v),
        np.tril(a),
        np.triu(v),
    ),
    "inv": lambda a, v: (np.linalg.inv(a), np.linalg.det(a), np.linalg.slogdet(a)[1], linalg.inv(a), linalg.det(a)),
    "solve": lambda a, v: (
        np.linalg.solve(a, v),
        np.linalg.solve(a, a * a),
        linalg.solve(a, v),
        np.linalg.matrix_power(a, 5),
    ),
    "cholesky": lambda a, v: (np.linalg.cholesky(a), np.linalg.cholesky(a, upper=True), linalg.cholesky(a, lower=True)),
    "triangular": lambda a, v: (
        linalg.solve_triangular(a, v, lower=True),
        linalg.solve_triangular(a, a, 1),
        linalg.cho_solve((a, True), v),
    ),
    "stacked solves": lambda a, v: [
        (np.linalg.inv(b), np.linalg.det(b), np.linalg.cholesky(b), np.linalg.solve(b, b * b), np.linalg.solve(a, b))
        for b in [a * v[:, None, None]]
    ],
    "large solves": lambda a, v: [
        (np.linalg.inv(b), np.linalg.det(b / 3), np.linalg.cholesky(b), np.linalg.solve(b, b[0] * b[1]))
        for b in [np.tile(a, (3, 3)) / 9 + 3 * np.eye(9)]
    ],
    "eigh": lambda a, v: (np.linalg.eigvalsh(a), np.linalg.eigh(a)[0], np.linalg.eigh(a)[1] ** 2),
    "softmax": lambda a, v: (
        special.logsumexp(a),
        special.logsumexp(a, axis=0),
        special.softmax(a, 1),
        special.log_softmax(v),
    ),
    "signals": lambda a, v: (
        [np.convolve(a.ravel(), v, mode) for mode in ("full", "same")]
        + [
            np.correlate(a.ravel(), v),
            np.correlate(v[:2], a.ravel()[:5], "same"),
            np.convolve(v[:2], a.ravel(), "same"),
        ]
    ),
    "calculus": lambda a, v: (
        np.trapezoid(a),
        np.trapezoid(a, v, axis=0),
        np.interp(a, np.cumsum(v), v * v),
        np.diff(a),
        np.polyval(v, a),
    ),
    "averages": lambda a, v: (
        np.average(a, 0, v),
        np.linspace(v[0], v[1], 4),
        np.sort(a, 0),
        np.sort(a, None),
        np.full(2, v[0]),
        np.full_like(a, v[1]),
    ),
    "reshapes": lambda a, v: (
        np.reshape(a.T, 9),
        a.T.reshape(1, 9),
        np.ravel(a, "F"),
        a.T.ravel(),
        a.flatten("F"),
        np.resize(v, 5),
        np.rollaxis(a, 1),
    ),
    "copies": lambda a, v: (
        np.array([v, v * v]),
        np.asfortranarray(a),
        np.ascontiguousarray(a.T),
        np.atleast_3d(a),
        np.array(v, ndmin=2),
        np.matrix_transpose(a),
    ),
    "joins": lambda a, v: (
        np.concatenate([a, a * a]),
        np.stack([v, v], 1),
        np.hstack([v, 1.0]),
        np.vstack([a, v]),
        np.column_stack([a, v]),
        np.dstack([v, v]),
        np.block([[a, a]]),
        np.r_[v, 0.0, v[0]],
        np.c_[v, a],
        np.append(v, v[0]),
    ),
    "splits": lambda a, v: (
        np.split(a, 3),
        np.array_split(v, 2),
        np.meshgrid(v, v * v),
        np.insert(v, 1, a[0, 0]),
        np.delete(a, 1, 0),
    ),
    "repeats": lambda a, v: (
        np.tile(v, 2),
        np.repeat(a, 2, 0),
        v.repeat(INDEX),
        np.roll(a, 1, 0),
        np.rot90(a),
        np.fliplr(a),
        np.flipud(a),
        np.fft.fftshift(v),
        np.fft.ifftshift(v),
    ),
    "pads": lambda a, v: (
        [np.pad(a, 1), np.pad(v, 1, constant_values=v[0])]
        + [np.pad(a, 2, mode) for mode in ("edge", "reflect", "wrap")]
    ),
    "selections": lambda a, v: (
        a[INDEX, INDEX],
        a[:, INDEX],
        a[MASK],
        np.take(a, INDEX),
        a.take(INDEX, 1),
        np.take_along_axis(a, INDEX[:, None], 1),
        a.T[INDEX],
    ),
    "choices": lambda a, v: (
        np.compress(MASK, v),
        v.compress(MASK),
        np.extract(MASK, v),
        np.choose(INDEX, a),
        np.select([MASK], [v], a[0, 0]),
    ),
    "blocks": lambda a, v: (
        linalg.block_diag(a, v),
        linalg.toeplitz(v),
        np.moveaxis(a[None], 0, 2),
        np.broadcast_to(v, (2, 3))[0],
    ),
    "svd": lambda a, v: (
        np.linalg.svdvals(a),
        [each**2 for each in np.linalg.svd(a[:2], False)],
        np.linalg.pinv(a[:2]),
    ),
    "symmetric solves": lambda a, v: (linalg.cho_solve(linalg.cho_factor(a), v), linalg.solve(a, v, assume_a="pos")),
    "statistics": lambda a, v: (
        np.median(a),
        np.median(a[1:], 0),
        np.cov(a),
        np.bincount(INDEX, v),
        a.conj(),
        v.conjugate(),
    ),
    "reductions": lambda a, v: (
        np.multiply.reduce(a),
        np.logaddexp.reduce(a, 1),
        math.fsum(v),
        a.item(4) * a.item(0, 1) * a.item((1, -1)),
        math.log(v[0], 2 + v[1]),
    ),
    "draws": lambda a, v: [
        (
            rng.normal(v[0], v[1]),
            rng.uniform(v[0], 2 + v[1]),
            rng.exponential(v[2], 2),
            rng.normal(0, v[0], 5000).mean(),
        )
        for rng in [np.random.default_rng(0)]
    ],
    "out": lambda a, v: (np.dot(a, v, out=np.empty(3)), np.divide(a, v, out=a * a, where=MASK), operator.imatmul(a, a)),
    "sort in place": written(np.ndarray.sort),
    "fill_diagonal": written(np.fill_diagonal, ...),
    "copyto": written(np.copyto, ...),
    "put": written(np.put, INDEX, ...),
    "putmask": written(np.putmask, np.eye(3, dtype=bool), ...),
    "place": written(np.place, np.eye(3, dtype=bool), ...),
    "put_along_axis": written(np.put_along_axis, INDEX[None], ..., 0),
    "subtract.at": written(np.subtract.at, INDEX, ...),
    "setitem": written(operator.setitem, (INDEX[::-1], [0, 1, 1]), ...),
}
ARGUMENTS = values(3, 3) + np.diag([2.0, 3, 4]), values(3, seed=1)


@pytest.mark.parametrize("name", FORMS)
def test_functions(name):
    with prim.prim_guard(eager=True):
        check(FORMS[name], *ARGUMENTS, backends=["numpy" if list(FORMS).index(name) % 4 else "llvm"])


def names_in(function):
    code = function.__code__
    cells = (getattr(cell.cell_contents, "__name__", "") for cell in function.__closure__ or ())
    nested = (name for each in code.co_consts if hasattr(each, "co_names") for name in each.co_names)
    return {*code.co_names, *nested, *cells}


def form_with(composite):
    return next(name for name, form in FORMS.items() if composite.rpartition(".")[2] in names_in(form))


WHOLE = {switches.composite_name(each) for each in closed_forms.RULES if not isinstance(each, str)} - {None}


@pytest.mark.parametrize("name", sorted(set(map(form_with, WHOLE))))
def test_closed_forms_of_composites(name):
    with prim.prim_guard(eager=False):
        check(FORMS[name], *ARGUMENTS, backends=["numpy"])


def test_every_rule_and_composite_is_covered():
    covered = {"matmul", "setitem", "join_rows", "join_columns", "cofactors"}.union(*map(names_in, FORMS.values()))
    composites = [each for each, rule in FUNCTIONS.items() if switches.is_composite(rule)]
    wanted = {
        getattr(each, "__name__", str(each)).split(".")[-1] for each in (*closed_forms.RULES, *MOVERS, *composites)
    }
    not_real = {
        "allclose",
        "arange",
        "argmax",
        "argmin",
        "array_equal",
        "count_nonzero",
        "eye",
        "identity",
        "isclose",
        "isreal",
        "unravel_index",
        "histogram",
    }
    aliases = {"around", "asanyarray", "asarray", "atleast_1d", "atleast_2d", "copy", "expand_dims", "fill", "flip"}
    assert wanted - covered - not_real <= aliases | {"getitem", "squeeze", "swapaxes", "transpose", "where"}
