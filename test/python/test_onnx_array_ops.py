"""Convolutions, pools, scatters and their kin, in the forms that ONNX's own cases leave out, against ONNX Runtime."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
import torch

import rnnc
from onnx_exports import Net
from onnx_support import assert_same, node, normal, run_onnxruntime, run_rnnc, save_graph

pytestmark = pytest.mark.filterwarnings("ignore")

SEEDS = range(int(os.environ.get("RNNC_TEST_WINDOWS", "40")))
Shapes = dict[str, list[int | str]]
Constants = dict[str, Any]


def compare(folder: Path, nodes: list[onnx.NodeProto], shapes: Shapes, constants: Constants, opset: int = 20) -> Any:
    """The graph's output is y. Returns the model, with its inputs and that output."""
    path = save_graph(folder / "model.onnx", nodes, shapes, ["y"], constants, opset)
    inputs = {name: normal(*({"T": 9, "B": 2}.get(n, n) for n in shape)) for name, shape in shapes.items()}
    model = rnnc.compile(path, device="reference")
    y, _ = model(**inputs)
    assert_same({"y": y}, run_onnxruntime(path, inputs))
    return model, inputs, y


def assert_streams(model: Any, x: np.ndarray, y: np.ndarray, axis: int) -> None:
    assert not model.fallback
    state, pieces = None, []
    for piece in np.split(x, [1, 2, 6], axis):
        part, state = model(piece, state=state)
        pieces.append(part)
    assert_same({"y": np.concatenate(pieces, axis)}, {"y": y})


def window_node(op: str, random: np.random.Generator, causal: bool) -> tuple[onnx.NodeProto, list[int], Constants]:
    """With `causal`, the first axis of the image is time."""
    rank, groups = int(random.integers(1, 4)), int(random.integers(1, 3))
    kernel, strides, dilations = (random.integers(1, most + 1, rank) for most in (3, 3, 2))
    pads = random.integers(0, kernel, (2, rank))
    spans = (kernel - 1) * dilations + 1
    sizes = np.maximum(spans - pads.sum(0), 1) + random.integers(0, 4, rank)
    attributes: dict[str, Any] = {}
    constants = {}
    if op.startswith("Conv"):
        weight = (2 * groups, 2) if op == "Conv" else (2 * groups, 3)
        constants = {"w": normal(*weight, *kernel), "b": normal(groups * (2 if op == "Conv" else 3))}
        attributes["group"] = groups
    else:
        attributes |= {"kernel_shape": kernel.tolist(), "ceil_mode": int(random.integers(2))}
        sizes = np.maximum(sizes, spans)
    if op == "AveragePool":
        attributes["count_include_pad"] = int(random.integers(2))
        if attributes["count_include_pad"] and attributes["ceil_mode"]:  # With dilation, ONNX Runtime leaves ONNX here.
            dilations[:] = 1
    if causal:
        strides[0] = 1
        pads[:, 0] = (0, spans[0] - 1) if op == "ConvTranspose" else (spans[0] - 1, 0)
        if op.endswith("Pool"):  # ONNX Runtime takes no pads as long as the kernel.
            dilations[0], pads[0, 0] = 1, kernel[0] - 1
    if op == "ConvTranspose":
        sizes += 3
        attributes["output_padding"] = random.integers(0, strides).tolist()
    if not causal and (dilations == 1).all() and (kernel >= strides).all() and random.random() < 0.7:
        attributes["auto_pad"] = str(random.choice(["SAME_UPPER", "SAME_LOWER", "VALID"]))
        sizes = np.maximum(sizes, spans)
    else:
        attributes["pads"] = pads.flatten().tolist()
    attributes |= {"strides": strides.tolist(), "dilations": dilations.tolist()}
    return node(op, " ".join(["x", *constants]), "y", **attributes), [2 * groups, *sizes.tolist()], constants


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool"])
def test_random_windows(op: str, tmp_path: Path) -> None:
    for seed in SEEDS:
        print("seed", seed)
        causal = seed % 2 == 1
        window, shape, constants = window_node(op, np.random.default_rng(seed), causal)
        image = [shape[0], "T", *shape[2:]] if causal else shape
        model, inputs, y = compare(tmp_path, [window], {"x": [["B", 1, 3][seed % 3], *image]}, constants)
        if causal:
            assert_streams(model, inputs["x"], y, 2)


