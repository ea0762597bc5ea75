"""Compiles a cell for an H100, and runs it on the simulator at two small T, whose difference is the time loop."""

import json
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.contest import SideFailed
from bench.rnnc_side import Rnnc
from bench.rows import Row, param_shapes
from bench.tensors import save_uniform

ARCH = "sm_90"
# Both are even, since buffers alternate.
SHORT, LONG = 2, 4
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
    """Some kernels' or cuBLAS functions' entries in the simulator's report, at each of the two T."""

    short: Sequence[Json]
    long: Sequence[Json]

    def total(self, *keys: str) -> int:
        """At the longer T."""
        return sum(entry[key] for entry in self.long for key in keys)

    def per_step(self, *keys: str) -> float:
        return (self.total(*keys) - sum(entry[key] for entry in self.short for key in keys)) / (LONG - SHORT)


class Simulation:
    """One compiled model. The row's own T is not used."""

    def __init__(self, tools: Tools, row: Row, options: Sequence[str], folder: Path) -> None:
        self._tools, self._row, self._folder, self._model = tools, row, folder, folder / "model.cu"
        self._source: list[str | Path] = [row.model, *row.size_options, "--arch", ARCH, *options]
        self._source += ["--grad"] * row.trains
        Rnnc([tools.rnnc])(*self._source, "-o", self._model)
        text = self._model.read_text(encoding="utf-8").rpartition("/* rnnc plan, version ")[2]
        self.plan: Json = json.loads(text[text.index("{") : text.index("*/")])
        save_uniform(folder / "weights.safetensors", param_shapes(row.cell, row.inputs, row.hidden), BOUND)
        self._reports = self._run(SHORT), self._run(LONG)

    def _run(self, steps: int) -> Json:
        row, folder = self._row, self._folder
        report = folder / "report.json"
        inputs = save_uniform(folder / "inputs.safetensors", {"x": (steps, row.batch, row.inputs)}, BOUND)
        arguments: list[str | Path] = ["-w", folder / "weights.safetensors", "-i", inputs]
        if row.trains:
            seeds = save_uniform(folder / "seeds.safetensors", {"y": (steps, row.batch, row.hidden)}, BOUND)
            arguments += ["--output-grads", seeds]
        simulated = Rnnc([self._tools.gpusim, "--arch", ARCH, "--report", report, self._tools.rnnc])
        simulated("run", self._model, *arguments, "-o", folder / "results.safetensors")
        return dict(json.loads(report.read_text()))

    def names(self, group: str) -> list[str]:
        """Those that ran, of the report's "kernels" or "cublas"."""
        return list(self._reports[1].get(group, {}))

    def counts(self, group: str, names: Sequence[str]) -> Counts:
        short, long = ([report[group][name] for name in names if name in report[group]] for report in self._reports)
        return Counts(short, long)

    def explanation(self) -> str:
        return Rnnc([self._tools.rnnc])("explain", *self._source, "--batch", str(self._row.batch))

    def machine_code(self) -> str:
        cubin = self._folder / "model.cubin"
        Rnnc([self._tools.rnnc])(self._model, "--arch", ARCH, "-o", cubin)
        done = subprocess.run([self._tools.nvdisasm, "--print-code", cubin], capture_output=True, text=True)
        if done.returncode:
            raise SideFailed(f"nvdisasm failed: {done.stderr.strip()}")
        return done.stdout
