"""Sends the integers that describe a batch from the host to a tensor's device."""

import torch
from torch import Tensor

from rnnc._core import Error


def upload(tensor: Tensor, device: torch.device, what: str) -> Tensor:
    if device.type == "cuda" and not torch.compiler.is_compiling():
        if torch.cuda.is_current_stream_capturing():
            raise Error(
                f"{what} on the CPU cannot be captured in a CUDA graph, whose replays would never see them change: "
                "give an rnnc.torch.Module a padded batch, with 'lengths' as a tensor on the GPU"
            )
        # A copy from pageable memory may wait for the stream, and the caller may reuse its own pinned memory.
        tensor = tensor.clone().pin_memory()
    return tensor.to(device, non_blocking=True)
