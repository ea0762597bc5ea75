"""What is timed: the shapes, their targets, and the files of one run."""

from dataclasses import dataclass, replace
from pathlib import Path

GATES = {"rnn": 1, "gru": 3, "lstm": 4, "norm_lstm": 4}
PASSES = ("batch-time", "split-tasks", "tensor-layout")
# What is disabled: nothing, each pass, and all.
ABLATIONS = (), *((name,) for name in PASSES), PASSES
# Among a training row's inputs: the gradient of the loss by the output.
OUTPUT_GRADIENT = "output_gradient"


def param_shapes(cell: str, inputs: int, hidden: int, prefix: str = "core.") -> dict[str, tuple[int, ...]]:
    """Of a library cell."""
    rows = GATES[cell] * hidden
    shapes = {"weight_ih": (rows, inputs), "weight_hh": (rows, hidden), "bias_ih": (rows,), "bias_hh": (rows,)}
    return {prefix + name: shape for name, shape in shapes.items()}


@dataclass(frozen=True)
class Row:
    name: str
    cell: str
    steps: int
    batch: int
    inputs: int
    hidden: int
    # How many times as fast as the faster peer rnnc is meant to be, on the CPU.
    target: float
    carries_state: bool = False
    # Whether a call also gives the gradients of the input and of every weight.
    trains: bool = False

    @property
    def flops(self) -> int:
        """Of the cell's matrix products alone. Backward, each of them has two more of its size."""
        forward = 2 * self.steps * self.batch * GATES[self.cell] * self.hidden * (self.inputs + self.hidden)
        return 3 * forward if self.trains else forward

    @property
    def recurrent_bytes(self) -> int:
        return 4 * GATES[self.cell] * self.hidden**2

    @property
    def is_custom(self) -> bool:
        return self.cell == "norm_lstm"

    @property
    def model(self) -> Path:
        return Path(__file__).with_name("cells") / f"{self.cell}.rnn"

    @property
    def size_options(self) -> list[str]:
        return ["-D", f"I={self.inputs}", "-D", f"H={self.hidden}"]


# A trained model on real input: an LSTM and a head of one unit. Its files come from the conformance case of this name.
SILERO = Row("silero_vad", "lstm", 625, 1, 128, 128, 1.0)
# For a GPU: the shape of FlashRNN's published H100 chart, which is in 16 bits.
LONG = Row("long", "lstm", 1024, 16, 768, 768, 1.0)
TRAIN_LONG = replace(LONG, name="train-long", trains=True)

ROWS = {
    row.name: row
    for row in (
        Row("audio", "lstm", 4096, 1, 1, 40, 3.5),
        Row("frame", "lstm", 1, 1, 128, 128, 2.5, carries_state=True),
        Row("small", "rnn", 100, 1, 50, 50, 6.0),
        Row("speech", "gru", 200, 1, 256, 256, 2.0),
        Row("imdb", "lstm", 200, 64, 300, 128, 1.5),
        Row("large", "lstm", 100, 64, 512, 512, 1.3),
        Row("wide", "lstm", 1000, 1, 1000, 1000, 1.2),
        Row("custom", "norm_lstm", 200, 1, 128, 128, 10.0),
        SILERO,
        Row("train-lstm", "lstm", 200, 64, 300, 128, 2.2, trains=True),
        Row("train-gru", "gru", 200, 64, 300, 128, 2.5, trains=True),
        Row("train-custom", "norm_lstm", 128, 8, 64, 64, 10.0, trains=True),
    )
}


@dataclass(frozen=True)
class Workload:
    """The files that every side reads, and the names of the tensors in them."""

    row: Row
    model: Path
    weights: Path
    inputs: Path
    input_name: str = "x"
    output_name: str = "y"
    # What the names of the cell's params and states start with.
    prefix: str = "core."
    # Whether the output is sigmoid(head(relu(y))).
    has_head: bool = False

    @property
    def state_names(self) -> list[str]:
        return [self.prefix + name for name in ("hc" if "lstm" in self.row.cell else "h")]


def silero_workload(cases: Path) -> Workload | None:
    case = cases / SILERO.name
    files = case / "model.rnn", case / "weights.safetensors", case / "inputs.safetensors"
    return Workload(SILERO, *files, "features", "speech", "lstm.", has_head=True) if case.is_dir() else None
