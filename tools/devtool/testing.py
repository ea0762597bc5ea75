"""`tools/dev test`: CTest, the Python tests and the conformance cases, counted together."""

import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from pathlib import Path
from xml.etree import ElementTree

from devtool import system, wheels
from devtool.build import EXTENSION, build
from devtool.shell import (
    BUILD,
    CORES,
    GPUSIM,
    RNNC,
    SHARED,
    Argument,
    capture,
    has_gpu,
    quote,
    say,
    succeeds,
    succeeds_aside,
)

PARTS = ("ctest", "python", "cases")
OPT_IN = ("spark",)
PASSES = ("batch-time", "split-tasks", "tensor-layout")
PRECISIONS = ("f32", "tf32", "bf16", "f16", "int8")
BLOCK_CASES = ("lstm", "gru", "peephole_lstm", "layer_norm_lstm")
LANE_CASES = ("sru",)
# A case's line. rnnc's own messages can follow it, on lines of their own.
VERDICT = re.compile(r"^(\w+): (ok$|exit -?\d+:.*|\S+ (?:is (?:off|missing|not zero)|has shape).*)", re.MULTILINE)


@dataclass
class Tally:
    passed: int = 0
    failed: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)

    def add(self, other: "Tally") -> None:
        self.passed += other.passed
        self.failed += other.failed
        self.skipped += other.skipped

    def __str__(self) -> str:
        return f"{self.passed} passed, {len(self.failed)} failed, {len(self.skipped)} skipped"


@dataclass(frozen=True)
class Check:
    """One run of the conformance script over `cases`, or over all of them."""

    command: Sequence[Argument]
    cases: Sequence[str] = ()
    # The result must miss f32's tolerance, which shows that a lower precision is really used.
    must_be_inexact: bool = False
    gradients: bool = False

    def __str__(self) -> str:
        scope = f" [{' '.join(self.cases)}]" if self.cases else ""
        remark = " is inexact" if self.must_be_inexact else " with gradients" if self.gradients else ""
        return quote(*self.command) + scope + remark


def read_junit(report: Path, runner: str, runner_passed: bool) -> Tally:
    tally = Tally()
    for case in ElementTree.parse(report).iter("testcase") if report.exists() else ():
        name = f"{runner}: {case.get('name')}"
        if case.find("failure") is not None or case.find("error") is not None:
            tally.failed.append(name)
        elif case.find("skipped") is not None or case.get("status") == "disabled":
            tally.skipped.append(name)
        else:
            tally.passed += 1
    if not runner_passed and not tally.failed:
        tally.failed.append(f"{runner} itself")
    return tally


def run_suite(runner: Argument, *arguments: Argument, launch: Callable[..., bool] = succeeds) -> Tally:
    """Runs a test runner whose last argument takes the path of a JUnit report."""
    name = Path(runner).name
    say(f"Running {name}")
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "junit.xml")
        return read_junit(report, name, launch(runner, *arguments, report))


def run_pytest(*paths: Argument, launch: Callable[..., bool] = succeeds) -> Tally:
    return run_suite(wheels.VENV / "bin/pytest", *paths, "--quiet", "--junit-xml", launch=launch)


def run_spark() -> Tally:
    system.provide(system.ISOLATING, *([] if shutil.which("java") else [system.JAVA]))
    return run_pytest("test/spark", launch=partial(succeeds, env={"PYTHONPATH": str(wheels.spark())}))


def host_checks() -> list[Check]:
    cpu = (RNNC, "run", "--device", "cpu")
    narrow = [(*cpu, "--precision", precision) for precision in ("bf16", "f16", "int8")]
    return [
        Check((RNNC, "run", "--device", "reference")),
        Check(cpu),
        *(Check((*cpu, "--disable", passes)) for passes in (*PASSES, ",".join(PASSES))),
        *(Check((*cpu, "--threads", threads)) for threads in ("1", "2", "5")),
        Check((RNNC, "run", "--device", "reference"), gradients=True),
        Check(cpu, gradients=True),
        *(Check(command) for command in narrow),
        *(Check(command, ["lstm"], must_be_inexact=True) for command in narrow),
    ]


