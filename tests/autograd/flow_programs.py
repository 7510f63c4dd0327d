"""Programs that write in place, alias and branch. Each comes with its arguments."""

import math

import numpy as np
from differences import values

PROGRAMS = {}


def program(*args):
    return lambda function: PROGRAMS.setdefault(function.__name__, (function, args))[0]


@program(values(7))
def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


@program(values(3, 4), values(4), 0.7)
def broadcasting(a, b, c):
    return np.tanh(a * b + c) / b[None], a.T[::-1, 1:] * c, (a[:, :1] * b).sum(0)


@program(values(6))
def writes_through_views(x):
    y = x * x
    head, tail = y[:4], y[2:]
    head *= tail
    tail[::2] = np.sin(head[1:3])
    y[0] = y[1] * y[5]
    return y, head.sum()


@program(values(6))
def changes_its_argument(x):
    x *= x
    x[1:] += x[:-1]
    x[::-1] *= x
    return x


@program(values(2, 6))
def writes_through_a_reshape(x):
    y = np.exp(x)
    z = y.reshape(3, 4).T
    z[1] *= z[2]
    y.ravel()[::5] = 2.0
    return y * y


@program(values(8), 0.2)
def heat_in_place(u, k):
    for _ in range(20):
        u[1:-1] += k * (u[2:] - 2 * u[1:-1] + u[:-2])
    return u * u


