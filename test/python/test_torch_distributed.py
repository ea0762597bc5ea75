"""DistributedDataParallel over gloo. The processes meet through a file and talk on loopback."""

import os
from datetime import timedelta

import torch
import torch.distributed.nn  # Before any group exists: see examples/harness.py.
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


def process(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", (folder / "store").as_uri(), timedelta(minutes=3), world_size=2, rank=rank)
    # The second process must get its weights from the first.
    torch.manual_seed(rank)
    model = nn.parallel.DistributedDataParallel(Model())
    torch.save(gradients_of_two_steps(model, slice(rank, None, 2)), folder / f"{rank}.pt")
    distributed.destroy_process_group()


def test_two_processes_give_the_gradients_of_one_with_both_batches(tmp_path):
    torch.manual_seed(0)
    expected = gradients_of_two_steps(Model(), slice(None))
    torch.multiprocessing.spawn(process, (tmp_path,), nprocs=2)
    for rank in range(2):
        for got, whole in zip(torch.load(tmp_path / f"{rank}.pt"), expected, strict=True):
            assert (got - whole).norm() < 2e-5 * whole.norm()
