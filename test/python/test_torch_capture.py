"""What a CUDA graph would freeze is refused. No GPU is needed to get that far; the GPU kit makes real captures."""

from types import SimpleNamespace

import pytest
import torch
from torch.nn.utils.rnn import PackedSequence

import rnnc
from rnnc.torch import _kernels
from rnnc.torch.packing import Packing

ON_THE_GPU = SimpleNamespace(device=torch.device("cuda"), shape=(3, 2))


@pytest.fixture(autouse=True)
def capturing(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: SimpleNamespace(cuda_stream=1))


@pytest.mark.parametrize("backward", [False, True])
def test_lengths_on_the_cpu(backward):
    with pytest.raises(rnnc.Error, match="'lengths' on the CPU cannot be captured in a CUDA graph"):
        _kernels._Call(ON_THE_GPU).finish(None, backward, torch.tensor([3, 1]), 0)


def test_a_packed_sequence():
    packed = tuple.__new__(PackedSequence, (ON_THE_GPU, torch.tensor([2, 1]), None, None))
    with pytest.raises(rnnc.Error, match="batch sizes of a PackedSequence on the CPU cannot be captured"):
        Packing(packed)


def test_a_call_on_the_cpu_is_no_part_of_the_capture():
    y, _ = rnnc.torch.GRU(2, 3)(PackedSequence(torch.ones(3, 2), torch.tensor([2, 1])))
    assert y.data.shape == (3, 3)
