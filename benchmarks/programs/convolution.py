"""Gather and scatter: a convolution by patch matrix, trained to imitate a filter."""

import numpy as np


def patch_indices(shape, size):
    _, channels, height, width = shape
    rows = np.tile(np.repeat(np.arange(size), size), channels).reshape(-1, 1) + np.repeat(np.arange(height), width)
    columns = np.tile(np.arange(size), size * channels).reshape(-1, 1) + np.tile(np.arange(width), height)
    return np.repeat(np.arange(channels), size * size).reshape(-1, 1), rows, columns


def image_to_columns(images, size):
    margin = size // 2
    padded = np.pad(images, ((0, 0), (0, 0), (margin, margin), (margin, margin)), mode="constant")
    k, i, j = patch_indices(images.shape, size)
    return padded[:, k, i, j].transpose(1, 2, 0).reshape(size * size * images.shape[1], -1)


def columns_to_image(columns, shape, size):
    batch, channels, height, width = shape
    margin = size // 2
    padded = np.zeros((batch, channels, height + 2 * margin, width + 2 * margin))
    k, i, j = patch_indices(shape, size)
    np.add.at(padded, (slice(None), k, i, j), columns.reshape(channels * size * size, -1, batch).transpose(2, 0, 1))
    return padded[:, :, margin:-margin, margin:-margin]


class Convolution:
    def __init__(self, weights):
        if weights.shape[-1] % 2 == 0:
            raise ValueError("the filter's size must be odd")
        self.weights = weights.copy()
        self.columns = self.input_shape = None

    def forward(self, images):
        batch, _, height, width = self.input_shape = images.shape
        self.columns = image_to_columns(images, self.weights.shape[-1])
        output = self.weights.reshape(len(self.weights), -1) @ self.columns
        return output.reshape(-1, height, width, batch).transpose(3, 0, 1, 2)

    def backward(self, gradient, rate):
        gradient = gradient.transpose(1, 2, 3, 0).reshape(len(self.weights), -1)
        to_columns = self.weights.reshape(len(self.weights), -1).T @ gradient
        self.weights -= rate * (gradient @ self.columns.T).reshape(self.weights.shape)
        return columns_to_image(to_columns, self.input_shape, self.weights.shape[-1])


def main(images, targets, first_weights, second_weights, epochs):
    first, second = Convolution(first_weights), Convolution(second_weights)
    for epoch in range(epochs):
        hidden = first.forward(images)
        error = second.forward(np.maximum(hidden, 0)) - targets
        saliency = first.backward(second.backward(error / error.size, 0.1) * (hidden > 0), 0.1)
        if epoch % 10 == 0:
            print(f"epoch {epoch}: loss {np.mean(error**2):.5f}")
    return first.weights, second.weights, saliency


def make_arguments(rng, large):
    images = rng.random((16, 3, 32, 32) if large else (2, 3, 8, 8))
    targets = images[:, :1] - np.roll(images[:, :1], 1, axis=-1)
    return images, targets, rng.normal(0, 0.2, (8, 3, 3, 3)), rng.normal(0, 0.2, (1, 8, 3, 3)), 5 if large else 20
