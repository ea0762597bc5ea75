"""Inference below f32 on the CPU, beside rnnc's own f32 and ONNX Runtime's dynamically quantised LSTM."""

import math
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from bench import report, torch_peer
from bench.contest import Entry, Score, best_of_each, compete
from bench.isolation import entries_of
from bench.onnx_peer import OnnxSide, quantized_model
from bench.rnnc_inference import InferenceSide
from bench.rows import ROWS, Row
from bench.tensors import TOLERANCES


def measure(row: Row, rounds: int) -> dict[str, Score]:
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as processes:
        workload = torch_peer.random_workload(row, Path(scratch))
        entries: list[Entry] = []
        for precision in ("f32", "bf16", "f16", "int8"):
            make = partial(InferenceSide, workload, precision=precision)
            entries += entries_of(f"rnnc {precision}", make, TOLERANCES[precision], processes)
        if row.cell == "lstm":
            # Its error is reported, whatever it is.
            peer = partial(OnnxSide, workload, make=quantized_model)
            entries += entries_of("ONNX Runtime int8", peer, math.inf, processes)
        return best_of_each(compete(entries, torch_peer.reference(workload), rounds))


def run(rounds: int) -> None:
    lines = []
    for row in (ROWS["speech"], ROWS["wide"]):
        scores = measure(row, rounds)
        for name, score in scores.items():
            gain = scores["rnnc f32"].ms / score.ms
            lines.append((row.name, name, report.timing(score), f"{gain:.2f}", f"{score.error:.1e}"))
    print(f"\n{report.table(('Row', 'Side', 'ms (threads)', 'Speed, relative to f32', 'Error'), lines)}")
