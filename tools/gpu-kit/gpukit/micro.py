"""A micro-benchmark for each constant of the cost model.

Each is a model.cu: the kernels of micro.cu, and a plan that repeats one thing. So it takes the runtime's own way to the
GPU, and needs no compiler but NVRTC.
"""

import functools
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from bench import report
from bench.rows import ROWS
from gpukit.jobs import NOT_APPLICABLE, UNCHECKED, Job, Record, Result
from gpukit.workbench import Workbench

# A call lasts about this long, so that its start and end do not count.
CALL_NANOSECONDS = 20e6
GRAPH_ROUNDS = 16
# Far more than any L2.
MEMORY_BYTES, REHEARSED_MEMORY_BYTES = 1 << 30, 1 << 24


@dataclass(frozen=True)
class Micro:
    name: str
    # The plan's steps, for the variable `rounds`.
    steps: Sequence[Record]
    # What a round holds of each constant.
    terms: dict[str, float]
    oldest_arch: int = 75


def launch(kernel: str, warps: int = 1, blocks: int = 1, **more: object) -> Record:
    shape = {"launch": kernel, "blocks": blocks, "threads": 32 * warps, "shared_bytes": 48 << 10}
    return {**shape, "arguments": ["packed", "tensor1", "rounds"], **more}


def product(rows: int, units: int, depth: int) -> Record:
    def matrix(address: str, pitch: int) -> Record:
        return {"address": address, "pitch": pitch, "stride": 0}

    matrices = {
        "input": matrix("packed", depth),
        "weights": matrix("packed", depth),
        "result": matrix("scratch", units),
    }
    return {"gemm": "bf16", "rows": rows, "units": units, "depth": depth, "count": 1, **matrices}


def directly(*steps: Record) -> list[Record]:
    return [{"for": "round", "begin": 0, "end": "rounds", "step": 1, "body": steps}]


def in_graphs(step: Record) -> list[Record]:
    graph = {"for": "round", "begin": 0, "end": GRAPH_ROUNDS, "step": 1, "replay": GRAPH_ROUNDS, "body": [step]}
    return [{"for": "done", "begin": 0, "end": "rounds", "step": GRAPH_ROUNDS, "body": [graph]}]


