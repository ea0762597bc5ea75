"""Compares `rnnc run`, with gradients, with a PyTorch function of one sequence in f64."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import load_file, save_file

from bench.tensors import TOLERANCES, compare
from command_line import command

LENGTHS = (3, 0, 4, 1)
STEPS, BATCH = max(LENGTHS), len(LENGTHS)


@dataclass(frozen=True)
class Int:
    below: int
    shape: tuple[int, ...] = ()


Shapes = Mapping[str, tuple[int, ...] | Int]
Values = dict[str, torch.Tensor]
# From the params, and one sequence's inputs, statics and initial states, to its outputs and final states.
Oracle = Callable[[Values], Values]


@dataclass(frozen=True)
class Model:
    source: str
    oracle: Oracle
    inputs: Shapes
    statics: Shapes = field(default_factory=dict)
    params: Shapes = field(default_factory=dict)
    states: Shapes = field(default_factory=dict)
    # The outputs without a time axis.
    slow: tuple[str, ...] = ()


def stepwise(step: Oracle, inputs: Shapes, slow: tuple[str, ...] = ()) -> Oracle:
    """`step` returns the outputs, and a state's next value under its name."""

    def oracle(values: Values) -> Values:
        rows: list[Values] = []
        for t in range(len(values[next(iter(inputs))])):
            rows.append(step(values | {name: values[name][t] for name in inputs}))
            values = values | {name: value for name, value in rows[-1].items() if name in values}
        once = {*values, *slow}
        return {name: last if name in once else torch.stack([r[name] for r in rows]) for name, last in rows[-1].items()}

    return oracle


def draw(random: np.random.Generator, shapes: Shapes, *lead: int) -> dict[str, np.ndarray]:
    return {
        name: random.integers(0, shape.below, lead + shape.shape)
        if isinstance(shape, Int)
        else random.uniform(-1, 1, lead + shape).astype(np.float32)
        for name, shape in shapes.items()
    }


def run(folder: Path, source: str, *options: str, **files: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Each keyword is an option that takes a file of tensors."""
    (folder / "model.rnn").write_text(source)
    for option, tensors in files.items():
        save_file({name: np.ascontiguousarray(x) for name, x in tensors.items()}, folder / f"{option}.safetensors")
    flags = [word for option in files for word in ("--" + option.replace("_", "-"), f"{option}.safetensors")]
    command("run", "model.rnn", "-o", "out.safetensors", *flags, *options, cwd=folder)
    return load_file(folder / "out.safetensors")


def evaluate(model: Model, leaves: Values) -> Values:
    """An empty sequence gives zeros and its initial states. So its slow outputs, which may not, are left to `check`."""
    rows: list[Values] = []
    for b, length in enumerate(LENGTHS):
        own = {name: leaves[name][:length, b] for name in model.inputs}
        own |= {name: leaves[name][b] for name in (*model.statics, *model.states)}
        rows.append(model.oracle(leaves | own) if length else own)
    results = {}
    for name, like in rows[0].items():
        per_step = name not in (*model.slow, *model.states)
        results[name] = like.new_zeros((STEPS, BATCH, *like.shape[1:]) if per_step else (BATCH, *like.shape))
        for b, row in enumerate(rows):
            if name in row:
                results[name][(slice(LENGTHS[b]), b) if per_step else b] = row[name]
    return results


def check(model: Model, device: str, folder: Path, *options: str) -> None:
    random = np.random.default_rng(0)
    weights = draw(random, model.params)
    given = draw(random, model.inputs, STEPS, BATCH) | draw(random, {**model.statics, **model.states}, BATCH)
    leaves = {name: torch.tensor(x) for name, x in (weights | given).items()}
    leaves = {name: x.double().requires_grad_() if x.is_floating_point() else x for name, x in leaves.items()}
    results = evaluate(model, leaves)

    seeds = draw(random, {name: tuple(y.shape) for name, y in results.items() if y.is_floating_point()})
    is_empty = np.array(LENGTHS) == 0
    for name in seeds.keys() & set(model.slow):
        seeds[name][is_empty] = 0
    floats = {name: x for name, x in leaves.items() if x.requires_grad}
    loss = torch.stack([(results[name] * torch.tensor(seed)).sum() for name, seed in seeds.items()]).sum()
    gradients = torch.autograd.grad(loss, [*floats.values()], materialize_grads=True)
    results |= {f"grad.{name}": gradient for name, gradient in zip(floats, gradients, strict=True)}

    is_padding = np.arange(STEPS)[:, None] >= LENGTHS
    for name, shape in model.inputs.items():
        given[name][is_padding] = -1 if isinstance(shape, Int) else np.nan
    given["lengths"] = np.array(LENGTHS)
    # The two calls run different programs.
    for files in ({}, {"output_grads": seeds}):
        got = run(folder, model.source, "--device", device, *options, weights=weights, inputs=given, **files)
        for name in model.slow:
            got[name][is_empty] = 0
        expected = {name: y.detach().numpy() for name, y in results.items() if files or not name.startswith("grad.")}
        assert {name: x.dtype.kind for name, x in got.items()} == {name: x.dtype.kind for name, x in expected.items()}
        compare(got, expected, TOLERANCES["f32"])
