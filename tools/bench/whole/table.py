"""Times one whole model, and lays out the table of them all."""

import math
import statistics
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import rnnc
from bench import limits, report
from bench.contest import Entry, Score, SideFailed, compete, error_of
from bench.rnnc_side import Rnnc
from bench.whole import sides
from bench.whole.graphs import Graph
from bench.whole.rows import BLOCK_TARGET, FRAMES, WholeRow

TOLERANCE = 1e-4
HEADER = (
    *("Model", "rnnc", "ONNX Runtime", "Ratio", "Target", "On target", "Limit", "Of limit"),
    *("Object", "Python adds", "Over native", "Compiles in, s", f"rnnc, {FRAMES}", f"ONNX Runtime, {FRAMES}", "Ratio"),
)
LEGEND = f"""Times are µs a frame on one thread: the median of {{rounds}} interleaved rounds, ± half their range.
The first two take one frame a call from Python, and the last two are for {FRAMES} frames, which rnnc takes in one call.
ONNX Runtime counts at the faster of plain calls and calls with bound tensors.
The object is the default one, called from C. "Over native" is its time over that of --cpu native.
The limit is the longer of the products' time at one core's FMA peak and that core's time to read the weights."""


def timing(score: Score) -> str:
    return f"{report.milliseconds(1000 * score.ms / FRAMES)} ±{score.spread:.0%}"


def measure(row: WholeRow, folder: Path, command: Rnnc, core: limits.Limits, rounds: int) -> report.Record:
    graph = Graph(folder, row.model)
    frames = graph.frames(FRAMES)
    with tempfile.TemporaryDirectory() as scratch:
        default = sides.ObjectLoop(graph, frames, command, Path(scratch, "default"))
        native = sides.ObjectLoop(graph, frames, command, Path(scratch, "native"), "--cpu", "native")
    peers = {
        "ONNX Runtime": sides.onnx_loop(graph, frames),
        "ONNX Runtime, bound": sides.onnx_bound_loop(graph, frames),
    }
    block_peers = peers if graph.feed else {"ONNX Runtime, one call": sides.onnx_sequence(graph, frames)}
    expected = sides.reference(graph, frames)
    try:
        model = sides.compile_model(graph)
        ours = {"rnnc": sides.rnnc_loop(graph, model, frames), "object": default, "native": native}
        ours["rnnc, one call"] = sides.rnnc_sequence(graph, model, frames)
        errors = {name: error_of(Entry(name, side, TOLERANCE), expected) for name, side in (ours | block_peers).items()}
    except rnnc.Error as error:
        raise SideFailed(str(error)) from None
    entries = [Entry(name, side, TOLERANCE) for name, side in (ours | peers | block_peers).items()]
    scores = {score.name: score for score in compete(entries, None, rounds)}

    peer, block_peer = (min((scores[name] for name in names), key=lambda s: s.ms) for names in (peers, block_peers))
    frame, block, alone = scores["rnnc"], scores["rnnc, one call"], scores["object"]
    ratio, block_ratio = peer.ms / frame.ms, block_peer.ms / block.ms
    weight_bytes = sum(4 * math.prod(param.shape) for param in model.signature.params)
    bound = max(core.multiplying(2 * row.multiply_adds), core.reading(weight_bytes), key=lambda bound: bound.ms)
    share = bound.ms * FRAMES / frame.ms
    on_target = limits.is_on_target(row, ratio, share)
    line = [
        *(row.model, timing(frame), timing(peer), f"{ratio:.2f}", f"{row.target:g}", "yes" if on_target else "no"),
        *(bound.name, f"{share:.0%}", timing(alone), f"{1000 * (frame.ms - alone.ms) / FRAMES:.1f}"),
        *(f"{alone.ms / scores['native'].ms:.2f}", f"{default.compile_seconds:.1f}"),
        *(timing(block), timing(block_peer), f"{block_ratio:.2f}"),
    ]
    figures: dict[str, Any] = {"ratio": ratio, "block_ratio": block_ratio, "limit": bound.name, "share_of_limit": share}
    figures |= {"on_target": on_target, "compile_seconds": default.compile_seconds, "errors": errors}
    return {**figures, "line": line, "scores": report.score_records(list(scores.values()))}


def summary(records: Sequence[report.Record], rounds: int) -> str:
    lines = [report.table(HEADER, [record["line"] for record in records]), ""]
    if ratios := [record["block_ratio"] for record in records if not record["block_target"]]:
        mean = statistics.geometric_mean(ratios)
        lines.append(
            f"{FRAMES} frames, geometric mean of {len(ratios)} step graphs: {mean:.2f} (target {BLOCK_TARGET})"
        )
    lines += [
        f"{FRAMES} frames, {record['model']}: {record['block_ratio']:.2f} (target {record['block_target']:g})"
        for record in records
        if record["block_target"]
    ]
    return "\n".join([*lines, "", LEGEND.format(rounds=rounds)])
