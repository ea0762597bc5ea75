"""Recurrent PPO in a maze that needs memory: a sign at its start says which way to turn at its end."""

import argparse
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.distributions import Categorical

import rnnc.torch
from harness import positive, progress

MAZES, STEPS, HIDDEN = 32, 64, 32
EPOCHS, CLIP, DISCOUNT, SMOOTHING = 4, 0.2, 0.99, 0.95
Pair = tuple[Tensor, Tensor]


class Mazes:
    """Corridors of 3 to `longest` cells. Only the action in the last counts: the right turn gives 1, the wrong -1."""

    def __init__(self, longest: int) -> None:
        self._longest = longest
        self._place, self._end, self._sign = (torch.zeros(MAZES, dtype=torch.int64) for _ in range(3))
        self._restart(torch.ones(MAZES, dtype=torch.bool))

    def _restart(self, done: Tensor) -> None:
        self._place = torch.where(done, 0, self._place + 1)
        self._end = torch.where(done, torch.randint(2, self._longest, (MAZES,)), self._end)
        self._sign = torch.where(done, torch.randint(2, (MAZES,)), self._sign)

    def is_at_start(self) -> Tensor:
        return self._place == 0

    def view(self) -> Tensor:
        return torch.stack([self.is_at_start() * (2.0 * self._sign - 1), (self._place == self._end).float()], 1)

    def act(self, action: Tensor) -> Tensor:
        done = self._place == self._end
        reward = done * torch.where(action == self._sign, 1.0, -1.0)
        self._restart(done)
        return reward


class Agent(nn.Module):
    """One step, in plain PyTorch."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(2, HIDDEN), nn.Tanh())
        self.memory = nn.LSTMCell(HIDDEN, HIDDEN)
        self.actor, self.critic = nn.Linear(HIDDEN, 2), nn.Linear(HIDDEN, 1)

    def forward(self, view: Tensor, state: Pair) -> tuple[Pair, Pair]:
        h, c = self.memory(self.encoder(view), state)
        return (self.actor(h), self.critic(h).squeeze(-1)), (h, c)


class Rollout(NamedTuple):
    """Each is [T, B, ...]."""

    views: Tensor
    resets: Tensor
    actions: Tensor
    log_probs: Tensor
    values: Tensor
    rewards: Tensor


@torch.no_grad()
def play(core: rnnc.torch.Scan, mazes: Mazes, state: Pair) -> tuple[Rollout, Pair]:
    steps = []
    for _ in range(STEPS):
        view, reset = mazes.view(), mazes.is_at_start()
        (logits, value), state = core.step(view, state, reset)
        policy = Categorical(logits=logits)
        action = policy.sample()
        steps.append((view, reset, action, policy.log_prob(action), value, mazes.act(action)))
    return Rollout(*map(torch.stack, zip(*steps, strict=True))), state


@torch.no_grad()
def advantages_of(rollout: Rollout, core: rnnc.torch.Scan, mazes: Mazes, state: Pair) -> Tensor:
    goes_on = ~mazes.is_at_start()
    (_, next_value), _ = core.step(mazes.view(), state, ~goes_on)
    advantage, advantages = torch.zeros(MAZES), []
    for t in reversed(range(STEPS)):
        surprise = rollout.rewards[t] + DISCOUNT * goes_on * next_value - rollout.values[t]
        advantage = surprise + DISCOUNT * SMOOTHING * goes_on * advantage
        advantages.append(advantage)
        goes_on, next_value = ~rollout.resets[t], rollout.values[t]
    return torch.stack(advantages[::-1])


def loss_of(core: rnnc.torch.Scan, rollout: Rollout, start: Pair, advantages: Tensor) -> Tensor:
    # All steps of all mazes in one call. Where an episode begins, the memory is cleared.
    (logits, values), _ = core(rollout.views, start, reset=rollout.resets)
    policy = Categorical(logits=logits)
    ratio = (policy.log_prob(rollout.actions) - rollout.log_probs).exp()
    scaled = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    gain = torch.min(ratio * scaled, ratio.clamp(1 - CLIP, 1 + CLIP) * scaled)
    loss: Tensor = 0.5 * (values - rollout.values - advantages).square() - gain - 0.01 * policy.entropy()
    return loss.mean()


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    options.add_argument("--updates", type=positive, default=40, help="rollouts to learn from")
    options.add_argument("--longest", type=int, choices=range(3, 21), metavar="CELLS", default=8, help="corridor")
    options.add_argument("--seed", type=int, default=0, help="of the weights, the mazes and the actions")
    args = options.parse_args()
    torch.manual_seed(args.seed)

    core, mazes = rnnc.torch.Scan(Agent()), Mazes(args.longest)
    optimizer = torch.optim.Adam(core.parameters(), lr=5e-3)
    state = torch.zeros(MAZES, HIDDEN), torch.zeros(MAZES, HIDDEN)
    for update in range(1, args.updates + 1):
        start = state
        rollout, state = play(core, mazes, start)
        advantages = advantages_of(rollout, core, mazes, state)
        for _ in range(EPOCHS):
            optimizer.zero_grad()
            loss_of(core, rollout, start, advantages).backward()
            nn.utils.clip_grad_norm_(core.parameters(), 0.5)
            optimizer.step()
        if update % 5 == 0 or update in (1, args.updates):
            right = (rollout.rewards > 0).sum() / (rollout.rewards != 0).sum()
            progress(f"update {update}: {right:.0%} of the turns are right")


if __name__ == "__main__":
    main()
