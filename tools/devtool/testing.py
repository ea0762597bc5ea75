"""`tools/dev test`: CTest, the Python tests and the conformance cases, counted together."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

from devtool import system, wheels
from devtool.build import EXTENSION, build
from devtool.shell import BUILD, CORES, Argument, say, succeeds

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


def run_suite(runner: Argument, *arguments: Argument, env: Mapping[str, str] | None = None) -> Tally:
    """Runs a test runner whose last argument takes the path of a JUnit report."""
    name = Path(runner).name
    say(f"Running {name}")
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "junit.xml")
        return read_junit(report, name, succeeds(runner, *arguments, report, env=env))


def run_pytest(*paths: Argument, env: Mapping[str, str] | None = None) -> Tally:
    return run_suite(wheels.VENV / "bin/pytest", *paths, "--quiet", "--junit-xml", env=env)


def run_python_tests() -> Tally:
    wheels.mamba_peer()
    # Every core has a worker, so idle threads must sleep. The tests of a file share fixtures, and so stay together.
    env = {"PYTHONPATH": str(wheels.pytest_workers()), "OMP_WAIT_POLICY": "passive"}
    return run_pytest(f"--numprocesses={CORES}", "--dist=loadfile", env=env)


def run_spark() -> Tally:
    system.provide(system.ISOLATING, system.JAVA)
    return run_pytest("test/spark", env={"PYTHONPATH": str(wheels.spark())})


def test(parts: Sequence[str]) -> bool:
    tally = Tally()
    if set(parts) <= set(OPT_IN):
        build(EXTENSION)
    else:
        system.provide(system.BUILDING, system.MLIR, system.EMULATING, system.NODE)
        build()
    # Each part fills the cores by itself.
    if "ctest" in parts:
        options = (f"-j{CORES}", "--output-on-failure", "--no-tests=error", "--progress", "--timeout", "900")
        tally.add(run_suite("ctest", "--test-dir", BUILD, *options, "--output-junit"))
    if "python" in parts:
        tally.add(run_python_tests())
    if "cases" in parts:
        tally.add(run_pytest("test/cases"))
    if "spark" in parts:
        tally.add(run_spark())
    print()
    for label, names in (("Skipped", tally.skipped), ("FAILED", tally.failed)):
        for name in names:
            print(f"{label} {name}")
    print(tally)
    return not tally.failed
