"""Prints the GPU's counts and its counted ablation. Neither needs a device, and neither is a timing."""

import itertools
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from pathlib import Path
from typing import TypeVar

from bench import machine, report
from bench.axes.rows import LINEAR_ROWS
from bench.gpu_calls import MOST_IDLE_BYTES, LayerCounts, count_call, count_layer, idle_bytes
from bench.gpu_counts import ScanCounts, count_scan
from bench.gpu_simulation import ARCH, Simulation, Tools
from bench.rows import ABLATIONS, ROWS, TRAIN_LONG, Row

CELLS, SIZES, PRECISIONS = ("lstm", "gru"), ("64", "128", "256", "512", "768", "1024"), ("bf16", "f32")
BATCHES, DIRECTIONS = ("b16", "b64"), ("forward", "training", "backward")
LAYERS, HEADS = {row.name: row for row in LINEAR_ROWS if not row.trains}, ("64", "128")
SCANS, CHUNKED, ABLATION = "scans", "chunked", "ablation"
FILTERS = (SCANS, TRAIN_LONG.name, CHUNKED, ABLATION, *CELLS, *LAYERS, *SIZES, *PRECISIONS, *BATCHES, *DIRECTIONS)
# The input's product is outside the loop, so it can be narrow.
INPUTS = 16
# As the compiler's own choice has them.
CHUNK, TRAINING_CHUNK = 32, 16

HEADER = ("Cell", "H", "Precision", "B", "Scan", "Schedule", "Blocks", "Rows", "Registers")
TARGETS = {
    "Launches": "1",
    "Weight reads": "1",
    "Spills": "0",
    "Calls": "0",
    "MEMBAR": "0",
    "Atomics": "0",
    "Exchanges": "1",
    "Trips": "1",
    "Barriers": "2",
    "Passes": "1",
    "Received": "2x",
    "Conflicts": "0",
    "Coalescing": "90%",
}
LEGEND = f"""Counted for {ARCH} by gpusim and nvdisasm; nothing here was measured on a device.
What is given for a step is the difference of T = 2 and 1. The training scan is the forward one that also saves values.
Weight reads are the bytes loaded from the packed weights, over the recurrent matrix's size, for each copy of it.
Spills are the kernel's loads and stores of local memory. Calls, MEMBARs and atomics are those in the time loop.
Trips to L2 and block barriers are one exchange's; in brackets, a step's barriers with those that join a split K.
Passes over time must be 1 in 16 bits. Received is a block's bytes in a step, tags aside, and backward its ratio.
Coalescing is bytes used over sectors moved."""
OUTSIDE_LEGEND = f"""Counted for {ARCH}: the global bytes of {TRAIN_LONG.name} in bf16, in kernels with no mma.
They are worked out from T = 1 and 2, for a call with new weights. PyTorch's calls are compiled with --unpacked."""
LAYER_TARGETS = {"Spills": "0", "In mma": "90%", "Counting mul": "", "Launches a chunk": "0", "Traffic": "4x"}
LAYER_LEGEND = f"""Counted for {ARCH} in bf16, with B = 1 and chunks of {CHUNK}, or {TRAINING_CHUNK} in training.
Each is what a second chunk adds to a call.
Multiply-adds outside mma include those of activations, and "counting mul" adds the plain multiplications.
Traffic is the sectors that warps ask for, with no cache, over the f32 inputs and outputs; in training, over
those and their gradients."""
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


def source_of(row: Row, precision: str, *options: str) -> list[str | Path]:
    return [row.model, *row.size_options, "--precision", precision, *["--grad"] * row.trains, *options]


def verdict(misses: Sequence[str]) -> str:
    return f"no: {', '.join(misses)}" if misses else "yes"


