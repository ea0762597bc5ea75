"""Has the worker run each check of torch_checks.py."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench.rnnc_side import Rnnc
from gpukit.jobs import NOT_APPLICABLE, Job, Result
from gpukit.peer import Peer
from gpukit.unpack import load_package
from gpukit.workbench import Workbench

# The quick ones come first. A rehearsal can run those that are marked.
CHECKS = {
    "drop_ins": True,
    "autocast": True,
    "packed_sequence": True,
    "side_stream": False,
    "capture": False,
    "capture_of_host_lengths": False,
    "freeing_in_a_capture": False,
    "wrong_device": False,
    "int8": True,
    "wavefront": True,
    "over_2_31_elements": True,
    "imdb_example": True,
    "torch_compile": True,
}
# Each compiles several models, and torch.compile more.
PATIENCE = 3


@dataclass(frozen=True)
class Context:
    # PyTorch's device.
    device: str
    scratch: Path
    command: Rnnc


def run_in_worker(name: str, context: Context) -> Result:
    load_package(context.scratch)
    import torch

    from gpukit import torch_checks

    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    result: Result = getattr(torch_checks, name)(context)
    return result


def check(bench: Workbench, peer: Peer, name: str) -> Result:
    if bench.rehearses and not CHECKS[name]:
        return Result(NOT_APPLICABLE, "it needs PyTorch on CUDA")
    if why := peer.lacks_package():
        return Result(NOT_APPLICABLE, why)
    return peer(partial(run_in_worker, name, Context(peer.venue.device, bench.scratch, bench.rnnc)), PATIENCE)


def jobs(bench: Workbench, peer: Peer) -> Iterator[Job]:
    return (Job(name, partial(check, bench, peer, name)) for name in CHECKS)
