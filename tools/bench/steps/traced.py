"""Times cells that Scan traces against the same cells in the language, on the same params and in turns."""

import argparse
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import rnnc.torch
from bench import command, machine, report

CELLS = Path(__file__).parents[1] / "cells"
EXAMPLES = Path(__file__).parents[3] / "examples"
TARGET = 1.1
Named = dict[str, Tensor]
Result = tuple[Tensor, Named]


def lstm(cell: Any, x: Named, state: Named) -> Result:
    own = cell.core
    h, c = torch.lstm_cell(x["x"], [*state.values()], own.weight_ih, own.weight_hh, own.bias_ih, own.bias_hh)
    return h, {"core.h": h, "core.c": c}


def gru(cell: Any, x: Named, state: Named) -> Result:
    own = cell.core
    h = torch.gru_cell(x["x"], state["core.h"], own.weight_ih, own.weight_hh, own.bias_ih, own.bias_hh)
    return h, {"core.h": h}


def min_gru(cell: Any, x: Named, state: Named) -> Result:
    z, u = functional.linear(x["x"], cell.W).chunk(2, -1)
    h = z.sigmoid() * u + (1 - z.sigmoid()) * state["h"]
    return h, {"h": h}


def norm_lstm(cell: Any, x: Named, state: Named) -> Result:
    def norm(v: Tensor, gain: Tensor, bias: Tensor | None = None) -> Tensor:
        return functional.layer_norm(v, gain.shape, gain, bias)

    gates = norm(x["x"] @ cell.weight_ih.T, cell.gain_ih, cell.bias) + norm(state["h"] @ cell.weight_hh.T, cell.gain_hh)
    i, f, g, o = gates.chunk(4, -1)
    c = f.sigmoid() * state["c"] + i.sigmoid() * g.tanh()
    h = o.sigmoid() * norm(c, cell.gain_c, cell.bias_c).tanh()
    return h, {"h": h, "c": c}


def conv_lstm(cell: Any, x: Named, state: Named) -> Result:
    i, f, g, o = functional.conv2d(torch.cat([x["x"], state["h"]], 1), cell.W, cell.b, padding=1).chunk(4, 1)
    c = f.sigmoid() * state["c"] + i.sigmoid() * g.tanh()
    h = o.sigmoid() * c.tanh()
    return h, {"h": h, "c": c}


def gla(_: Any, x: Named, state: Named) -> Result:
    S = x["gate"].sigmoid()[..., None] * state["S"] + x["k"][..., None] * x["v"][..., None, :]
    return torch.einsum("bhk,bhkv->bhv", x["q"], S) / S.shape[-2] ** 0.5, {"S": S}


def delta(_: Any, x: Named, state: Named) -> Result:
    q, k = (v * (v.square().sum(-1, keepdim=True) + 1e-6).rsqrt() for v in (x["q"], x["k"]))
    S = x["forget"].sigmoid()[..., None, None] * state["S"]
    error = x["write"].sigmoid()[..., None] * (x["v"] - torch.einsum("bhvk,bhk->bhv", S, k))
    S = S + error[..., None] * k[..., None, :]
    return torch.einsum("bhvk,bhk->bhv", S, q) / S.shape[-1] ** 0.5, {"S": S}


@dataclass(frozen=True)
class Case:
    step: Callable[[Any, Named, Named], Result]
    folder: Path
    sizes: dict[str, Any]
    batch: int


CASES = {
    case.step.__name__: case
    for case in (
        Case(lstm, CELLS, {"I": 64, "H": 128}, 8),
        Case(gru, CELLS, {"I": 64, "H": 128}, 8),
        Case(min_gru, CELLS, {"I": 128, "H": 128}, 16),
        Case(norm_lstm, CELLS, {"I": 64, "H": 128}, 8),
        Case(conv_lstm, EXAMPLES, {"I": 2, "C": 8}, 1),
        Case(gla, CELLS, {"H": 4, "K": 64, "V": 64}, 2),
        Case(delta, CELLS, {"H": 4, "K": 64, "V": 64}, 2),
    )
}


def calls_of(name: str, steps: int, trains: bool) -> list[Callable[[], list[Tensor]]]:
    """In the language, and traced."""
    case = CASES[name]
    torch.manual_seed(0)
    module = rnnc.torch.Module(case.folder / f"{name}.rnn", **case.sizes)
    core = rnnc.torch.Scan(partial(case.step, module))
    x = {
        spec.name: torch.randn(steps, case.batch, *spec.shape, requires_grad=True)
        for spec in module._cell.signature.inputs
    }
    state = {spec.name: torch.randn(case.batch, *spec.shape) for spec in module._cell.signature.states}
    leaves = [*x.values(), *module.parameters()]

    def call(forward: Callable[[], Any]) -> list[Tensor]:
        with torch.set_grad_enabled(trains):
            y, _ = forward()
        return [y, *torch.autograd.grad(y, leaves, y.detach())] if trains else [y]

    return [partial(call, lambda: module(**x, state=state)), partial(call, lambda: core(x, state))]


def measure(name: str, steps: int, trains: bool, rounds: int) -> tuple[float, float]:
    """The language's milliseconds, and the median of the pairs' ratios."""
    calls = calls_of(name, steps, trains)
    for written, traced in zip(*(call() for call in calls), strict=True):
        torch.testing.assert_close(traced, written, rtol=0, atol=1e-4 * max(1, float(written.detach().abs().max())))
    times: tuple[list[float], list[float]] = [], []
    for turn in range(rounds):
        for side in turn % 2, 1 - turn % 2:
            start = time.perf_counter()
            calls[side]()
            times[side].append(time.perf_counter() - start)
    return 1000 * statistics.median(times[0]), statistics.median(b / a for a, b in zip(*times, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cells", nargs="*", help=f"of {', '.join(CASES)} (default: all)")
    parser.add_argument("--rounds", type=command.count, default=100)
    parser.add_argument("--steps", type=command.count, default=128)
    parser.add_argument("--threads", type=command.count, default=torch.get_num_threads())
    args = parser.parse_args()
    if unknown := [name for name in args.cells if name not in CASES]:
        parser.error(f"there is no cell {unknown[0]}")
    torch.set_num_threads(args.threads)
    lines = []
    for name in args.cells or CASES:
        results = [measure(name, args.steps, trains, args.rounds) for trains in (False, True)]
        lines.append((name, *(text for ms, ratio in results for text in (f"{ms:.3g}", f"{ratio:.2f}"))))
    print(
        f"\nT = {args.steps}, on {args.threads} threads of {machine.processor()}. A ratio should be under {TARGET}.\n"
    )
    print(report.table(("Cell", "Inference, ms", "Traced / that", "Training, ms", "Traced / that"), lines))


if __name__ == "__main__":
    command.run("bench.steps.traced", main)
