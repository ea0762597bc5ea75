"""Times the recurrences of some cells on each schedule, beside what the cost model expects of them."""

import json
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from bench import report
from bench.conformance import forcing
from bench.contest import SideFailed
from bench.rows import Row
from gpukit.cases import SCHEDULES
from gpukit.jobs import NOT_APPLICABLE, UNCHECKED, Job, Record, Result, is_refusal
from gpukit.trials import shape_options, shrunk
from gpukit.workbench import Workbench

# Whole graphs of a stepwise scan.
STEPS, REHEARSED_STEPS = 256, 16
INPUTS, CALLS = 64, 5
BATCHES = 16, 64, 1
LSTMS = ("lstm", 768), ("lstm", 256), ("lstm", 64)
OTHERS = ("gru", 512), ("norm_lstm", 128), ("min_gru", 256)
# What matters most comes first: the precision, whether it trains, and the cells with their H.
SERIES = ("bf16", True, LSTMS + OTHERS), ("f32", True, LSTMS), ("bf16", False, LSTMS)


@dataclass(frozen=True)
class Probe:
    row: Row
    precision: str
    schedule: str

    def arguments(self, steps: int) -> list[str | Path]:
        shape = shape_options(replace(self.row, steps=steps))
        return [self.row.model, *shape, "--device", "cuda", "--precision", self.precision, *forcing(self.schedule)]


def scan_microseconds(events: Sequence[Record], backward: bool, calls: int) -> float:
    """The median time that one direction's recurrences take in a call. The first call only warms up."""
    durations, in_backward = [], False
    for event in (event for event in events if event["ph"] == "X"):
        if "blocks" in event["args"]:
            in_backward = "_backward_" in event["name"]
        if in_backward == backward and (event["name"] == "graph" or event["name"].startswith("scan_")):
            durations.append(event["dur"])
    each, odd = divmod(len(durations), calls + 1)
    if odd or not each:
        raise SideFailed(f"the trace has {len(durations)} launches of recurrences for {calls + 1} calls")
    return float(statistics.median(sum(durations[start : start + each]) for start in range(each, len(durations), each)))


def measure(bench: Workbench, probe: Probe) -> Result:
    trace, steps, calls = bench.scratch / "trace.json", probe.row.steps, 1 if bench.rehearses else CALLS
    try:
        timing = bench.rnnc.bench(*probe.arguments(steps), "--repeats", str(calls), "--trace", trace)
    except SideFailed as failure:
        if is_refusal(str(failure)):
            return Result(NOT_APPLICABLE, str(failure))
        raise
    events, measurements = json.loads(trace.read_bytes())["traceEvents"], []
    for backward in (False, True) if probe.row.trains else (False,):
        scans = [scan for scan in timing["estimate"]["scans"] if scan["backward"] == backward]
        terms: Counter[str] = Counter()
        for scan in scans:
            terms.update(scan.pop("terms"))
            terms.update({"start_task": (scan["schedule"] != "stepwise") / steps})
        measurements.append(
            {
                "scan": "backward" if backward else "training" if probe.row.trains else "forward",
                "scans": scans,
                "terms": terms,
                "microseconds": scan_microseconds(events, backward, calls) / steps,
            }
        )
    return Result(UNCHECKED, figures={"measurements": measurements})


def warm(bench: Workbench, probe: Probe) -> None:
    bench.rnnc.bench(*probe.arguments(1), "--repeats", "1")


def jobs(bench: Workbench, precisions: Sequence[str], schedules: Sequence[str]) -> Iterator[Job]:
    for precision, trains, cells in (series for series in SERIES if series[0] in precisions):
        for batch in BATCHES:
            for cell, hidden in cells:
                shape = f"{cell} H={hidden} B={batch} {precision}"
                row = Row(shape, cell, STEPS, batch, INPUTS, hidden, 1, trains=trains)
                row = replace(shrunk(row), steps=REHEARSED_STEPS) if bench.rehearses else row
                # The default is lane for the cell that exchanges nothing.
                for schedule in (name for name in schedules if name != "lane"):
                    probe = Probe(row, precision, schedule)
                    name = f"{shape} {schedule}{' with gradients' * trains}"
                    subject = {"shape": shape, "schedule": schedule}
                    yield Job(name, partial(measure, bench, probe), subject, partial(warm, bench, probe), schedule)


def by_scan(records: Sequence[Record]) -> dict[tuple[str, str], dict[str, Record]]:
    """The measurements of each shape's forward, training and backward scans, by the schedule that was asked for."""
    found: dict[tuple[str, str], dict[str, Record]] = {}
    for record in records:
        for measurement in record.get("measurements", ()):
            found.setdefault((record["shape"], measurement["scan"]), {})[record["schedule"]] = measurement
    return found


def schedules_in(measurement: Record) -> str:
    return "+".join(dict.fromkeys(scan["schedule"] for scan in measurement["scans"]))


def table(records: Sequence[Record]) -> str:
    def cell(measurement: Record | None) -> str:
        if not measurement:
            return ""
        estimate = sum(scan["microseconds"] for scan in measurement["scans"])
        return f"{measurement['microseconds']:.2f} ({estimate:.2f})"

    columns = [name for name in SCHEDULES if name != "lane"]
    rows = [
        [*key, schedules_in(found["default"]) if "default" in found else "", *map(cell, map(found.get, columns))]
        for key, found in by_scan(records).items()
    ]
    return f"µs a step, measured (estimated).\n\n{report.table(('Shape', 'Scan', 'Chosen', *columns), rows)}"
