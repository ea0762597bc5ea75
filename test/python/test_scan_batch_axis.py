"""Random chains of ops that move the batch about are either refused or right. RNNC_TEST_SCAN_CHAINS sets how many."""

import os
import random

import pytest
import torch

from rnnc.torch import TraceError
from rnnc.torch.scan import plan
from scan_oracle import InDoubles, check

BATCH = 2
CHAINS = int(os.environ.get("RNNC_TEST_SCAN_CHAINS", "80"))


def regrouped(draw, count):
    lengths = []
    while count > 1:
        lengths.append(draw.choice([n for n in range(1, count + 1) if count % n == 0]))
        count //= lengths[-1]
    return lengths or [1]


def moved(draw, v):
    axis = draw.randrange(v.ndim)
    fixed = torch.arange(v.numel(), dtype=v.dtype).view(v.shape).sin()
    match draw.randrange(11):
        case 0 | 1:
            return v.reshape(regrouped(draw, v.numel()))
        case 2:
            return v.permute(draw.sample(range(v.ndim), v.ndim))
        case 3:
            return v.cumsum(axis)
        case 4:
            return v * fixed
        case 5:
            return v + fixed.narrow(axis, 0, 1).expand_as(v).contiguous()
        case 6:
            return torch.cat([draw.choice([v.tanh(), fixed]), v], axis)
        case 7:
            return draw.choice(v.chunk(2, axis))
        case 8:
            return v.unsqueeze(axis).expand(*v.shape[:axis], 2, *v.shape[axis:])
        case 9:
            return v @ torch.ones(v.shape[-1], 2, dtype=v.dtype).tril()
    copy = v.clone()
    copy.narrow(axis, draw.choice([0, v.shape[axis] // 2]), max(v.shape[axis] // 2, 1)).mul_(2)
    return copy


@pytest.mark.filterwarnings("ignore::rnnc.torch.SlowPathWarning")
def test_a_chain_is_refused_or_right(monkeypatch):
    monkeypatch.setattr(plan, "Cell", InDoubles)
    torch.manual_seed(0)
    compiled = 0
    for seed in range(CHAINS):

        def step(x, h, seed=seed):
            draw = random.Random(seed)
            for _ in range(4):
                x = moved(draw, x)
            x = x.flatten().repeat(BATCH) if x.numel() % BATCH else x
            # Of the places where the batch could lie, this takes one to the front.
            outers = [n for n in range(1, x.numel()) if x.numel() % (n * BATCH) == 0]
            return x.reshape(draw.choice([1, 1, *outers[:3]]), BATCH, -1).transpose(0, 1), h

        try:
            check(step, torch.randn(2, BATCH, 2, 4), torch.zeros(BATCH), is_compiled=False)
            compiled += 1
        except TraceError:
            pass
    assert CHAINS / 8 <= compiled < CHAINS
