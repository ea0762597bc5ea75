"""A row's tensors, its sides and its reference."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import rnnc
import rnnc.torch
from bench import tensors
from bench.axes import linear_attention, onnx_peers, torch_peers
from bench.axes.rows import LINEAR_ROWS, AxesRow
from bench.contest import Side, time_round
from bench.rows import OUTPUT_GRADIENT
from bench.tensors import Tensors
from bench.torch_peer import Named, load

Builder = Callable[[Named, Named], torch_peers.Call]
LOOPS: dict[str, Callable[..., torch_peers.Call]] = {
    "conv_lstm": torch_peers.conv_lstm,
    "attention_decoder": torch_peers.attention_decoder,
    "sampler": torch_peers.sampler,
}
LINEAR_CELLS = {row.cell for row in LINEAR_ROWS}
REFERENCES: dict[str, Builder] = {
    **LOOPS,
    **{cell: partial(linear_attention.reference, cell) for cell in LINEAR_CELLS},
    "mamba": torch_peers.mamba,
    "wavenet": torch_peers.wavenet,
}
# Chunks of one step are the steps as written, which is what --disable chunk-scans leaves.
OTHER_FORMS = {"rnnc, chunk=32": 32, "rnnc, pass off": 1}
GRAPHS = {"wavenet": onnx_peers.wavenet, "sampler": onnx_peers.sampler}


@dataclass(frozen=True)
class Files:
    row: AxesRow
    weights: Path
    inputs: Path


def random_files(row: AxesRow, folder: Path) -> Files:
    """Seeded. The weights are drawn as the cell says, but no vector is left the same throughout."""
    torch.manual_seed(0)
    module = rnnc.torch.Module(row.model, sizes=row.sizes)
    weights = {
        name: value + 0.02 * torch.randn(len(value)) if value.dim() == 1 else value
        for name, value in module.state_dict().items()
    }
    signature = rnnc.compile(row.model, weights, row.sizes, "reference").signature
    specs = {spec.name: spec for spec in (*signature.inputs, *(signature.states if row.carries_state else ()))}
    specs |= {OUTPUT_GRADIENT: signature.outputs[0]} if row.trains else {}
    inputs = {name: torch.randn(*[row.steps] * spec.per_step, row.batch, *spec.shape) for name, spec in specs.items()}
    if "noise" in inputs:
        inputs["noise"] = -inputs["noise"].exponential_().log()
    if "present" in inputs:
        inputs["present"] = (inputs["present"] > -1).float()
    files = Files(row, folder / "weights.safetensors", folder / "inputs.safetensors")
    for path, named in (files.weights, weights), (files.inputs, inputs):
        tensors.save(path, {name: value.numpy() for name, value in named.items()})
    return files


class CallSide:
    """`name` gives the results of a call their names, outside the timing."""

    def __init__(
        self, call: Callable[[], Any], name: Callable[[Any], Tensors] = dict, mode: Any = torch.inference_mode
    ) -> None:
        self._call, self._name, self._mode = call, name, mode

    def outputs(self) -> Tensors:
        with self._mode():
            return {name: np.array(value) for name, value in self._name(self._call()).items()}

    def median_ms(self) -> float:
        with self._mode():
            return time_round(self._call)


def torch_side(build: Builder, files: Files, threads: int, dtype: torch.dtype = torch.float32) -> Side:
    torch.set_num_threads(threads)
    trains, inputs = files.row.trains, load(files.inputs, "cpu", dtype)
    weights: Named = {
        name: torch.nn.Parameter(value, trains) for name, value in load(files.weights, "cpu", dtype).items()
    }
    leaves = {name: x.requires_grad_() for name, x in (inputs | weights).items() if trains and name != OUTPUT_GRADIENT}
    forward = build(weights, inputs)

    def both() -> Named:
        results = forward()
        gradients = torch.autograd.grad(results["y"], list(leaves.values()), inputs[OUTPUT_GRADIENT])
        return results | {f"grad.{name}": gradient for name, gradient in zip(leaves, gradients, strict=True)}

    def arrays(results: Named) -> Tensors:
        return {name: value.detach().numpy() for name, value in results.items()}

    return CallSide(both, arrays, torch.enable_grad) if trains else CallSide(forward, arrays)


def onnx_side(files: Files, threads: int) -> Side:
    return CallSide(GRAPHS[files.row.cell](tensors.load(files.weights), tensors.load(files.inputs), threads))


def onnx_attention_side(files: Files, threads: int) -> Side:
    torch.set_num_threads(1)
    weights, inputs = (load(path, "cpu", torch.float32) for path in (files.weights, files.inputs))
    operands = linear_attention.operands_of(files.row.cell, weights, linear_attention.batch_first(inputs))
    arrays = {name: value.numpy() for name, value in operands._asdict().items() if value is not None}
    return CallSide(onnx_peers.linear_attention(arrays, threads))


def rnnc_side(files: Files, threads: int, chunk: int | None = None) -> Side:
    row = files.row

    def in_training(weights: Named, inputs: Named) -> torch_peers.Call:
        module = rnnc.torch.Module(row.model, sizes=row.sizes, chunk=chunk)
        module.load_state_dict(weights, assign=True)
        given = {name: value for name, value in inputs.items() if name != OUTPUT_GRADIENT}

        def call() -> Named:
            y, final = module(**given)
            return {"y": y, **final}

        return call

    if row.trains:
        return torch_side(in_training, files, threads)
    model = rnnc.compile(row.model, files.weights, row.sizes, "cpu", threads=threads, chunk=chunk)
    given = tensors.load(files.inputs)
    arguments, names = (
        [given.pop(spec.name) for spec in model.signature.inputs],
        [spec.name for spec in model.signature.outputs],
    )

    def named(results: Any) -> Tensors:
        outputs, final = results
        return {**dict(zip(names, outputs if names[1:] else [outputs], strict=True)), **final}

    return CallSide(partial(model, *arguments, state=given or None), named)


def linear_sides(files: Files) -> Iterator[tuple[str, Callable[[int], Side]]]:
    cell, trains = files.row.cell, files.row.trains
    for name, chunk in OTHER_FORMS.items():
        yield name, partial(rnnc_side, files, chunk=chunk)
    if not trains and cell != "mlstm_heads":
        yield "ONNX Runtime", partial(onnx_attention_side, files)
        return
    chunked = partial(linear_attention.chunked, cell)
    yield "PyTorch" if cell == "gla" else "transformers", partial(torch_side, chunked, files)
    if trains:
        yield "torch.compile", partial(torch_side, partial(chunked, wrap=torch_peers.compiled), files)


def sides_of(files: Files) -> Iterator[tuple[str, Callable[[int], Side]]]:
    cell = files.row.cell
    yield "rnnc", partial(rnnc_side, files)
    if cell in LINEAR_CELLS:
        yield from linear_sides(files)
    if cell == "mamba":
        yield "transformers", partial(torch_side, torch_peers.mamba_mixer, files)
    loops = {"": LOOPS[cell]} if cell in LOOPS else {}
    if cell == "conv_lstm":
        loops[", one conv"] = partial(torch_peers.conv_lstm, hoists=False)
    for form, loop in loops.items():
        yield f"PyTorch{form}", partial(torch_side, loop, files)
        yield f"torch.compile{form}", partial(torch_side, partial(loop, wrap=torch_peers.compiled), files)
    if cell in GRAPHS:
        yield "ONNX Runtime", partial(onnx_side, files)


def reference(files: Files) -> Tensors:
    return torch_side(REFERENCES[files.row.cell], files, 1, torch.float64).outputs()


def stored_reference(files: Files, folder: Path) -> Tensors:
    """Some take most of a minute, so each is kept until its row, its tensors or this package's source change."""
    digest = hashlib.sha256(repr(files.row).encode())
    for path in (files.weights, files.inputs, *sorted(Path(__file__).parent.glob("*.py"))):
        digest.update(path.read_bytes())
    stored = folder / f"{files.row.name}.{digest.hexdigest()}"
    if not stored.exists():
        folder.mkdir(exist_ok=True)
        for outdated in folder.glob(f"{files.row.name}.*"):
            outdated.unlink()
        unfinished = stored.with_suffix(".partial")
        tensors.save(unfinished, reference(files))
        unfinished.replace(stored)
    return tensors.load(stored)
