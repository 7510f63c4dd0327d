"""State on objects: Adam, with a schedule and clipping, fits a smooth signal to noisy samples."""

import numpy as np


class CosineSchedule:
    def __init__(self, peak, steps):
        self.peak, self.steps = peak, steps

    def __call__(self, step):
        return 0.5 * self.peak * (1 + np.cos(np.pi * step / self.steps))


class Adam:
    def __init__(self, schedule, betas=(0.9, 0.999), eps=1e-8, clip_norm=None):
        if not callable(schedule):
            raise TypeError("schedule must be callable")
        self.schedule, self.betas, self.eps, self.clip_norm = schedule, betas, eps, clip_norm
        self.t = 0
        self.state = {}

    def step(self, params, grads):
        self.t += 1
        beta1, beta2 = self.betas
        rate = self.schedule(self.t)
        for name, grad in grads.items():
            if name not in self.state:
                self.state[name] = {"m": np.zeros_like(grad), "v": np.zeros_like(grad)}
            if self.clip_norm is not None:
                norm = np.linalg.norm(grad)
                if norm > self.clip_norm:
                    grad = grad * self.clip_norm / norm
            state = self.state[name]
            state["m"] = beta1 * state["m"] + (1 - beta1) * grad
            state["v"] = beta2 * state["v"] + (1 - beta2) * grad**2
            m_hat = state["m"] / (1 - beta1**self.t)
            v_hat = state["v"] / (1 - beta2**self.t)
            params[name] = params[name] - rate * m_hat / (np.sqrt(v_hat) + self.eps)


class Denoiser:
    """Splits samples into a smooth trend and sparse spikes."""

    def __init__(self, smoothness=5.0, sparsity=0.3):
        self.smoothness, self.sparsity = smoothness, sparsity
        self.params = None
        self.losses = []

    @property
    def prediction(self):
        return self.params["trend"] + self.params["spikes"]

    def loss_and_gradients(self, samples):
        error = self.prediction - samples
        slope = np.diff(self.params["trend"])
        softened = np.sqrt(self.params["spikes"] ** 2 + 0.05)
        loss = 0.5 * np.sum(error**2) + 0.5 * self.smoothness * np.sum(slope**2) + self.sparsity * softened.sum()
        trend = error.copy()
        trend[1:] += self.smoothness * slope
        trend[:-1] -= self.smoothness * slope
        return loss, {"trend": trend, "spikes": error + self.sparsity * self.params["spikes"] / softened}

    def fit(self, samples, steps=300, verbose=True):
        samples = np.asarray(samples, dtype=np.float64)
        if samples.ndim != 1:
            raise ValueError("samples must be one-dimensional")
        self.params = {"trend": np.zeros_like(samples), "spikes": np.zeros_like(samples)}
        self.losses = []
        optimiser = Adam(CosineSchedule(0.02, steps), clip_norm=10.0)
        for step in range(steps):
            loss, grads = self.loss_and_gradients(samples)
            optimiser.step(self.params, grads)
            self.losses.append(loss)
            if verbose and step % 100 == 0:
                print(f"step {step:4d}  loss {loss:.4f}")
        return self.prediction, self.losses


main = Denoiser.fit


def make_arguments(rng, large):
    n = 50_000 if large else 100
    return Denoiser(), np.sin(np.linspace(0, 20, n)) + 0.1 * rng.standard_normal(n) + 2 * (rng.random(n) < 0.02)