def test_taps_that_meet_only_padding_are_left_out(tmp_path: Path) -> None:
    conv = node("Conv", "x w", "y", pads=[1, 1])
    model, _, _ = compare(tmp_path, [conv], {"x": [1, 5, 1]}, {"w": normal(4, 5, 3)})
    assert "conv_weight: [4, 5]\n" in model.source


NORM = {"gain": normal(4), "shift": normal(4, seed=1), "mean": normal(4, seed=2), "variance": normal(4) ** 2}


@pytest.mark.parametrize(
    ("first", "shape", "weight"),
    [
        ([node("Conv", "x w b", "z", group=2)], [2, 6, 5], (4, 3, 2)),
        ([node("ConvTranspose", "x w", "z", group=2, strides=[2])], [2, 6, 5], (6, 2, 3)),
        (
            [node("MatMul", "x w", "m"), node("Add", "b m", "a"), node("Transpose", "a", "z", perm=[0, 2, 1])],
            [2, 4, 3],
            (3, 4),
        ),
        ([node("Gemm", "x w b", "z", transB=1, alpha=2.0)], [5, 3], (4, 3)),
    ],
)
def test_norms_and_scales_join_the_weights(
    first: list[onnx.NodeProto], shape: list[int | str], weight: tuple[int, ...], tmp_path: Path
) -> None:
    rest = [node("BatchNormalization", "z gain shift mean variance", "n"), node("Div", "n scale", "y")]
    scale = normal(4, seed=3).reshape(4, *[1] * (len(shape) - 2))
    constants = NORM | {"w": normal(*weight), "b": normal(4, seed=4), "scale": scale}
    model, _, _ = compare(tmp_path, first + rest, {"x": shape}, constants)
    lines = [line for line in model.source.splitlines() if not line.startswith("#")]
    assert not any(" * " in line or " / " in line for line in lines), model.source


@pytest.mark.parametrize(
    "rest",
    [
        [node("Mul", "z across", "y")],
        [node("Mul", "z along", "m"), node("Add", "m z", "y")],
        [node("Div", "along z", "y")],
        [node("Transpose", "z", "t", perm=[0, 2, 1]), node("BatchNormalization", "t gain shift mean variance", "y")],
    ],
)
def test_what_is_no_scale_of_the_channels_alone_stays(rest: list[onnx.NodeProto], tmp_path: Path) -> None:
    constants = NORM | {"w": normal(4, 3, 1), "across": normal(4), "along": normal(4, 1)}
    compare(tmp_path, [node("Conv", "x w", "z"), *rest], {"x": [2, 3, 4]}, constants)


def test_an_assignment_to_some_features_streams(tmp_path: Path) -> None:
    def forward(_: Net, x: torch.Tensor) -> torch.Tensor:
        y = x.clone()
        y[:, :, 1:3] = x[:, :, :2].tanh()
        y[:, :, 4] = x[:, :, 0]
        return y

    net = Net(forward, {"x": ["B", "T", 5]})
    model, x = rnnc.compile(net.export(tmp_path / "model.onnx", net.draw(4, 3)), device="reference"), net.draw(9, 2)
    assert_streams(model, x["x"].numpy(), net.expected(x)["y0"], 1)


@pytest.mark.parametrize(
    ("equation", "shapes", "weight", "keeps_steps"),
    [
        ("btgi,gih->btgh", [["B", "T", 2, 3]], (2, 3, 4), True),
        ("btf,of->bot", [["B", "T", 3]], (4, 3), True),
        ("bti,btj,oij->bto", [["B", "T", 2], ["B", "T", 3]], (4, 2, 3), True),
        ("...i,...j", [["B", "T", 2], ["B", "T", 3]], None, True),
        ("btf,bsf->bts", [["B", "T", 3], ["B", "T", 3]], None, None),
        ("btf,bsf->bt", [["B", "T", 3], ["B", "T", 3]], None, None),
        ("iji,jk->ki", [[2, 3, 2]], (3, 4), None),
        ("ab,bc,cd->", [[2, 3], [3, 4]], (4, 1), None),
    ],
)
def test_einsum(
    equation: str,
    shapes: list[list[int | str]],
    weight: tuple[int, ...] | None,
    keeps_steps: bool | None,
    tmp_path: Path,
) -> None:
    inputs = {f"x{i}": shape for i, shape in enumerate(shapes)}
    constants = {"w": normal(*weight)} if weight else {}
    einsum = node("Einsum", " ".join([*inputs, *constants]), "y", equation=equation)
    model, _, _ = compare(tmp_path, [einsum], inputs, constants)
    assert keeps_steps is None or keeps_steps == (not model.fallback)


