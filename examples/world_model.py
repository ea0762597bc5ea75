"""Learns a model of a sliding puck whose speed is hidden, and trains an actor inside that model to bring it to rest."""

import argparse

import torch
from torch import Tensor, nn
from torch.distributions import Normal, kl_divergence
from torch.nn import functional

import rnnc.torch
from harness import positive, progress

PUCKS, EPISODE, HORIZON = 32, 24, 12
HIDDEN, LATENT = 32, 4
MODEL_UPDATES, ACTOR_UPDATES = 60, 20
# What the model remembers, and what it has sampled.
State = tuple[Tensor, Tensor]


def mlp(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, HIDDEN), nn.ELU(), nn.Linear(HIDDEN, outputs))


def normal(moments: Tensor) -> Normal:
    mean, spread = moments.chunk(2, -1)
    return Normal(mean, functional.softplus(spread) + 0.05)


def features(state: State) -> Tensor:
    return torch.cat(state, -1)


def blank() -> State:
    return torch.zeros(PUCKS, HIDDEN), torch.zeros(PUCKS, LATENT)


def reward_at(place: Tensor) -> Tensor:
    return -place.abs()


class WorldModel(nn.Module):
    """A recurrent state-space model. Its two kinds of step are plain PyTorch, and share their layers."""

    def __init__(self) -> None:
        super().__init__()
        self.memory = nn.GRUCell(LATENT + 1, HIDDEN)
        self.prior, self.posterior = mlp(HIDDEN, 2 * LATENT), mlp(HIDDEN + 1, 2 * LATENT)
        self.decoder = mlp(HIDDEN + LATENT, 1)

    def advance(self, action: Tensor, state: State) -> Tensor:
        h: Tensor = self.memory(torch.cat([state[1], action], -1), state[0])
        return h

    def observe(self, x: tuple[Tensor, Tensor], state: State) -> tuple[tuple[State, Tensor], State]:
        action, place = x
        h = self.advance(action, state)
        belief = normal(self.posterior(torch.cat([h, place], -1)))
        state = h, belief.rsample()
        return (state, kl_divergence(belief, normal(self.prior(h))).sum(-1)), state

    def predict(self, action: Tensor, state: State) -> State:
        h = self.advance(action, state)
        return h, normal(self.prior(h)).rsample()


class Agent:
    def __init__(self) -> None:
        self.model, self.actor = WorldModel(), mlp(HIDDEN + LATENT, 1).append(nn.Tanh())
        self.observe, self.imagine = rnnc.torch.Scan(self.model.observe), rnnc.torch.Scan(self._dream)
        self._model_optimizer = torch.optim.Adam(self.model.parameters(), lr=5e-3)
        self._actor_optimizer = torch.optim.Adam(self.actor.parameters(), lr=3e-3)

    def _dream(self, _: None, state: State) -> tuple[Tensor, State]:
        """A step with no input: the actor acts on the model's state, and the model answers."""
        state = self.model.predict(self.actor(features(state)), state)
        return reward_at(self.model.decoder(features(state))), state

    @torch.no_grad()
    def play(self, exploration: float) -> tuple[Tensor, Tensor]:
        """The action before each step, and the place after it."""
        place, speed = 2 * torch.rand(PUCKS, 1) - 1, 0.2 * torch.randn(PUCKS, 1)
        action, state, steps = torch.zeros(PUCKS, 1), blank(), []
        for _ in range(EPISODE):
            speed = 0.9 * speed + 0.1 * action
            place = place + speed
            steps.append((action, place))
            _, state = self.observe.step((action, place), state)
            action = (self.actor(features(state)) + exploration * torch.randn(PUCKS, 1)).clamp(-1, 1)
        actions, places = map(torch.stack, zip(*steps, strict=True))
        return actions, places

    def learn_model(self, actions: Tensor, places: Tensor) -> State:
        (states, surprise), _ = self.observe((actions, places), blank())
        error = (self.model.decoder(features(states)) - places) / 0.05
        self._model_optimizer.zero_grad()
        (0.5 * error.square().mean() + surprise.mean()).backward()
        nn.utils.clip_grad_norm_(self.model.parameters(), 10)
        self._model_optimizer.step()
        return states[0].detach().flatten(0, 1), states[1].detach().flatten(0, 1)

    def learn_actor(self, starts: State) -> None:
        chosen = torch.randint(len(starts[0]), (4 * PUCKS,))
        rewards, _ = self.imagine(None, (starts[0][chosen], starts[1][chosen]), steps=HORIZON)
        self._actor_optimizer.zero_grad()
        (-rewards.mean()).backward()
        self._actor_optimizer.step()


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    options.add_argument("--rounds", type=positive, default=8, help="of playing, modelling and imagining")
    options.add_argument("--seed", type=int, default=0, help="of the weights, the pucks and all samples")
    args = options.parse_args()
    torch.manual_seed(args.seed)

    agent, episodes = Agent(), []

    def report(done: int) -> None:
        progress(f"round {done}: the pucks end {agent.play(0)[1][-1].abs().mean():.3f} from the goal")

    report(0)
    for done in range(1, args.rounds + 1):
        episodes.append(agent.play(exploration=0.7))
        for update in range(MODEL_UPDATES):
            starts = agent.learn_model(*episodes[update % len(episodes)])
        for _ in range(ACTOR_UPDATES):
            agent.learn_actor(starts)
        report(done)


if __name__ == "__main__":
    main()
