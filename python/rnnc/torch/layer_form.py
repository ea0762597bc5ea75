"""What decides the cells of a drop-in, and the names of their params."""

from typing import NamedTuple

from rnnc.torch.cell import Cell
from rnnc.torch.layer_source import DIRECTIONS, GATES, layer_source


class Form(NamedTuple):
    """The attributes that decide a module's cells."""

    mode: str
    input_size: int
    hidden_size: int
    num_layers: int
    bias: bool
    bidirectional: bool
    proj_size: int
    precision: str | None

    def source(self, resets: bool = False) -> str:
        projects = self.proj_size > 0
        return layer_source(
            self.mode, bias=self.bias, bidirectional=self.bidirectional, projects=projects, resets=resets
        )

    def cells(self, resets: bool) -> list[Cell]:
        if self.mode not in GATES:
            raise ValueError(f"Unrecognized RNN mode: {self.mode}")
        if self.num_layers <= 0:
            raise ValueError("num_layers must be greater than zero")
        if self.proj_size and self.mode != "LSTM":
            raise ValueError("proj_size argument is only supported for LSTM, not RNN or GRU")
        sizes = {"H": self.hidden_size, "P": self.proj_size} if self.proj_size else {"H": self.hidden_size}
        inner = (self.proj_size or self.hidden_size) * (2 if self.bidirectional else 1)
        widths = [self.input_size] + [inner] * (self.num_layers - 1)
        return [Cell(self.source(resets), {"I": int(width), **sizes}, self.precision) for width in widths]


def torch_name(param: str, layer: int) -> str:
    direction, _, name = param.partition(".")
    return f"{name}_l{layer}{'' if direction == DIRECTIONS[0] else '_reverse'}"
