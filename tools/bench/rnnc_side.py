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
    def __init__(self, rnnc: Rnnc, *arguments: str | Path, for_run: Sequence[str | Path] = ()) -> None:
        self._rnnc, self._arguments, self._for_run = rnnc, arguments, for_run
        self.last_timing: dict[str, Any] = {}

    def outputs(self) -> tensors.Tensors:
        return self._rnnc.run(*self._arguments, *self._for_run)

    def median_ms(self, *options: str) -> float:
        self.last_timing = self._rnnc.bench(*self._arguments, *options)
        return float(self.last_timing["median_ms"])


def side_of(rnnc: Rnnc, workload: Workload, *options: str) -> RnncSide:
    """For a training row it writes two more files beside the workload's inputs."""
    model: list[str | Path] = [workload.model, "-w", workload.weights, *options]
    if not workload.row.trains:
        return RnncSide(rnnc, *model, "-i", workload.inputs)
    given = tensors.load(workload.inputs)
    inputs, gradients = workload.inputs.with_stem("model_inputs"), workload.inputs.with_stem("output_grads")
    tensors.save(gradients, {workload.output_name: given.pop(OUTPUT_GRADIENT)})
    tensors.save(inputs, given)
    return RnncSide(rnnc, *model, "-i", inputs, "--grad", for_run=["--output-grads", gradients])
