"""Checks rnnc on this machine's GPU, times it beside its peers, and measures what its cost model needs."""

import argparse
import hashlib
import os
import tempfile
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from bench import command
from gpukit import cases, layers, micro, nvidia_tools, pytorch, schedules, timing, trials
from gpukit.agenda import Agenda
from gpukit.budget import Budget
from gpukit.contests import Venue
from gpukit.device import find_gpu
from gpukit.jobs import FAILED, NOT_APPLICABLE, NOT_RUN, PASSED, SKIPPED, UNCHECKED, Job
from gpukit.peer import Peer
from gpukit.results import Results, Table, plain_table
from gpukit.unpack import unpack
from gpukit.workbench import Workbench

KIT = Path(__file__).resolve().parents[1]
LAST_START = 0.97
# Each part in turn may start work until this share of the budget is spent. Then each gets what is left.
PARTS: dict[str, tuple[float, Table]] = {
    "smoke": (LAST_START, plain_table),
    "headline": (LAST_START, trials.table),
    "micro": (LAST_START, micro.table),
    "cases": (0.5, cases.table),
    "pytorch": (0.7, plain_table),
    "layers": (0.78, layers.table),
    "schedules": (0.85, schedules.table),
    "sanitizer": (0.9, plain_table),
    "profile": (0.93, plain_table),
    "timing": (0.95, trials.table),
    "ablation": (LAST_START, trials.ablation_table),
}
PARALLEL = "cases", "sanitizer"
WITH_PYTORCH = "headline", "pytorch", "layers", "timing", "ablation"
ROWS = [*trials.ROWS, *layers.ROWS]
# What matters most comes first, in case the time runs out.
PRECISIONS = ("f16", "bf16", "f32", "tf32")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    add = parser.add_argument
    add("cases", type=Path, nargs="?", default=KIT / "cases", help="a folder of conformance cases (default: the kit's)")
    add("--out", type=Path, default=Path("gpu-results"), help="the folder for the results (default: gpu-results)")
    add("--resume", type=Path, metavar="FILE", help="an earlier run's results.json, to go on from")
    add("--budget", type=float, default=480, help="seconds that all of it may take (default: 480)")
    add("--only", nargs="+", choices=PARTS, default=list(PARTS), help="default: all")
    add("--precision", nargs="+", choices=PRECISIONS, default=PRECISIONS, help="default: all")
    add("--case", nargs="+", metavar="NAME", help="default: all")
    add("--schedule", nargs="+", choices=cases.SCHEDULES, default=cases.SCHEDULES, help="default: all")
    add("--row", nargs="+", choices=ROWS, default=ROWS, help="default: all")
    add("--rounds", type=int, default=3, help="turns that each side gets (default: 3)")
    add("--jobs", type=int, default=min(16, len(os.sched_getaffinity(0))), help="cases to run at once")
    add("--timeout", type=float, default=60, help="seconds that one run or comparison may take (default: 60)")
    add("--rehearse", action="store_true", help="time tiny shapes, with PyTorch on the CPU: for the simulator")
    args = parser.parse_args()
    found = sorted(path.parent.name for path in args.cases.glob("*/model.rnn"))
    if not found:
        parser.error(f"{args.cases} holds no case: a case is a folder with a model.rnn")
    if unknown := set(args.case or ()) - set(found):
        parser.error(f"{args.cases} has no case {', '.join(sorted(unknown))}")
    if not all(value > 0 for value in (args.rounds, args.jobs, args.budget, args.timeout)):
        parser.error("--rounds, --jobs, --budget and --timeout must be above 0")
    args.case = args.case or found
    return args


def jobs_by_part(args: argparse.Namespace, bench: Workbench, peer: Peer) -> dict[str, Iterable[Job]]:
    chosen = trials.against_peer([trials.ROWS[name] for name in args.row if name in trials.ROWS], args.precision)
    return {
        "smoke": cases.smoke_jobs(bench),
        "headline": timing.jobs(bench, peer, [trial for trial in trials.HEADLINE if trial in chosen]),
        "micro": micro.jobs(bench),
        "cases": cases.jobs(bench, args.case, args.precision, args.schedule),
        "pytorch": pytorch.jobs(bench, peer),
        "layers": layers.jobs(bench, peer, [layers.ROWS[name] for name in args.row if name in layers.ROWS]),
        "schedules": schedules.jobs(bench, args.precision, args.schedule),
        "sanitizer": nvidia_tools.sanitizer_jobs(bench),
        "profile": nvidia_tools.profile_jobs(bench),
        "timing": timing.jobs(bench, peer, [trial for trial in chosen if trial not in trials.HEADLINE]),
        "ablation": timing.jobs(bench, peer, trials.ablation()),
    }


def open_results(args: argparse.Namespace, gpu: str) -> Results:
    setting = {"gpu": gpu, "build": hashlib.sha256((KIT / "rnnc.tar.xz").read_bytes()).hexdigest()[:12]}
    if args.rehearse:
        setting["rehearsal"] = "the shapes are tiny, and the times mean nothing"
    results = Results(args.out, setting, {name: table for name, (_, table) in PARTS.items()})
    if args.resume:
        results.resume(args.resume)
    if (own := args.out / "results.json").exists():
        results.resume(own)
    args.out.mkdir(parents=True, exist_ok=True)
    return results


def main(scratch: Path) -> int:
    args = parse_arguments()
    budget, gpu = Budget(args.budget), find_gpu()
    results = open_results(args, gpu.description)
    venue = Venue("cpu" if args.rehearse else "cuda", args.cases, scratch, args.rounds)
    with closing(Peer(venue, budget, args.timeout, results.setting)) as peer:
        if set(WITH_PYTORCH) & set(args.only):
            peer.start()
        rnnc = unpack(KIT / "rnnc.tar.xz", scratch, args.timeout)
        jobs = jobs_by_part(args, Workbench(rnnc, gpu, budget, args.cases, scratch, args.out, args.rehearse), peer)
        agenda = Agenda(results, budget, args.jobs)
        parts = [agenda.plan(name, jobs[name], name in PARALLEL) for name in PARTS if name in args.only]
        for part in parts:
            agenda.work(part, PARTS[part.name][0])
        for part in parts:
            agenda.work(part, LAST_START)

    results.setting["time"] = f"{budget.spent:.0f} s of {budget.seconds:g}"
    results.write()
    counts = results.counts()
    summary = results.heading(), results.table("smoke"), results.table("headline"), results.failures()
    print("", *filter(None, summary), f"All the results are in {args.out}.", sep="\n\n")
    if counts[NOT_RUN]:
        print("Run the kit again to go on: with the same --out, or with --resume and this results.json.")
    print(f"{counts[NOT_APPLICABLE]} not applicable, {counts[NOT_RUN]} not run, {counts[UNCHECKED]} {UNCHECKED}")
    print(f"{counts[PASSED]} passed, {counts[FAILED]} failed, {counts[SKIPPED]} skipped")
    return int(counts[FAILED] > 0 or counts[PASSED] + counts[UNCHECKED] == 0)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        command.run("run", lambda: main(Path(folder)))
