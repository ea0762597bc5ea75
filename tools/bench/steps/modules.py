"""Each step as people write it, and its loop with the work that needs no state taken out.

A module that is not `noisy` draws nothing, so that its sides can be compared.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from bench.axes.torch_peers import Wrap, lstm_update

Pair = tuple[Tensor, Tensor]


class Rate(nn.Module):
    """Each unit only excites or only inhibits, and none reaches itself."""

    signs: Tensor
    mask: Tensor

    def __init__(self, inputs: int, H: int) -> None:
        super().__init__()
        self.drive, self.raw = nn.Linear(inputs, H), nn.Parameter(0.3 * torch.randn(H, H) / H**0.5)
        self.register_buffer("signs", torch.where(torch.arange(H) % 5 == 4, -4.0, 1.0))
        self.register_buffer("mask", 1 - torch.eye(H))
        self.alpha, self.sigma, self.noisy = 0.2, 0.05, True

    def weight(self) -> Tensor:
        return self.raw.abs() * self.signs * self.mask

    def forward(self, x: Tensor, v: Tensor) -> Pair:
        current = torch.tanh(v) @ self.weight().T + self.drive(x)
        if self.noisy:
            current = current + self.sigma * torch.randn_like(v)
        v = v + self.alpha * (current - v)
        return torch.tanh(v), v


def rate_loop(module: Rate, wrap: Wrap) -> Any:
    @wrap
    def step(drive: Tensor, rates: Tensor, v: Tensor, weight: Tensor) -> Pair:
        v = torch.lerp(v, torch.addmm(drive, rates, weight), module.alpha)
        return v.tanh(), v

    def loop(x: Tensor, v: Tensor) -> Pair:
        drives, weight, rates = module.drive(x), module.weight().T, [v.tanh()]
        for drive in drives + module.sigma * torch.randn_like(drives) if module.noisy else drives:
            latest, v = step(drive, rates[-1], v, weight)
            rates.append(latest)
        return torch.stack(rates[1:]), v

    return loop


def dense(inputs: int, H: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, H), nn.LayerNorm(H), nn.SiLU())


class Rssm(nn.Module):
    """A world model's core: a GRU, and categorical latents that are sampled with straight-through gradients."""

    def __init__(self, actions: int, H: int, classes: int) -> None:
        super().__init__()
        self.classes, self.noisy = classes, True
        self.before, self.gru = dense(classes**2 + actions, H), nn.GRUCell(H, H)
        self.prior = dense(H, H).append(nn.Linear(H, classes**2))
        self.posterior = dense(2 * H, H).append(nn.Linear(H, classes**2))

    def forward(self, x: Pair, state: Pair) -> tuple[tuple[Tensor, ...], Pair]:
        (action, embedding), (h, z) = x, state
        h = self.gru(self.before(torch.cat([z, action], -1)), h)
        logits = self.posterior(torch.cat([h, embedding], -1))
        groups = logits.unflatten(-1, (self.classes, -1))
        z = (functional.gumbel_softmax(groups, hard=True) if self.noisy else groups.softmax(-1)).flatten(-2)
        return (h, z, self.prior(h), logits), (h, z)


def rssm_loop(module: Rssm, wrap: Wrap) -> Any:
    before: Any = module.before[0]
    posterior: Any = module.posterior[0]
    after_action, after_embedding = module.before[1:], module.posterior[1:]

    @wrap
    def step(acted: Tensor, seen: Tensor, noise: Tensor, h: Tensor, z: Tensor, *weights: Tensor) -> tuple[Tensor, ...]:
        h = module.gru(after_action(torch.addmm(acted, z, weights[0])), h)
        logits = after_embedding(torch.addmm(seen, h, weights[1]))
        z = (logits + noise).unflatten(-1, (module.classes, -1)).softmax(-1)
        if module.noisy:
            z = z + (torch.zeros_like(z).scatter_(-1, z.argmax(-1, keepdim=True), 1) - z).detach()
        return h, z.flatten(-2), logits

    def loop(x: Pair, state: Pair) -> tuple[tuple[Tensor, ...], Pair]:
        (actions, embeddings), (h, z), steps = x, state, []
        of_z, of_action = before.weight.split([z.shape[1], actions.shape[2]], 1)
        of_h, of_embedding = posterior.weight.chunk(2, 1)
        weights, noises = (of_z.T, of_h.T), z.new_zeros(len(actions), *z.shape)
        for given in zip(
            functional.linear(actions, of_action, before.bias),
            functional.linear(embeddings, of_embedding, posterior.bias),
            -noises.exponential_().log() if module.noisy else noises,
            strict=True,
        ):
            steps.append(step(*given, h, z, *weights))
            h, z, _ = steps[-1]
        hs, zs, logits = map(torch.stack, zip(*steps, strict=True))
        return (hs, zs, module.prior(hs), logits), (h, z)

    return loop


def ppo_loop(cell: nn.LSTMCell, wrap: Wrap) -> Any:
    @wrap
    def step(gates: Tensor, keeps: Tensor, h: Tensor, c: Tensor, weight: Tensor) -> Pair:
        return lstm_update(torch.addmm(gates, h * keeps, weight), c * keeps)

    def loop(x: Tensor, state: Pair, reset: Tensor) -> tuple[Tensor, Pair]:
        weight, hs = cell.weight_hh.T, []
        gates = functional.linear(x, cell.weight_ih, cell.bias_ih + cell.bias_hh)
        for given in zip(gates, (~reset).to(x.dtype).unsqueeze(-1), strict=True):
            state = step(*given, *state, weight)
            hs.append(state[0])
        return torch.stack(hs), state

    return loop
