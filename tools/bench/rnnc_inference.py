"""rnnc's side of an inference row, through the Python package on NumPy arrays."""

from functools import partial

import rnnc
from bench import tensors
from bench.contest import time_round
from bench.rows import Workload


class InferenceSide:
    def __init__(self, workload: Workload, threads: int, precision: str = "f32") -> None:
        model = rnnc.compile(workload.model, workload.weights, device="cpu", precision=precision, threads=threads)
        inputs = tensors.load(workload.inputs)
        x = inputs.pop(workload.input_name)
        self._forward = partial(model, x, state=inputs or None)
        self._output_name = workload.output_name

    def outputs(self) -> tensors.Tensors:
        y, final = self._forward()
        return {self._output_name: y, **final}

    def median_ms(self) -> float:
        return time_round(self._forward)
