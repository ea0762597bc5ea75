"""The smoke test, and the conformance cases in each precision and on each schedule, with and without gradients."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from bench import report, tensors
from bench.contest import SideFailed
from bench.rows import SILERO
from gpukit.jobs import NOT_APPLICABLE, PASSED, SKIPPED, Job, Record, Result, forcing, is_refusal
from gpukit.workbench import Workbench

SCHEDULES = ("default", "lane", "block", "cluster", "grid", "stepwise")
# These hold a jump that rounding can cross, so only f32 can be compared.
F32_ONLY = ("lstm_saturated", "spiking")
F32_ONLY_GRADIENTS = (*F32_ONLY, "projected_lstm", "slstm")
SMALL = ("lstm", "gru", "peephole_lstm", "layer_norm_lstm")
# From this architecture on, a schedule's refusal of these cases is a failure.
MUST_RUN = {"lane": (80, ("sru",)), "block": (80, SMALL), "cluster": (90, SMALL), "grid": (80, SMALL)}


@dataclass(frozen=True)
class Run:
    case: Path
    precision: str
    schedule: str
    gradients: bool = False

    @property
    def files(self) -> list[str | Path]:
        return ["-w", self.case / "weights.safetensors", "-i", self.case / "inputs.safetensors"]

    @property
    def arguments(self) -> list[str | Path]:
        options = "--device", "cuda", "--precision", self.precision, *forcing(self.schedule)
        seeds: list[str | Path] = ["--output-grads", self.case / "output_grads.safetensors"]
        return [self.case / "model.rnn", *options, *self.files, *(seeds if self.gradients else [])]

    def may_be_refused(self, arch: int) -> bool:
        if self.schedule not in MUST_RUN:
            return False
        oldest, names = MUST_RUN[self.schedule]
        return arch < oldest or self.case.name not in names

    def error_of(self, got: tensors.Tensors) -> float:
        stored = tensors.load(self.case / "expected.safetensors")
        expected = {name: tensor for name, tensor in stored.items() if self.gradients or not name.startswith("grad.")}
        return tensors.compare(got, expected, tensors.TOLERANCES[self.precision])

    def __str__(self) -> str:
        return f"{self.case.name} {self.precision} {self.schedule}{' with gradients' * self.gradients}"


def smoke_test(bench: Workbench) -> Result:
    """A trained model goes from source to a model.cu, and from there through NVRTC and cuBLAS to its results."""
    run, model = Run(bench.cases / SILERO.name, "f16", "default"), bench.scratch / "model.cu"
    if not run.case.is_dir():
        return Result(SKIPPED, f"there is no case {SILERO.name}")
    # It is the first to load NVIDIA's libraries, which a cold machine may take minutes over.
    rnnc = replace(bench.command, timeout=bench.budget.limit(max(bench.budget.seconds / 2, bench.command.timeout or 0)))
    rnnc(run.case / "model.rnn", "--precision", run.precision, "-o", model)
    error = run.error_of(rnnc.run(model, *run.files))
    timing = bench.rnnc.bench(model, *run.files, "--repeats", "1")
    if bench.gpu.arch >= 80 and (timing["schedule"] == "stepwise" or "mma.sync" not in model.read_text("utf-8")):
        raise SideFailed(f"the recurrence did not run on tensor cores, with the schedule {timing['schedule']}")
    libraries = [line.split(None, 1) for line in bench.rnnc("devices").splitlines() if line[:6] in ("NVRTC ", "cuBLAS")]
    note = f"{timing['schedule']}, off by {error:.0e}; " + "; ".join(map(" ".join, libraries))
    return Result(PASSED, note, {"error": error, "schedule": timing["schedule"]})


def smoke_jobs(bench: Workbench) -> Iterator[Job]:
    yield Job(f"{SILERO.name} from a model.cu in f16", partial(smoke_test, bench))


def run_case(bench: Workbench, run: Run) -> Result:
    if run.precision != "f32" and run.case.name in (F32_ONLY_GRADIENTS if run.gradients else F32_ONLY):
        return Result(SKIPPED)
    try:
        return Result(PASSED, figures={"error": run.error_of(bench.rnnc.run(*run.arguments))})
    except SideFailed as failure:
        if is_refusal(str(failure)) and run.may_be_refused(bench.gpu.arch):
            return Result(NOT_APPLICABLE, str(failure))
        raise


def jobs(bench: Workbench, names: Sequence[str], precisions: Sequence[str], schedules: Sequence[str]) -> Iterator[Job]:
    for precision in precisions:
        for name in names:
            case = bench.cases / name
            for gradients in (False, True) if (case / "output_grads.safetensors").exists() else (False,):
                for schedule in schedules:
                    run = Run(case, precision, schedule, gradients)
                    yield Job(str(run), partial(run_case, bench, run), {**vars(run), "case": name}, family=schedule)


def table(records: Sequence[Record]) -> str:
    lines: dict[tuple[str, str, str], dict[str, str]] = {}
    for record in records:
        key = record["case"], record["precision"], "yes" if record["gradients"] else "no"
        brief = f"ok {record['error']:.0e}" if record["status"] == PASSED else record["status"]
        lines.setdefault(key, {})[record["schedule"]] = brief
    rows = [[*key, *(lines[key].get(schedule, "") for schedule in SCHEDULES)] for key in sorted(lines)]
    return report.table(("Case", "Precision", "Gradients", *SCHEDULES), rows)
