"""What the worker does: compares rnnc with f64, and times it beside PyTorch. PyTorch is imported only when it runs."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from bench.contest import Entry, Score, compete, error_of
from bench.rnnc_side import Rnnc, side_of
from bench.rows import SILERO, silero_workload
from bench.tensors import TOLERANCES
from gpukit.trials import Trial
from gpukit.unpack import load_package

# In 16 bits the peer rounds its states too, so this only shows that it computes the same model.
PEER_TOLERANCE = 0.2


@dataclass(frozen=True)
class Venue:
    # PyTorch's device.
    device: str
    cases: Path
    # Where the archive was unpacked.
    kit: Path
    rounds: int

    def describe_peer(self) -> str:
        import torch

        if self.device == "cpu":
            return f"PyTorch {torch.__version__} on the CPU"
        torch.zeros(1, device=self.device)
        return f"PyTorch {torch.__version__}, CUDA {torch.version.cuda}, cuDNN {torch.backends.cudnn.version()}"

    def try_package(self) -> str:
        """Returns why it cannot be loaded, or nothing."""
        try:
            load_package(self.kit)
        except (ImportError, OSError) as error:
            return str(error)
        return ""

    def hold(self, trial: Trial, command: Rnnc | None) -> tuple[list[Score], str]:
        """Returns the scores, rnnc's first, and a note. Without a `command`, rnnc is called from Python."""
        from bench.torch_peer import random_workload, reference
        from gpukit.torch_sides import make_peer, make_rnnc

        with tempfile.TemporaryDirectory(dir=self.kit) as scratch:
            trained = silero_workload(self.cases) if trial.row == SILERO else None
            workload = trained or random_workload(trial.row, Path(scratch))
            expected, tolerance = reference(workload, self.device), TOLERANCES[trial.precision]
            if command:
                ours = Entry("rnnc bench", side_of(command, workload, *trial.options), tolerance)
            else:
                load_package(self.kit)
                ours = Entry("rnnc.torch", make_rnnc(workload, trial.precision, self.device), tolerance)
            if trial.disabled is not None:
                error_of(ours, expected)
                return [], ""
            # Time on a GPU is scarce: a fault in a peer must not cost the other figures.
            peers, notes = [], []
            for precision in trial.peer_precisions:
                try:
                    peer = Entry(*make_peer(workload, precision, self.device), PEER_TOLERANCE)
                    error_of(peer, expected)
                    peers.append(peer)
                except Exception as error:
                    notes.append(f"the peer failed in {precision}: {error}")
            return compete([ours, *peers], expected, self.rounds), "; ".join(notes)
