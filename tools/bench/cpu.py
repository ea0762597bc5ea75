"""The CPU benchmark: rnnc beside its peers, and beside itself with passes switched off."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from functools import partial
from pathlib import Path

import onnxruntime
import torch

from bench import limits, machine, report, torch_peer
from bench.contest import Entry, Side, SideFailed, best_of_each, compete
from bench.isolation import entries_of
from bench.onnx_peer import OnnxSide
from bench.rnnc_inference import InferenceSide
from bench.rnnc_training import rnnc_forward
from bench.rows import ABLATIONS, ROWS, SILERO, Row, Workload, silero_workload
from bench.tensors import TOLERANCES

# A peer's accuracy is not on trial. This only shows that it computes the same model.
PEER_TOLERANCE = 1e-3
HEADER = ("Row", "rnnc", "PyTorch", "Other peer", "Ratio", "Target", "On target", "GFLOP/s", "Limit", "Of limit")
LEGEND = """Times are ms a call: the median of {rounds} interleaved rounds, ± half their range, (the best thread count).
The other peer is ONNX Runtime, which does not train, or for the custom cell the loop's step under torch.compile.
The ratio is the faster peer's time over rnnc's. GFLOP/s counts the matrix products alone.
The limit is the longer of the products' time at the FMA peak and the time to read the recurrent weights at every step.
Every side is called from Python. A training row's call is the forward and the backward, and packs rnnc's weights."""


def row_entries(workload: Workload, processes: ExitStack) -> Iterator[Entry]:
    def enter(name: str, make: Callable[[Workload, int], Side], tolerance: float) -> Iterator[Entry]:
        return entries_of(name, partial(make, workload), tolerance, processes)

    row = workload.row
    ours = partial(torch_peer.on_cpu, build=rnnc_forward) if row.trains else InferenceSide
    yield from enter("rnnc", ours, TOLERANCES["f32"])
    yield from enter("PyTorch", torch_peer.on_cpu, PEER_TOLERANCE)
    if row.is_custom:
        compiled = partial(torch_peer.on_cpu, build=torch_peer.compiled_forward)
        for entry in enter("torch.compile", compiled, PEER_TOLERANCE):
            try:
                entry.side.outputs()
            except SideFailed as failure:
                print(f"{row.name}: torch.compile does not work here: {str(failure).splitlines()[0]}")
            else:
                yield entry
    elif not row.trains:
        yield from enter("ONNX Runtime", OnnxSide, PEER_TOLERANCE)


def announce_setting() -> dict[str, object]:
    """Prints the processor and the peers' versions, and returns them for the JSON."""
    processor, versions = machine.processor(), {"ONNX Runtime": onnxruntime.__version__, "PyTorch": torch.__version__}
    print(processor, ", ".join(f"{name} {version}" for name, version in versions.items()), sep="\n", flush=True)
    return {"cpu": processor, "peers": versions}


class Benchmark:
    def __init__(self, cases: Path, rounds: int, json_path: Path) -> None:
        self._cases, self._rounds, self._json_path = cases, rounds, json_path
        # This process only computes references, and one thread leaves none behind to spin.
        torch.set_num_threads(1)
        # A stopped peer must have no compiler processes that run on.
        os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
        self._results: list[dict[str, object]] = []
        self._limits = limits.measure()
        self._setting = {**announce_setting(), "limits": asdict(self._limits)}
        print(f"\n{self._limits.table()}\n", flush=True)
        # No chart may come from an earlier run's rows.
        report.write_json(json_path, {**self._setting, "rows": []})

    def _record(self, row: Row, **result: object) -> None:
        self._results.append({**asdict(row), **result})
        report.write_json(self._json_path, {**self._setting, "rows": self._results})

    def _time_row(self, workload: Workload) -> list[str]:
        row = workload.row
        with ExitStack() as processes:
            scores = compete(list(row_entries(workload, processes)), torch_peer.reference(workload), self._rounds)
        ours, pytorch, *others = best_of_each(scores).values()
        ratio = min(peer.ms for peer in (pytorch, *others)) / ours.ms
        gflops = row.flops / ours.ms / 1e6
        bound = self._limits.binding(row)
        share = bound.ms / ours.ms
        on_target = limits.is_on_target(row, ratio, share)
        figures = {"ratio": ratio, "gflops": gflops, "limit": bound.name, "share_of_limit": share}
        self._record(row, **figures, on_target=on_target, scores=report.score_records(scores))
        print(f"{row.name}: {ratio:.2f} times as fast as the faster peer", flush=True)
        times = report.timing(ours), report.timing(pytorch), report.timing(others[0]) if others else "-"
        verdict = f"{ratio:.2f}", f"{row.target:g}", "yes" if on_target else "no"
        return [row.name, *times, *verdict, f"{gflops:.1f}", bound.name, f"{share:.0%}"]

    def against_peers(self, rows: Sequence[Row]) -> bool:
        lines, all_ran = [], True
        for row in rows:
            with tempfile.TemporaryDirectory() as scratch:
                folder = Path(scratch)
                workload = silero_workload(self._cases) if row == SILERO else torch_peer.random_workload(row, folder)
                if workload is None:
                    print(f"{row.name}: skipped, since {self._cases} does not have it")
                    continue
                try:
                    lines.append(self._time_row(workload))
                except SideFailed as failure:
                    print(f"{row.name}: FAILED: {failure}", flush=True)
                    self._record(row, failure=str(failure))
                    all_ran = False
        print(f"\n{report.table(HEADER, lines)}\n\n{LEGEND.format(rounds=self._rounds)}")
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
