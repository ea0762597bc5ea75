"""The CPU benchmark: rnnc beside its peers."""

import os
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from importlib import metadata
from pathlib import Path

import torch

from bench import field, flat, isolation, limits, machine, precisions, report, torch_peer
from bench.axes import sides as axes
from bench.axes.rows import AxesRow
from bench.contest import SideFailed, best_of_each
from bench.rnnc_side import Rnnc
from bench.rows import SILERO, Row, silero_workload
from bench.steps import sides as steps
from bench.steps.rows import StepRow
from bench.whole import table as whole
from bench.whole.rows import WholeRow

TableRow = Row | AxesRow | StepRow

PEERS = {"ONNX Runtime": "onnxruntime", "OpenVINO": "openvino", "PyTorch": "torch"}
COMPILER_MODULES = ("torch._dynamo", "torch._inductor.compile_fx", "torch._inductor.codegen.cpp")
MODEL_MODULES = tuple(
    f"transformers.models.{name}.modeling_{name}" for name in ("mamba", "mamba2", "qwen3_next", "xlstm")
)
HEADER = ("Row", "rnnc", "Fastest peer", "Other sides", "Ratio", "Target", "On target", "GFLOP/s", "Limit", "Of limit")
LEGEND = """Times are ms a call: the median of {rounds} interleaved rounds, ± half their range, (the best thread count).
A peer or thread count that is far behind after two rounds sits the others out.
torch.compile is a PyTorch loop with its step compiled, or chunked code compiled.
The ratio is the fastest peer's time over rnnc's by default. GFLOP/s counts the products and convolutions alone.
The limit is the longer of the products' time at the FMA peak and the time to read the recurrent weights at every step.
Every side is called from Python. A training row's call is the forward and the backward, and packs rnnc's weights."""


def preload(rows: Sequence[TableRow | WholeRow]) -> None:
    # This process only computes references, and one thread leaves none behind to spin.
    torch.set_num_threads(1)
    # A stopped peer must have no compiler processes that run on.
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    compiles = any(row.is_custom if isinstance(row, Row) else not isinstance(row, WholeRow) for row in rows)
    has_models = any(isinstance(row, AxesRow) for row in rows)
    isolation.preload(__name__, "bench.sweep_sides", *COMPILER_MODULES * compiles, *MODEL_MODULES * has_models)


def announce_setting() -> dict[str, object]:
    """Prints the processor and the peers' versions, and returns them for the JSON."""
    processor, versions = machine.processor(), {name: metadata.version(package) for name, package in PEERS.items()}
    with suppress(metadata.PackageNotFoundError):
        versions |= {name: metadata.version(name) for name in ("transformers", "mambapy")}
    print(processor, ", ".join(f"{name} {version}" for name, version in versions.items()), sep="\n", flush=True)
    return {"cpu": processor, "peers": versions}


def measure(row: TableRow, cases: Path, references: Path, rounds: int, below_f32: bool) -> field.Outcome:
    with tempfile.TemporaryDirectory() as scratch:
        if isinstance(row, AxesRow):
            files = axes.random_files(row, Path(scratch))
            return field.measure(axes.sides_of(files), axes.stored_reference(files, references), rounds)
        if isinstance(row, StepRow):
            return field.measure(steps.sides_of(row), steps.reference(row), rounds)
        workload = silero_workload(cases) if row == SILERO else torch_peer.random_workload(row, Path(scratch))
        assert workload
        sides = [*flat.our_side(workload, "f32"), *flat.peers(workload, "f32")]
        sides += precisions.sides_of(workload) if below_f32 else []
        return field.measure(sides, torch_peer.reference(workload), rounds)


def references_beside(json_path: Path) -> Path:
    return json_path.with_name("bench-references")


