"""What can be counted of the GPU's time loops without a device, each against its target."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

from bench import gpu_sass
from bench.contest import SideFailed
from bench.gpu_simulation import SECTOR_BYTES, Json, Runs, Simulation

LEAST_COALESCING = 0.9
# Padding and biases add a little to one reading of the weights, but not half.
MOST_WEIGHT_READS = 1.5
MOST_BARRIERS = 2
MOST_BACKWARD_BYTES = 2


@dataclass(frozen=True)
class ScanCounts:
    """What is given for a step is one block's, and for one of any interleaved tiles; but `received` is for both."""

    kernel: str
    schedule: str
    blocks: int
    rows: int
    registers: int
    launches: int
    launches_a_step: float
    # In units of the weights' size, for each copy of them.
    weight_reads: float
    weight_bytes_a_step: float
    spills: int
    # These three are None if the time loop was not found.
    calls: int | None
    fences: int | None
    atomics: int | None
    exchanges_a_step: float
    trips_an_exchange: float
    barriers_an_exchange: float
    barriers_a_step: float
    passes: int
    is_16_bits: bool
    received: float
    bank_conflicts_a_step: float
    coalescing: float
    # For a backward scan, what a block of the forward one receives.
    received_forward: float | None = None

    @property
    def misses(self) -> list[str]:
        targets = {
            "launches": self.launches == 1 and self.launches_a_step == 0,
            "weight reads": 1 <= self.weight_reads < MOST_WEIGHT_READS and self.weight_bytes_a_step == 0,
            "spills": self.spills == 0,
            "calls": self.calls == 0,
            "fences": self.fences == 0,
            "atomics": self.atomics == 0,
            "exchanges": self.exchanges_a_step == 1,
            "trips": self.trips_an_exchange <= 1,
            "barriers": self.barriers_an_exchange <= MOST_BARRIERS,
            "passes": self.passes == 1 or not self.is_16_bits,
            "received": self.received_forward is None or self.received <= MOST_BACKWARD_BYTES * self.received_forward,
            "conflicts": self.bank_conflicts_a_step == 0,
            "coalescing": self.coalescing >= LEAST_COALESCING,
        }
        return [name for name, met in targets.items() if not met]


@dataclass(frozen=True)
class Outline:
    """What only the compiler can say of a scan: how its blocks are grouped, and what its barriers are for."""

    schedule: str
    blocks: int
    rows: int
    tiles: int
    passes: int
    exchanges: int
    joins: int

    @staticmethod
    def of(explanation: str) -> "Outline":
        def number(pattern: str) -> int:
            found = re.search(pattern, explanation)
            return int(found[1]) if found else 1

        chosen = re.search(r"': (\w+), because.*\n +(a|\d+) blocks? of .*? takes? (\d+) sequence", explanation)
        if not chosen:
            raise SideFailed("rnnc explain names no persistent schedule, but a persistent kernel ran")
        return Outline(
            chosen[1],
            1 if chosen[2] == "a" else int(chosen[2]),
            int(chosen[3]),
            tiles=number(r"in (\d+) interleaved tiles"),
            passes=number(r"takes (\d+) passes over time"),
            exchanges=number(r"(\d+) exchanges? a step"),
            joins=len(set(re.findall(r"stage (\d+):.* of K", explanation))),
        )


def launches_in(steps: list[Json]) -> Iterator[str]:
    for step in steps:
        yield from launches_in(step["body"]) if "for" in step else [step["launch"]] if "launch" in step else []


def count_scan(simulation: Simulation, runs: Runs, batch: int, backward: bool, explanation: str) -> ScanCounts | None:
    """Of a model with one scan, whose recurrent matrix is `weight_hh`. None if no one kernel ran the whole scan."""
    plan = simulation.plan["backward"] if backward else simulation.plan
    found = [
        (variant, kernel)
        for variant in plan["variants"]
        for kernel in launches_in(variant["run"])
        if kernel.startswith("scan") and kernel in runs.kernel_names
    ]
    if not found:
        return None
    (variant, kernel), outline = found[0], Outline.of(explanation)
    if outline.schedule not in variant["schedule"]:
        raise SideFailed(f"rnnc explain chose {outline.schedule}, but {variant['schedule']} ran")
    counts = runs.kernels([kernel])
    blocks = counts.total("blocks") // counts.total("launches")
    copies = blocks // outline.blocks
    # A block that passes over time again counts again.
    turns = outline.blocks * math.ceil(batch / outline.rows)

    def a_tile(*keys: str) -> float:
        return counts.per_step(*keys) / turns / outline.tiles

    barriers = a_tile("barriers") - outline.joins
    exchanges = {"cluster": a_tile("mbarrier_phases", "cluster_barriers"), "grid": outline.exchanges}.get(
        outline.schedule, barriers
    )
    # The simulator knows an allocation by its size.
    packing = str(next(one["bytes"] for one in plan["packings"] if one["name"] == variant["packing"]))
    reads = counts.within("global_load_bytes_by_allocation")
    is_16_bits = plan["precision"].endswith("16")
    [matrix] = (shape for name, shape in simulation.shapes("param").items() if name.endswith("weight_hh"))
    used = counts.per_step("global_load_used_bytes", "global_store_used_bytes", "polled_bytes", "strong_store_bytes")
    sectors = counts.per_step("global_load_sectors", "global_store_sectors", "polled_sectors", "strong_store_sectors")
    # Half of a packet is its tag, except that rounded partial sums give it only a bit.
    polled = counts.per_step("polled_bytes") * (1 if is_16_bits and "as partial sums" in explanation else 0.5)
    code = gpu_sass.parse(simulation.machine_code, kernel)
    return ScanCounts(
        kernel=kernel,
        schedule=outline.schedule,
        blocks=blocks,
        rows=outline.rows,
        registers=counts.long[0]["shapes"][0]["registers"],
        launches=counts.total("launches"),
        launches_a_step=counts.per_step("launches"),
        weight_reads=reads.at(0, packing) / (math.prod(matrix) * (2 if is_16_bits else 4)) / copies,
        weight_bytes_a_step=reads.per_step(packing),
        spills=gpu_sass.spills(code),
        calls=gpu_sass.in_time_loop(code, gpu_sass.CALLS),
        fences=gpu_sass.in_time_loop(code, gpu_sass.FENCES),
        atomics=gpu_sass.in_time_loop(code, gpu_sass.ATOMICS),
        exchanges_a_step=exchanges,
        trips_an_exchange=a_tile("trips") / max(exchanges, 1),
        barriers_an_exchange=barriers / max(exchanges, 1),
        barriers_a_step=a_tile("barriers"),
        passes=max(outline.passes, math.ceil(turns / blocks)),
        is_16_bits=is_16_bits,
        received=(polled + counts.per_step("remote_store_bytes")) / turns,
        bank_conflicts_a_step=counts.per_step("bank_conflicts"),
        coalescing=used / (SECTOR_BYTES * sectors),
    )