def cells_of(scan: ScanCounts | None) -> list[str]:
    if scan is None:
        return ["stepwise", *[""] * (len(TARGETS) + 3), verdict(["not one kernel"])]
    more_reads = f" + {scan.weight_bytes_a_step:g} B a step" if scan.weight_bytes_a_step else ""
    ratio = f" ({scan.received / scan.received_forward:.2g}x)" if scan.received_forward else ""
    return [
        scan.schedule,
        *map(str, (scan.blocks, scan.rows, scan.registers)),
        f"{scan.launches_a_step:g} a step" if scan.launches_a_step else str(scan.launches),
        f"{scan.weight_reads:.2f}{more_reads}",
        *("no loop" if count is None else str(count) for count in (scan.spills, scan.calls, scan.fences, scan.atomics)),
        f"{scan.exchanges_a_step:g}",
        f"{scan.trips_an_exchange:g}",
        f"{scan.barriers_an_exchange:g} ({scan.barriers_a_step:g})",
        str(scan.passes),
        f"{scan.received:.0f}{ratio}",
        f"{scan.bank_conflicts_a_step:g}",
        f"{scan.coalescing:.1%}",
        verdict(scan.misses),
    ]


def kernel_table(layer: LayerCounts) -> str:
    lines = [[name, *(f"{value:,.0f}" for value in asdict(share).values())] for name, share in layer.kernels.items()]
    return report.table(("Kernel", "Registers", "Spills", "In mma, a step", "Outside", "mul", "Global bytes"), lines)


