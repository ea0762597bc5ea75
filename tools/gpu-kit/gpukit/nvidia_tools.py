"""compute-sanitizer on each schedule, and one profile by ncu, where this machine has them."""

import os
import shutil
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from bench.conformance import Run
from bench.contest import SideFailed
from bench.rnnc_side import Rnnc
from bench.rows import LONG
from gpukit.cases import may_be_refused
from gpukit.jobs import NOT_APPLICABLE, PASSED, Job, Result, is_refusal
from gpukit.trials import shape_options, shrunk
from gpukit.workbench import Workbench

SANITIZED = ("sru", "lane"), *(("layer_norm_lstm", name) for name in ("block", "cluster", "grid", "stepwise"))
# cuBLAS's kernels are not ours to check for races.
SANITIZERS = {"memcheck": (), "racecheck": ("--kernel-name", "kns=scan_"), "synccheck": ("--kernel-name", "kns=scan_")}
# What these tools say where a container or the driver's settings keep them from the GPU.
UNUSABLE = "Device not supported", "ERR_NVGPUCTRPERM", "Failed to initialize the profiler"
LONGEST_NOTE = 2000


def under(bench: Workbench, tool: str, *options: str | Path) -> Rnnc | None:
    folders = os.environ.get("PATH", ""), f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin"
    program = shutil.which(tool, path=os.pathsep.join(folders))
    return replace(bench.rnnc, command=[program, *options, *bench.rnnc.command]) if program else None


def judge(failure: SideFailed, log: Path, refusal_is_right: bool = False) -> Result:
    said = log.read_text(errors="replace")[:LONGEST_NOTE] if log.exists() else ""
    if excuse := next((words for words in UNUSABLE if words in f"{said}{failure}"), None):
        return Result(NOT_APPLICABLE, excuse)
    if refusal_is_right and is_refusal(str(failure)):
        return Result(NOT_APPLICABLE, "this GPU cannot have that schedule")
    raise type(failure)(f"{failure}\n{said}".strip())


def sanitize(bench: Workbench, check: str, run: Run) -> Result:
    log = bench.scratch / f"{check}-{run.schedule}.log"
    reporting = "--report-api-errors", "no", "--error-exitcode", "70", "--log-file", log
    if not (rnnc := under(bench, "compute-sanitizer", "--tool", check, *SANITIZERS[check], *reporting)):
        return Result(NOT_APPLICABLE, "there is no compute-sanitizer")
    try:
        run.error_of(rnnc.run(*run.arguments("cuda")))
    except SideFailed as failure:
        return judge(failure, log, may_be_refused(run, bench.gpu.arch))
    return Result(PASSED)


def sanitizer_jobs(bench: Workbench) -> Iterator[Job]:
    for check in SANITIZERS:
        for name, schedule in SANITIZED:
            if (bench.cases / name).is_dir() and not (schedule == "stepwise" and SANITIZERS[check]):
                run = Run(bench.cases / name, "bf16", schedule, gradients=True)
                yield Job(f"{check} on {run}", partial(sanitize, bench, check, run), family=check)


def profile(bench: Workbench) -> Result:
    """Of the recurrence of `long`, with the GPU's clocks left alone."""
    log, binary = bench.out / "profile.txt", bench.out / "profile.ncu-rep"
    what = "--set", "full", "--clock-control", "none", "--kernel-name", "regex:^scan_", "--launch-count", "1"
    where = "--export", binary, "--force-overwrite", "--page", "details", "--log-file", log
    if not (rnnc := under(bench, "ncu", *what, *where)):
        return Result(NOT_APPLICABLE, "there is no ncu")
    row = shrunk(LONG) if bench.rehearses else LONG
    try:
        rnnc("bench", row.model, *shape_options(row), "--device", "cuda", "--precision", "f16", "--repeats", "1")
    except SideFailed as failure:
        return judge(failure, log)
    return (
        Result(PASSED, f"see {log.name} and {binary.name}")
        if binary.exists()
        else judge(SideFailed("ncu wrote no profile"), log)
    )


def profile_jobs(bench: Workbench) -> Iterator[Job]:
    yield Job(f"ncu on {LONG.name} f16", partial(profile, bench))
