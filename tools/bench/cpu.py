"""The CPU benchmark: rnnc beside its peers, and beside itself with passes switched off."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict
from functools import partial
from importlib import metadata
from pathlib import Path

import onnxruntime
import torch

from bench import limits, machine, report, torch_peer
from bench.axes import sides as axes
from bench.axes.rows import AxesRow
from bench.contest import Entry, Score, Side, SideFailed, best_of_each, compete
from bench.isolation import entries_of
from bench.onnx_peer import OnnxSide
from bench.rnnc_inference import InferenceSide
from bench.rnnc_side import Rnnc
from bench.rnnc_training import rnnc_forward
from bench.rows import ABLATIONS, ROWS, SILERO, Row, Workload, silero_workload
from bench.steps import sides as steps
from bench.steps.rows import StepRow
from bench.tensors import TOLERANCES
from bench.whole import table as whole
from bench.whole.rows import WholeRow

TableRow = Row | AxesRow | StepRow

# A peer's accuracy is not on trial. This only shows that it computes the same model.
PEER_TOLERANCE = 1e-3
HEADER = ("Row", "rnnc", "Fastest peer", "Other sides", "Ratio", "Target", "On target", "GFLOP/s", "Limit", "Of limit")
LEGEND = """Times are ms a call: the median of {rounds} interleaved rounds, ± half their range, (the best thread count).
torch.compile is a PyTorch loop with its step compiled, or chunked code compiled.
The ratio is the fastest peer's time over rnnc's by default. GFLOP/s counts the products and convolutions alone.
The limit is the longer of the products' time at the FMA peak and the time to read the recurrent weights at every step.
Every side is called from Python. A training row's call is the forward and the backward, and packs rnnc's weights."""


def flat_sides(workload: Workload) -> Iterator[tuple[str, Callable[[int], Side]]]:
    row, in_torch = workload.row, partial(torch_peer.on_cpu, workload)
    yield "rnnc", partial(in_torch, build=rnnc_forward) if row.trains else partial(InferenceSide, workload)
    yield "PyTorch", in_torch
    if row.is_custom:
        yield "torch.compile", partial(in_torch, build=torch_peer.compiled_forward)
    elif not row.trains:
        yield "ONNX Runtime", partial(OnnxSide, workload)


def working_entries(sides: Iterable[tuple[str, Callable[[int], Side]]], processes: ExitStack) -> Iterator[Entry]:
    for name, make in sides:
        tolerance = TOLERANCES["f32"] if name.startswith("rnnc") else PEER_TOLERANCE
        for entry in entries_of(name, make, tolerance, processes):
            try:
                if name.startswith("torch.compile"):
                    entry.side.outputs()
            except SideFailed as failure:
                print(f"torch.compile does not work here: {str(failure).splitlines()[0]}")
            else:
                yield entry


def announce_setting() -> dict[str, object]:
    """Prints the processor and the peers' versions, and returns them for the JSON."""
    processor, versions = machine.processor(), {"ONNX Runtime": onnxruntime.__version__, "PyTorch": torch.__version__}
    with suppress(metadata.PackageNotFoundError):
        versions |= {name: metadata.version(name) for name in ("transformers", "mambapy")}
    print(processor, ", ".join(f"{name} {version}" for name, version in versions.items()), sep="\n", flush=True)
    return {"cpu": processor, "peers": versions}


