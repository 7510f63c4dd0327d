"""Times gradients beside the compiled function and `jax.jit(jax.grad(...))` of a port.

    python benchmarks/gradients.py [--small] [name ...]

The targets: at least twice JAX's speed in geometric mean, and at most five times the cost of the function.
"""

import argparse
import itertools
import statistics
import time

import jax
import jax.numpy as jnp
import numpy as np

import sot
from sot.autograd import grad

jax.config.update("jax_enable_x64", True)
STEPS = 100


def stencil(k, start, target):
    u = start.copy()
    for _ in range(STEPS):
        u[1:-1, 1:-1] += k * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])
    return np.sum((u - target) ** 2)


def stencil_port(k, start, target):
    def step(u, _):
        change = k * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])
        return u.at[1:-1, 1:-1].add(change), None

    return jnp.sum((jax.lax.scan(step, start, length=STEPS)[0] - target) ** 2)


def n_body(x, mass, np=np):
    squares = ((x[:, None] - x[None]) ** 2).sum(-1)
    return -0.5 * np.sum(mass[:, None] * mass / np.sqrt(squares + 0.01))


def kalman_step(mean, cover, a, h, y, np=np):
    mean, cover = a @ mean, a @ cover @ a.T + 0.1 * np.eye(len(a))
    spread, miss = h @ cover @ h.T + np.eye(len(h)), y - h @ mean
    inverse = np.linalg.inv(spread)
    gain = cover @ h.T @ inverse
    return mean + gain @ miss, cover - gain @ h @ cover, np.log(np.linalg.det(spread)) + miss @ inverse @ miss


def kalman(a, h, ys):
    mean, cover, total = np.zeros(len(a)), np.eye(len(a)), 0.0
    for y in ys:
        mean, cover, term = kalman_step(mean, cover, a, h, y)
        total += term
    return 0.5 * total


def kalman_port(a, h, ys):
    def step(state, y):
        *state, term = kalman_step(*state, a, h, y, jnp)
        return state, term

    return 0.5 * jax.lax.scan(step, [jnp.zeros(len(a)), jnp.eye(len(a))], ys)[1].sum()


def network(layers, x, labels, np=np):
    for w, b in layers[:-1]:
        x = np.tanh(x @ w + b)
    logits = x @ layers[-1][0] + layers[-1][1]
    logits = logits - logits.max(axis=1, keepdims=True)
    return np.mean(np.log(np.exp(logits).sum(axis=1)) - (logits * labels).sum(axis=1))


def recurrence(rate, forcing):
    x, total = 0.5, 0.0
    for push in forcing:
        x = x + 0.01 * (rate * x * (1 - x) + push)
        total += x * x
    return total


def recurrence_port(rate, forcing):
    def step(state, push):
        x = state[0] + 0.01 * (rate * state[0] * (1 - state[0]) + push)
        return (x, state[1] + x * x), None

    return jax.lax.scan(step, (0.5, 0.0), forcing)[0][1]


def rosenbrock(x, np=np):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def programs(is_small):
    """Each with its port and arguments. The gradient is by the first."""
    rng = np.random.default_rng(0)
    side, bodies, samples, batch, steps, length = (
        (24, 24, 50, 16, 500, 100) if is_small else (128, 500, 1000, 128, 100_000, 100_000)
    )
    widths = (8, 16, 16, 4) if is_small else (32, 64, 64, 10)
    layers = [(rng.normal(size=shape) / shape[0] ** 0.5, np.zeros(shape[1])) for shape in itertools.pairwise(widths)]
    labels = np.eye(widths[-1])[rng.integers(widths[-1], size=batch)]
    return {
        "stencil": (stencil, stencil_port, (rng.random((side - 2, side - 2)) / 5, *rng.random((2, side, side)))),
        "n_body": (n_body, lambda *args: n_body(*args, jnp), (rng.random((bodies, 3)), rng.random(bodies))),
        "kalman": (kalman, kalman_port, (rng.random((4, 4)) / 3, rng.random((2, 4)), rng.normal(size=(samples, 2)))),
        "network": (network, lambda *args: network(*args, jnp), (layers, rng.normal(size=(batch, widths[0])), labels)),
        "recurrence": (recurrence, recurrence_port, (1.5, rng.normal(size=steps) / 10)),
        "rosenbrock": (rosenbrock, lambda x: rosenbrock(x, jnp), (rng.random(length),)),
    }


def seconds(call):
    """The first call, and the best mean over seven batches of about 30 ms."""

    def mean(count):
        start = time.perf_counter()
        for _ in range(count):
            call()
        return (time.perf_counter() - start) / count

    first, count = mean(1), int(0.03 / mean(3)) + 1
    return first, min(mean(count) for _ in range(7))


def measure(function, port, args):
    compiled, ours, theirs = sot.symbolic_translate(function), grad(function), jax.jit(jax.grad(port))
    on_device = jax.tree.map(jnp.asarray, args)
    plain, own = seconds(lambda: compiled(*args)), seconds(lambda: ours(*args))
    peer = seconds(lambda: jax.block_until_ready(theirs(*on_device)))
    for mine, expected in zip(jax.tree.leaves(ours(*args)), jax.tree.leaves(theirs(*on_device)), strict=True):
        np.testing.assert_allclose(mine, expected, rtol=1e-7, atol=1e-9 * np.abs(expected).max())
    return plain, own, peer


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="the programs to time; all by default")
    parser.add_argument("--small", action="store_true", help="use small inputs")
    options = parser.parse_args()
    known = programs(options.small)
    if unknown := set(options.names) - set(known):
        parser.error(f"there is no program {', '.join(sorted(unknown))}; choose from {', '.join(known)}")
    print("| Program | Function, µs | Gradient, µs | Cost | JAX, µs | Speed-up | First call, ms | JAX's, ms |")
    print("|---" * 8 + "|")
    gains, costs = [], []
    for name in options.names or known:
        (_, plain), (first, own), (peers_first, peer) = measure(*known[name])
        gains.append(peer / own)
        costs.append(own / plain)
        times = f"{plain * 1e6:.1f} | {own * 1e6:.1f} | {costs[-1]:.1f}x | {peer * 1e6:.1f} | {gains[-1]:.1f}x"
        print(f"| {name} | {times} | {first * 1e3:.0f} | {peers_first * 1e3:.0f} |", flush=True)
    print(f"\nSpeed-up in geometric mean: {statistics.geometric_mean(gains):.1f}x. Highest cost: {max(costs):.1f}x.")


if __name__ == "__main__":
    main()
