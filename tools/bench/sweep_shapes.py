"""The sweep's seeded shapes, and the weights and inputs of each."""

import math
import random
from dataclasses import dataclass, replace

import numpy as np

from bench.rows import GATES, param_shapes

SEED = 0
MOST_FLOPS = 50e9


@dataclass(frozen=True)
class Shape:
    cell: str
    steps: int
    batch: int
    inputs: int
    hidden: int
    layers: int = 1
    bidirectional: bool = False
    ragged: bool = False

    def __str__(self) -> str:
        sizes = f"{self.cell} T={self.steps} B={self.batch} I={self.inputs} H={self.hidden}"
        traits = {f"{self.layers} layers": self.layers > 1, "bidirectional": self.bidirectional, "ragged": self.ragged}
        return ", ".join([sizes, *(trait for trait, present in traits.items() if present)])

    @property
    def directions(self) -> list[str]:
        """As PyTorch ends their params' names."""
        return ["", "_reverse"] if self.bidirectional else [""]

    @property
    def layer_inputs(self) -> list[int]:
        return [self.inputs] + [len(self.directions) * self.hidden] * (self.layers - 1)

    @property
    def states(self) -> str:
        return "hc" if self.cell == "lstm" else "h"

    @property
    def flops(self) -> int:
        """Of the matrix products, with the padding."""
        weights = sum(GATES[self.cell] * self.hidden * (width + self.hidden) for width in self.layer_inputs)
        return 2 * self.steps * self.batch * len(self.directions) * weights


def draw_shapes(count: int) -> list[Shape]:
    """A smaller count gives the first shapes of a larger one."""
    # Of this generator's methods, only random() is sure to give the same numbers in every version of Python.
    uniform = random.Random(SEED).random

    def log_uniform(least: int, most: int) -> int:
        return int(least * math.pow((most + 1) / least, uniform()))

    shapes: list[Shape] = []
    while len(shapes) < count:
        cell = ("lstm", "gru", "rnn")[len(shapes) % 3]
        steps, batch = log_uniform(1, 2000), log_uniform(1, 256)
        inputs, hidden = log_uniform(8, 1024), log_uniform(8, 1024)
        layers = (1, 1, 1, 1, 2, 3)[int(6 * uniform())]
        bidirectional, ragged = uniform() < 1 / 3, uniform() < 1 / 3 and steps > 1 and batch > 1
        shape = Shape(cell, steps, batch, inputs, hidden, layers, bidirectional, ragged)
        if shape.flops <= MOST_FLOPS:
            # A quarter take one step a call, as most real-time use does.
            is_frame = len(shapes) % 4 == 3
            shapes.append(replace(shape, steps=1, ragged=False) if is_frame else replace(shape, steps=max(steps, 2)))
    return shapes


@dataclass(frozen=True)
class Problem:
    # Under the names of PyTorch's state_dict.
    weights: dict[str, np.ndarray]
    x: np.ndarray
    lengths: np.ndarray | None


def problem_of(shape: Shape) -> Problem:
    """The same in every process: weights on the scale of torch.nn's own, and normal inputs."""
    generator = np.random.default_rng(SEED)
    bound, weights = 1 / math.sqrt(shape.hidden), {}
    for layer, width in enumerate(shape.layer_inputs):
        for direction in shape.directions:
            for name, size in param_shapes(shape.cell, width, shape.hidden, prefix="").items():
                weights[f"{name}_l{layer}{direction}"] = generator.uniform(-bound, bound, size).astype(np.float32)
    x = generator.standard_normal((shape.steps, shape.batch, shape.inputs), np.float32)
    lengths = generator.integers(1, shape.steps, shape.batch, endpoint=True)
    lengths[generator.integers(shape.batch)] = shape.steps
    return Problem(weights, x, lengths if shape.ragged else None)
