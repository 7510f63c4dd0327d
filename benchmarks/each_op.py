"""Times every native op beside NumPy: alone and fused, small to large, contiguous and strided.

    python benchmarks/each_op.py [text that the expressions must contain ...]

Each cell is NumPy's time over sot's, from the fastest of several turns. Fused means between a product and a sum.
"""

import os
import sys
import timeit
from statistics import geometric_mean

for _variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(_variable, None)

import numpy as np  # noqa: E402

import sot  # noqa: E402
from sot.ops.elementwise import TABLE  # noqa: E402

SHAPES = {"10": (2, 5), "1e4": (100, 100), "1e7": (4000, 2500)}
TOO_SLOW = 0.9

# X and B are float matrices, v is a float vector, K an int matrix, i indices into v, and M a mask.
FORMS = """
    np.where(M, X, B); X.astype(np.float32); X.copy(); X.T.copy(); np.zeros_like(X); np.full_like(X, 2.0)
    X.sum(); X.sum(0); X.sum(1); X.max(); X.min(0); M.any(); M.all(1); K.prod(); X.mean(0); X.var(); X.std(1)
    np.linalg.norm(X); np.linalg.norm(X, axis=1); np.clip(X, 0.2, 0.7); np.arange(v.size); np.outer(X[0], B[:, 0])
    v @ v; X @ B[0]; B[:, 0] @ X; v[i]; X[i[: len(X)] % len(X)]; X[M]; X[M].sum(); np.take(v, i)
    np.concatenate((X, B)); np.hstack((X, B)); np.stack((X, B)); np.roll(X, 1, 0); np.roll(X, 1, 1); np.tile(X, 2)
    np.repeat(X, 2, 0); np.pad(X, 1); np.triu(X); np.diff(X); np.flip(X) + B; X.argmax(); X.argmin(1); np.cumsum(v)
    np.round(X, 2); np.isclose(X, B); np.einsum('ij,ij->i', X, B); np.linspace(0, 1, v.size)
"""


def expressions():
    for ufunc, row in list(TABLE.items()):
        if isinstance(ufunc, np.ufunc) and (row.formulas or row.scalar_formulas):
            on_floats = any(types.startswith("d") for types in ufunc.types)
            operands = ["X + 1"] if ufunc is np.arccosh else ["X", "B"] if on_floats else ["K", "K"]
            yield f"np.{ufunc.__name__}({', '.join(operands[: ufunc.nin])})"
    yield from ("K // 3", "K % 7")
    yield from (form.strip() for line in FORMS.strip().splitlines() for form in line.split(";"))


def make_arguments(shape, step):
    rng, size = np.random.default_rng(0), shape[0] * shape[1]
    X, B = (rng.uniform(0.1, 0.9, (shape[0], shape[1] * step))[:, ::step] for _ in range(2))
    K = rng.integers(1, 9, (shape[0], shape[1] * step))[:, ::step]
    return X, B, rng.random(size * step)[::step], K, rng.integers(0, size, size), X > 0.5


def speedup(source, arguments):
    plain = eval(f"lambda X, B, v, K, i, M: {source}")
    fast = sot.symbolic_translate(plain)
    if not np.allclose(fast(*arguments), plain(*arguments)):
        raise SystemExit(f"wrong result for {source}")
    timers = [timeit.Timer("f(*a)", globals={"f": function, "a": arguments}) for function in (plain, fast)]
    once = timers[0].timeit(1)
    number, turns = max(1, int(5e-4 / once)), 7 if once < 1e-3 else 2
    times = np.min([[timer.timeit(number) for timer in timers] for _ in range(turns)], axis=0)
    return times[0] / times[1]


def main(wanted):
    cases = {
        f"{name}{'/2' * (step > 1)}": make_arguments(shape, step) for name, shape in SHAPES.items() for step in (1, 2)
    }
    print(f"{'':32}" + "".join(f"{name:>7}" for name in cases) + "   fused" + "".join(f"{name:>7}" for name in cases))
    results = {}
    for source in expressions():
        if wanted and not any(text in source for text in wanted):
            continue
        fused = f"(lambda X, v, K: ({source}) + 1)(X * 0.5, v * 0.5, K * 2)"
        rows = [[speedup(form, arguments) for arguments in cases.values()] for form in (source, fused)]
        print(f"{source:32}" + "        ".join("".join(f"{cell:7.2f}" for cell in row) for row in rows), flush=True)
        results[source] = rows[0] + rows[1]
        sot.reset()
    cells = [cell for row in results.values() for cell in row]
    slow = {source: min(row) for source, row in results.items() if min(row) < TOO_SLOW}
    misses = sum(cell < TOO_SLOW for cell in cells)
    print(f"\n{len(cells)} cells, geometric mean {geometric_mean(cells):.2f}x, {misses} under {TOO_SLOW}x")
    print("".join(f"{source}: {ratio:.2f}x\n" for source, ratio in slow.items()), end="")


if __name__ == "__main__":
    main(sys.argv[1:])
