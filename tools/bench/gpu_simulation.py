"""Compiles a model for an H100, and runs it on the simulator at two small T, whose difference is the time loop."""

import json
import subprocess
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from bench.contest import SideFailed
from bench.rnnc_side import Rnnc
from bench.tensors import save_uniform

ARCH = "sm_90"
SECTOR_BYTES = 32
# No count depends on the values, as long as they are ordinary ones.
BOUND = 2**-10

Json = dict[str, Any]


@dataclass(frozen=True)
class Tools:
    rnnc: Path
    gpusim: Path
    nvdisasm: Path


@dataclass(frozen=True)
class Counts:
    """Some entries of the simulator's report, at each of two T."""

    steps: tuple[int, int]
    short: Sequence[Json]
    long: Sequence[Json]

    def total(self, *keys: str) -> int:
        """At the longer T."""
        return sum(entry.get(key, 0) for entry in self.long for key in keys)

    def per_step(self, *keys: str) -> float:
        before: int = sum(entry.get(key, 0) for entry in self.short for key in keys)
        return (self.total(*keys) - before) / (self.steps[1] - self.steps[0])

    def at(self, steps: int, *keys: str) -> float:
        """At any T, for a count that is linear in it."""
        return self.total(*keys) + (steps - self.steps[1]) * self.per_step(*keys)

    def within(self, key: str) -> "Counts":
        return Counts(self.steps, [entry[key] for entry in self.short], [entry[key] for entry in self.long])


@dataclass(frozen=True)
class Runs:
    """The reports of two calls that differ only in T."""

    steps: tuple[int, int]
    reports: Sequence[Json]

    @property
    def kernel_names(self) -> list[str]:
        return list(self.reports[1]["kernels"])

    def kernels(self, names: Iterable[str] | None = None) -> Counts:
        return self._of("kernels", None if names is None else set(names))

    @property
    def products(self) -> Counts:
        return self._of("cublas", None)

    @property
    def process(self) -> Counts:
        return Counts(self.steps, *([report["process"]] for report in self.reports))

    def _of(self, group: str, names: set[str] | None) -> Counts:
        short, long = (
            [entry for name, entry in report.get(group, {}).items() if names is None or name in names]
            for report in self.reports
        )
        return Counts(self.steps, short, long)


class Simulation:
    """One compiled model. `source` is its file and the options for it."""

    def __init__(self, tools: Tools, source: Sequence[str | Path], folder: Path) -> None:
        self._tools, self._folder, self._model = tools, folder, folder / "model.cu"
        self._source = [*source, "--arch", ARCH]
        Rnnc([tools.rnnc])(*self._source, "-o", self._model)
        text = self._model.read_text(encoding="utf-8").rpartition("/* rnnc plan, version ")[2]
        self.plan: Json = json.loads(text[text.index("{") : text.index("*/")])
        self._weights = self._save("weights", "param")

    def shapes(self, role: str) -> dict[str, tuple[int, ...]]:
        """Of the caller's tensors, for one step of one sequence."""
        tensors = (one for one in self.plan["tensors"] if not one["name"].startswith("saved:"))
        return {one["name"]: tuple(one["shape"]) for one in tensors if one["role"] == role}

    def _save(self, name: str, role: str, *leading: int) -> Path:
        shapes = {name: (*leading, *shape) for name, shape in self.shapes(role).items()}
        return save_uniform(self._folder / f"{name}.safetensors", shapes, BOUND)

    def run(self, batch: int, steps: tuple[int, int] = (1, 2)) -> Runs:
        return Runs(steps, [self._report(count, batch) for count in steps])

    def _report(self, steps: int, batch: int) -> Json:
        report = self._folder / "report.json"
        arguments: list[str | Path] = ["-w", self._weights, "-i", self._save("inputs", "input", steps, batch)]
        if "backward" in self.plan:
            arguments += ["--output-grads", self._save("seeds", "output", steps, batch)]
        simulated = Rnnc([self._tools.gpusim, "--arch", ARCH, "--report", report, self._tools.rnnc])
        simulated("run", self._model, *arguments, "-o", self._folder / "results.safetensors")
        return dict(json.loads(report.read_text()))

    def explanations(self, batch: int) -> list[str]:
        """Of the forward program, and of any backward one."""
        return Rnnc([self._tools.rnnc])("explain", *self._source, "--batch", str(batch)).split("The gradients of ")

    @cached_property
    def machine_code(self) -> str:
        cubin = self._folder / "model.cubin"
        Rnnc([self._tools.rnnc])(self._model, "--arch", ARCH, "-o", cubin)
        done = subprocess.run([self._tools.nvdisasm, "--print-code", cubin], capture_output=True, text=True)
        if done.returncode:
            raise SideFailed(f"nvdisasm failed: {done.stderr.strip()}")
        return done.stdout
