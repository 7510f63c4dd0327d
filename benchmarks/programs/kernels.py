"""Short programs that each time one thing, with a JAX port where one is natural."""

import math
from dataclasses import dataclass, field

import numpy as np

from .registry import program


def _on(namespace, function):
    """The same source, with `np` standing for another array library."""
    return type(function)(function.__code__, {"np": namespace})


@program("arrays", lambda rng: tuple(rng.random((3, 1_000_000))), jax_port=lambda jnp: _on(jnp, long_formula))
def long_formula(x, y, z):
    r2 = (x - 0.5) ** 2 + (y - 0.5) ** 2 + (z - 0.5) ** 2
    envelope = np.exp(-4.0 * r2)
    return envelope * (1.0 + 0.5 * x * y - 0.25 * z * z) + 0.1 * (x + y + z) * (1.0 - envelope)


@program(
    "arrays",
    lambda rng: (rng.random((1000, 1000)), np.zeros((1000, 1000))),
    jax_port=lambda jnp: (
        lambda a, b: b.at[1:-1, 1:-1].set(
            0.2 * (a[1:-1, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:] + a[2:, 1:-1] + a[:-2, 1:-1])
        )
    ),
)
def stencil(a, b):
    b[1:-1, 1:-1] = 0.2 * (a[1:-1, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:] + a[2:, 1:-1] + a[:-2, 1:-1])
    return b


@program("arrays", lambda rng: (rng.standard_normal((1000, 1000)),), jax_port=lambda jnp: _on(jnp, where_row_sum))
def where_row_sum(a):
    return np.where(a > 0, a * a, -0.5 * a).sum(axis=1)


@program("call", lambda rng: tuple(rng.random((2, 8))), jax_port=lambda jnp: tiny)
def tiny(a, b):
    return a * b + a


@program("loops", lambda rng: tuple(rng.standard_normal((2, 600)).cumsum(axis=1)))
def time_warping(a, b):
    n, m = len(a), len(b)
    cost = np.full((n + 1, m + 1), np.inf)
    cost[0, 0] = 0.0
    for i in range(1, n + 1):
        for j in range(1, m + 1):
            distance = abs(a[i - 1] - b[j - 1])
            cost[i, j] = distance + min(cost[i - 1, j], cost[i, j - 1], cost[i - 1, j - 1])
    return cost[n, m]


@program("loops", lambda rng: (20_000,))
def collatz(limit):
    longest = 0
    for start in range(1, limit):
        n, steps = start, 0
        while n != 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            steps += 1
        longest = max(longest, steps)
    return longest


@program("loops", lambda rng: (rng.standard_normal(500_000), 0.9))
def scan_with_continue(x, decay):
    out = np.zeros_like(x)
    level = 0.0
    for i in range(len(x)):
        if x[i] < -2.0:
            continue
        level = decay * level + x[i]
        out[i] = level
    return out


def _dominant_system(rng, n=200):
    matrix = rng.random((n, n))
    return matrix + 1.05 * np.diag(matrix.sum(axis=1)), rng.random(n), 1e-10


@program("loops", _dominant_system)
def jacobi(matrix, rhs, tolerance):
    diagonal = np.diag(matrix)
    x = np.zeros_like(rhs)
    for iteration in range(10_000):
        new = x + (rhs - matrix @ x) / diagonal
        if np.max(np.abs(new - x)) < tolerance:
            return new, iteration
        x = new
    return x, -1


def _positive_definite(rng, n=200):
    matrix = rng.random((n, n))
    return (matrix @ matrix.T + n * np.eye(n),)


@program("loops", _positive_definite)
def cholesky(matrix):
    n = matrix.shape[0]
    lower = np.zeros_like(matrix)
    for i in range(n):
        for j in range(i):
            lower[i, j] = (matrix[i, j] - lower[i, :j] @ lower[j, :j]) / lower[j, j]
        lower[i, i] = math.sqrt(matrix[i, i] - lower[i, :i] @ lower[i, :i])
    return lower


@dataclass
class Oscillators:
    position: np.ndarray
    velocity: np.ndarray
    parameters: dict
    time: float = 0.0
    history: list = field(default_factory=list)

    @property
    def energy(self):
        return 0.5 * np.sum(self.velocity**2) + 0.5 * self.parameters["stiffness"] * np.sum(self.position**2)

    def advance(self, dt):
        force = -self.parameters["stiffness"] * self.position - self.parameters["damping"] * self.velocity
        self.velocity = self.velocity + dt * force
        self.position = self.position + dt * self.velocity
        self.time += dt

    def run(self, steps, dt, callback=None):
        self.history = []
        for step in range(steps):
            self.advance(dt)
            self.history.append(self.energy)
            if callback is not None:
                callback(step)
        return np.array(self.history)


def _oscillators(rng):
    return Oscillators(rng.random(8), rng.random(8), {"stiffness": 2.0, "damping": 0.001})


@program("objects", lambda rng: (_oscillators(rng),), numba_can_try=False)
def dataclass_run(system):
    return system.run(20_000, 1e-3)


@program("objects", lambda rng: (_oscillators(rng), hex), numba_can_try=False)
def dataclass_run_with_callback(system, callback):
    return system.run(20_000, 1e-3, callback)


@program("breaks", lambda rng: (rng.random(8), 0.5, id), numba_can_try=False, environment={"SOT_MIN_GRAPH_SIZE": "0"})
def break_100_000_times(x, gain, opaque):
    total = 0.0
    for i in range(100_000):
        total += gain * x[i % 8] * x[(i + 1) % 8] - x[(i + 2) % 8] * x[(i + 3) % 8]
        opaque(i)
    return total


@program(
    "python",
    lambda rng: ([f"word{number} Word{number % 7}" for number in rng.integers(0, 300, 20_000)],),
    numba_can_try=False,
)
def count_words(lines):
    counts = {}
    for line in lines:
        for word in line.lower().split():
            counts[word] = counts.get(word, 0) + 1
    return sorted(counts.values())


@program("python", lambda rng: (22,), numba_can_try=False)
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def _table(rng):
    import pandas as pd

    return (pd.DataFrame({"key": rng.integers(0, 20, 2000), "value": rng.random(2000)}),)


@program("python", _table, numba_can_try=False)
def pandas_calls(table):
    total = 0.0
    for threshold in (0.2, 0.4, 0.6):
        kept = table[table["value"] > threshold]
        total += kept.groupby("key")["value"].mean().sum()
    return total