def all_micros(sms: int, fma_slowdown: int, mma_slowdown: int, width: int) -> list[Micro]:
    """`width` is the H of the large products. An SM has four schedulers."""

    def kernel(name: str, count: float, warps: int = 1, oldest_arch: int = 75) -> Micro:
        return Micro(name, [launch(name, warps)], {name: count}, oldest_arch)

    def cluster(name: str, piece: int) -> Micro:
        """Each of 8 blocks sends `piece` bytes to every other."""
        terms = {"block_barrier": 1, "cluster_trip": 1, "remote_sector": 7 * piece / 32}
        return Micro(name, [launch(name, 8, 8, cluster=8)], terms, 90)

    def grid(name: str, exchange: str, blocks: int, mailbox: int) -> Micro:
        """A block that posted nothing could be left behind, so there is at most one for each 16 bytes."""
        blocks = max(min(blocks, mailbox // 16), 1)
        steps = [{"clear": "packed", "bytes": 2 * mailbox}, launch(exchange, 8, blocks, cooperative=True)]
        terms = {"block_barrier": 2, "grid_trip": 1, "sector": (mailbox / blocks + mailbox) / 32}
        return Micro(name, steps, terms, 80)

    def library(name: str, rows: int, hidden: int) -> Micro:
        weights, at_peak = 4 * hidden**2, 4 * (16 * 8 * 16) / 8 / mma_slowdown * sms
        terms = {"library_call": 1, "library_sector": 2 * weights / 32 / sms, "library_issue": rows * weights / at_peak}
        return Micro(name, in_graphs(product(rows, 4 * hidden, hidden)), terms, 80)

    return [
        kernel("issue", 4 * 128 * fma_slowdown, warps=16),
        kernel("mma_issue", 4 * 32 * mma_slowdown, warps=16, oldest_arch=80),
        kernel("shared_pass", 16 * 32 * 4, warps=16),
        kernel("arithmetic", 128),
        kernel("mma", 32, oldest_arch=80),
        kernel("shared_load", 32),
        kernel("shuffle", 32),
        kernel("cached_load", 1),
        kernel("memory_load", 1),
        kernel("block_barrier", 8, warps=8),
        cluster("cluster_trip", 32),
        cluster("remote_sector", 2 << 10),
        grid("grid_trip", "narrow_exchange", 4, 4 << 10),
        grid("whole_grid", "narrow_exchange", sms, 4 << 10),
        grid("sector", "wide_exchange", sms * 3 // 4, 32 << 10),
        Micro("graph_kernel", in_graphs(launch("nothing", 8, 16)), {"graph_kernel": 1}),
        library("library_call", 8, 64),
        library("library_sector", 8, width),
        library("library_issue", width // 2, width),
        Micro("queue_task", directly(launch("nothing"), product(8, 64, 64)), {"queue_task": 1}, 80),
        Micro("start_task", directly(launch("fill_shared", 8, sms)), {"start_task": 1}),
    ]


def model_of(micro: Micro, rounds: int, memory: int) -> str:
    roles = {"x": "input", "y": "output"}
    tensors = [{"name": name, "role": role, "shape": [1], "per_step": True} for name, role in roles.items()]
    scratch = {"set": "scratch_bytes", "op": "add", "left": 1 << 24, "right": 0}
    run = [{"set": "rounds", "op": "add", "left": rounds, "right": 0}, *micro.steps]
    variant = {"schedule": "micro", "packing": "zeros", "min_arch": 0, "shared_bytes": 0}
    plan = {
        "cell": micro.name,
        "sizes": {},
        "precision": "f32",
        "tensors": tensors,
        "packings": [{"name": "zeros", "bytes": memory, "prepare": [{"clear": "packed", "bytes": memory}]}],
        "variants": [{**variant, "measure": [scratch], "run": run}],
    }
    kernels = Path(__file__).with_suffix(".cu").read_text("utf-8")
    return f"#define MEMORY_BYTES {memory}\n{kernels}\n/* rnnc plan, version 2\n{json.dumps(plan)}\n*/\n"


def measure(bench: Workbench, name: str, estimate: Callable[[], Record]) -> Result:
    model = estimate()
    slowdowns = model["fma_slowdown"], model["mma_slowdown"]
    micros = all_micros(bench.gpu.multiprocessors, *slowdowns, 64 if bench.rehearses else 1024)
    [micro] = (micro for micro in micros if micro.name == name)
    if bench.gpu.arch < micro.oldest_arch:
        return Result(NOT_APPLICABLE, f"it needs sm_{micro.oldest_arch}")
    expected = sum(count * model["nanoseconds"][term] for term, count in micro.terms.items())
    rounds = GRAPH_ROUNDS * (1 if bench.rehearses else 1 + int(CALL_NANOSECONDS / expected / GRAPH_ROUNDS))
    file = bench.scratch / "micro.cu"
    file.write_text(model_of(micro, rounds, REHEARSED_MEMORY_BYTES if bench.rehearses else MEMORY_BYTES), "utf-8")
    timing = bench.rnnc.bench(file, "--steps", "1", "--batch", "1", "--repeats", "1" if bench.rehearses else "7")
    measurement = {"terms": micro.terms, "microseconds": 1000 * timing["median_ms"] / rounds}
    return Result(UNCHECKED, figures={"measurements": [measurement], "estimate": expected / 1000})


def jobs(bench: Workbench) -> Iterator[Job]:
    @functools.cache
    def estimate() -> Record:
        tiny = "-D", "I=1", "-D", "H=1", "--steps", "1", "--batch", "1", "--repeats", "1"
        return dict(bench.rnnc.bench(ROWS["small"].model, *tiny, "--device", "cuda")["estimate"])

    for micro in all_micros(1, 1, 1, 1):
        yield Job(micro.name, functools.partial(measure, bench, micro.name, estimate))


def table(records: Sequence[Record]) -> str:
    def line(record: Record) -> list[str]:
        if "measurements" not in record:
            return [record["name"], record["status"], ""]
        measured = record["measurements"][0]["microseconds"]
        return [record["name"], f"{1000 * measured:.4g}", f"{1000 * record['estimate']:.4g}"]

    return report.table(("Benchmark", "ns a round", "Estimated"), [line(record) for record in records])
