"""The smoke test, and the conformance cases in each precision and on each schedule, with and without gradients."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from bench import report
from bench.conformance import BLOCK_CASES, LANE_CASES, Run, has_gradients
from bench.contest import SideFailed
from bench.rows import SILERO
from gpukit.jobs import NOT_APPLICABLE, PASSED, SKIPPED, Job, Record, Result, is_refusal
from gpukit.workbench import Workbench

SCHEDULES = ("default", "lane", "block", "cluster", "grid", "stepwise")
# From this architecture on, a schedule's refusal of these cases is a failure.
MUST_RUN = {
    "lane": (80, LANE_CASES),
    "block": (80, BLOCK_CASES),
    "cluster": (90, BLOCK_CASES),
    "grid": (80, BLOCK_CASES),
}


def may_be_refused(run: Run, arch: int) -> bool:
    if run.schedule not in MUST_RUN:
        return False
    oldest, names = MUST_RUN[run.schedule]
    return arch < oldest or run.case.name not in names


def smoke_case(bench: Workbench) -> Path:
    """The trained weights are not in the repository, so a kit may have that cell only with seeded ones."""
    return trained if (trained := bench.cases / SILERO.name).is_dir() else bench.cases / "voice_activity"


def smoke_test(bench: Workbench) -> Result:
    """A model goes from source to a model.cu, and from there through NVRTC and cuBLAS to its results."""
    run, model = Run(smoke_case(bench), "f16"), bench.scratch / "model.cu"
    if not run.case.is_dir():
        return Result(SKIPPED, f"there is no case {run.case.name}")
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
    yield Job(f"{smoke_case(bench).name} from a model.cu in f16", partial(smoke_test, bench))


def run_case(bench: Workbench, run: Run) -> Result:
    if not run.is_comparable:
        return Result(SKIPPED)
    try:
        return Result(PASSED, figures={"error": run.error_of(bench.rnnc.run(*run.arguments("cuda")))})
    except SideFailed as failure:
        if is_refusal(str(failure)) and may_be_refused(run, bench.gpu.arch):
            return Result(NOT_APPLICABLE, str(failure))
        raise


def jobs(bench: Workbench, names: Sequence[str], precisions: Sequence[str], schedules: Sequence[str]) -> Iterator[Job]:
    for precision in precisions:
        for name in names:
            case = bench.cases / name
            for gradients in (False, True) if has_gradients(case) else (False,):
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
