"""The rows, with the work of one frame as each model is written."""

from dataclasses import dataclass

FRAMES = 200
# For the geometric mean of the step graphs' ratios, when a call takes all the frames.
BLOCK_TARGET = 5


@dataclass(frozen=True)
class WholeRow:
    model: str
    multiply_adds: int
    # For one frame a call.
    target: float
    # For all frames in one call, if the model is no step graph.
    block_target: float | None = None

    @property
    def name(self) -> str:
        return f"whole-{self.model}"


WHOLE_ROWS = {
    row.name: row
    for row in (
        WholeRow("silero_vad", 680_000, 3),
        WholeRow("dtln_1", 361_000, 1.8),
        WholeRow("dtln_2", 623_000, 1.8),
        WholeRow("gtcrn", 497_000, 8),
        WholeRow("fastenhancer_t", 957_000, 3),
        WholeRow("plc_baseline", 374_000, 2),
        WholeRow("deepfilternet3_enc", 1_269_000, 1.5, block_target=1.2),
    )
}
