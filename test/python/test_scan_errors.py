"""What a Scan cannot compile is an error that gives the user's line."""

import functools
import random

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from rnnc.torch import Scan, TraceError

W, NORM = torch.ones(3, 3), nn.BatchNorm1d(3)
MIXES = "mixes the sequences"


class Clipped(torch.autograd.Function):
    @staticmethod
    def forward(ctx, v):
        return v.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient.clamp(-1, 1)


# The batch is as long as the other axis, so each of these runs in PyTorch and has the right shape.
REFUSED = [
    (lambda x: x - x.mean(0), f"'mean' {MIXES}"),
    (lambda x: x / x.norm(), MIXES),
    (lambda x: x.softmax(0), MIXES),
    (lambda x: x + x.T, f"'add' {MIXES}"),
    (lambda x: x @ x.T, f"'mm' {MIXES}"),
    (lambda x: W @ x, MIXES),
    (lambda x: x * x.sum(1), MIXES),
    (lambda x: x + x[0], MIXES),
    (lambda x: x[[1, 0, 2]], MIXES),
    (lambda x: x.flip(0), MIXES),
    (lambda x: x.roll(1, 0), MIXES),
    (lambda x: x.roll(1), MIXES),
    (lambda x: x.cumsum(0), MIXES),
    (lambda x: x + x.T.reshape(3, 3).clone(), MIXES),
    (lambda x: x.repeat(1, 2).view(2, 9).sum(0).view(3, 3), MIXES),
    (lambda x: x + torch.cat([x, x])[1:4], MIXES),
    (lambda x: x + torch.cat([W[:1], x])[:3], MIXES),
    (lambda x: x + x.diagonal(), MIXES),
    (lambda x: F.conv1d(x, W[:, :, None]), MIXES),
    (lambda x: x[x.argmax(1)], MIXES),
    (lambda x: NORM(x), "batch norm mixes"),
    (lambda x: x.T, "must have the batch as its first axis"),
    (lambda x: x if x.sum() > 0 else -x, "use torch.where"),
    (lambda x: x * x[0, 0].item(), "depends on the values of a step"),
    (lambda x: torch.tensor(x.tolist()), "'tolist'"),
    (lambda x: torch.tensor([[x[0, 0]] * 3] * 3), "built from a list"),
    (lambda x: x * len(x[x > 0]), "the shape that 'index' gives"),
    (lambda x: x * x[x > 0].mean(), "the shape that 'index' gives"),
    (lambda x: x * torch.sum(x[x > 0]), "the shape that 'index' gives"),
    (lambda x: x + x[x > 0], "the shape that 'index' gives"),
    (lambda x: x.__setitem__(x < 0, x[x > 0]), "under the same mask"),
    (lambda x: F.one_hot(x.argmax(1)), "num_classes"),
    (lambda x: x.polygamma(2), "'polygamma' cannot be compiled"),
    (lambda x: x.long() & 1, "of integers"),
    (lambda x: x.long() * 1103515245, r"2\*\*24"),
    (lambda x: torch.poisson(x.abs()), "random op 'poisson'"),
    (lambda x: x + W.add_(1), "changes 'W' in place"),
    (lambda x: x.register_hook(print) and x, "hook"),
    (lambda x: Clipped.apply(x), "backward of Clipped must be linear"),
]


@pytest.mark.parametrize(("function", "message"), REFUSED)
def test_the_error_gives_the_line(function, message):
    with pytest.raises(TraceError, match=message) as raised:
        Scan(lambda x, h: (function(x), h))(torch.randn(2, 3, 3), torch.zeros(3, 3))
    assert f'"{__file__}", line {function.__code__.co_firstlineno},' in str(raised.value)
    assert W.eq(1).all() and NORM.num_batches_tracked == 0


def test_an_op_that_no_result_needs_is_no_error():
    x = torch.randn(2, 3, 3)
    with torch.no_grad():
        assert torch.equal(Scan(lambda x, h: ((x.polygamma(2).mean(), x)[1], h))(x, W)[0], x)


class Stateful(nn.Module):
    def __init__(self, keeps):
        super().__init__()
        self.keeps, self.t, self.v = keeps, 0, None

    def forward(self, x, h):
        if self.keeps == "t":
            self.t += 1
            return x if self.t % 5 else -x, h
        self.v = x if self.v is None else self.v + x
        return self.v, h


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (Stateful("t"), "both reads and changes 't'"),
        (Stateful("v"), "both reads and changes 'v'"),
        (lambda x, h: (x if random.random() < 2 else -x, h), "draws from 'random'"),
        (lambda x, h: (x, (h, h)), r"is given state, but returns state\[0\], state\[1\]"),
        (lambda x, h: (x, h[:, :2]), r"of shape \[3, 3\], but the step returns torch.float32 of shape \[3, 2\]"),
        (lambda x, h: x + h, r"must return a pair \(y, state\), but returns a Tensor"),
    ],
)
def test_a_step_that_one_run_cannot_stand_for(step, message):
    with pytest.raises((TraceError, TypeError), match=message):
        Scan(step)(torch.randn(2, 3, 3), torch.zeros(3, 3))


class LockedDropout(nn.Module):
    mask = None

    def forward(self, x, h):
        if self.mask is None:
            self.mask = torch.empty_like(h).bernoulli_(0.5)
        return x * self.mask, h


def test_a_value_that_is_kept_for_later_steps_is_an_error_and_is_taken_back():
    x, locked, summing = torch.randn(2, 3, 3), LockedDropout(), Stateful("v")
    summing.v = W
    for step, name in (locked, "mask"), (locked, "mask"), (summing, "v"):
        with pytest.raises(TraceError, match=f"both reads and changes '{name}'"):
            Scan(step)(x, W)
    assert locked.mask is None and summing.v is W
    noise = functools.cache(lambda: torch.randn(3))
    with pytest.raises(TraceError, match="both reads and changes a cache"):
        Scan(lambda x, h: (x + noise(), h))(x, W)


def test_a_layer_that_the_step_makes_is_not_filled_with_stand_ins():
    class Late(nn.Module):
        def forward(self, x, h):
            if self.weight is None:
                self.weight = self.make()
            return x * self.weight, h

    for make in lambda: nn.Parameter(torch.randn(3)), lambda: nn.Linear(3, 3).bias:
        late = Late()
        late.weight, late.make = None, make
        with pytest.raises(TraceError, match="both reads and changes 'weight'"):
            Scan(late)(torch.randn(2, 3, 3), W)
        assert late.weight is None


def test_a_value_that_is_only_recorded_gets_a_warning():
    class Penalised(nn.Module):
        def forward(self, x, h):
            self.penalty = x.square()
            return x, h

    x = torch.randn(2, 3, 3)
    with torch.no_grad(), pytest.warns(UserWarning, match=r"(?s)return the value in y.*self\.penalty = x"):
        assert torch.equal(Scan(Penalised())(x, W)[0], x)
