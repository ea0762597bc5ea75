"""A row's seeded problem, its sides and its reference."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map

import rnnc.torch
from bench.axes.torch_peers import compiled, plain
from bench.contest import Side, time_round
from bench.steps import modules
from bench.steps.rows import StepRow
from bench.tensors import Tensors
from bench.torch_peer import to_tensor

# Makes, of a module, a call of (x, state) that gives (y, state).
Builder = Callable[[Any], Any]
LOOPS: dict[str, Callable[..., Any]] = {"rate": modules.rate_loop, "rssm": modules.rssm_loop, "ppo": modules.ppo_loop}
# The share of steps that begin an episode.
RESETS = 0.05


@dataclass
class Problem:
    module: Any
    x: Any
    state: Any
    options: dict[str, Tensor] = field(default_factory=dict)


def problem_of(row: StepRow) -> Problem:
    def inputs(width: int) -> Tensor:
        return torch.randn(*[row.steps] * row.trains, row.batch, width)

    def state(width: int) -> Tensor:
        return 0.5 * torch.randn(row.batch, width)

    torch.manual_seed(0)
    H = row.sizes["H"]
    if row.module == "rate":
        return Problem(modules.Rate(**row.sizes), inputs(row.sizes["inputs"]), state(H))
    if row.module == "rssm":
        x = inputs(row.sizes["actions"]), inputs(H)
        return Problem(modules.Rssm(**row.sizes), x, (state(H), state(row.sizes["classes"] ** 2)))
    options = {"reset": torch.rand(row.steps, row.batch) < RESETS} if row.module == "ppo" else {}
    return Problem(nn.LSTMCell(H, H), inputs(H), (state(H), state(H)), options)


class StepSide:
    """Its outputs are those without noise, and its times those with it."""

    def __init__(self, row: StepRow, build: Builder, threads: int, dtype: torch.dtype = torch.float32) -> None:
        torch.set_num_threads(threads)
        problem = problem_of(row)
        self._module, self._trains = problem.module.to(dtype), row.trains
        x = tree_map(lambda value: value.to(dtype).requires_grad_(row.trains), problem.x)
        state = tree_map(lambda value: value.to(dtype), problem.state)
        self._forward = partial(build(self._module), x, state, **problem.options)
        self._leaves = [*tree_leaves(x), *self._module.parameters()]
        self._seeds: list[Tensor] = []

    def _train(self) -> Any:
        y, state = self._forward()
        outputs = tree_leaves(y)
        if not self._seeds:
            seeded = torch.Generator().manual_seed(1)
            self._seeds = [torch.randn(each.shape, generator=seeded).to(each.dtype) for each in outputs]
        return y, state, torch.autograd.grad(outputs, self._leaves, self._seeds)

    def outputs(self) -> Tensors:
        self._module.noisy = False
        with torch.set_grad_enabled(self._trains):
            # A lone step's output is its first state.
            results = tree_leaves(self._train()) if self._trains else tree_leaves(self._forward())[-2:]
        return {f"result {place}": to_tensor(value) for place, value in enumerate(results)}

    def median_ms(self) -> float:
        self._module.noisy = True
        with torch.set_grad_enabled(self._trains):
            return time_round(self._train if self._trains else self._forward)


def as_written(module: Any) -> Any:
    def loop(x: Any, state: Any, reset: Tensor | None = None) -> Any:
        ys = []
        for t, given in enumerate(zip(*x, strict=True) if isinstance(x, tuple) else x):
            if reset is None:
                y, state = module(given, state)
            else:
                state = module(given, tuple(each * ~reset[t, :, None] for each in state))
                y = state[0]
            ys.append(y)
        return tree_map(lambda *steps: torch.stack(steps), *ys), state

    return loop


def scanned(module: Any) -> Any:
    return rnnc.torch.Scan(module)


def scanned_step(module: Any) -> Any:
    return rnnc.torch.Scan(module).step


def sides_of(row: StepRow) -> Iterator[tuple[str, Callable[[int], Side]]]:
    yield "rnnc", partial(StepSide, row, scanned if row.trains else scanned_step)
    yield "PyTorch", partial(StepSide, row, partial(LOOPS[row.module], wrap=plain) if row.trains else plain)
    if row.trains:
        yield "PyTorch, as written", partial(StepSide, row, as_written)
        yield "torch.compile", partial(StepSide, row, partial(LOOPS[row.module], wrap=compiled))


def reference(row: StepRow) -> Tensors:
    return StepSide(row, as_written if row.trains else plain, 1, torch.float64).outputs()
