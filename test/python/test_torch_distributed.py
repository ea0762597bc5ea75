"""DistributedDataParallel over gloo. The processes meet through a file and talk on loopback."""

import os
from datetime import timedelta

import torch
import torch.distributed.nn  # Before any group exists: see examples/processes.py.
from torch import distributed, nn

import rnnc.torch

HEAD = """
cell Head(H) {
  input x: [H]
  param W: [H, H]
  state h: [H]
  h' = tanh(x + W @ h)
  output y = last(h')
}
"""


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = rnnc.torch.LSTM(5, 5, num_layers=2)
        self.head = rnnc.torch.Module(HEAD, H=5)

    def forward(self, x, lengths):
        return self.head(self.lstm(x)[0], lengths=lengths)[0].square().mean()


def gradients_of_two_steps(model, share):
    """The second step fails if DistributedDataParallel missed a gradient in the first."""
    generator, optimizer = torch.Generator().manual_seed(1), torch.optim.SGD(model.parameters(), 0.5)
    gradients = []
    for _ in range(2):
        x, lengths = torch.randn(7, 6, 5, generator=generator), torch.randint(1, 8, [6], generator=generator)
        optimizer.zero_grad()
        model(x[:, share], lengths[share]).backward()
        gradients += [parameter.grad.clone() for parameter in model.parameters()]
        optimizer.step()
    return gradients


TWO_HEADS = """
cell TwoHeads {
  input x: [3]
  layer core = Gru(3, 4)
  layer first_head = Linear(4, 1)
  layer second_head = Linear(4, 1)
  h = core(x)
  output a = first_head(h)
  output b = second_head(h)
}
"""
# At each step, the head that each process trains.
HEADS = ((0, 0), (0, 1), (1, 1))


def gradients_of_heads(model, ranks):
    gradients = []
    for heads in HEADS:
        model.zero_grad()
        sum(model(torch.full((2, 1, 3), rank + 1.0))[0][heads[rank]].sum() / len(ranks) for rank in ranks).backward()
        gradients.append(
            [None if parameter.grad is None else parameter.grad.clone() for parameter in model.parameters()]
        )
    return gradients


def process(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", (folder / "store").as_uri(), timedelta(minutes=3), world_size=2, rank=rank)
    # The second process must get its weights from the first.
    torch.manual_seed(rank)
    model = nn.parallel.DistributedDataParallel(Model())
    torch.save(gradients_of_two_steps(model, slice(rank, None, 2)), folder / f"{rank}.pt")
    torch.manual_seed(rank)
    model = nn.parallel.DistributedDataParallel(rnnc.torch.Module(TWO_HEADS), find_unused_parameters=True)
    torch.save(gradients_of_heads(model, [rank]), folder / f"heads {rank}.pt")
    distributed.destroy_process_group()


def test_two_processes_give_the_gradients_of_one_with_both_batches(tmp_path):
    torch.manual_seed(0)
    expected = gradients_of_two_steps(Model(), slice(None))
    torch.manual_seed(0)
    heads = gradients_of_heads(rnnc.torch.Module(TWO_HEADS), [0, 1])
    assert [step.count(None) for step in heads] == [2, 0, 2]
    torch.multiprocessing.spawn(process, (tmp_path,), nprocs=2)
    for rank in range(2):
        torch.testing.assert_close(torch.load(tmp_path / f"heads {rank}.pt"), heads)
        for got, whole in zip(torch.load(tmp_path / f"{rank}.pt"), expected, strict=True):
            assert (got - whole).norm() < 2e-5 * whole.norm()
