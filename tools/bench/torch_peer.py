"""PyTorch's side, on the CPU or a GPU. In f64 it is also the reference that every side is compared with."""

import math
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from types import ModuleType

import numpy as np
import torch
from torch.nn import functional

from bench import tensors
from bench.contest import time_round
from bench.rows import GATES, OUTPUT_GRADIENT, Row, Workload

Named = dict[str, torch.Tensor]
# Returns the output and then the final states.
Forward = Callable[[], Sequence[torch.Tensor]]
# Makes one from the weights, the input and the initial states.
Builder = Callable[[Workload, Named, torch.Tensor, list[torch.Tensor]], Forward]


def to_tensor(value: torch.Tensor) -> np.ndarray:
    return value.detach().to("cpu", torch.float32, copy=True).numpy()


def load(path: Path, device: str, dtype: torch.dtype) -> Named:
    return {name: torch.tensor(tensor, device=device, dtype=dtype) for name, tensor in tensors.load(path).items()}


def random_workload(row: Row, folder: Path) -> Workload:
    """Seeded weights on the scale of torch.nn's own, and normal inputs."""
    files = folder / "weights.safetensors", folder / "inputs.safetensors"
    workload = Workload(row, row.model, *files, prefix="" if row.is_custom else "core.")
    torch.manual_seed(0)

    def uniform(*shape: int) -> torch.Tensor:
        return (2 * torch.rand(shape) - 1) / math.sqrt(row.hidden)

    gates = GATES[row.cell] * row.hidden
    weights = {"weight_ih": uniform(gates, row.inputs), "weight_hh": uniform(gates, row.hidden)}
    if row.is_custom:
        # With a recurrent gain near 1 the cell amplifies rounding, and even PyTorch misses f32's tolerance.
        weights |= {"gain_ih": 1 + uniform(gates), "gain_hh": 0.3 + uniform(gates), "bias": uniform(gates)}
        weights |= {"gain_c": 1 + uniform(row.hidden), "bias_c": uniform(row.hidden)}
    else:
        weights |= {"bias_ih": uniform(gates), "bias_hh": uniform(gates)}
    inputs = {workload.input_name: torch.randn(row.steps, row.batch, row.inputs)}
    if row.carries_state:
        inputs |= {name: 0.5 * torch.randn(row.batch, row.hidden) for name in workload.state_names}
    if row.trains:
        inputs[OUTPUT_GRADIENT] = torch.randn(row.steps, row.batch, row.hidden)
    tensors.save(workload.weights, {workload.prefix + name: to_tensor(value) for name, value in weights.items()})
    tensors.save(workload.inputs, {name: to_tensor(value) for name, value in inputs.items()})
    return workload


def library_forward(
    workload: Workload,
    weights: Named,
    x: torch.Tensor,
    states: list[torch.Tensor],
    library: ModuleType = torch.nn,
    convert: Callable[[torch.nn.Module], torch.nn.Module] = lambda module: module,
) -> Forward:
    row = workload.row

    def filled(kind: type[torch.nn.Module]) -> torch.nn.Module:
        module = kind(row.inputs, row.hidden, device=x.device, dtype=x.dtype).train(row.trains)
        for name in module.state_dict():
            setattr(module, name, weights[workload.prefix + name.removesuffix("_l0")])
        if isinstance(module, torch.nn.RNNBase):
            module.flatten_parameters()
        return convert(module)

    if row.cell == "lstm" and row.steps == 1 and not x.is_cuda:
        # For one step LSTMCell is much the quicker.
        cell, frame, pair = filled(torch.nn.LSTMCell), x[0], tuple(states)

        def one_step() -> Sequence[torch.Tensor]:
            h, c = cell(frame, pair)
            return h, h, c

        return one_step

    module = filled(getattr(library, row.cell.upper()))
    initial = tuple(state[None] for state in states) if row.cell == "lstm" else states[0][None]

    def sequence() -> Sequence[torch.Tensor]:
        y, final = module(x, initial)
        if workload.has_head:
            y = functional.linear(y.relu(), weights["head.weight"], weights["head.bias"]).sigmoid()
        return (y, *final) if row.cell == "lstm" else (y, final)

    return sequence