@program(values(5, 6), values(3, 4) / 8)
def swaps_buffers(u, k):
    v = u.copy()
    for _ in range(21):
        v[1:-1, 1:-1] = u[1:-1, 1:-1] + k * np.sin(u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
        u, v = v, u
    return u + 2 * v


@program(values(6), 0.2)
def copies_at_each_step(u, k):
    first = u
    for _ in range(20):
        new = u.copy()
        new[1:-1] += k * (u[2:] - u[:-2]) * u[1:-1]
        u = new
    return u - first


@program(0.4, 1.1)
def scalar_recurrence(x, a):
    total = 0
    for i in range(30):
        x = x + 0.1 * math.sin(a * x) + 0.01 * np.cos(x * i)
        total += x * x
    return total


@program(values(20), values(20, seed=1) / 20)
def one_element_at_a_time(a, w):
    for i in range(20):
        a[i] = np.tanh(a @ w) * a[i - 1]
    return a


@program(values(5, 5) + 4 * np.eye(5), values(5))
def gauss_seidel(a, b):
    x = np.zeros(5)
    for _ in range(18):
        new = x.copy()
        for i in range(5):
            new[i] += 0.3 * (b[i] - a[i] @ new) / a[i, i]
        x = new
    return x


@program(values(5, 5) + 4 * np.eye(5))
def triangular_loops(a):
    for k in range(5):
        for i in range(k + 1, 5):
            a[i, k] /= a[k, k]
            a[i, k + 1 :] -= a[i, k] * a[k, k + 1 :]
    return a


@program(values(3) + 1)
def newton(x):
    y = x.copy()
    while np.abs(y * y - x).max() > 1e-3:
        y = 0.5 * (y + x / y)
    return y


@program(values(4))
def long_while_loop(x):
    steps = 0
    while steps < 700:
        x = np.sin(x) * 1.01
        steps += 1
    return x


@program(values(24), 0.9)
def breaks_and_continues(x, c):
    total = 0.0
    for i in range(len(x)):
        if x[i] < 0.5:
            continue
        total = total * c + x[i] ** 3
        if total > 4:
            break
    else:
        total = -total
    return total * c


@program(values(6, 5), 1.05)
def returns_from_nested_loops(a, c):
    row = np.ones(5)
    for i in range(len(a)):
        for j in range(a.shape[1]):
            row[j] *= a[i, j] * c
            if i > 2 and row[j] < 0.3:
                return row * a[i]
            if row[j] > 1.2:
                break
        row = np.sqrt(row)
    return row


@program(values(4), values(4, seed=1))
def branches(x, y):
    if x.sum() > y.sum():
        z = x * y
        z[0] = 1.0
    elif x[0] > 0.5:
        z = np.exp(x)
        y[1:] *= z[1:]
    else:
        z = y
    return z * z * y if z[1] > 0.1 else z


@program(values(20))
def keeps_the_best(x):
    best = None
    for i in range(len(x) - 1):
        pair = x[i : i + 2] * x[i]
        if best is None or pair.sum() > best.sum():
            best = pair
    return best * best


@program(values(20))
def shrinks_an_array(x):
    while len(x) > 3:
        x = np.sin(x[1:]) * x[:-1] + 0.4
    return x


@program(values(20))
def growing_slices(x):
    out = np.zeros(20)
    for i in range(1, 20):
        out[i] = np.exp(x[:i] * out[:i] / i).sum() / i
    return out


@program(values(6), values(4, seed=1))
def gathers_and_scatters(x, v):
    index = np.array([4, 1, 4, 0])
    y = x * x
    y[index] = v * x[index]
    np.add.at(y, index, v * v)
    y[index[:2]] *= 3 * v[:2]
    return y * x


@program(values(20), values(3, 20, seed=1))
def scatters_in_a_loop(a, w):
    for i in range(19):
        where = np.array([i, i + 1, i])
        a[where] = np.tanh(w @ a / 9)
    return a


@program(values(4, 3, low=-1))
def masks(x):
    y = x * 2
    positive = x > 0
    y[positive] = np.sqrt(x[positive])
    y[y < -1] = 0.5
    y[~positive] *= x[~positive]
    return y, np.log(x[positive]).sum(), x[x[:, 0] > 0].sum(0)


@program(values(9, low=-1))
def masks_in_a_loop(x):
    for _ in range(17):
        low = x < 0.2
        x[low] = x[low] * x[low] + 0.07
        x *= 0.9
    return x


@program(values(2, 2) / 2, values(20, 2))
def kalman(a, ys):
    mean, cover, total = np.zeros(2), np.eye(2), 0.0
    for y in ys:
        mean, cover = a @ mean, a @ cover @ a.T + 0.1 * np.eye(2)
        spread, miss = cover + np.eye(2), y - mean
        gain = cover @ np.linalg.inv(spread)
        total += np.log(np.linalg.det(spread)) + miss @ np.linalg.solve(spread, miss)
        mean, cover = mean + gain @ miss, cover - gain @ cover
    return total


@program({"w": [values(4, 30), values(30, 2)], "b": (values(30), 0.3)}, values(9, 4))
def network(parameters, x):
    hidden = x @ parameters["w"][0] / 4
    hidden += parameters["b"][0]
    hidden[hidden < 1.2] = 0
    return {"out": np.tanh(hidden / 9) @ parameters["w"][1] + parameters["b"][1]}


@program(values(5, 3))
def pair_energy(x):
    distances = np.sqrt(((x[:, None] - x[None]) ** 2).sum(-1))
    np.fill_diagonal(distances, np.inf)
    return (1 / distances).sum()


class Spring:
    def __init__(self, x):
        self.x, self.v = x, np.zeros_like(x)

    def step(self, k):
        self.v -= 0.1 * k * self.x**3
        self.x = self.x + 0.1 * self.v


@program(values(3), 0.8)
def objects(x, k):
    spring = Spring(x)
    for _ in range(20):
        spring.step(k)
    return spring.x, spring.v


@program(np.array(0.7), values(1, 1))
def arrays_without_axes(x, y):
    z = np.array(x * 2)
    z *= y[0, 0]
    z[...] = z * z
    return z, x[None] * y, float(y.item() * x)


@program(np.asfortranarray(values(3, 4)), values(8, 6)[::2, ::-2])
def layouts(a, b):
    c = a.T * b
    for _ in range(18):
        c = np.sin(c) + b
    return c, np.cumsum(a * a, axis=1)


@program(values(5000), values(70, 80))
def shifted_slices(x, a):
    upwind = x[1:-1] * (x[1:-1] - x[:-2]) + np.sin(x[2:])
    return (
        rosenbrock(x) / 1e5,
        upwind.mean(),
        (np.diff(a, axis=0) * a[1:]).mean(),
        (a[:, 2:] * a[:, :-2] * a[0, 2:]).mean(),
    )


@program(values(4, 5))
def rolls(u):
    for i in range(18):
        u = u + 0.1 * u * (np.roll(u, 1, 0) - np.roll(u, i - 9, 1))
    return u


@program(values(4), values(4, seed=1))
def writes_through_a_chosen_name(x, y):
    larger = x if x.sum() > y.sum() else y
    larger *= x[::-1]
    larger[0] = y[1] * x[1]
    return x * y, larger


@program(values(20, 3))
def carries_a_view(a):
    previous = a[0]
    for i in range(1, 20):
        a[i - 1, 0] *= 0.9
        a[i] = np.sin(a[i] * previous)
        previous = a[i]
    return a


@program(values(3))
def reads_a_broadcast_after_a_write(x):
    rows = np.broadcast_to(x, (2, 3))
    x *= x
    return rows * rows


@program(values(3), 0.9)
def records_a_trajectory(u, k):
    states, energies = [u], []
    for _ in range(30):
        u = np.sin(k * u) + 0.1 * states[-1]
        states.append(u)
        energies.append(u @ u)
    return np.array(states)[::7], np.mean(energies), sum(energies) / len(states), np.concatenate(states)[5], energies[3]


@program(0.5)
def fills_lists(a):
    xs, pairs = [0.0] * 80, []
    for i in range(1, 80):
        xs[i] = np.cos(xs[i - 1]) * a
        pairs.append((i, xs[i]))
    return xs[-1], np.array(pairs)


@program(values(20, 3))
def comprehensions(a):
    return np.stack([row * np.array([np.cos(x * row[0]) for x in a[:, 0]]).sum() for row in a])
