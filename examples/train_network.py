"""Trains a small network to tell three spirals apart. The model is plain NumPy, and the training loop is one graph."""

import time

import numpy as np

import sot
from sot.autograd import value_and_grad


def spirals(rng, count=100):
    radius, labels = np.tile(np.linspace(0.1, 1, count), 3), np.repeat(np.arange(3), count)
    angle = 4 * radius + labels * 2 * np.pi / 3 + rng.normal(0, 0.15, len(labels))
    return np.column_stack([radius * np.cos(angle), radius * np.sin(angle)]), labels


def predict(layers, x):
    for layer in layers[:-1]:
        x = x @ layer["weights"] + layer["bias"]
        x[x < 0] = 0
    return x @ layers[-1]["weights"] + layers[-1]["bias"]


def cross_entropy(layers, x, labels):
    scores = predict(layers, x)
    scores -= scores.max(axis=1, keepdims=True)
    return np.mean(np.log(np.exp(scores).sum(axis=1)) - scores[np.arange(len(x)), labels])


@sot.symbolic_translate
def train(layers, x, labels, steps, rate):
    for _ in range(steps):
        loss, slopes = value_and_grad(cross_entropy)(layers, x, labels)
        for layer, slope in zip(layers, slopes, strict=True):
            layer["weights"] -= rate * slope["weights"]
            layer["bias"] -= rate * slope["bias"]
    return loss


def main():
    rng = np.random.default_rng(0)
    x, labels = spirals(rng)
    shapes = (2, 32), (32, 32), (32, 3)
    layers = [{"weights": rng.normal(size=shape) / shape[0] ** 0.5, "bias": np.zeros(shape[1])} for shape in shapes]
    started = time.perf_counter()
    loss = train(layers, x, labels, 2000, 0.3)
    accuracy = np.mean(predict(layers, x).argmax(axis=1) == labels)
    print(f"loss {loss:.4f} and accuracy {accuracy:.1%} in {time.perf_counter() - started:.2f} s, compiling included")
    return accuracy


if __name__ == "__main__":
    main()