def cuda_checks(*launcher: Argument) -> list[Check]:
    checks = []
    for precision in PRECISIONS:
        cuda = (*launcher, RNNC, "run", "--device", "cuda", "--precision", precision)
        checks += [Check(cuda), Check((*cuda, "--schedule", "stepwise"))]
        checks.append(Check((*cuda, "--schedule", "block"), BLOCK_CASES))
        if precision != "f32":
            checks.append(Check(cuda, ["lstm"], must_be_inexact=True))
        if precision in ("f32", "bf16"):
            checks += [Check(cuda, gradients=True), Check((*cuda, "--schedule", "stepwise"), gradients=True)]
    return checks


def schedule_checks() -> list[Check]:
    """The schedules that no case is large enough to get by default, each under another order of warps and blocks."""
    with_products = sorted({case.name for case in (SHARED / "cases").iterdir() if case.is_dir()} - {*LANE_CASES})
    checks = []
    for seed, (schedule, precision) in enumerate(product(("lane", "cluster", "grid"), ("f32", "bf16"))):
        simulator = (GPUSIM, "--arch", "sm_90", "--seed", str(seed))
        command = (*simulator, RNNC, "run", "--device", "cuda", "--precision", precision, "--schedule", schedule)
        checks.append(Check(command, LANE_CASES if schedule == "lane" else with_products, gradients=True))
    return checks


def judge(check: Check, status: int, printed: str) -> Tally:
    verdicts = VERDICT.findall(printed)
    if check.must_be_inexact:
        # A crash or a NaN fails the comparison too, but says nothing of the precision.
        inexact = bool(verdicts) and all(re.search(r" is off by \d", verdict) for _, verdict in verdicts)
        return Tally(passed=1) if inexact else Tally(failed=[str(check)])
    failed = [f"{check}: {case}" for case, verdict in verdicts if verdict != "ok"]
    return Tally(len(verdicts) - len(failed), failed or ([str(check)] if status else []))


def run_check(check: Check) -> Tally:
    tolerance = ("--tolerance", "2e-5") if check.must_be_inexact else ()
    gradients = ("--grad",) if check.gradients else ()
    done = capture(sys.executable, SHARED / "check", *tolerance, *gradients, *check.cases, "--", *check.command)
    tally = judge(check, done.returncode, done.stdout)
    details = done.stdout if tally.failed else ""
    print(f"{'FAIL' if tally.failed else 'ok':4} {tally.passed:3}  {check}\n{details}", end="", flush=True)
    return tally


def run_cases() -> Tally:
    if not (SHARED / "check").exists():
        return Tally(skipped=[f"the conformance cases: there is no {SHARED / 'check'}"])
    say("Running the conformance cases")
    tally = Tally()
    checks = schedule_checks() + cuda_checks(GPUSIM) + host_checks()
    if has_gpu():
        checks += cuda_checks()
    else:
        tally.skipped.append("the conformance cases on a real GPU: there is none, so they ran on gpusim alone")
    with ThreadPoolExecutor(CORES) as pool:
        for result in pool.map(run_check, checks):
            tally.add(result)
    return tally


def test(parts: Sequence[str]) -> bool:
    tally = Tally()
    if set(parts) <= set(OPT_IN):
        build(EXTENSION)
    else:
        system.provide(system.BUILDING, system.MLIR, system.EMULATING)
        build()
    # pytest keeps only one core busy, so it runs beside the other parts.
    with ThreadPoolExecutor(1) as pool:
        launch = succeeds_aside if {"ctest", "cases"} & {*parts} else succeeds
        python = pool.submit(run_pytest, launch=launch) if "python" in parts else None
        if "ctest" in parts:
            options = (f"-j{CORES}", "--output-on-failure", "--no-tests=error", "--progress", "--timeout", "900")
            tally.add(run_suite("ctest", "--test-dir", BUILD, *options, "--output-junit"))
        if "cases" in parts:
            tally.add(run_cases())
        if python:
            tally.add(python.result())
    if "spark" in parts:
        tally.add(run_spark())
    print()
    for label, names in (("Skipped", tally.skipped), ("FAILED", tally.failed)):
        for name in names:
            print(f"{label} {name}")
    print(tally)
    return not tally.failed
