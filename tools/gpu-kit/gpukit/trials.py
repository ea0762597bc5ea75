"""What is timed, and the tables of it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

from bench import report
from bench.rows import ABLATIONS, LONG, SILERO, TRAIN_LONG, Row
from bench.rows import ROWS as CPU_ROWS
from gpukit.jobs import FAILED, NOT_RUN, PASSED, Record

LONG_ROWS = LONG, TRAIN_LONG
ROWS = {row.name: row for row in (*LONG_ROWS, *CPU_ROWS.values())}
ABLATED_ROWS = ROWS["train-lstm"], ROWS["imdb"]
ABLATED_PRECISION = "bf16"


@dataclass(frozen=True)
class Trial:
    row: Row
    precision: str
    # The passes that are switched off; None outside the ablation.
    disabled: tuple[str, ...] | None = None

    @property
    def options(self) -> list[str]:
        options = ["--device", "cuda", "--precision", self.precision]
        return options + (["--disable", ",".join(self.disabled)] if self.disabled else [])

    @property
    def peer_precisions(self) -> tuple[str, ...]:
        """PyTorch gives cuDNN its persistent algorithm only in f16, so in 16 bits the peer has both types."""
        return ("f16", "bf16") if self.precision.endswith("16") else (self.precision,)

    def subject(self) -> Record:
        target = 10 if self.row.is_custom else 2 if self.row.hidden <= 256 else 1.3
        return {"row": asdict(self.row) | {"target": target}, "precision": self.precision, "disabled": self.disabled}

    def __str__(self) -> str:
        without = f" without {', '.join(self.disabled)}" if self.disabled else ""
        return f"{self.row.name} {self.precision}{without}"


# Where cuDNN is at its best.
HEADLINE = tuple(Trial(ROWS[name], "f16") for name in ("long", "train-long", "large", "imdb"))


def shrunk(row: Row) -> Row:
    """Small enough for the simulator. A trained model keeps its size."""
    small = replace(row, steps=min(row.steps, 4), batch=min(row.batch, 3), inputs=min(row.inputs, 8), hidden=16)
    return row if row == SILERO else small


def shape_options(row: Row) -> list[str]:
    return [*row.size_options, "--steps", str(row.steps), "--batch", str(row.batch), *(["--grad"] * row.trains)]


def against_peer(rows: Sequence[Row], precisions: Sequence[str]) -> list[Trial]:
    return [
        Trial(row, precision)
        for precision in precisions
        for row in rows
        if row not in LONG_ROWS or precision.endswith("16")
    ]


def ablation() -> list[Trial]:
    return [Trial(row, ABLATED_PRECISION, disabled) for row in ABLATED_ROWS for disabled in ABLATIONS]


def schedule_of(record: Record) -> str:
    command = record.get("command", {})
    return ", ".join(dict.fromkeys(filter(None, (command.get("schedule"), command.get("backward_schedule")))))


def fastest_peer(scores: Sequence[Record]) -> Record | None:
    """rnnc's score comes first."""
    return min(scores[1:], key=lambda score: score["median_ms"], default=None)


def table(records: Sequence[Record]) -> str:
    def timing(score: Record) -> str:
        return f"{report.milliseconds(score['median_ms'])} ±{score['spread']:.0%}"

    def line(record: Record) -> list[str]:
        row, scores = record["row"], record.get("scores", [])
        alone, contest, verdict = ["", ""], ["", "", "", ""], ""
        if "command" in record:
            ms = record["command"]["median_ms"]
            alone = [report.milliseconds(ms), f"{1000 * ms / row['steps']:.2f}"]
        if scores:
            contest[0] = timing(scores[0])
        if peer := fastest_peer(scores):
            contest[1:] = peer["name"], timing(peer), f"{record['ratio']:.2f}"
            verdict = "yes" if record["ratio"] >= row["target"] else "no"
        if record["status"] in (FAILED, NOT_RUN):
            verdict = record["status"]
        return [row["name"], record["precision"], schedule_of(record), *alone, *contest, f"{row['target']:g}", verdict]

    header = "Row", "Precision", "Schedule", "Command, ms", "µs a step", "rnnc, ms", "Peer", "Peer, ms", "Ratio"
    notes = [f"\n- {one['name']}: {one['note']}" for one in records if one["note"] and one["status"] != FAILED]
    return "\n".join([report.table((*header, "Target", "On target"), [line(record) for record in records]), *notes])


def ablation_table(records: Sequence[Record]) -> str:
    timed = (record for record in records if "command" in record)
    whole = {record["row"]["name"]: record["command"]["median_ms"] for record in timed if not record["disabled"]}

    def line(record: Record) -> list[str]:
        name, figures = record["row"]["name"], ["", ""]
        if "command" in record:
            ms = record["command"]["median_ms"]
            figures = [report.milliseconds(ms), f"{ms / whole[name]:.2f}" if name in whole else ""]
        results = "right" if record["status"] == PASSED else record["status"]
        disabled = ", ".join(record["disabled"] or ["none"])
        return [name, record["precision"], disabled, schedule_of(record), *figures, results]

    header = "Row", "Precision", "Disabled", "Schedule", "Command, ms", "Slowdown", "Results"
    return report.table(header, [line(record) for record in records])
