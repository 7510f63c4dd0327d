"""The names that make up 99% of the calls in a survey of NumPy programs, each in its usual forms.

A form is an expression, or statements that end in one, over the arguments that `arguments` makes.
"""

import re

import numpy as np
from harness import ramp


def arguments():
    spread = ramp(4, 4) / 8
    return {
        "x": ramp(6) / 4 + 0.125,
        "y": ramp(6)[::-1] / 3 + 0.5,
        "p": np.arange(1, 7) / 21,  # Positive, sorted, and with a sum of 1.
        "m": ramp(4, 6) / 2 + 0.25,
        "s": spread @ spread.T + np.eye(4),  # Positive definite.
        "v": ramp(4) + 0.5,
        "t": ramp(2, 3, 4),
        "z": ramp(6) + 1j * ramp(6)[::-1],
        "i": np.array([3, 0, 2, 2, 5, 1]),
        "b": ramp(6) > 0,
        "w": np.array([1.0, np.nan, -2.0, np.inf, 0.0, 3.0]),
        "n": 3,
        "c": 0.75,
        "rng": np.random.default_rng(5),
    }


def _each(names, *forms):
    return {name: [form.replace("F", name) for form in forms] for name in names.split()}


_UNARY = ("np.F(x)", "np.F(c)", "np.F(i)", "np.F(m.T)", "np.F(x, out=y)")
_BINARY = ("np.F(x, y)", "np.F(m, c)", "np.F(c, 2)", "np.F(m, x)", "np.F(x, 2, out=y)", "np.F(x, 2, out=y, where=b)")
_OVER_AXES = ("(m)", "(m, axis=0)", "(m, 1)", "(m, axis=-1, keepdims=True)")


def _reductions(functions, methods, *more):
    forms = (*_OVER_AXES, *more)
    as_methods = [form.replace("(m, ", "m.F(").replace("(m)", "m.F()") for form in forms]
    return _each(functions, *(f"np.F{form}" for form in forms)) | {
        f".{name}": own for name, own in _each(methods, *as_methods).items()
    }


