"""What can be counted of whole calls on a GPU: the bytes outside the products, chunked layers, and the ablation."""

import math
from dataclasses import dataclass

from bench import gpu_sass
from bench.gpu_simulation import SECTOR_BYTES, Runs, Simulation

MOST_IDLE_BYTES = 300e6
LEAST_IN_MMA = 0.9
MOST_TRAFFIC = 4
FLOAT_BYTES = 4


def traffic_a_step(runs: Runs) -> float:
    """A cuBLAS product reads each operand once. No cache is modelled."""
    sectors = runs.kernels().per_step("global_load_sectors", "global_store_sectors")
    return SECTOR_BYTES * sectors + runs.products.per_step("load_bytes", "store_bytes")


def launches_a_step(runs: Runs) -> float:
    return runs.kernels().per_step("launches") + runs.products.per_step("calls")


def count_call(runs: Runs) -> dict[str, float]:
    """What one more step adds to a whole call."""
    kernels = runs.kernels()
    return {
        "launches": launches_a_step(runs),
        "barriers": kernels.per_step("barriers", "cluster_barriers", "mbarrier_phases"),
        "global_bytes": traffic_a_step(runs),
        "mma": kernels.per_step("mma"),
        "bank_conflicts": kernels.per_step("bank_conflicts"),
    }


def idle_bytes(runs: Runs, steps: int) -> dict[str, float]:
    """The global bytes of each kernel that has no `mma`, in a call of so many steps."""
    kernels = {name: runs.kernels([name]) for name in runs.kernel_names}
    return {
        name: counts.at(steps, "global_load_bytes", "global_store_bytes")
        for name, counts in kernels.items()
        if counts.total("mma") == 0
    }


@dataclass(frozen=True)
class KernelShare:
    """What one more step of one sequence adds."""

    registers: int
    spills: int
    in_mma: float
    outside_mma: float
    multiplications: float
    global_bytes: float


@dataclass(frozen=True)
class LayerCounts:
    launches: int
    launches_a_chunk: float
    spills: int
    share_in_mma: float
    # The same, if a plain multiplication counts as a multiply-add.
    share_of_all_products: float
    # In units of the inputs and outputs, with their gradients in training.
    traffic: float
    kernels: dict[str, KernelShare]

    @property
    def misses(self) -> list[str]:
        targets = {
            "spills": self.spills == 0,
            "mma": self.share_in_mma >= LEAST_IN_MMA,
            "launches": self.launches_a_chunk == 0,
            "traffic": self.traffic <= MOST_TRAFFIC,
        }
        return [name for name, met in targets.items() if not met]


def count_layer(simulation: Simulation, chunk: int) -> LayerCounts:
    """Of one sequence. A call of one chunk is taken from one of two."""
    runs = simulation.run(1, (chunk, 2 * chunk))

    def share_of(name: str) -> KernelShare:
        counts = runs.kernels([name])
        return KernelShare(
            counts.long[0]["shapes"][0]["registers"],
            gpu_sass.spills(gpu_sass.parse(simulation.machine_code, name)),
            counts.per_step("mma_multiply_adds"),
            counts.per_step("multiply_adds"),
            counts.per_step("multiplications"),
            SECTOR_BYTES * counts.per_step("global_load_sectors", "global_store_sectors"),
        )

    kernels = {name: share_of(name) for name in runs.kernel_names}
    in_mma = sum(one.in_mma for one in kernels.values()) + runs.products.per_step("flops") / 2
    multiply_adds = in_mma + sum(one.outside_mma for one in kernels.values())
    floats = sum(math.prod(shape) for role in ("input", "output") for shape in simulation.shapes(role).values())
    return LayerCounts(
        launches=runs.kernels().total("launches") + runs.products.total("calls"),
        launches_a_chunk=chunk * launches_a_step(runs),
        spills=sum(one.spills for one in kernels.values()),
        share_in_mma=in_mma / multiply_adds,
        share_of_all_products=in_mma / (multiply_adds + sum(one.multiplications for one in kernels.values())),
        traffic=traffic_a_step(runs) / (FLOAT_BYTES * floats * (2 if "backward" in simulation.plan else 1)),
        kernels=kernels,
    )
