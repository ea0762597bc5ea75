"""Times chunked layers: by rnnc's own command, and then in PyTorch beside flash-linear-attention if it is there."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from bench import report
from bench.axes.rows import LINEAR_ROWS, AxesRow
from bench.contest import Score, SideFailed
from gpukit.contests import Venue
from gpukit.jobs import FAILED, NOT_RUN, PASSED, UNCHECKED, Job, Record, Result
from gpukit.peer import Peer
from gpukit.unpack import load_package
from gpukit.workbench import Workbench

ROWS = {row.name: row for row in LINEAR_ROWS}
PRECISION, CHUNK = "bf16", 32
# The forms of rnnc, by their option `chunk`. The first is the one that is judged.
FORMS = {"rnnc": None, f"rnnc, chunk={CHUNK}": CHUNK}
PEER = "flash-linear-attention"
# The peer compiles and tunes its kernels in its first call.
PATIENCE = 3


def shrunk(row: AxesRow) -> AxesRow:
    return replace(row, sizes={name: 2 if name == "H" else 16 for name in row.sizes}, steps=4)


def by_command(bench: Workbench, row: AxesRow, *options: str) -> Record:
    sizes = (f"-D{name}={size}" for name, size in row.sizes.items())
    shape = "--steps", str(row.steps), "--batch", str(row.batch), *["--grad"] * row.trains
    return bench.rnnc.bench(row.model, *sizes, *shape, "--device", "cuda", "--precision", PRECISION, *options)


def hold_in_worker(venue: Venue, row: AxesRow) -> tuple[list[Score], str]:
    load_package(venue.kit)
    from gpukit.layer_sides import hold

    return hold(row, venue.device, venue.rounds)


def time_layer(bench: Workbench, peer: Peer, row: AxesRow) -> Result:
    why_alone = peer.lacks_package()  # This waits for PyTorch to start, so that nothing runs beside the timing.
    alone = {"command": by_command(bench, row)}
    if why_alone:
        return Result(UNCHECKED, figures=alone)
    try:
        scores, note = peer(partial(hold_in_worker, peer.venue, row), PATIENCE)
    except SideFailed as failure:
        if bench.budget.left <= 0:
            raise
        return Result(FAILED, str(failure), alone)
    return Result(PASSED, note, alone | {"scores": report.score_records(scores)})


def jobs(bench: Workbench, peer: Peer, rows: Iterable[AxesRow]) -> Iterator[Job]:
    for row in map(shrunk, rows) if bench.rehearses else rows:
        warm = partial(by_command, bench, replace(row, steps=1), "--repeats", "1")
        yield Job(row.name, partial(time_layer, bench, peer, row), warm=warm)


def table(records: Sequence[Record]) -> str:
    def line(record: Record) -> list[str]:
        ms = {score["name"]: score["median_ms"] for score in record.get("scores", [])}
        times = record.get("command", {}).get("median_ms"), *map(ms.get, (*FORMS, PEER))
        ratio, verdict = "", record["status"] if record["status"] in (FAILED, NOT_RUN) else ""
        if PEER in ms:
            ratio, verdict = f"{ms[PEER] / ms['rnnc']:.2f}", "yes" if ms[PEER] >= ms["rnnc"] else "no"
        return [record["name"], *(report.milliseconds(time) if time else "" for time in times), ratio, verdict]

    header = "Row", *(f"{side}, ms" for side in ("Command", *FORMS, PEER)), "Ratio", "Level or ahead"
    notes = [f"\n- {one['name']}: {one['note']}" for one in records if one["note"] and one["status"] != FAILED]
    return "\n".join([report.table(header, [line(record) for record in records]), *notes])