FORMS = {
    **_each("exp cos abs sin radians deg2rad sign degrees floor ceil rad2deg tan expm1 tanh square arctan", *_UNARY),
    **_each("log sqrt log10 arccos arcsin log1p", "np.F(p)", "np.F(c)", "np.F(x)", "np.F(p, out=y)"),
    **_each("isfinite isnan isinf isreal logical_not", "np.F(w)", "np.F(c)", "np.F(m)", "np.F(z)"),
    **_each("maximum minimum hypot arctan2 power mod divide multiply fmax add less", *_BINARY),
    **_each("logical_and logical_or", "np.F(b, x > 1)", "np.F(m, b)", "np.F.reduce((b, x > 1, y < 2))"),
    "bitwise_xor": ["np.bitwise_xor(i, 3)", "np.bitwise_xor(b, x > 1)", "np.bitwise_xor.reduce(i)"],
    **_reductions(
        "sum prod mean", "sum mean", "(m, dtype=np.float32)", "(m, axis=(0, 1))", "(m, where=b)", "(m, 0, out=y)",
    ),
    **_reductions("max min", "max min", "(m, initial=0)", "(m, 0, out=y)"),
    **_reductions("any all argmax argmin median nanargmin", "any all argmax"),
    **_reductions("std var", "std var", "(m, ddof=1)", "(m, axis=0, ddof=1)"),
    "average": ["np.average(m)", "np.average(x, weights=p)", "np.average(m, axis=1, weights=p)"],
    "cumsum": ["np.cumsum(x)", "np.cumsum(m)", "np.cumsum(m, axis=1)", "np.cumsum(b)", "np.cumsum([c, 1, 2])"],
    ".cumsum": ["x.cumsum()", "m.cumsum(axis=0)", "i.cumsum(dtype=float)"],
    "array": [
        "np.array(x)", "np.array([c, 1, n])", "np.array([[c, 0], [x[0], 1]])", "np.array([x, y])", "np.array(c)",
        "np.array(x, dtype=np.float32)", "np.array([])", "np.array(m, copy=True)", "np.array(x, ndmin=2)",
        "np.array([each * 2 for each in x])", "np.array(range(n))", "np.array((1, 2), dtype='float64')",
    ],
    **_each("asarray asanyarray", "np.F(x)", "np.F([c, 2])", "np.F(i, dtype=float)", "np.F(c)", "np.F(m, order='C')"),
    **_each(
        "zeros ones", "np.F(n)", "np.F((n, 2))", "np.F([2, n], dtype=int)", "np.F(m.shape, bool)", "np.F(shape=(2, 2))",
    ),
    **_each("empty ndarray", "r = np.F((n, 6)); r[:] = x; r", "r = np.F(6, dtype=int); r[...] = i; r"),
    **_each("zeros_like ones_like", "np.F(m)", "np.F(x, dtype=int)", "np.F(c)", "np.F([1, 2])"),
    "empty_like": ["r = np.empty_like(m); r[:] = x; r", "r = np.empty_like(i, dtype=float); r.fill(c); r"],
    "full": ["np.full(n, c)", "np.full((2, n), np.nan)", "np.full(n, 1, dtype=np.int8)", "np.full((2, 6), x)"],
    "full_like": ["np.full_like(m, c)", "np.full_like(i, np.inf, dtype=float)"],
    "arange": [
        "np.arange(n)", "np.arange(1, 9, 2)", "np.arange(0, 3, c)", "np.arange(n, dtype=np.float32)", "np.arange(i[0])",
    ],
    "linspace": [
        "np.linspace(0, c)", "np.linspace(0, 1, n)", "np.linspace(x[0], c, num=5, endpoint=False)",
        "np.linspace(0, 1, 5, retstep=True)",
    ],
    "eye": ["np.eye(n)", "np.eye(n, 4, k=1)", "np.eye(2, dtype=int)", "np.eye(6)[i]"],
    "identity": ["np.identity(n)", "np.identity(2, dtype=complex)"],
    "diag": ["np.diag(x)", "np.diag(s)", "np.diag(x, k=1)", "np.diag([c, 1, 2])"],
    "triu": ["np.triu(m)", "np.triu(s, k=1)"],
    "meshgrid": [
        "np.meshgrid(x, v)", "g, h = np.meshgrid(x, v, indexing='ij'); g * h", "np.meshgrid(x, v, sparse=True)",
    ],
    ".shape": ["m.shape", "m.shape[0]", "r, k = m.shape; r * k"],
    "shape": ["np.shape(m)", "np.shape(c)", "np.shape([x, y])"],
    ".ndim": ["m.ndim"],
    "ndim": ["np.ndim(m)", "np.ndim(c)"],
    ".size": ["m.size"],
    "size": ["np.size(m)", "np.size(m, 1)", "np.size(c)"],
    ".dtype": ["m.dtype", "np.zeros(2, dtype=i.dtype)", "m.dtype == np.float64", "m.dtype.kind"],
    "isscalar": ["np.isscalar(c)", "np.isscalar(x)", "np.isscalar(x[0])", "np.isscalar([1])", "np.isscalar(None)"],
    "finfo": ["np.finfo(float).eps", "x + np.finfo(x.dtype).tiny", "np.finfo(np.float32).max", "np.finfo('float').eps"],
    "errstate": [
        "with np.errstate(divide='ignore', invalid='ignore'): r = x / (y - y)\nr",
        "with np.errstate(all='ignore'): r = np.log(x)\nr",
    ],
    "newaxis": ["x[:, np.newaxis] * y[np.newaxis]"],
    ".T": ["m.T", "x.T", "m.T @ m"],
    ".real": ["z.real", "x.real"],
    ".imag": ["z.imag", "x.imag"],
    "transpose": ["np.transpose(m)", "np.transpose(t, (1, 0, 2))", "np.transpose([x, y])"],
    ".transpose": ["m.transpose()", "t.transpose(2, 0, 1)", "t.transpose((0, 2, 1))"],
    ".swapaxes": ["t.swapaxes(0, 2)"],
    "reshape": ["np.reshape(m, (3, -1))", "np.reshape(m.T, -1)", "np.reshape(x, (2, 3), order='F')"],
    ".reshape": [
        "m.reshape(-1, n)", "m.reshape((2, 12))", "m.T.reshape(-1)", "x.reshape([6, 1])", "x.reshape(2, 3, order='F')",
    ],
    "resize": ["np.resize(x, (2, 4))", "np.resize(m, n)"],
    ".flatten": ["m.flatten()", "m.T.flatten()", "m.flatten('F')"],
    ".ravel": ["m.ravel()", "m.T.ravel()", "m.ravel(order='F')"],
    "squeeze": ["np.squeeze(m[:1])", "np.squeeze(m[:, None], axis=1)"],
    ".squeeze": ["m[:1].squeeze()", "m[:, None].squeeze(1)"],
    "expand_dims": ["np.expand_dims(x, 0)", "np.expand_dims(m, axis=-1)"],
    **_each("atleast_1d atleast_2d", "np.F(x)", "np.F(c)", "np.F(m)", "np.F([c, 1])", "np.F(x, c)"),
    "broadcast_to": ["np.broadcast_to(x, (n, 6))", "np.broadcast_to(c, m.shape)"],
    "broadcast_arrays": [
        "g, h = np.broadcast_arrays(m, x); g * h", "g, h = np.broadcast_arrays(x, c); g + h",
        "np.broadcast_arrays(x, y)", "np.broadcast_arrays(m, x)[1].sum(0)",
    ],
    "copy": ["np.copy(m)", "np.copy(m.T)"],
    ".copy": ["m.copy()", "m.T.copy()", "x[0].copy()"],
    ".astype": ["x.astype(int)", "b.astype(np.float32)", "x.astype('int32')", "x.astype(float, copy=False)"],
    ".item": ["x[0].item()", "m.sum().item()", "x[:1].item()", "m.item(3)"],
    ".tolist": ["x.tolist()", "m.tolist()", "x[0].tolist()", "sum(i.tolist())"],
    ".fill": ["m.fill(c)", "x[1:].fill(0)"],
    "dot": ["np.dot(x, y)", "np.dot(m, x)", "np.dot(s, m)", "np.dot(c, x)", "np.dot(t, v)", "np.dot(v, m, out=y)"],
    ".dot": ["x.dot(y)", "m.dot(x)", "m.T.dot(s)", "v.dot([1, 2, 3, 4])"],
    "matmul": ["np.matmul(s, m)", "np.matmul(m, x)", "np.matmul(t, s)"],
    "outer": ["np.outer(x, v)", "np.outer(m, v)"],
    "where": ["np.where(b, x, y)", "np.where(m > 0, 1, -1)", "np.where(b)", "np.where(m > 0)[1]", "m[np.where(m > 0)]"],
    "clip": [
        "np.clip(x, 0, c)", "np.clip(m, None, y)", "np.clip(c, 0, 1)", "np.clip(x, a_min=-1, a_max=1)",
        "np.clip(x, 0, 1, out=x)",
    ],
    **_each("round around", "np.F(x)", "np.F(m, 1)", "np.F(c, decimals=1)", "np.F(i)"),
    "nan_to_num": [
        "np.nan_to_num(w)", "np.nan_to_num(w, nan=c, posinf=9)", "np.nan_to_num(c)", "np.nan_to_num(z)",
        "np.nan_to_num(w, copy=False)",
    ],
    **_each(
        "isclose allclose", "np.F(x, y)", "np.F(c, 0.75)", "np.F(m, 0.25, rtol=0, atol=1e-3)",
        "1 if np.F(x[0], 0) else 2",
    ),
    "array_equal": ["np.array_equal(x, y)", "np.array_equal(x, m)", "1 if np.array_equal(i, i) else 2"],
    **_each(
        "hstack vstack dstack stack concatenate", "np.F((x, y))", "np.F([m, m * 2])", "np.F([x * k for k in range(n)])",
        "np.F(([c, 1], [2, 3]))",
    ),
    "axis of a join": [
        "np.concatenate((m, s), axis=1)", "np.stack([x, y], axis=-1)", "np.vstack((m, x))", "np.hstack((x, c))",
    ],
    "append": ["np.append(x, c)", "np.append(x, y)", "np.append(m, [x], axis=0)", "np.append([], x)"],
    "insert": ["np.insert(x, 0, c)", "np.insert(m, 0, 1, axis=1)", "np.insert(x, [1, 3], v[:2])"],
    "delete": ["np.delete(x, n)", "np.delete(m, 1, axis=0)", "np.delete(x, i[:2])", "np.delete(x, b)"],
    **_each(
        "split array_split", "np.F(x, n)", "g, h = np.F(m, 2, axis=1); g + h", "np.F(x, [1, 4])[1]",
        "[each.sum() for each in np.F(x, 2)]",
    ),
    "tile": ["np.tile(x, n)", "np.tile(x, (2, 1))", "np.tile(m, [2, 2])"],
    "repeat": ["np.repeat(x, n)", "np.repeat(m, 2, axis=0)", "np.repeat(x, i)", "np.repeat(c, 4)"],
    "roll": ["np.roll(x, 1)", "np.roll(m, -n, axis=1)", "np.roll(m, (1, 2), (0, 1))"],
    "rot90": ["np.rot90(m)", "np.rot90(m, k=2)"],
    "pad": [
        "np.pad(x, 1)", "np.pad(m, ((1, 0), (2, 2)), mode='constant', constant_values=c)", "np.pad(m, 1, 'edge')",
        "np.pad(x, (2, 1), mode='reflect')",
    ],
    "diff": ["np.diff(x)", "np.diff(m, axis=0)", "np.diff(x, n=2)", "np.diff(x, prepend=0)"],
    "argsort": ["np.argsort(x)", "np.argsort(m, axis=0)", "x[np.argsort(-x)[:n]]", "np.argsort(i, kind='stable')"],
    ".argsort": ["x.argsort()", "m.argsort(axis=1)[:, ::-1]"],
    ".sort": ["x.sort()", "m.sort(axis=0)", "r = x * y; r.sort(); r"],
    "searchsorted": ["np.searchsorted(p, c / 4)", "np.searchsorted(p, x, side='right')"],
    "unique": [
        "np.unique(i)", "np.unique(i, return_counts=True)", "u, k = np.unique(i, return_inverse=True); u[k]",
        "np.unique(m, axis=0)", "len(np.unique(i))",
    ],
    "nonzero": ["np.nonzero(b)", "np.nonzero(m > 0)[0]", "m[np.nonzero(m > 0)]"],
    ".nonzero": ["b.nonzero()[0]", "r, k = (m > 0).nonzero(); r + k"],
    "argwhere": ["np.argwhere(b)", "np.argwhere(m > 0)[:, 1]"],
    "bincount": ["np.bincount(i)", "np.bincount(i, weights=x, minlength=8)", "np.bincount(i).argmax()"],
    "add.at": ["np.add.at(x, i, 1)", "np.add.at(x, i, y)", "np.add.at(m, (i % 4, i), x)"],
    "interp": ["np.interp(c, p, x)", "np.interp(y, p, x, left=0, right=1)"],
    "polyval": ["np.polyval(v, x)", "np.polyval([1, 2, c], c)"],
    "cov": ["np.cov(m)", "np.cov(m, rowvar=False)", "np.cov(x, y)"],
    "linalg.norm": [
        "np.linalg.norm(x)", "np.linalg.norm(m, axis=1, keepdims=True)", "np.linalg.norm(x, np.inf)",
        "np.linalg.norm(m, 'fro')", "np.linalg.norm(m, ord=2)", "np.linalg.norm([c, 1])",
    ],
    **_each(
        "linalg.inv linalg.pinv linalg.det linalg.cholesky", "np.F(s)", "np.F(s[:2, :2])", "np.F(np.stack((s, s)))",
    ),
    **_each("linalg.eig linalg.eigh linalg.slogdet", "np.F(s)", "g, h = np.F(s); g * h", "np.F(s)[1]"),
    "linalg.svd": [
        "np.linalg.svd(m)", "u, d, h = np.linalg.svd(m, full_matrices=False); u * d @ h",
        "np.linalg.svd(m, compute_uv=False)", "np.linalg.svd(m).S",
    ],
    "linalg.solve": ["np.linalg.solve(s, v)", "np.linalg.solve(s, m)"],
    "linalg.lstsq": ["np.linalg.lstsq(m.T, x, rcond=None)[0]", "np.linalg.lstsq(s, m)"],
    **_each("random.randn random.rand", "np.F()", "np.F(n)", "np.F(2, n) * c", "np.F(*m.shape)"),
    **_each("random.random random.standard_normal", "np.F()", "np.F(n)", "np.F(size=(2, n))"),
    **_each(
        "random.uniform random.normal", "np.F()", "np.F(0, c)", "np.F(-1, 1, n)", "np.F(x, x + 3)",
        "np.F(size=m.shape)",
    ),
    "random.randint": ["np.random.randint(n)", "np.random.randint(0, 9, size=(2, n))", "x[np.random.randint(len(x))]"],
    "random.choice": [
        "np.random.choice(n)", "np.random.choice(x, 2, replace=False)", "np.random.choice(6, size=n, p=p)",
        "np.random.choice([-1, 1])", "np.random.choice(range(6), p=p)",
    ],
    "random.binomial": [
        "np.random.binomial(n, c)", "np.random.binomial(1, p)", "np.random.binomial(1, c, size=m.shape)",
    ],
    "random.multinomial": ["np.random.multinomial(n, p)", "np.random.multinomial(1, p, size=2)"],
    "random.multivariate_normal": ["np.random.multivariate_normal(v, s)", "np.random.multivariate_normal(v, s, n)"],
    "random.shuffle": ["np.random.shuffle(x)", "r = np.arange(6); np.random.shuffle(r); m[:, r]"],
    "random.seed": [
        "np.random.seed(0); np.random.rand(n)", "g = np.random.rand(); np.random.seed(n); g + np.random.randn()",
    ],
    "random.default_rng": [
        "np.random.default_rng(0).normal(size=n)", "g = np.random.default_rng(n); g.random(2) + g.integers(5)",
        "np.random.default_rng(seed=1)", "np.random.default_rng(rng) is rng", "np.random.default_rng(rng).random()",
        "np.random.default_rng().random() < 1",
    ],
    "random.RandomState": ["np.random.RandomState(n).randn(2)", "g = np.random.RandomState(); g.seed(4); g.rand()"],
    "Generator": [
        "rng.random()", "rng.normal(0, c, size=n)", "rng.integers(0, 9, (2, n))", "rng.choice(x, 2, replace=False)",
        "rng.standard_normal(m.shape) + rng.uniform(-1, 1)", "rng.shuffle(x)", "rng.permutation(n)",
        "rng.choice(6, p=p)", "rng.multivariate_normal(v, s)", "rng.poisson(p)", "rng.random(out=x)",
    ],
    "fft": [
        "np.fft.fft(x)", "np.fft.ifft(z).real", "np.fft.irfft(np.fft.rfft(x), n=6)", "np.fft.fft2(m)",
        "np.fft.fftfreq(6, d=c)", "np.fft.fftshift(x)", "np.fft.rfft(m, axis=0)",
    ],
}  # fmt: skip

