"""Runs rnnc's conformance cases on this machine's GPU, then times it beside cuDNN."""

import argparse
import os
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import asdict, dataclass, field
from pathlib import Path

from bench import report
from bench.contest import SideFailed
from bench.tensors import TOLERANCES
from gpukit import cases, timing
from gpukit.unpack import unpack

ARCHIVE = Path(__file__).resolve().parents[1] / "rnnc.tar.xz"


@dataclass
class Results:
    folder: Path
    setting: dict[str, str]
    outcomes: list[cases.Outcome] = field(default_factory=list)
    timings: list[timing.Timing] = field(default_factory=list)

    def text(self) -> str:
        parts = ["\n".join(f"- {name}: {value}" for name, value in self.setting.items())]
        parts += [cases.table(self.outcomes)] if self.outcomes else []
        parts += [timing.table(self.timings)] if self.timings else []
        return "\n\n".join(parts) + "\n"

    def write(self) -> None:
        timings = [result.record() for result in self.timings]
        content = {**self.setting, "cases": [asdict(outcome) for outcome in self.outcomes], "timings": timings}
        report.write_json(self.folder / "results.json", content)
        (self.folder / "results.md").write_text(self.text(), encoding="utf-8")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    add = parser.add_argument
    add("cases", type=Path, help="the folder of conformance cases")
    add("--out", type=Path, default=Path("gpu-results"), help="the folder for the results (default: gpu-results)")
    add("--only", choices=("cases", "timing"), help="run one part")
    add("--precision", nargs="+", choices=TOLERANCES, default=list(TOLERANCES), help="default: all")
    add("--case", nargs="+", metavar="NAME", help="default: all")
    add("--row", nargs="+", choices=timing.ROWS, default=list(timing.ROWS), help="default: all")
    add("--rounds", type=int, default=3, help="turns that each side gets (default: 3)")
    add("--jobs", type=int, default=min(8, len(os.sched_getaffinity(0))), help="cases to run at once")
    add("--timeout", type=float, default=120, help="seconds that one run of rnnc may take (default: 120)")
    args = parser.parse_args()
    found = sorted(path.parent.name for path in args.cases.glob("*/model.rnn"))
    if not found:
        parser.error(f"{args.cases} holds no case: a case is a folder with a model.rnn")
    if unknown := set(args.case or ()) - set(found):
        parser.error(f"{args.cases} has no case {', '.join(sorted(unknown))}")
    if min(args.rounds, args.jobs) < 1:
        parser.error("--rounds and --jobs must be at least 1")
    args.case = args.case or found
    return args


def describe_gpu() -> str:
    query = ["nvidia-smi", "--query-gpu=name,compute_cap,driver_version", "--format=csv,noheader"]
    try:
        return "; ".join(subprocess.check_output(query, text=True).splitlines())
    except (OSError, subprocess.CalledProcessError):
        return "none that nvidia-smi knows of"


def main(scratch: Path) -> int:
    args = parse_arguments()
    rnnc = unpack(ARCHIVE, scratch, args.timeout)
    args.out.mkdir(parents=True, exist_ok=True)
    results = Results(args.out, {"rnnc": rnnc("--version").strip(), "gpu": describe_gpu()})

    if args.only != "timing":
        for outcome in cases.run_cases(rnnc, [args.cases / name for name in args.case], args.precision, args.jobs):
            print(outcome, flush=True)
            results.outcomes.append(outcome)
            results.write()
    if args.only != "cases":
        versions = timing.peer_versions()
        results.setting["peer"] = versions or "none: there is no PyTorch with CUDA"
        runs = timing.selected([timing.ROWS[name] for name in args.row], args.precision)
        for result in timing.time_rows(rnnc, runs, args.cases, args.rounds, has_peer=bool(versions)):
            print(result, flush=True)
            results.timings.append(result)
            results.write()

    counts = Counter(outcome.status for outcome in results.outcomes)
    passed = counts[cases.PASSED] + sum(result.passed for result in results.timings)
    failed = counts[cases.FAILED] + sum(result.failed for result in results.timings)
    skipped = counts[cases.SKIPPED] + counts[cases.DOES_NOT_FIT]
    print(f"\n{results.text()}\nThe results are in {args.out}.")
    print(f"Of the skipped runs, {counts[cases.DOES_NOT_FIT]} asked for a block that does not fit.")
    print(f"{passed} passed, {failed} failed, {skipped} skipped")
    return int(failed > 0)


if __name__ == "__main__":
    try:
        with tempfile.TemporaryDirectory() as folder:
            sys.exit(main(Path(folder)))
    except (SideFailed, OSError) as failure:
        sys.exit(f"run: error: {failure}")