class Benchmark:
    def __init__(self, cases: Path, models: Path, rnnc: Path, rounds: int, json_path: Path, resumes: bool) -> None:
        self._cases, self._models, self._rnnc = cases, models, Rnnc([rnnc])
        self._rounds, self._json_path = rounds, json_path
        self._silero = silero_workload(cases)
        # This process only computes references, and one thread leaves none behind to spin.
        torch.set_num_threads(1)
        # A stopped peer must have no compiler processes that run on.
        os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
        self._results = report.finished_rows(json_path, machine.processor()) if resumes else []
        self._limits = limits.measure()
        self._setting = {**announce_setting(), "limits": asdict(self._limits)}
        print(f"\n{self._limits.table()}\n", flush=True)
        # No chart may come from an earlier run's rows, unless this one resumes it.
        report.write_json(json_path, {**self._setting, "rows": self._results})

    def _record(self, row: TableRow | WholeRow, **result: object) -> None:
        self._results.append({"name": row.name, **asdict(row), **result})
        report.write_json(self._json_path, {**self._setting, "rows": self._results})

    def _compete(self, row: TableRow) -> list[Score]:
        with tempfile.TemporaryDirectory() as scratch, ExitStack() as processes:
            if isinstance(row, AxesRow):
                files = axes.random_files(row, Path(scratch))
                sides, expected = axes.sides_of(files), axes.reference(files)
            elif isinstance(row, StepRow):
                sides, expected = steps.sides_of(row), steps.reference(row)
            else:
                workload = self._silero if row == SILERO else torch_peer.random_workload(row, Path(scratch))
                assert workload
                sides, expected = flat_sides(workload), torch_peer.reference(workload)
            return compete(list(working_entries(sides, processes)), expected, self._rounds)

    def _time_row(self, row: TableRow | WholeRow) -> report.Record:
        if isinstance(row, WholeRow):
            return whole.measure(row, self._models, self._rnnc, self._limits.of_one_core(), self._rounds)
        scores = self._compete(row)
        ours, *rest = best_of_each(scores).values()
        fastest, *others = sorted(rest, key=lambda side: (side.name.startswith("rnnc"), side.ms))
        ratio = fastest.ms / ours.ms
        gflops = row.flops / ours.ms / 1e6
        bound = self._limits.binding(row)
        share = bound.ms / ours.ms
        on_target = limits.is_on_target(row, ratio, share)
        figures = {"ratio": ratio, "gflops": gflops, "limit": bound.name, "share_of_limit": share}
        shown = [f"{peer.name} {report.timing(peer)}" for peer in (fastest, *others)]
        times = report.timing(ours), shown[0], "; ".join(shown[1:])
        verdict = f"{ratio:.2f}", f"{row.target:g}", "yes" if on_target else "no"
        line = [row.name, *times, *verdict, f"{gflops:.1f}", bound.name, f"{share:.0%}"]
        return {**figures, "on_target": on_target, "line": line, "scores": report.score_records(scores)}

    def _lacking(self, row: TableRow | WholeRow) -> Path | None:
        """The folder that should have the row's files, if it does not."""
        if isinstance(row, WholeRow) and not (self._models / f"{row.model}.onnx").exists():
            return self._models
        return self._cases if row == SILERO and not self._silero else None

    def against_peers(self, rows: Sequence[TableRow | WholeRow]) -> bool:
        all_ran, finished = True, {record["name"] for record in self._results}
        for row in (row for row in rows if row.name not in finished):
            if folder := self._lacking(row):
                print(f"{row.name}: skipped, since {folder} does not have it")
                continue
            try:
                record = self._time_row(row)
            except SideFailed as failure:
                print(f"{row.name}: FAILED: {failure}", flush=True)
                self._record(row, failure=str(failure))
                all_ran = False
            else:
                self._record(row, **record)
                print(" | ".join(record["line"]), flush=True)
        timed = [record for record in self._results if "line" in record]
        if lines := [record["line"] for record in timed if "block_ratio" not in record]:
            print(f"\n{report.table(HEADER, lines)}\n\n{LEGEND.format(rounds=self._rounds)}")
        if models := [record for record in timed if "block_ratio" in record]:
            print(f"\n{whole.summary(models, self._rounds)}")
        return all_ran

    def ablation(self) -> None:
        row = ROWS["imdb"]
        with tempfile.TemporaryDirectory() as scratch, ExitStack() as processes:
            workload = torch_peer.random_workload(row, Path(scratch))
            entries: list[Entry] = []
            for passes in ABLATIONS:
                make = partial(InferenceSide, workload, disable=passes)
                entries += entries_of(",".join(passes) or "none", make, TOLERANCES["f32"], processes)
            scores = compete(entries, torch_peer.reference(workload), self._rounds)
        self._record(row, ablation=report.score_records(scores))
        best = best_of_each(scores)
        lines = [(name, report.timing(score), f"{score.ms / best['none'].ms:.2f}") for name, score in best.items()]
        print(f"\n{report.table((f'Disabled, on {row.name}', 'ms (threads)', 'Slowdown'), lines)}")
