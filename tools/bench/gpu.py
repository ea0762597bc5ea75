"""Prints the GPU's counts and its counted ablation. Neither needs a device, and neither is a timing."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from pathlib import Path
from typing import TypeVar

from bench import machine, report
from bench.gpu_counts import ScanCounts, count_call, count_scan
from bench.gpu_simulation import ARCH, LONG, SHORT, Simulation, Tools
from bench.rows import ABLATIONS, ROWS, Row

CELLS, SIZES, PRECISIONS = ("lstm", "gru"), ("64", "128", "256", "512", "768", "1024"), ("bf16", "f32")
DIRECTIONS = ("forward", "training", "backward")
ABLATION = "ablation"
KINDS = CELLS, SIZES, PRECISIONS, DIRECTIONS
FILTERS = (*(word for kind in KINDS for word in kind), ABLATION)
# One batch tile of the tensor cores. The input's product is outside the loop, so it can be narrow.
BATCH, INPUTS = 8, 16

HEADER = ("Cell", "H", "Precision", "Scan", "Schedule", "Blocks", "Registers", "Barriers")
TARGETS = {"Launches": "1", "Weight reads": "1", "Spills": "0", "Calls": "0", "Exchanges": "1", "Conflicts": "0"}
LEGEND = f"""Counted for {ARCH} with B = {BATCH}, by gpusim and nvdisasm; nothing here was measured on a device.
A block's barriers, exchanges, bank conflicts and coalescing are a step's: the difference of T = {LONG} and {SHORT}.
Weight reads are the bytes loaded from the packed weights, over the recurrent matrix's size, for each copy of it.
Spills are the kernel's loads and stores of local memory. Coalescing is bytes used over sectors moved, flags aside.
The training scan is the forward one that also saves values for the backward one."""
ABLATION_LEGEND = """Counted: what a step adds to a call with the imdb row's B and sizes, in bf16, over all blocks.
A cuBLAS product counts as one launch that reads its operands once; its barriers, mma and conflicts are not seen."""

Job = TypeVar("Job")
Found = TypeVar("Found")


def in_parallel(work: Callable[[Job, Path], Found], jobs: Sequence[Job]) -> Iterator[tuple[Job, Found]]:
    def in_own_folder(job: Job) -> Found:
        with tempfile.TemporaryDirectory() as folder:
            return work(job, Path(folder))

    pool = ThreadPoolExecutor(machine.CORES)
    try:
        yield from zip(jobs, pool.map(in_own_folder, jobs), strict=True)
    finally:
        pool.shutdown(cancel_futures=True)


def cells_of(scan: ScanCounts | None) -> list[str]:
    if scan is None:
        return ["stepwise", *[""] * (len(TARGETS) + 4), "no: not one kernel"]
    launches = f"{scan.launches_a_step:g} a step" if scan.launches_a_step else str(scan.launches)
    reads = f"{scan.weight_reads:.2f}" + (
        f" + {scan.weight_bytes_a_step:g} B a step" if scan.weight_bytes_a_step else ""
    )
    shape = scan.schedule, str(scan.blocks), str(scan.registers), f"{scan.barriers_a_step:g}"
    code = str(scan.spills), "no loop found" if scan.calls is None else str(scan.calls)
    loop = f"{scan.exchanges_a_step:g}", f"{scan.bank_conflicts_a_step:g}", f"{scan.coalescing:.1%}"
    return [*shape, launches, reads, *code, *loop, f"no: {', '.join(scan.misses)}" if scan.misses else "yes"]


class GpuCounts:
    def __init__(self, tools: Tools, json_path: Path) -> None:
        self._tools, self._json_path = tools, json_path
        self._records: dict[str, list[dict[str, object]]] = {"scans": [], "ablation": []}

    def _record(self, part: str, **record: object) -> None:
        self._records[part].append(record)
        report.write_json(self._json_path, {"arch": ARCH, **self._records})

    def run(self, filters: Sequence[str]) -> None:
        """Words of one kind widen the choice, and those of different kinds narrow it."""
        if set(filters) != {ABLATION}:
            self._scans(*([word for word in kind if word in filters] or kind for kind in KINDS))
        if not filters or ABLATION in filters:
            self._ablation()

    def _scans(
        self, cells: Sequence[str], sizes: Sequence[str], precisions: Sequence[str], directions: Sequence[str]
    ) -> None:
        def count(job: tuple[Row, str], folder: Path) -> dict[str, ScanCounts | None]:
            row, precision = job
            simulation = Simulation(self._tools, row, ["--precision", precision], folder)
            code, wanted = simulation.machine_code(), [one for one in directions if (one != "forward") == row.trains]
            return {direction: count_scan(simulation, row, direction == "backward", code) for direction in wanted}

        jobs = [
            (Row(cell, cell, LONG, BATCH, INPUTS, int(size), 1, trains=trains), precision)
            for cell in cells
            for precision in precisions
            for size in sizes
            for trains in sorted({direction != "forward" for direction in directions})
        ]
        lines, on_target = [], 0
        for (row, precision), scans in in_parallel(count, jobs):
            for direction, scan in scans.items():
                lines.append([row.cell, str(row.hidden), precision, direction, *cells_of(scan)])
                is_on_target = scan is not None and not scan.misses
                on_target += is_on_target
                where = {"cell": row.cell, "hidden": row.hidden, "precision": precision, "scan": direction}
                self._record("scans", **where, on_target=is_on_target, **(asdict(scan) if scan else {}))
                print(f"{' '.join(lines[-1][:5])}: on target: {lines[-1][-1]}", flush=True)
        targets = ["target", *[""] * (len(HEADER) - 1), *TARGETS.values(), "90%", ""]
        print(f"\n{report.table((*HEADER, *TARGETS, 'Coalescing', 'On target'), [targets, *lines])}\n\n{LEGEND}")
        print(f"{on_target} of {len(lines)} scans are on target.\n")

    def _ablation(self) -> None:
        def count(job: tuple[Row, Sequence[str]], folder: Path) -> dict[str, float]:
            row, passes = job
            options = ["--precision", "bf16", *(["--disable", ",".join(passes)] if passes else [])]
            return count_call(Simulation(self._tools, row, options, folder))

        jobs = [(replace(ROWS["imdb"], trains=trains), passes) for trains in (False, True) for passes in ABLATIONS]
        lines = []
        for (row, passes), counts in in_parallel(count, jobs):
            self._record("ablation", trains=row.trains, disabled=passes, **counts)
            call = "training" if row.trains else "forward"
            lines.append([call, ", ".join(passes) or "none", *(f"{value:,.0f}" for value in counts.values())])
        header = "Call", "Disabled", "Launches", "Barriers", "Global bytes", "mma", "Conflicts"
        print(f"{report.table(header, lines)}\n\n{ABLATION_LEGEND}")