BLOCK = np.stack(np.meshgrid([1], [1, 2], indexing="ij"), -1)


def test_a_scatter_to_a_block_only_moves_ranges(tmp_path: Path) -> None:
    model, _, _ = compare(tmp_path, [node("ScatterND", "x i u", "y")], {"x": [3, 4, 5], "u": [1, 2, 5]}, {"i": BLOCK})
    assert "concat(" in model.source
    assert not any(word in model.source for word in ("param ", "take(", "where("))


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max", "min"])
@pytest.mark.parametrize(
    ("op", "indices", "updates"),
    [
        ("ScatterND", BLOCK, [1, 2, 5]),
        ("ScatterND", BLOCK[:, ::-1], [1, 2, 5]),
        ("ScatterND", [[0, 1], [-1, 3], [1, 0]], [3, 5]),
        ("ScatterElements", [[[2, 0]], [[-2, 1]]], [2, 1, 2]),
    ],
)
def test_scatters_by_known_indices(
    op: str, indices: Any, updates: list[int | str], reduction: str, tmp_path: Path
) -> None:
    compare(tmp_path, [node(op, "x i u", "y", reduction=reduction)], {"x": [3, 4, 5], "u": updates}, {"i": indices})


def test_each_step_gathers_and_scatters_by_its_own_indices(tmp_path: Path) -> None:
    nodes = [
        node("ArgMax", "x", "i", axis=2),
        node("GatherElements", "x i", "g", axis=2),
        node("ScatterElements", "x i g", "y", axis=2, reduction="add"),
    ]
    model, inputs, y = compare(tmp_path, nodes, {"x": ["B", "T", 5]}, {})
    assert_streams(model, inputs["x"], y, 1)


@pytest.mark.parametrize(
    ("op", "indices"),
    [
        (node("GatherND", "x i", "y"), [[0, 4]]),
        (node("GatherElements", "x i", "y"), [[3]]),
        (node("ScatterND", "x i u", "y"), [[0, 4]]),
    ],
)
@pytest.mark.parametrize("known", [False, True])
def test_an_index_out_of_range_is_an_error(op: onnx.NodeProto, indices: Any, known: bool, tmp_path: Path) -> None:
    shapes = {"x": [3, 4]} | ({} if known else {"i": (np.int64, np.shape(indices))})
    path = save_graph(
        tmp_path / "model.onnx", [op], shapes, ["y"], {"u": normal(1)} | ({"i": indices} if known else {})
    )
    with pytest.raises(rnnc.Error, match=rf"the {op.op_type} node.* index"):
        run_rnnc(path, {"x": normal(3, 4)} | ({} if known else {"i": np.array(indices)}))


@pytest.mark.parametrize("mode", ["constant", "edge"])
def test_pads_along_time_and_features_stream(mode: str, tmp_path: Path) -> None:
    nodes = [node("Pad", "x pads fill", "p", mode=mode), node("Conv", "p w", "y")]
    constants = {"pads": [0, 1, 2, 0, -1, 0], "fill": np.float32(0.5), "w": normal(4, 3, 3)}
    model, inputs, y = compare(tmp_path, nodes, {"x": ["B", 3, "T"]}, constants)
    assert_streams(model, inputs["x"], y, 2)


@pytest.mark.parametrize("exclusive", [0, 1])
@pytest.mark.parametrize("reverse", [0, 1])
@pytest.mark.parametrize("axis", [1, 2])
def test_cumsum(axis: int, reverse: int, exclusive: int, tmp_path: Path) -> None:
    cumsum = node("CumSum", "x axis", "y", reverse=reverse, exclusive=exclusive)
    compare(tmp_path, [cumsum], {"x": ["B", "T", 4]}, {"axis": axis})


