"""What the jobs have to work with."""

from dataclasses import dataclass, replace
from pathlib import Path

from bench.rnnc_side import Rnnc
from gpukit.budget import Budget
from gpukit.device import Gpu


@dataclass(frozen=True)
class Workbench:
    command: Rnnc
    gpu: Gpu
    budget: Budget
    # The folders of the conformance cases, of the unpacked archive, and of the results.
    cases: Path
    scratch: Path
    out: Path
    # Shapes are tiny, and PyTorch runs on the CPU.
    rehearses: bool = False

    @property
    def rnnc(self) -> Rnnc:
        """It is stopped after its timeout, or when the time is up."""
        return replace(self.command, timeout=self.budget.limit(self.command.timeout))
