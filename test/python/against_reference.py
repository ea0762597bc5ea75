"""Compares a compiled cell with the reference device, which runs its equations as they are written."""

import re
import subprocess
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from bench.tensors import TOLERANCES, compare
from command_line import command
from devtool.shell import GPUSIM, RNNC

Arrays = dict[str, np.ndarray]


def draw_tensors(model: Path, lengths: list[int], random: np.random.Generator, *sizes: str) -> tuple[Arrays, Arrays]:
    """The weights, and the inputs with NaN in their padding. A token is 0, 1 or 2."""
    weights: Arrays = {}
    given: Arrays = {"lengths": np.array(lengths)}
    is_padding = np.arange(max(lengths))[:, None] >= lengths
    equations = command(model, *sizes, "--emit", "rnn", "--device", "cpu").stdout
    for kind, name, rest in re.findall(r'rnn\.(param|input|initial) "(.*?)"(.*)', equations):
        is_token = "token" in rest
        axes = re.search(r"^ \[.*?\]|(?<=shape = array<i64).*?>" + ("" if is_token else r"|<\d+,"), rest)
        shape = [int(length) for length in re.findall(r"\d+", axes[0])] if axes else []
        if kind == "param":
            weights[name] = (random.uniform(-1, 1, shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float32)
            continue
        shape = [*is_padding.shape, *shape] if "step>" in rest else [len(lengths), *shape]
        given[name] = random.integers(0, 3, shape) if is_token else random.uniform(-1, 1, shape).astype(np.float32)
        if "step>" in rest:
            given[name][is_padding] = -1 if is_token else np.nan
    return weights, given


def run(folder: Path, device: str, *options: str) -> Arrays:
    line = [RNNC, "run", "model.rnn", "-w", "w.safetensors", "-i", "in.safetensors", "-o", "out.safetensors"]
    arch = ["--arch", "sm_90"] if "cluster" in options else []
    line = [GPUSIM, *arch, *line] if device == "cuda" else line
    done = subprocess.run([*line, "--device", device, *options], capture_output=True, text=True, cwd=folder)
    assert done.returncode == 0, done.stderr
    return load_file(folder / "out.safetensors")


def check(
    folder: Path,
    source: str,
    lengths: list[int],
    *options: str,
    device: str = "cpu",
    precision: str = "f32",
    tolerance: float | None = None,
    gradients: bool = True,
) -> None:
    """Values, and except in int8 the gradients too."""
    random = np.random.default_rng(0)
    (folder / "model.rnn").write_text(source)
    weights, given = draw_tensors(folder / "model.rnn", lengths, random)
    save_file(weights, folder / "w.safetensors")
    save_file(given, folder / "in.safetensors")
    flags = ["--precision", precision]

    def agreed(*more: str) -> Arrays:
        expected = run(folder, "reference", *flags, *more)
        compare(run(folder, device, *flags, *more, *options), expected, tolerance or TOLERANCES[precision])
        return expected

    results = agreed()
    if gradients and precision != "int8":
        seeds = {
            name: random.uniform(-1, 1, y.shape).astype(y.dtype) for name, y in results.items() if y.dtype.kind == "f"
        }
        save_file(seeds, folder / "seeds.safetensors")
        agreed("--output-grads", "seeds.safetensors")
