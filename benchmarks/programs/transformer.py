"""Matrix products with glue: a small transformer generates tokens, with a cache of keys and values."""

import numpy as np


def softmax(x, axis=-1):
    e = np.exp(x - np.max(x, axis=axis, keepdims=True))
    return e / np.sum(e, axis=axis, keepdims=True)


def gelu(x):
    return 0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x**3)))


def layer_norm(x, eps=1e-5):
    return (x - x.mean(axis=-1, keepdims=True)) / np.sqrt(x.var(axis=-1, keepdims=True) + eps)


class Linear:
    def __init__(self, rng, inputs, outputs):
        self.weight = (rng.standard_normal((outputs, inputs)) / np.sqrt(inputs)).astype(np.float32)
        self.bias = np.zeros(outputs, dtype=np.float32)

    def __call__(self, x):
        return x @ self.weight.T + self.bias


class Block:
    def __init__(self, rng, width, heads, max_length):
        assert width % heads == 0
        self.heads = heads
        self.qkv, self.out = Linear(rng, width, 3 * width), Linear(rng, width, width)
        self.up, self.down = Linear(rng, width, 4 * width), Linear(rng, 4 * width, width)
        self.keys = np.zeros((heads, max_length, width // heads))
        self.values = np.zeros((heads, max_length, width // heads))

    def attend(self, x, start):
        length, width = x.shape
        end = start + length
        q, k, v = (part.reshape(length, self.heads, -1).transpose(1, 0, 2) for part in np.split(self.qkv(x), 3, -1))
        self.keys[:, start:end], self.values[:, start:end] = k, v
        scores = q @ self.keys[:, :end].transpose(0, 2, 1) / np.sqrt(q.shape[-1])
        if length > 1:
            scores = scores + np.triu(np.full((length, end), -np.inf), k=start + 1)
        return self.out((softmax(scores) @ self.values[:, :end]).transpose(1, 0, 2).reshape(length, width))

    def __call__(self, x, start):
        x = x + self.attend(layer_norm(x), start)
        return x + self.down(gelu(self.up(layer_norm(x))))


class Transformer:
    def __init__(self, rng, vocabulary, width, layers, max_length=128):
        self.max_length = max_length
        self.embedding = rng.standard_normal((vocabulary, width)).astype(np.float32)
        self.positions = rng.standard_normal((max_length, width)).astype(np.float32)
        self.blocks = [Block(rng, width, 4, max_length) for _ in range(layers)]
        self.head = Linear(rng, width, vocabulary)

    def forward(self, tokens, start):
        x = self.embedding[tokens] + self.positions[start : start + len(tokens)]
        for block in self.blocks:
            x = block(x, start)
        return self.head(layer_norm(x[-1]))

    def generate(self, prompt, count):
        if len(prompt) + count > self.max_length:
            raise ValueError("the text would not fit the cache")
        tokens = list(prompt)
        logits = self.forward(np.array(tokens), 0)
        for _ in range(count):
            tokens.append(int(np.argmax(logits)))
            logits = self.forward(np.array(tokens[-1:]), len(tokens) - 1)
            if len(tokens) % 32 == 0:
                print(len(tokens), "tokens")
        return tokens, logits


main = Transformer.generate
TOLERANCE = 1e-3  # The weights are float32.


def make_arguments(rng, large):
    model = Transformer(rng, 2000, 256, 4) if large else Transformer(rng, 100, 32, 2)
    return model, rng.integers(0, 100, 32 if large else 8).tolist(), 40
