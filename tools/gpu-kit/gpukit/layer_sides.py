"""The sides of a chunked layer in PyTorch: rnnc.torch, flash-linear-attention, and every step in f64."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import cast

import torch
from torch import Tensor
from torch.nn import functional

import rnnc.torch
from bench.axes import linear_attention
from bench.axes.rows import AxesRow
from bench.contest import Entry, Score, compete, error_of, time_round
from bench.tensors import TOLERANCES, Tensors
from bench.torch_peer import Named
from gpukit.contests import PEER_TOLERANCE
from gpukit.layers import FORMS, PEER, PRECISION

# The peer's kernels take no fewer columns at a time.
LEAST_COLUMNS = 16

Layer = Callable[[Named, Named], Tensor]


def by_peer(cell: str, weights: Named, x: Named) -> Tensor:
    """The inputs are [B, T, ...] in 16 bits, and decays are logarithms in f32, as in the library's own layers."""
    ops = import_module("fla.ops")
    if cell == "gla":
        y, _ = ops.chunk_gla(q=x["q"], k=x["k"], v=x["v"], g=functional.logsigmoid(x["gate"].float()))
    elif cell == "delta":
        gates = {"g": functional.logsigmoid(x["forget"].float()), "beta": x["write"].sigmoid()}
        y, _ = ops.chunk_gated_delta_rule(q=x["q"], k=x["k"], v=x["v"], **gates, use_qk_l2norm_in_kernel=True)
    elif cell == "ssd":
        q, k, v, log_decay, _ = linear_attention.operands_of(cell, weights, x)
        y, _ = ops.chunk_simple_gla(q=q.expand_as(k), k=k, v=v, g=log_decay[..., 0].float(), scale=1.0)
    else:
        # An mLSTM without its stabiliser. Columns of ones give the normaliser.
        write, forget = x["gates"].unbind(3)
        k, v = x["k"] * write.exp()[..., None], functional.pad(x["v"], (0, LEAST_COLUMNS), value=1)
        both, _ = ops.chunk_simple_gla(q=x["q"], k=k, v=v, g=functional.logsigmoid(forget.float()))
        y = both[..., :-LEAST_COLUMNS] / both[..., -1:].abs().clamp(min=1)
    return cast(Tensor, y)


class LayerSide:
    """Each call waits for the device. With a `seed` it also gives the gradients of all that it is given."""

    def __init__(
        self,
        layer: Layer,
        weights: Named,
        inputs: Named,
        seed: Tensor | None,
        dtype: torch.dtype = torch.float32,
        is_batch_first: bool = False,
    ) -> None:
        def as_given(tensor: Tensor) -> Tensor:
            return (tensor.transpose(0, 1) if is_batch_first else tensor).to(dtype).contiguous().detach()

        self._layer, self._weights, self._is_batch_first = layer, weights, is_batch_first
        self._inputs = {name: as_given(value).requires_grad_(seed is not None) for name, value in inputs.items()}
        self._seed = None if seed is None else as_given(seed)

    def _call(self) -> Named:
        with torch.set_grad_enabled(self._seed is not None):
            results = {"y": self._layer(self._weights, self._inputs)}
        if self._seed is not None:
            leaves = self._inputs | self._weights
            gradients = torch.autograd.grad(results["y"], list(leaves.values()), self._seed)
            results |= {f"grad.{name}": gradient for name, gradient in zip(leaves, gradients, strict=True)}
        getattr(torch, results["y"].device.type).synchronize()
        return results

    def outputs(self) -> Tensors:
        def by_time(name: str, value: Tensor) -> Tensor:
            is_turned = self._is_batch_first and name.removeprefix("grad.") not in self._weights
            return value.transpose(0, 1) if is_turned else value

        return {name: by_time(name, value).detach().double().cpu().numpy() for name, value in self._call().items()}

    def median_ms(self) -> float:
        return time_round(self._call)


def hold(row: AxesRow, device: str, rounds: int) -> tuple[list[Score], str]:
    """Returns the scores, rnnc's first, and a note."""

    def module_with(chunk: int | None) -> rnnc.torch.Module:
        torch.manual_seed(0)
        return rnnc.torch.Module(row.model, sizes=row.sizes, precision=PRECISION, chunk=chunk).to(device)

    def by_rnnc(module: rnnc.torch.Module, _: Named, inputs: Named) -> Tensor:
        y: Tensor = module(**inputs)[0]
        return y

    def by_steps(weights: Named, inputs: Named) -> Tensor:
        exact = {name: value.double() for name, value in weights.items()}
        return linear_attention.reference(row.cell, exact, inputs)()["y"]

    modules = {name: module_with(chunk) for name, chunk in FORMS.items()}
    weights: Named = dict(modules["rnnc"].named_parameters())
    on_cpu = {name: value.detach().cpu() for name, value in weights.items()}
    signature = rnnc.compile(row.model, on_cpu, row.sizes, "reference").signature
    inputs = {spec.name: torch.randn(row.steps, row.batch, *spec.shape, device=device) for spec in signature.inputs}
    seed = torch.randn(row.steps, row.batch, *signature.outputs[0].shape, device=device) if row.trains else None
    expected = LayerSide(by_steps, weights, inputs, seed, torch.float64).outputs()
    entries = [
        Entry(name, LayerSide(partial(by_rnnc, one), dict(one.named_parameters()), inputs, seed), TOLERANCES[PRECISION])
        for name, one in modules.items()
    ]
    # Time on a GPU is scarce: a fault in the peer must not cost the other figures.
    note = ""
    try:
        side = LayerSide(partial(by_peer, row.cell), weights, inputs, seed, torch.bfloat16, is_batch_first=True)
        error_of(peer := Entry(PEER, side, PEER_TOLERANCE), expected)
        entries.append(peer)
    except Exception as error:
        note = f"{PEER} did not run: {error}"
    return compete(entries, expected, rounds), note
