"""Scalar loops and recurrences: quantise a signal, decode its hidden states, and align them with a template."""

import math

import numpy as np


def nearest_centre(sample, centres):
    best, best_distance = 0, float("inf")
    for index, centre in enumerate(centres):
        distance = math.sqrt(np.sum((sample - centre) ** 2))
        if distance < best_distance:
            best, best_distance = index, distance
    return best


class HiddenMarkovModel:
    def __init__(self, transitions, emissions):
        if not np.allclose(transitions.sum(axis=1), 1):
            raise ValueError("each row of transitions must add up to 1")
        self.transitions, self.emissions = np.log(transitions), np.log(emissions)

    def viterbi(self, symbols):
        length, states = len(symbols), len(self.transitions)
        score = np.zeros((length, states))
        previous = np.zeros((length, states), dtype=int)
        score[0] = self.emissions[:, symbols[0]]
        for t in range(1, length):
            for state in range(states):
                candidates = score[t - 1] + self.transitions[:, state]
                previous[t, state] = np.argmax(candidates)
                score[t, state] = candidates.max() + self.emissions[state, symbols[t]]
        path = [int(score[-1].argmax())]
        for t in range(length - 1, 0, -1):
            path.append(int(previous[t, path[-1]]))
        return path[::-1]


def edit_distance(a, b):
    table = np.zeros((len(a) + 1, len(b) + 1), dtype=int)
    table[:, 0], table[0, :] = np.arange(len(a) + 1), np.arange(len(b) + 1)
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            if a[i - 1] == b[j - 1]:
                table[i, j] = table[i - 1, j - 1]
            else:
                table[i, j] = 1 + min(table[i - 1, j], table[i, j - 1], table[i - 1, j - 1])
    return table[-1, -1]


def main(signal, centres, transitions, emissions, template):
    symbols = [nearest_centre(sample, centres) for sample in signal]
    path = HiddenMarkovModel(transitions, emissions).viterbi(symbols)
    distance = edit_distance(path, template)
    print(f"{len(path)} frames, {distance} edits from the template")
    return path, distance


def make_arguments(rng, large):
    frames = 2000 if large else 60
    transitions, emissions = rng.dirichlet(np.ones(6), 6), rng.dirichlet(np.ones(12), 6)
    return rng.random((frames, 5)), rng.random((12, 5)), transitions, emissions, rng.integers(0, 6, frames // 8 + 20)
