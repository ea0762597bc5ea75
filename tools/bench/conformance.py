"""One run of a conformance case, for the tests and for the GPU kit. docs/internals/testing.md describes the cases."""

from dataclasses import dataclass
from pathlib import Path

from bench import tensors

# These hold a jump that rounding can cross, or have gradients that amplify it, so only f32 can be compared.
F32_ONLY = ("lstm_saturated", "spiking", "attention_decoder")
F32_ONLY_GRADIENTS = (*F32_ONLY, "projected_lstm", "slstm", "slstm_heads", "mlstm", "dilated_stack")
# These must fit one block; and this one exchanges nothing.
BLOCK_CASES, LANE_CASES = ("lstm", "gru", "peephole_lstm", "layer_norm_lstm"), ("sru",)
# These have values with several axes.
AXES_CASES = (
    *("attention_decoder", "buckets", "complex_diagonal", "conv_lstm", "dilated_stack", "dual_path", "gated_delta_net"),
    *("gated_linear_attention", "kalman", "mamba", "mamba2", "mlstm", "rwkv7", "slstm_heads"),
)


def forcing(schedule: str) -> list[str]:
    return [] if schedule == "default" else ["--schedule", schedule]


def has_gradients(case: Path) -> bool:
    return (case / "output_grads.safetensors").exists()


@dataclass(frozen=True)
class Run:
    case: Path
    precision: str = "f32"
    schedule: str = "default"
    gradients: bool = False

    @property
    def is_comparable(self) -> bool:
        return self.precision == "f32" or self.case.name not in (F32_ONLY_GRADIENTS if self.gradients else F32_ONLY)

    @property
    def files(self) -> list[str | Path]:
        return ["-w", self.case / "weights.safetensors", "-i", self.case / "inputs.safetensors"]

    def arguments(self, device: str) -> list[str | Path]:
        options = "--device", device, "--precision", self.precision, *forcing(self.schedule)
        seeds: list[str | Path] = ["--output-grads", self.case / "output_grads.safetensors"]
        return [self.case / "model.rnn", *options, *self.files, *(seeds if self.gradients else [])]

    def error_of(self, got: tensors.Tensors) -> float:
        stored = tensors.load(self.case / "expected.safetensors")
        expected = {name: tensor for name, tensor in stored.items() if self.gradients or not name.startswith("grad.")}
        return tensors.compare(got, expected, tensors.TOLERANCES[self.precision])

    def __str__(self) -> str:
        return f"{self.case.name} {self.precision} {self.schedule}{' with gradients' * self.gradients}"