def prepare(rows: Sequence[TableRow | WholeRow], cases: Path, json_path: Path, below_f32: bool) -> bool:
    """Compares every side's results, which fills the caches and needs no idle machine."""
    all_ran = True
    for row in (row for row in rows if not isinstance(row, WholeRow) and row != SILERO):
        try:
            all_ran &= measure(row, cases, references_beside(json_path), 0, below_f32).has_all_of_ours
            print(f"{row.name}: ready", flush=True)
        except SideFailed as failure:
            print(f"{row.name}: FAILED: {failure}", flush=True)
            all_ran = False
    return all_ran


class Benchmark:
    def __init__(
        self,
        cases: Path,
        models: Path,
        rnnc: Path,
        rounds: int,
        json_path: Path,
        resumes: bool,
        below_f32: bool = False,
    ) -> None:
        self._cases, self._models, self._rnnc = cases, models, Rnnc([rnnc])
        self._rounds, self._json_path, self._below_f32 = rounds, json_path, below_f32
        self._results = report.finished_rows(json_path, machine.processor()) if resumes else []
        self._limits = limits.measure()
        self._setting = {**announce_setting(), "limits": asdict(self._limits)}
        print(f"\n{self._limits.table()}\n", flush=True)
        # No chart may come from an earlier run's rows, unless this one resumes it.
        report.write_json(json_path, {**self._setting, "rows": self._results})

    def _record(self, row: TableRow | WholeRow, **result: object) -> None:
        self._results.append({"name": row.name, **asdict(row), **result})
        report.write_json(self._json_path, {**self._setting, "rows": self._results})

    def _time_row(self, row: TableRow | WholeRow) -> report.Record:
        if isinstance(row, WholeRow):
            return whole.measure(row, self._models, self._rnnc, self._limits.of_one_core(), self._rounds)
        outcome = measure(row, self._cases, references_beside(self._json_path), self._rounds, self._below_f32)
        standing = outcome.standing()
        assert standing
        ours, ratio = standing.ours, standing.ratio
        forms = [score for name, score in best_of_each(outcome.scores).items() if name.startswith("rnnc,")]
        gflops = row.flops / ours.ms / 1e6
        bound = self._limits.binding(row)
        share = bound.ms / ours.ms
        on_target = limits.is_on_target(row, ratio, share)
        figures = {"ratio": ratio, "gflops": gflops, "limit": bound.name, "share_of_limit": share}
        shown = [f"{peer.name} {report.timing(peer)}" for peer in (*standing.peers, *forms)]
        shown += [f"{name} is left out" for name in outcome.left_out if not field.is_ours(name)]
        times = report.timing(ours), shown[0], "; ".join(shown[1:])
        verdict = f"{ratio:.2f}", f"{row.target:g}", "yes" if on_target else "no"
        line = [row.name, *times, *verdict, f"{gflops:.1f}", bound.name, f"{share:.0%}"]
        lower = list(precisions.records_of(row, outcome, bound)) if self._below_f32 and isinstance(row, Row) else []
        details = {"scores": report.score_records(outcome.scores), "left_out": outcome.left_out, "precisions": lower}
        return {**figures, "on_target": on_target, "line": line, **details}

    def _lacking(self, row: TableRow | WholeRow) -> Path | None:
        """The folder that should have the row's files, if it does not."""
        if isinstance(row, WholeRow) and not (self._models / f"{row.model}.onnx").exists():
            return self._models
        return self._cases if row == SILERO and not silero_workload(self._cases) else None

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
                for each in (record, *record.get("precisions", [])):
                    print(" | ".join(each["line"]), flush=True)
                all_ran &= not any(map(field.is_ours, record.get("left_out", [])))
        timed = [record for record in self._results if "line" in record]
        if lines := [record["line"] for record in timed if "block_ratio" not in record]:
            print(f"\n{report.table(HEADER, lines)}\n\n{LEGEND.format(rounds=self._rounds)}")
        if lower := [each for record in timed for each in record.get("precisions", [])]:
            print(f"\n{precisions.summary(lower)}")
        if models := [record for record in timed if "block_ratio" in record]:
            print(f"\n{whole.summary(models, self._rounds)}")
        return all_ran
