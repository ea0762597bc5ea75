"""The sides that are called from PyTorch: rnnc.torch, and cuDNN or, for a custom cell, a loop in a CUDA graph."""

from collections.abc import Sequence
from functools import partial

import torch

from bench.rows import Workload
from bench.torch_peer import Forward, TorchSide

DTYPES = {"f32": torch.float32, "tf32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16}


def in_graph(forward: Forward) -> Forward:
    # PyTorch asks for a warm-up on a side stream before a capture.
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            forward()
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        results = forward()

    def replay(keeps_operands_alive: Forward = forward) -> Sequence[torch.Tensor]:
        graph.replay()
        return results

    return replay


def uses_cudnn(forward: Forward) -> bool:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        forward()
    return any(event.name == "aten::_cudnn_rnn" for event in profile.events())


def waiting(side: TorchSide, device: str) -> TorchSide:
    """Makes each of its calls last until the device has finished."""
    launch, synchronize = side.forward, getattr(torch, device).synchronize

    def finish() -> Sequence[torch.Tensor]:
        results = launch()
        synchronize()
        return results

    side.forward = finish
    return side


def make_peer(workload: Workload, precision: str, device: str) -> tuple[str, TorchSide]:
    """The peer's name says what really ran: PyTorch passes over cuDNN without a word."""
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    # Without this torch.nn leaves bf16 weights apart, and copies them together for cuDNN in every call.
    torch.backends.cudnn.CUDNN_TENSOR_DTYPES.add(torch.bfloat16)
    side = TorchSide(workload, device, DTYPES[precision])
    if not workload.row.is_custom:
        name = "cuDNN" if uses_cudnn(side.forward) else "PyTorch without cuDNN"
    elif device == "cuda":
        name, side.forward = "loop in a CUDA graph", in_graph(side.forward)
    else:
        name = "loop"
    return f"{name}, {precision}", waiting(side, device)


def make_rnnc(workload: Workload, precision: str, device: str) -> TorchSide:
    from bench.rnnc_training import module_forward  # The kit's rnnc has been loaded only now.

    return waiting(TorchSide(workload, device, torch.float32, partial(module_forward, precision=precision)), device)
