"""`tools/dev test`: CTest, the Python tests and the conformance cases, counted together."""

import shutil
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

from devtool import system, wheels
from devtool.build import EXTENSION, build
from devtool.shell import BUILD, CORES, Argument, say, succeeds, succeeds_aside

PARTS = ("ctest", "python", "cases")
OPT_IN = ("spark",)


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


def test(parts: Sequence[str]) -> bool:
    tally = Tally()
    if set(parts) <= set(OPT_IN):
        build(EXTENSION)
    else:
        system.provide(system.BUILDING, system.MLIR, system.EMULATING, *([] if shutil.which("node") else [system.NODE]))
        build()
    if "python" in parts:
        wheels.mamba_peer()
    # pytest keeps only one core busy, so it runs beside the other parts.
    with ThreadPoolExecutor(1) as pool:
        launch = succeeds_aside if {"ctest", "cases"} & {*parts} else succeeds
        python = pool.submit(run_pytest, launch=launch) if "python" in parts else None
        if "ctest" in parts:
            options = (f"-j{CORES}", "--output-on-failure", "--no-tests=error", "--progress", "--timeout", "900")
            tally.add(run_suite("ctest", "--test-dir", BUILD, *options, "--output-junit"))
        if "cases" in parts:
            tally.add(run_pytest("test/cases"))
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
