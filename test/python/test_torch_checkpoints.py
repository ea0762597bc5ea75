"""rnnc.torch with a state that the backward call replays from checkpoints."""

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

import rnnc.torch

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

N, PERIOD = 16, 16
SOURCE = f"""
cell Attention() {{
  input x: [{N}]
  param rate: [{N}]
  state S: [{N}, {N}]
  S' = sigmoid(rate + x) * S + outer(x, tanh(x))
  output y = S' @ x
}}"""


def by_a_loop(rate: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    state, rows = x.new_zeros(x.shape[1], N, N), []
    for row in x:
        state = (rate + row).sigmoid()[:, None] * state + row[..., None] * row.tanh()[:, None]
        rows.append((state @ row[..., None])[..., 0])
    return torch.stack(rows)


@pytest.mark.parametrize("backend", [None, "aot_eager", "inductor"])
def test_one_graph_trains_at_every_length(backend: str | None) -> None:
    torch.compiler.reset()
    torch.manual_seed(0)
    module, counter = rnnc.torch.Module(SOURCE), CompileCounterWithBackend(backend or "eager")
    call = torch.compile(module, fullgraph=True, dynamic=True, backend=counter) if backend else module
    for steps, batch in ((PERIOD + 1, 3), (5, 2), (2 * PERIOD, 2), (3 * PERIOD + 2, 4)):
        x = (0.3 * torch.randn(steps, batch, N)).requires_grad_()
        got = torch.autograd.grad(call(x)[0].square().sum(), (x, module.rate))
        expected = torch.autograd.grad(by_a_loop(module.rate.double(), x.double()).square().sum(), (x, module.rate))
        torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-5)
    assert counter.frame_count == (backend is not None)


def test_only_checkpoints_are_saved() -> None:
    module, steps, batch = rnnc.torch.Module(SOURCE), 8 * PERIOD + 1, 3
    sizes: list[int] = []

    def note(tensor: torch.Tensor) -> torch.Tensor:
        sizes.append(tensor.numel())
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        module(torch.zeros(steps, batch, N))
    assert 9 * batch * N * N <= max(sizes) < 10 * batch * N * N
