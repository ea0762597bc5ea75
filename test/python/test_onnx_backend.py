"""ONNX's own backend cases, as its package makes them, for every op that rnnc imports.

They run on the reference device, and with RNNC_TEST_ONNX_ON_CPU=1 on the CPU too.
"""

import functools
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.backend.test.case.test_case import TestCase as Case
from onnx.backend.test.loader import load_model_tests

import rnnc
from onnx_support import GATES, run_rnnc

DEVICES = ["reference", "cpu"] if os.environ.get("RNNC_TEST_ONNX_ON_CPU") == "1" else ["reference"]
MANUAL = (Path(__file__).parents[2] / "docs/reference/onnx.md").read_text()
NAMED = re.findall(r"`(\w+)`", MANUAL.split("\n| Part | Ops |")[1].split("\n\n")[0])
# The manual's table has these as kinds, such as "Comparisons" and "the inverses".
UNNAMED = r"Equal|(Less|Greater)(OrEqual)?|A(sin|cos|tan)h?|Sequence\w+|\w+(To|From)Sequence"
OPS = sorted(
    schema.name
    for schema in onnx.defs.get_all_schemas()
    if schema.domain == "" and (schema.name in NAMED or re.fullmatch(UNNAMED, schema.name))
)
TYPES = (np.float32, np.int64, np.int32, np.bool_)

# The inputs that give shapes, by their names in the ops' schemas.
SHAPING = {"shape", "axes", "axis", "starts", "ends", "steps", "split", "repeats", "pads", "depth", "roi", "scales"}
SHAPING |= {"size", "sizes", "dft_length", "frame_step", "frame_length", "M", "cond", "position"}
SHAPING |= {"image_shape", "block_shape", "output_shape", "K"}
ONLY_SHAPES = {"ConstantOfShape", "Range", "HannWindow", "HammingWindow", "BlackmanWindow", "MelWeightMatrix"}


def nodes_of(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from nodes_of(attribute.g)


def tensors_of(values: list[object]) -> list[np.ndarray]:
    """With each sequence as its tensors."""
    flat = [tensor for value in values for tensor in (value if isinstance(value, list) else [value])]
    return [numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x) for x in flat]


def applies(case: Case) -> bool:
    graph = case.model.graph
    inputs, outputs = case.data_sets[0]
    return (
        all(node.op_type in OPS for node in nodes_of(graph))
        and not any(port.type.HasField("optional_type") for port in [*graph.input, *graph.output])
        and all(tensor.dtype in TYPES for tensor in tensors_of([*inputs, *outputs]))
    )


@functools.cache
def cases_by_name() -> dict[str, Case]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {case.name: case for case in load_model_tests(kind="node")}


def gives_shapes(case: Case, name: str) -> bool:
    # An expanded case has the op written out as its function, and the inputs of the plain one.
    graph = cases_by_name().get(case.name.split("_expanded")[0], case).model.graph
    for node in graph.node:
        if name in node.input and node.op_type != "If":
            formal = onnx.defs.get_schema(node.op_type, node.domain).inputs
            place = min(list(node.input).index(name), len(formal) - 1)
            if node.op_type in ONLY_SHAPES or formal[place].name in SHAPING:
                return True
    return False


def prepare(case: Case, path: Path) -> dict[str, np.ndarray]:
    """Saves the graph with its shapes fixed and its sequences taken apart at the ports, and returns its inputs."""
    graph, (given, expected) = case.model.graph, case.data_sets[0]
    inputs, constants, before, after, outputs = {}, list(graph.initializer), [], [], []
    for port, value in zip(graph.input, given, strict=True):
        if isinstance(value, list):
            parts = {f"{port.name}_{i}": tensor for i, tensor in enumerate(tensors_of([value]))}
            before.append(helper.make_node("SequenceConstruct" if parts else "SequenceEmpty", parts, [port.name]))
            inputs |= parts
        elif gives_shapes(case, port.name):
            constants.append(numpy_helper.from_array(*tensors_of([value]), port.name))
        else:
            (inputs[port.name],) = tensors_of([value])
    for port, value in zip(graph.output, expected, strict=True):
        if not isinstance(value, list):
            outputs.append(port)
            continue
        for i in range(len(value)):
            name = f"{port.name}_{i}"
            constants.append(numpy_helper.from_array(np.array(i), f"{name}_place"))
            after.append(helper.make_node("SequenceAt", [port.name, f"{name}_place"], [name]))
            outputs.append(helper.make_empty_tensor_value_info(name))
    ports = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(tensor.dtype), tensor.shape)
        for name, tensor in inputs.items()
    ]
    fixed = helper.make_graph([*before, *graph.node, *after], graph.name, ports, outputs, constants)
    onnx.save(helper.make_model(fixed, opset_imports=case.model.opset_import), path)
    return inputs


def draws_at_random(case: Case) -> bool:
    """A Dropout that drops has no one right result, and rnnc refuses it."""
    given = case.data_sets[0][0]
    return case.model.graph.node[0].op_type == "Dropout" and len(given) == 3 and given[1] > 0 and given[2]


def check(case: Case, folder: Path, device: str) -> None:
    path = folder / f"{case.name}.onnx"
    inputs = prepare(case, path)
    if draws_at_random(case):
        with pytest.raises(rnnc.Error, match="training mode"):
            run_rnnc(path, inputs, device)
        return
    recurs = case.model.graph.node[0].op_type in GATES
    weights = {name: inputs.pop(name) for name in "WRBP" if recurs and name in inputs}
    outputs = run_rnnc(path, inputs, device, weights or None)
    for actual, expected in zip(outputs.values(), tensors_of(case.data_sets[0][1]), strict=True):
        assert actual.shape == expected.shape, case.name
        # ONNX's own bound of 1e-7 is below the rounding of an f32 sum that cancels.
        np.testing.assert_allclose(actual, expected, rtol=case.rtol, atol=max(case.atol, 1e-6), err_msg=case.name)


@pytest.mark.parametrize("device", DEVICES)
def test_every_op_passes_its_cases(device: str, tmp_path: Path) -> None:
    cases, failures = [case for case in cases_by_name().values() if applies(case)], []
    for case in cases:
        try:
            check(case, tmp_path, device)
        except (AssertionError, rnnc.Error) as error:
            failures.append(f"{case.name}: {error}")
    print(f"{len(cases)} cases of {len(OPS)} ops")
    assert len(cases) > 1100
    assert not failures, "\n".join(failures)