@pytest.mark.parametrize(("length", "hop", "parts"), [(16, 4, 1), (12, 5, 1), (7, 9, 1), (32, 3, 1), (10, 4, 2)])
@pytest.mark.parametrize("onesided", [0, 1])
def test_stft(length: int, hop: int, parts: int, onesided: int, tmp_path: Path) -> None:
    stft = node("STFT", "x hop window", "y", onesided=onesided if parts == 1 else 0)
    path = save_graph(
        tmp_path / "model.onnx", [stft], {"x": [2, 41, parts]}, ["y"], {"hop": hop, "window": normal(length)}
    )
    x = normal(2, 41, parts)
    signal = x[..., 0] + (1j * x[..., 1] if parts == 2 else 0)
    frames = np.lib.stride_tricks.sliding_window_view(signal, length, 1)[:, ::hop]
    spectrum = np.fft.fft(frames * normal(length))[..., : length // 2 + 1 if onesided and parts == 1 else length]
    assert_same(run_rnnc(path, {"x": x}), {"y": np.stack([spectrum.real, spectrum.imag], -1)})


@pytest.mark.parametrize(("length", "inverse", "parts"), [(5, 0, 1), (12, 0, 1), (12, 1, 1), (6, 0, 2), (9, 1, 2)])
def test_a_dft_of_each_step_crops_or_pads(length: int, inverse: int, parts: int, tmp_path: Path) -> None:
    dft = node("DFT", "x length", "y", inverse=inverse)
    model, _, _ = compare(tmp_path, [dft], {"x": ["B", "T", 8, parts]}, {"length": length})
    assert not model.fallback


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("scale", [0.6, 2.0, 2.5])
@pytest.mark.parametrize("opset", [10, 13])
def test_resize_beside_time(opset: int, scale: float, mode: str, tmp_path: Path) -> None:
    resize = node("Resize", "x scales" if opset < 11 else "x _ scales", "y", mode=mode)
    scales = np.float32([1, 1, 1, scale])
    model, _, _ = compare(tmp_path, [resize], {"x": ["B", 2, "T", 7]}, {"scales": scales}, opset)
    assert not model.fallback


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (node("Conv", "x w", "y", group=2), r"shape \[1, 4, 5\], which does not fit the weight 'w'.* 2 groups"),
        (node("Conv", "x w", "y", dilations=[3]), "spans 7 elements, but the axis has 5"),
        (node("Conv", "x w", "y", strides=[0]), "has 0 for 'strides'"),
        (node("Conv", "x w", "y", pads=[2**62, 2**62]), "for 'pads'"),
        (node("ConvTranspose", "x w", "y", pads=[8, 8], strides=[2]), "leaves nothing of axis 2"),
        (node("MaxPool", "x", "y", kernel_shape=[2, 2]), "'kernel_shape' has 2 numbers, but needs 1"),
        (node("MaxPool", "x", "y", kernel_shape=[7], strides=[2], ceil_mode=1), "spans 7 elements"),
        (node("Einsum", "x w", "y", equation="abc,bbc->a"), "differ in the size"),
        (node("Einsum", "x", "y", equation="a)c->a"), "where a letter must be"),
        (node("Pad", "x pads", "y", mode='") + ('), "its attribute 'mode'"),
        (node("Pad", "x pads", "y"), "cuts 6 elements off axis 2"),
        (node("DFT", "x", "y"), "last axis has 1 or 2"),
    ],
)
def test_a_bad_node_is_named(op: onnx.NodeProto, message: str, tmp_path: Path) -> None:
    constants = {"w": normal(4, 4, 3), "pads": [0, 0, -3, 0, 0, -3]}
    path = save_graph(tmp_path / "model.onnx", [op], {"x": [1, 4, 5]}, ["y"], constants)
    with pytest.raises(rnnc.Error, match=rf"the {op.op_type} node.*{message}"):
        run_rnnc(path, {"x": normal(1, 4, 5)})
