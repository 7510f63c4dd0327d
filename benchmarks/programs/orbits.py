"""Growing results: an integrator with adaptive steps collects an orbit, and each revolution is then summarised."""

import numpy as np


def gravity(t, state):
    position, velocity = state[:2], state[2:]
    return np.concatenate([velocity, -position / np.linalg.norm(position) ** 3 - 1e-4 * velocity])


def bogacki_shampine(f, t, y, h):
    k1 = f(t, y)
    k2 = f(t + h / 2, y + h / 2 * k1)
    k3 = f(t + 3 * h / 4, y + 3 * h / 4 * k2)
    new = y + h * (2 * k1 + 3 * k2 + 4 * k3) / 9
    error = h * (-5 * k1 / 72 + k2 / 12 + k3 / 9 - f(t + h, new) / 8)
    return new, np.max(np.abs(error))


def integrate(f, y0, t_end, tolerance=1e-5):
    if tolerance <= 0:
        raise ValueError("tolerance must be positive")
    times, states = [0.0], [np.array(y0, dtype=float)]
    h = 0.01
    while times[-1] < t_end:
        new, error = bogacki_shampine(f, times[-1], states[-1], h)
        if error <= tolerance:
            times.append(times[-1] + h)
            states.append(new)
        if error > tolerance:
            h /= 2
        elif error < tolerance / 16:
            h *= 2
    return np.array(times), np.array(states)


def main(y0, t_end):
    times, states = integrate(gravity, y0, t_end)
    revolutions, current = [], []
    for i in range(1, len(times)):
        current.append(i)
        if states[i - 1, 1] < 0 <= states[i, 1]:
            revolutions.append(current)
            current = []
    summary = np.empty((0, 3))
    for indices in revolutions:
        radii = [np.hypot(x, y) for x, y in states[indices, :2]]
        summary = np.vstack([summary, [times[indices[-1]] - times[indices[0]], min(radii), np.mean(radii)]])
    print(f"{len(times)} steps, {len(revolutions)} revolutions")
    return times, states, summary


def make_arguments(rng, large):
    return [1.0, 0.0, 0.0, 0.8], 200.0 if large else 10.0
