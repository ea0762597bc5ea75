"""rnnc's side through rnnc.torch, where every call also packs the weights."""

from collections.abc import Sequence
from typing import Any

import torch

import rnnc.torch
from bench.rows import Workload
from bench.torch_peer import Forward, Named, library_forward


def module_forward(
    workload: Workload, weights: Named, x: torch.Tensor, states: list[torch.Tensor], precision: str | None = None
) -> Forward:
    row = workload.row
    sizes = {} if workload.has_head else {"I": row.inputs, "H": row.hidden}
    module = rnnc.torch.Module(workload.model, precision=precision, sizes=sizes).requires_grad_(row.trains)
    module.load_state_dict(weights, assign=True)
    initial = dict(zip(workload.state_names, states, strict=True))

    def sequence() -> Sequence[torch.Tensor]:
        y, final = module(x, state=initial)
        return y, *(final[name] for name in initial)

    return sequence


def rnnc_forward(
    workload: Workload, weights: Named, x: torch.Tensor, states: list[torch.Tensor], precision: str | None = None
) -> Forward:
    def rounded(module: Any) -> Any:
        module.precision = precision
        return module

    if workload.row.is_custom:
        return module_forward(workload, weights, x, states, precision)
    return library_forward(workload, weights, x, states, rnnc.torch, rounded)
