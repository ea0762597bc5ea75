"""rnnc's side through its command line, for the GPU kit and the GPU's counts."""

import json
import os
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bench import tensors
from bench.contest import SideFailed
from bench.rows import OUTPUT_GRADIENT, Workload


class Hung(SideFailed):
    """A side did not finish in time."""


@dataclass(frozen=True)
class Rnnc:
    command: Sequence[str | Path]
    timeout: float | None = None
    # Added to this process's.
    environment: Mapping[str, str] = field(default_factory=dict)

    def __call__(self, *arguments: str | Path) -> str:
        try:
            done = subprocess.run(
                [*self.command, *arguments],
                capture_output=True,
                text=True,
                errors="replace",
                timeout=self.timeout,
                env={**os.environ, **self.environment},
            )
        except subprocess.TimeoutExpired:
            raise Hung(f"rnnc was still running after {self.timeout:.3g} s") from None
        if done.returncode:
            raise SideFailed(f"rnnc exited with {done.returncode}: {done.stderr.strip() or done.stdout.strip()}")
        return done.stdout

    def run(self, *arguments: str | Path) -> tensors.Tensors:
        with tempfile.TemporaryDirectory() as scratch:
            results = Path(scratch, "results.safetensors")
            self("run", *arguments, "-o", results)
            if not results.exists():
                raise SideFailed("rnnc wrote no results")
            return tensors.load(results)

    def bench(self, *arguments: str | Path) -> dict[str, Any]:
        return dict(json.loads(self("bench", *arguments, "--json")))


class RnncSide:
    """For a training row it writes two more files beside the workload's inputs."""

    def __init__(self, rnnc: Rnnc, workload: Workload, *options: str) -> None:
        self._rnnc, inputs = rnnc, workload.inputs
        self._for_run: list[str | Path] = []
        if workload.row.trains:
            given = tensors.load(inputs)
            inputs, gradients = inputs.with_stem("model_inputs"), inputs.with_stem("output_grads")
            tensors.save(gradients, {workload.output_name: given.pop(OUTPUT_GRADIENT)})
            tensors.save(inputs, given)
            self._for_run, options = ["--output-grads", gradients], (*options, "--grad")
        self._arguments: list[str | Path] = [workload.model, "-w", workload.weights, "-i", inputs, *options]

    def outputs(self) -> tensors.Tensors:
        return self._rnnc.run(*self._arguments, *self._for_run)

    def median_ms(self) -> float:
        return float(self._rnnc.bench(*self._arguments)["median_ms"])