def loop_forward(weights: Named, x: torch.Tensor, states: list[torch.Tensor], compiled: bool) -> Forward:
    """cells/norm_lstm.rnn, with the input's part outside the loop."""
    weight_hh, gain_hh, gain_c, bias_c = (weights[name] for name in ("weight_hh", "gain_hh", "gain_c", "bias_c"))
    all_gates, one_gate = gain_hh.shape, gain_c.shape

    def step(from_input: torch.Tensor, h: torch.Tensor, c: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        from_state = functional.layer_norm(functional.linear(h, weight_hh), all_gates, gain_hh)
        i, f, g, o = (from_input + from_state).chunk(4, dim=1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        return o.sigmoid() * functional.layer_norm(c, one_gate, gain_c, bias_c).tanh(), c

    advance = torch.compile(step, fullgraph=True, dynamic=False) if compiled else step

    def sequence() -> Sequence[torch.Tensor]:
        projected = functional.linear(x, weights["weight_ih"])
        (h, c), ys = states, []
        for from_input in functional.layer_norm(projected, all_gates, weights["gain_ih"], weights["bias"]):
            h, c = advance(from_input, h, c)
            ys.append(h)
        return torch.stack(ys), h, c

    return sequence


def peer_forward(
    workload: Workload, weights: Named, x: torch.Tensor, states: list[torch.Tensor], compiled: bool = False
) -> Forward:
    if workload.row.is_custom:
        return loop_forward(weights, x, states, compiled)
    return library_forward(workload, weights, x, states)


def quantized(module: torch.nn.Module) -> torch.nn.Module:
    """By PyTorch's dynamic quantisation, which replaces only a module's children."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It is deprecated.
        result: torch.nn.Module = torch.ao.quantization.quantize_dynamic(torch.nn.Sequential(module))[0]
    if type(result) is type(module):
        raise ValueError(f"PyTorch left the {type(module).__name__} in f32")
    return result


compiled_forward = partial(peer_forward, compiled=True)
quantized_forward = partial(library_forward, convert=quantized)


def with_backward(forward: Forward, leaves: Sequence[torch.Tensor], output_gradient: torch.Tensor) -> Forward:
    def both() -> Sequence[torch.Tensor]:
        results = forward()
        return *results, *torch.autograd.grad(results[0], leaves, output_gradient)

    return both


class TorchSide:
    def __init__(self, workload: Workload, device: str, dtype: torch.dtype, build: Builder = peer_forward) -> None:
        row, inputs = workload.row, load(workload.inputs, device, dtype)
        weights: Named = {
            name: torch.nn.Parameter(value, row.trains) for name, value in load(workload.weights, device, dtype).items()
        }
        x = inputs[workload.input_name].requires_grad_(row.trains)
        states = [inputs.get(name, x.new_zeros(row.batch, row.hidden)) for name in workload.state_names]
        self.forward = build(workload, weights, x, states)
        self._mode = torch.enable_grad if row.trains else torch.inference_mode
        self._shapes: dict[str, Sequence[int]] = {workload.output_name: (*x.shape[:2], -1)}
        self._shapes |= {name: state.shape for name, state in zip(workload.state_names, states, strict=True)}
        if row.trains:
            leaves = {workload.input_name: x, **weights}
            self.forward = with_backward(self.forward, list(leaves.values()), inputs[OUTPUT_GRADIENT])
            self._shapes |= {f"grad.{name}": leaf.shape for name, leaf in leaves.items()}

    def outputs(self) -> tensors.Tensors:
        with self._mode():
            results = zip(self._shapes.items(), self.forward(), strict=True)
            return {name: to_tensor(value.reshape(shape)) for (name, shape), value in results}

    def median_ms(self) -> float:
        with self._mode():
            return time_round(self.forward)


def reference(workload: Workload, device: str = "cpu") -> tensors.Tensors:
    return TorchSide(workload, device, torch.float64).outputs()


def on_cpu(
    workload: Workload, threads: int, build: Builder = peer_forward, dtype: torch.dtype = torch.float32
) -> TorchSide:
    torch.set_num_threads(threads)
    return TorchSide(workload, "cpu", dtype, build)
