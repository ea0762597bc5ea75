"""The flat rows below f32: against peers in the same precision, and against rnnc's own f32."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from bench import flat, limits, report
from bench.field import Outcome, Sides, named
from bench.rows import SILERO, Row, Workload

# Against the fastest peer.
TARGETS = {
    **{(name, "bf16"): 1.2 for name in ("imdb", "large", "train-lstm")},
    **{(name, "int8"): 1.5 for name in ("speech", "wide", "imdb", "large")},
}
# Against rnnc in f32.
LEAST_GAIN = 0.95
LEAST_HIDDEN_FOR_INT8 = 128
HEADER = ("Row", "rnnc", "Error", "Over its f32", "Fastest peer", "Other peers", "Ratio", "Target", "On target")
LEGEND = f"""Each is timed in the same rounds as its row in f32, and must have {LEAST_GAIN} of that speed.
A peer marked "in f32" stands in, since none has that precision natively on this machine."""


def precisions_of(row: Row) -> list[str]:
    if row == SILERO:
        return []
    return ["bf16", "f16", *(["int8"] if row.hidden >= LEAST_HIDDEN_FOR_INT8 and not row.trains else [])]


def sides_of(workload: Workload) -> Sides:
    for precision in precisions_of(workload.row):
        yield from flat.our_side(workload, precision)
        if (workload.row.name, precision) in TARGETS:
            yield from flat.peers(workload, precision)


def records_of(row: Row, outcome: Outcome, in_f32: limits.Bound) -> Iterator[report.Record]:
    plain = outcome.standing()
    assert plain
    for precision in precisions_of(row):
        name, standing = named(row.name, precision), outcome.standing(precision)
        if not standing:
            yield {"name": name, "line": [name, "FAILED", *[""] * (len(HEADER) - 3), "no"]}
            continue
        ours, gain = standing.ours, plain.ours.ms / standing.ours.ms
        record: report.Record = {"name": name, "gain": gain, "on_target": gain >= LEAST_GAIN}
        against_peers = [""] * 4
        if target := TARGETS.get((row.name, precision)):
            record |= {"ratio": standing.ratio, "target": target, "stand_in": standing.stand_in}
            # Only the peak of f32 is measured, and that binds only where the processor has no other.
            share = in_f32.ms / ours.ms if standing.stand_in and precision == "bf16" and in_f32.name == "FMA" else 0
            record |= {"limit": in_f32.name, "share_of_limit": share} if share else {}
            record["on_target"] &= limits.is_on_target(replace(row, target=target), standing.ratio, share)
            shown = [f"{peer.name}{' in f32' * standing.stand_in} {report.timing(peer)}" for peer in standing.peers]
            against_peers = [shown[0], "; ".join(shown[1:]), f"{standing.ratio:.2f}", f"{target:g}"]
        figures = report.timing(ours), f"{ours.error:.1e}", f"{gain:.2f}"
        yield {**record, "line": [name, *figures, *against_peers, "yes" if record["on_target"] else "no"]}


def summary(records: Sequence[report.Record]) -> str:
    return f"{report.table(HEADER, [record['line'] for record in records])}\n\n{LEGEND}"
