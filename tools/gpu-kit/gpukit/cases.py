"""Runs the conformance cases in each precision and on each schedule."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from bench import report, tensors
from bench.contest import SideFailed
from bench.rnnc_side import Rnnc

SCHEDULES = ("default", "block", "stepwise")
# These hold a jump that rounding can cross, so only f32 can be compared.
F32_ONLY = ("lstm_saturated", "spiking")
# These are small enough for one block on any GPU, so a refusal is a failure.
MUST_FIT = ("lstm", "gru", "peephole_lstm", "layer_norm_lstm")
PASSED, FAILED, DOES_NOT_FIT, SKIPPED = "passed", "FAILED", "does not fit", "skipped"


@dataclass(frozen=True)
class Outcome:
    case: str
    precision: str
    schedule: str
    status: str
    error: float | None = None
    message: str = ""

    @property
    def brief(self) -> str:
        return self.status if self.error is None else f"ok {self.error:.0e}"

    def __str__(self) -> str:
        return f"{self.case} {self.precision} {self.schedule}: {self.brief} {self.message}".rstrip()


def schedule_options(schedule: str) -> list[str]:
    return [] if schedule == "default" else ["--schedule", schedule]


def run_case(rnnc: Rnnc, case: Path, precision: str, schedule: str) -> Outcome:
    where = case.name, precision, schedule
    if precision != "f32" and case.name in F32_ONLY:
        return Outcome(*where, SKIPPED)
    stored = tensors.load(case / "expected.safetensors")
    expected = {name: tensor for name, tensor in stored.items() if not name.startswith("grad.")}
    options = "--device", "cuda", "--precision", precision, *schedule_options(schedule)
    try:
        got = rnnc.run(
            case / "model.rnn", "-w", case / "weights.safetensors", "-i", case / "inputs.safetensors", *options
        )
        return Outcome(*where, PASSED, tensors.compare(got, expected, tensors.TOLERANCES[precision]))
    except (SideFailed, tensors.Mismatch) as failure:
        message = str(failure)
        refused = message.startswith("rnnc exited with 1:") and "does not fit" in message
        excused = refused and schedule == "block" and case.name not in MUST_FIT
        return Outcome(*where, DOES_NOT_FIT if excused else FAILED, message=message)


def run_cases(rnnc: Rnnc, cases: Sequence[Path], precisions: Sequence[str], jobs: int) -> Iterator[Outcome]:
    runs = [(case, precision, schedule) for precision in precisions for case in cases for schedule in SCHEDULES]
    with ThreadPoolExecutor(jobs) as pool:
        yield from pool.map(lambda run: run_case(rnnc, *run), runs)


def table(outcomes: Sequence[Outcome]) -> str:
    lines: dict[tuple[str, str], dict[str, str]] = {}
    for outcome in outcomes:
        lines.setdefault((outcome.case, outcome.precision), {})[outcome.schedule] = outcome.brief
    rows = [[*key, *(cells.get(schedule, "") for schedule in SCHEDULES)] for key, cells in lines.items()]
    return report.table(("Case", "Precision", *SCHEDULES), rows)
