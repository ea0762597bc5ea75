"""The rows, with the work of each as its cell is written."""

from dataclasses import dataclass, replace
from pathlib import Path

CELLS = Path(__file__).parents[1] / "cells"
EXAMPLES = Path(__file__).parents[3] / "examples"


@dataclass(frozen=True)
class AxesRow:
    name: str
    cell: str
    sizes: dict[str, int]
    steps: int
    batch: int
    target: float
    # In the products and convolutions of one sequence.
    multiply_adds: int
    # Of the matrices that a step's state waits for.
    recurrent_bytes: int = 0
    # Whether a call is one block of a stream, and so is given its states.
    carries_state: bool = False
    trains: bool = False

    @property
    def flops(self) -> int:
        return (6 if self.trains else 2) * self.batch * self.multiply_adds

    @property
    def model(self) -> Path:
        own = CELLS / f"{self.cell}.rnn"
        return own if own.exists() else EXAMPLES / own.name

    def training(self, target: float) -> "AxesRow":
        return replace(self, name=f"train-{self.name}", target=target, trains=True)


def mamba(T: int, M: int, N: int, R: int) -> AxesRow:
    a_channel = 3 * M + 4 + (R + 2 * N) + R + 2 * N
    return AxesRow("mamba", "mamba", {"M": M, "N": N, "R": R}, T, 1, 4, T * 2 * M * a_channel)


def conv_lstm(T: int, B: int, inputs: int, C: int, side: int) -> AxesRow:
    sizes, taps = {"I": inputs, "C": C, "Y": side, "X": side}, 4 * C * 9
    return AxesRow("conv-lstm", "conv_lstm", sizes, T, B, 1.3, T * side**2 * taps * (inputs + C), 4 * taps * C)


def wavenet(T: int, C: int) -> AxesRow:
    return AxesRow("wavenet", "wavenet", {"C": C}, T, 1, 4, T * (6 * 7 * C * C + 2 * C), carries_state=True)


def decoder(T: int, V: int, E: int, H: int, S: int, M: int) -> AxesRow:
    sizes, weights = {"V": V, "E": E, "H": H, "S": S, "M": M}, H * (H + (E + M + H) + V)
    return AxesRow("decoder", "attention_decoder", sizes, T, 1, 5, S * H * M + T * (weights + S * (H + M)), 4 * weights)


def generate(T: int, V: int, E: int, H: int) -> AxesRow:
    weights = H * (4 * (E + H) + V)
    return AxesRow("generate", "sampler", {"V": V, "E": E, "H": H}, T, 1, 5, T * weights, 4 * weights)


def gla(T: int, H: int, K: int, V: int) -> AxesRow:
    return AxesRow("gla", "gla", {"H": H, "K": K, "V": V}, T, 1, 1.5, T * 2 * H * K * V)


def delta(T: int, H: int, K: int, V: int) -> AxesRow:
    return AxesRow("delta", "delta", {"H": H, "K": K, "V": V}, T, 1, 1.2, T * 3 * H * K * V)


def ssd(T: int, H: int, P: int, N: int) -> AxesRow:
    return AxesRow("ssd", "ssd", {"H": H, "P": P, "N": N}, T, 1, 1.5, T * 2 * H * P * N)


def mlstm(T: int, H: int, K: int, V: int) -> AxesRow:
    return AxesRow("mlstm", "mlstm_heads", {"H": H, "K": K, "V": V}, T, 1, 3, T * 2 * H * K * V)


def linear_rows(T: int) -> list[AxesRow]:
    return [gla(T, 16, 128, 128), delta(T, 16, 128, 128), ssd(T, 24, 64, 128), mlstm(T, 8, 64, 128)]


LINEAR_ROWS = [*linear_rows(T=512), *(replace(row, batch=2).training(3) for row in linear_rows(T=1024))]
MAMBA, CONV_LSTM = mamba(T=512, M=768, N=16, R=48), conv_lstm(T=20, B=4, inputs=8, C=32, side=32)
AXES_ROWS = {
    row.name: row
    for row in (
        MAMBA,
        MAMBA.training(6),
        CONV_LSTM,
        CONV_LSTM.training(1.3),
        wavenet(T=64, C=16),
        decoder(T=100, V=256, E=64, H=256, S=64, M=256),
        generate(T=1000, V=65, E=64, H=256),
        *LINEAR_ROWS,
    )
}