class GpuCounts:
    """Words of one kind widen the choice, and those of different kinds narrow it."""

    def __init__(self, tools: Tools, json_path: Path, filters: Sequence[str]) -> None:
        self._tools, self._json_path, self._filters = tools, json_path, set(filters)
        self._records: dict[str, list[dict[str, object]]] = {}

    def _record(self, part: str, **record: object) -> None:
        self._records.setdefault(part, []).append(record)
        report.write_json(self._json_path, {"arch": ARCH, **self._records})

    def _chosen(self, kind: Sequence[str]) -> Sequence[str]:
        return [word for word in kind if word in self._filters] or kind

    def _training(self) -> list[bool]:
        return sorted({direction != "forward" for direction in self._chosen(DIRECTIONS)})

    def run(self) -> None:
        parts = {
            self._scans: {SCANS, *CELLS},
            self._outside: {TRAIN_LONG.name},
            self._layers: {CHUNKED, *LAYERS},
            self._ablation: {ABLATION},
        }
        named = [part for part, words in parts.items() if words & self._filters]
        for part in named or ([self._scans] if self._filters else parts):
            part()

    def _count_scans(self, job: tuple[Row, str], folder: Path) -> dict[tuple[int, str], ScanCounts | None]:
        row, precision = job
        simulation, found = Simulation(self._tools, source_of(row, precision), folder), {}
        for batch in (int(word[1:]) for word in self._chosen(BATCHES)):
            runs = simulation.run(batch)
            forward, *backward = (
                count_scan(simulation, runs, batch, number > 0, explanation)
                for number, explanation in enumerate(simulation.explanations(batch))
            )
            found[batch, "training" if row.trains else "forward"] = forward
            for scan in backward:
                found[batch, "backward"] = scan and replace(
                    scan, received_forward=forward.received if forward else None
                )
        return {key: scan for key, scan in found.items() if key[1] in self._chosen(DIRECTIONS)}

    def _scans(self) -> None:
        jobs = [
            (Row(cell, cell, 0, 0, INPUTS, int(size), 1, trains=trains), precision)
            for cell in self._chosen(CELLS)
            for precision in self._chosen(PRECISIONS)
            for size in self._chosen(SIZES)
            for trains in self._training()
        ]
        lines, on_target = [], 0
        for (row, precision), scans in in_parallel(self._count_scans, jobs):
            for (batch, direction), scan in scans.items():
                lines.append([row.cell, str(row.hidden), precision, str(batch), direction, *cells_of(scan)])
                is_on_target = scan is not None and not scan.misses
                on_target += is_on_target
                where = {"cell": row.cell, "hidden": row.hidden, "precision": precision, "batch": batch}
                self._record(SCANS, **where, scan=direction, on_target=is_on_target, **(asdict(scan) if scan else {}))
                print(f"{' '.join(lines[-1][:6])}: on target: {lines[-1][-1]}", flush=True)
        targets = ["target", *[""] * (len(HEADER) - 1), *TARGETS.values(), ""]
        print(f"\n{report.table((*HEADER, *TARGETS, 'On target'), [targets, *lines])}\n\n{LEGEND}")
        print(f"{on_target} of {len(lines)} scans are on target.\n")

    def _outside(self) -> None:
        def count(options: Sequence[str], folder: Path) -> tuple[dict[str, float], float]:
            runs = Simulation(self._tools, source_of(TRAIN_LONG, "bf16", *options), folder).run(TRAIN_LONG.batch)
            return idle_bytes(runs, TRAIN_LONG.steps), runs.process.at(TRAIN_LONG.steps, "memset_bytes")

        lines, jobs = [], [[], ["--unpacked"]]
        for options, (moved, memsets) in in_parallel(count, jobs):
            total = sum(moved.values())
            packing = sum(size for name, size in moved.items() if name.startswith("pack"))
            is_on_target = total < MOST_IDLE_BYTES
            self._record(TRAIN_LONG.name, options=options, on_target=is_on_target, memsets=memsets, kernels=moved)
            sizes = (f"{size / 1e6:.0f}" for size in (total, packing, memsets))
            lines.append([" ".join(options) or "none", *sizes, "yes" if is_on_target else "no"])
        header = "Options", "Kernels, MB", "Of that, packing", "Memsets besides", "On target"
        targets = ["target", f"under {MOST_IDLE_BYTES / 1e6:.0f}", "", "", ""]
        print(f"{report.table(header, [targets, *lines])}\n\n{OUTSIDE_LEGEND}\n")

    def _layers(self) -> None:
        def count(job: tuple[str, str, bool], folder: Path) -> LayerCounts:
            name, head, trains = job
            sizes = (f"-D{size}={head}" for size in LAYERS[name].sizes if size != "H")
            chunk = TRAINING_CHUNK if trains else CHUNK
            options = "--precision", "bf16", "--chunk", str(chunk), *["--grad"] * trains
            return count_layer(Simulation(self._tools, [LAYERS[name].model, *sizes, *options], folder), chunk)

        jobs = list(itertools.product(self._chosen(list(LAYERS)), self._chosen(HEADS), self._training()))
        lines = []
        for (name, head, trains), layer in in_parallel(count, jobs):
            self._record(
                CHUNKED, layer=name, head=int(head), trains=trains, on_target=not layer.misses, **asdict(layer)
            )
            where = name, f"{LAYERS[name].sizes['H']} of {head} x {head}", "training" if trains else "forward"
            shares = f"{layer.share_in_mma:.1%}", f"{layer.share_of_all_products:.1%}"
            figures = str(layer.spills), *shares, f"{layer.launches_a_chunk:g}"
            lines.append([*where, str(layer.launches), *figures, f"{layer.traffic:.2f}x", verdict(layer.misses)])
            print(f"{', '.join(where)}: on target: {lines[-1][-1]}", flush=True)
            if len(jobs) == 1:
                print(f"\n{kernel_table(layer)}")
        header, targets = ("Layer", "Heads", "Call", "Launches"), ["target", "", "", "", *LAYER_TARGETS.values(), ""]
        print(f"\n{report.table((*header, *LAYER_TARGETS, 'On target'), [targets, *lines])}\n\n{LAYER_LEGEND}\n")

    def _ablation(self) -> None:
        def count(job: tuple[Row, Sequence[str]], folder: Path) -> dict[str, float]:
            row, passes = job
            source = source_of(row, "bf16", *(["--disable", ",".join(passes)] if passes else []))
            return count_call(Simulation(self._tools, source, folder).run(row.batch))

        jobs = [(replace(ROWS["imdb"], trains=trains), passes) for trains in (False, True) for passes in ABLATIONS]
        lines = []
        for (row, passes), counts in in_parallel(count, jobs):
            self._record(ABLATION, trains=row.trains, disabled=passes, **counts)
            call = "training" if row.trains else "forward"
            lines.append([call, ", ".join(passes) or "none", *(f"{value:,.0f}" for value in counts.values())])
        header = "Call", "Disabled", "Launches", "Barriers", "Global bytes", "mma", "Conflicts"
        print(f"{report.table(header, lines)}\n\n{ABLATION_LEGEND}")