SCIPY_FORMS = {
    "special": [
        "special.erf(x)", "special.gammaln(p)", "special.expit(c)", "special.logsumexp(m, axis=1)", "special.jv(1, p)",
        "special.softmax(x)", "special.xlogy(p, p)", "special.comb(6, n)", "special.digamma(p) + special.ndtr(x)",
    ],
    "linalg": [
        "linalg.solve(s, v)", "linalg.expm(s / 8)", "linalg.cho_solve(linalg.cho_factor(s), v)", "linalg.eigh(s)",
        "linalg.lu_solve(linalg.lu_factor(s), v)", "linalg.solve_triangular(s, v, lower=True)", "linalg.det(s)",
        "linalg.block_diag(s, m)", "linalg.cholesky(s, lower=True)", "linalg.qr(m)",
    ],
}  # fmt: skip


def program(form, namespace=None, *, repeats=0):
    """The form as a function, and its arguments. With `repeats`, it is the body of a loop."""
    *before, last = form.replace("; ", "\n").split("\n")
    lines = [*before, f"result = {last}"]
    if repeats:
        lines = ["result = None", f"for _ in range({repeats}):", *(f"    {line}" for line in lines)]
    available = arguments()
    words = set(re.findall(r"(?<![.\w'])\w+", form))
    given = {name: value for name, value in available.items() if name in words}
    scope = {"np": np, "__name__": __name__, **(namespace or {})}
    exec("\n    ".join([f"def form({', '.join(given)}):", *lines, "return result"]), scope)
    return scope["form"], tuple(given.values())
