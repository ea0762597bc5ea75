"""What the machine can do at most, and so the least time that a row can take."""

import os
import platform
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from bench import report
from bench.axes.rows import AxesRow
from bench.rows import Row
from bench.steps.rows import StepRow
from bench.whole.rows import WholeRow

# A row that is ahead of its peer at this share of its limit is on target, whatever the ratio.
NEAR_LIMIT = 0.85


@dataclass(frozen=True)
class Rate:
    one_core: float
    all_cores: float

    @property
    def best(self) -> float:
        return max(self.one_core, self.all_cores)

    @property
    def alone(self) -> "Rate":
        return Rate(self.one_core, self.one_core)


@dataclass(frozen=True)
class Level:
    name: str
    # Of all cores together. Memory has none.
    capacity: int | None
    gb_per_second: Rate


@dataclass(frozen=True)
class Bound:
    name: str
    ms: float


@dataclass(frozen=True)
class Limits:
    gflops: Rate
    # The fastest first. There are none where the system does not tell the sizes of its caches.
    levels: list[Level]

    def reading(self, size: int) -> Bound:
        """Of one pass. A good order of reads keeps a part in each faster level, so that part counts at its rate."""
        name, ms = "", 0.0
        for level in self.levels:
            if part := min(size, level.capacity or size):
                name, ms, size = level.name, ms + part / level.gb_per_second.best / 1e6, size - part
        return Bound(name, ms)

    def multiplying(self, flops: int) -> Bound:
        return Bound("FMA", flops / self.gflops.best / 1e6)

    def of_one_core(self) -> "Limits":
        capacities = cache_capacities([min(os.sched_getaffinity(0))])
        levels = [Level(level.name, capacities.get(level.name), level.gb_per_second.alone) for level in self.levels]
        return Limits(self.gflops.alone, levels)

    def binding(self, row: Row | AxesRow | StepRow) -> Bound:
        once = self.reading(row.recurrent_bytes)
        reads = Bound(once.name, once.ms * row.steps * (2 if row.trains else 1))
        return max(self.multiplying(row.flops), reads, key=lambda bound: bound.ms)

    def table(self) -> str:
        rates: list[tuple[str, int | None, Rate]] = [("FMA, GFLOP/s", None, self.gflops)]
        rates += [(f"{level.name} reads, GB/s", level.capacity, level.gb_per_second) for level in self.levels]
        lines = [
            (name, f"{rate.one_core:.0f}", f"{rate.all_cores:.0f}", f"{capacity // 1024}" if capacity else "")
            for name, capacity, rate in rates
        ]
        return report.table(("Measured limit", "One core", "All cores", "KiB on all cores"), lines)


def is_on_target(row: Row | AxesRow | StepRow | WholeRow, ratio: float, share_of_limit: float) -> bool:
    return ratio >= row.target or (ratio > 1 and share_of_limit >= NEAR_LIMIT)


def cache_capacities(cores: Iterable[int], system: Path = Path("/sys/devices/system/cpu")) -> dict[str, int]:
    """The bytes of data cache that these cores have between them at each level, or nothing if any is unknown."""
    caches = set()
    try:
        for folder in (folder for core in cores for folder in system.glob(f"cpu{core}/cache/index*")):
            kind, level, sharers, size = (
                (folder / name).read_text().strip() for name in ("type", "level", "shared_cpu_list", "size")
            )
            if kind != "Instruction":
                caches.add((level, sharers, 1024 * int(size.removesuffix("K"))))
    except FileNotFoundError:
        return {}
    totals: Counter[str] = Counter()
    for level, _, capacity in sorted(caches):
        totals[f"L{level}"] += capacity
    return dict(totals)


def working_sets(capacities: dict[str, int]) -> dict[str, list[int]]:
    """For each level, sizes that fit in it with room to spare, and that overflow the levels before it."""
    sizes, faster = {}, 0
    for name, capacity in capacities.items():
        sizes[name] = sorted({min(4 * faster or capacity, capacity // 2), capacity // 2})
        faster += capacity
    return {**sizes, "Memory": [4 * faster]} if sizes else {}


def measure() -> Limits:
    cores = sorted(os.sched_getaffinity(0))
    capacities = cache_capacities(cores)
    alone, together = working_sets(cache_capacities(cores[:1])), working_sets(capacities)
    native = "-march=native" if platform.machine() == "x86_64" else "-mcpu=native"
    source = Path(__file__).with_suffix(".c")
    with tempfile.TemporaryDirectory() as scratch:
        program = Path(scratch, "limits")
        subprocess.run(["cc", "-O3", native, "-ffp-contract=fast", "-pthread", source, "-o", program], check=True)

        def rate(*arguments: int) -> float:
            return float(subprocess.check_output([program, *map(str, arguments)]))

        def bandwidth(threads: int, sizes: Iterable[int]) -> float:
            return max(rate(threads, size // threads) for size in sizes)

        levels = [
            Level(name, capacities.get(name), Rate(bandwidth(1, alone.get(name, sizes)), bandwidth(len(cores), sizes)))
            for name, sizes in together.items()
        ]
        gflops = Rate(rate(1), rate(len(cores)))
    # The threads of one core share its L1, and its FMA pipes too.
    whole_cores = capacities["L1"] // cache_capacities(cores[:1])["L1"] if capacities else 1
    if gflops.all_cores < 0.75 * whole_cores * gflops.one_core:
        print("Warning: the FMA peak does not grow with the cores. If the machine is busy, the shares are too high.")
    return Limits(gflops, levels)
