"""Iteration to convergence, with library calls and noise: a Gaussian mixture is fitted, and then sampled."""

import numpy as np


def log_density(x, mean, covariance):
    _, log_determinant = np.linalg.slogdet(covariance)
    offset = x - mean
    distance = np.sum(offset * np.linalg.solve(covariance, offset.T).T, axis=-1)
    return -0.5 * (len(mean) * np.log(2 * np.pi) + log_determinant + distance)


def log_sum_exp(values):
    largest = np.max(values, axis=-1, keepdims=True)
    return np.log(np.exp(values - largest).sum(axis=-1)) + largest[..., 0]


class GaussianMixture:
    def __init__(self, components, tolerance=1e-4, max_iterations=30):
        self.components, self.tolerance, self.max_iterations = components, tolerance, max_iterations
        self.weights = self.means = self.covariances = None

    def joint(self, x):
        densities = [log_density(x, self.means[k], self.covariances[k]) for k in range(self.components)]
        return np.stack(densities, axis=-1) + np.log(self.weights)

    def maximise(self, data, shares):
        totals = shares.sum(axis=0)
        self.weights = totals / len(data)
        assert np.isclose(self.weights.sum(), 1), "the weights must add up to 1"
        for k in range(self.components):
            self.means[k] = shares[:, k] @ data / totals[k]
            offset = data - self.means[k]
            self.covariances[k] = (shares[:, k, None] * offset).T @ offset / totals[k] + 1e-6 * np.eye(data.shape[1])

    def fit(self, data):
        count, dimensions = data.shape
        self.weights = np.full(self.components, 1 / self.components)
        self.means = data[np.random.choice(count, self.components, replace=False)]
        self.covariances = np.array([np.eye(dimensions) for _ in range(self.components)])
        previous = -np.inf
        for iteration in range(self.max_iterations):
            try:
                joint = self.joint(data)
            except np.linalg.LinAlgError:
                print("a component has collapsed")
                break
            likelihood = log_sum_exp(joint)
            self.maximise(data, np.exp(joint - likelihood[:, None]))
            if abs(likelihood.mean() - previous) < self.tolerance:
                print(f"converged after {iteration} iterations")
                break
            previous = likelihood.mean()
        return self

    def metropolis(self, steps):
        x = self.means[0].copy()
        current = log_sum_exp(self.joint(x))
        chain = np.empty((steps, len(x)))
        for step in range(steps):
            proposal = x + np.random.normal(0, 0.8, size=len(x))
            proposed = log_sum_exp(self.joint(proposal))
            if np.log(np.random.rand()) < proposed - current:
                x, current = proposal, proposed
            chain[step] = x
        return chain


def main(data, components, steps, seed=0):
    np.random.seed(seed)
    model = GaussianMixture(components).fit(np.asarray(data))
    return model.means, model.covariances, model.metropolis(steps)


def make_arguments(rng, large):
    count = 20_000 if large else 150
    centres = rng.normal(0, 2.5, (4, 3))
    return centres[rng.integers(0, 4, count)] + rng.standard_normal((count, 3)), 4, 2000 if large else 100
