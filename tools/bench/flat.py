"""The sides of a row with a flat cell, in each precision."""

from functools import partial

import torch

from bench import machine, openvino_peer, torch_peer
from bench.field import Sides, named
from bench.onnx_peer import OnnxSide, quantized_model
from bench.rnnc_inference import InferenceSide
from bench.rnnc_training import rnnc_forward
from bench.rows import Workload


def our_side(workload: Workload, precision: str) -> Sides:
    in_training = partial(torch_peer.on_cpu, workload, build=partial(rnnc_forward, precision=precision))
    in_inference = partial(InferenceSide, workload, precision=precision)
    yield named("rnnc", precision), in_training if workload.row.trains else in_inference


def peers(workload: Workload, precision: str) -> Sides:
    """There are none in a precision that they could only emulate."""
    row, in_torch = workload.row, partial(torch_peer.on_cpu, workload)
    has_graph = not row.is_custom and not row.trains
    in_openvino = partial(OnnxSide, workload, engine=partial(openvino_peer.engine, precision=precision))
    if precision == "f32":
        yield "PyTorch", in_torch
        if row.is_custom:
            yield "torch.compile", partial(in_torch, build=torch_peer.compiled_forward)
        if has_graph:
            yield "ONNX Runtime", partial(OnnxSide, workload)
            yield "OpenVINO", in_openvino
    elif precision == "bf16" and machine.multiplies_bf16():
        yield "PyTorch bf16", partial(in_torch, dtype=torch.bfloat16)
        if has_graph:
            yield "OpenVINO bf16", in_openvino
    elif precision == "int8":
        yield "PyTorch int8", partial(in_torch, build=torch_peer.quantized_forward)
        if row.cell == "lstm":
            yield "ONNX Runtime int8", partial(OnnxSide, workload, make=quantized_model)
