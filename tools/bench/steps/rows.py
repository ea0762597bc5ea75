"""The rows, with the work of each as its module is written."""

from dataclasses import dataclass


@dataclass(frozen=True)
class StepRow:
    name: str
    module: str
    sizes: dict[str, int]
    steps: int
    batch: int
    target: float
    # The weights of all products, and of those that a step's state waits for.
    weights: int
    recurrent_weights: int
    trains: bool = True

    @property
    def flops(self) -> int:
        return (6 if self.trains else 2) * self.steps * self.batch * self.weights

    @property
    def recurrent_bytes(self) -> int:
        return 4 * self.recurrent_weights


def rate(T: int, B: int, inputs: int, H: int) -> StepRow:
    return StepRow("rate", "rate", {"inputs": inputs, "H": H}, T, B, 10, H * (inputs + H), H * H)


def rssm(T: int, B: int, actions: int, H: int, classes: int) -> StepRow:
    Z = classes * classes
    recurrent = H * (Z + 6 * H + H + Z)
    sizes = {"actions": actions, "H": H, "classes": classes}
    return StepRow("rssm", "rssm", sizes, T, B, 3, recurrent + H * (actions + 2 * H + Z), recurrent)


def ppo(T: int, B: int, H: int) -> StepRow:
    return StepRow("ppo", "ppo", {"H": H}, T, B, 5, 8 * H * H, 4 * H * H)


def rollout(B: int, H: int) -> StepRow:
    return StepRow(f"rollout-{H}-{B}", "rollout", {"H": H}, 1, B, 1, 8 * H * H, 8 * H * H, trains=False)


STEP_ROWS = {
    row.name: row
    for row in (
        rate(T=500, B=16, inputs=8, H=128),
        rssm(T=64, B=16, actions=6, H=256, classes=16),
        ppo(T=128, B=8, H=128),
        *(rollout(B, H) for H in (64, 256, 1024) for B in (1, 16)),
    )
}
