"""OpenVINO as the engine of the graphs that ONNX Runtime gets."""

import sys
from collections.abc import Sequence

import numpy as np
import onnx

from bench.onnx_peer import Call
from bench.tensors import Tensors

# Importing OpenVINO's converter reports to its maker wherever the package for that is installed. OpenVINO goes on
# without the converter, and reads ONNX by itself.
sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]

import openvino  # noqa: E402


def engine(model: onnx.ModelProto, feed: Tensors, threads: int, precision: str = "f32") -> Call:
    core = openvino.Core()
    # Left alone, it would choose bf16 or f16 where the processor has them.
    options = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": precision}
    request = core.compile_model(core.read_model(model.SerializeToString()), "CPU", options).create_infer_request()
    for name, value in feed.items():
        request.set_tensor(name, openvino.Tensor(value))

    def call() -> Sequence[np.ndarray]:
        results: Sequence[np.ndarray] = request.infer(share_outputs=True).to_tuple()
        return results

    return call
