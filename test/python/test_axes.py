"""The forms on values with several axes, against PyTorch: values and gradients, in ragged batches."""

import random
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
from torch.nn import functional

from torch_oracle import Int, Model, Shapes, Values, check, run, stepwise

pytestmark = pytest.mark.parametrize("device", ["reference", "cpu"])

Shape = tuple[int, ...]
# An expression that Python reads the same way, or a pair of the language's and Python's.
Form = str | tuple[str, str]


def pad(v: torch.Tensor, before: int, after: int, axis: int = -1) -> torch.Tensor:
    return functional.pad(v.movedim(axis, -1), (before, after)).movedim(-1, axis)


def norm(function: Callable[..., torch.Tensor], v: torch.Tensor, axis: int = -1, eps: float = 1e-5) -> torch.Tensor:
    return function(v.movedim(axis, -1), [v.shape[axis]], eps=eps).movedim(-1, axis)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(torch, name) for name in ("tanh", "exp", "matmul", "einsum")},
    "where": lambda c, a, b: torch.where(c, a, b),
    "min": torch.minimum,
    "max": torch.maximum,
    "clamp": lambda v, lo, hi: torch.minimum(torch.maximum(v, lo), hi),
    "mix": lambda z, a, b: z * a + (1 - z) * b,
    "reshape": lambda v, *shape: v.reshape(shape),
    "transpose": lambda v, *order: v.permute(order) if order else v.mT,
    "outer": lambda a, b: a[..., :, None] * b[..., None, :],
    "sum": lambda v, axis=-1: v.sum(axis, keepdim=True),
    "mean": lambda v, axis=-1: v.mean(axis, keepdim=True),
    "amax": lambda v, axis=-1: v.amax(axis, keepdim=True),
    "cumsum": lambda v, axis=-1: v.cumsum(axis),
    "softmax": lambda v, axis=-1: v.softmax(axis),
    "log_softmax": lambda v, axis=-1: v.log_softmax(axis),
    "layer_norm": partial(norm, functional.layer_norm),
    "rms_norm": partial(norm, functional.rms_norm),
    "concat": lambda *parts, axis=-1: torch.cat(parts, axis),
    "pad": pad,
    "conv": lambda v, w, **options: getattr(functional, f"conv{v.ndim - 1}d")(v, w, **options),
    "conv_transpose": lambda v, w, **options: getattr(functional, f"conv_transpose{v.ndim - 1}d")(v, w, **options),
    "argmax": torch.argmax,
    "one_hot": lambda token, n: functional.one_hot(token, n).double(),
}

# The kinds that the operands take in turn. States depend on every result, which puts the forms inside a scan.
RATES = {
    "batched": ("input",),
    "slow": ("param", "static"),
    "mixed": ("param", "input", "static"),
    "recurrent": ("state", "param", "state", "input"),
}


def declare(keyword: str, shapes: Shapes) -> list[str]:
    return [f"{keyword} {name}: {'int' if isinstance(s, Int) else list(s)}" for name, s in shapes.items()]


def model_of(shapes: Shapes, forms: list[Form], rates: str, functions: Mapping[str, Any] = FUNCTIONS) -> Model:
    groups: dict[str, dict[str, Shape | Int]] = {"input": {"clock": (1,)}, "static": {}, "param": {}, "state": {}}
    for i, (name, shape) in enumerate(shapes.items()):
        kind = RATES[rates][i % len(RATES[rates])]
        groups[kind if not isinstance(shape, Int) or kind == "static" else "input"][name] = shape
    pairs = {f"y{i}": form if isinstance(form, tuple) else (form, form) for i, form in enumerate(forms)}
    lines = [line for keyword, group in groups.items() for line in declare(keyword, group)]
    # The clock gives every output a time axis.
    lines += [f"output {y} = ({ours}) + clock" for y, (ours, _) in pairs.items()]
    feedback = "tanh(0.1 * (" + " + ".join(f"mean(reshape({y}, -1))" for y in pairs) + "))"
    lines += [f"feedback = {feedback}", *(f"{name}' = 0.8 * {name} + 0.2 * feedback" for name in groups["state"])]

    def step(v: Values) -> Values:
        ys = {y: eval(theirs, {**functions, **v}) + v["clock"] for y, (_, theirs) in pairs.items()}
        return ys | {name: 0.8 * v[name] + 0.2 * eval(feedback, FUNCTIONS | ys) for name in groups["state"]}

    source = "cell Forms {\n  " + "\n  ".join(lines) + "\n}\n"
    return Model(source, stepwise(step, groups["input"]), *groups.values())


def on_every_axis(*functions: str) -> list[Form]:
    return [f"{name}({operands})" for name in functions for operands in ("a", "a, axis=0", "a, axis=-2", "b, axis=1")]


GROUPS: dict[str, tuple[Shapes, list[Form]]] = {
    "indexing": (
        {"a": (3, 4, 5), "v": (7,), "m": (4, 6)},
        [
            *(
                "a[1]",
                "a[-1, 2]",
                "a[0, 1, 2]",
                "a[..., 0]",
                "a[1, ..., -2]",
                "a[:, 1:3]",
                "a[::2, 1::2, ::3]",
                "a[...]",
            ),
            *("a[:, None, -3:-1, None, 4]", "a[None, ..., None]", "a[1][2:][:, 3]", "a[2:, :-1, 1:5:9]"),
            *("v[2:99]", "v[-99:3]", "m[1:9, -8::2]"),
            *("v[3]", "v[-7]", "v[1:6:2]", "v[:, None]", "v[None]", "v[-2:]", "m[:, 2]", "m[1:3, ::5]", "m[3, 1:]"),
        ],
    ),
    "reshaping": (
        {"a": (2, 3, 4), "m": (4, 6), "b": (2, 1, 3, 2)},
        [
            *("reshape(a, 4, -1)", "reshape(m, -1)", "reshape(m, 2, 1, 3, 4)[:, 0, 1]", "transpose(m)", "transpose(a)"),
            *("transpose(a, 2, 0, 1)", "transpose(a, -2, -1, 0)", "transpose(b, 3, 1, 0, 2)", "transpose(a, 0, 1, 2)"),
            *("transpose(reshape(transpose(m), 4, 6))", "transpose(transpose(a, 1, 0, 2))[1:, 1]"),
            "reshape(transpose(m), 4, 6) * m",
        ],
    ),
    "broadcasting": (
        {"a": (2, 3, 4), "row": (4,), "column": (3, 1), "b": (2, 1, 4), "one": (1, 1)},
        [
            *("a + row", "column * row", "b - column", "a / (2 + b)", "one * row", "one + one", "max(column, b)"),
            *("where(column > 0, row, b)", "mix(b, column, one)", "clamp(a, column - 1, 1 + row)", "-b"),
            *("a * a[0, :, :1]", "(2 + column) ** row", "-a ** 2", "b ** 3", "2 ** -column ** 2"),
        ],
    ),
    "matrix times vector": (
        {"W": (5, 4), "v": (4,), "rows": (3, 4), "S": (3, 5, 4), "flat": (12,), "Q": (2, 1, 5, 4), "deep": (2, 3, 4)},
        [
            *("W @ v", ("W @ rows", "rows @ W.T"), ("W @ deep", "deep @ W.T"), ("W @ v[None]", "(W @ v)[None]")),
            *(("S @ rows", "einsum('gok,gk->go', S, rows)"), ("S @ v[None]", "S @ v")),
            ("S @ flat", "einsum('gok,gk->go', S, flat.reshape(3, 4)).flatten()"),
            *(("Q @ deep", "(Q @ deep[..., None])[..., 0]"), ("Q @ v[None, None]", "Q @ v")),
            *(("S[:1] @ rows", "rows @ S[0].T"), ("Q @ rows[None]", "(Q @ rows[None, ..., None])[..., 0]")),
            *(("transpose(W) @ W @ v", "W.T @ (W @ v)"), "W @ v ** 2", "(W * v) @ v", "W[1:4, ::2] @ v[:2]"),
            *("v[None] @ v", "v[:, None] @ v[:1]"),
        ],
    ),
    "matmul and outer": (
        {"A": (3, 4), "B": (4, 2), "S": (2, 3, 4), "R": (5, 1, 4, 3), "v": (4,)},
        [
            *("matmul(A, B)", "matmul(S, B)", "matmul(S, R)", "matmul(A, transpose(A))", "matmul(R, A)"),
            *("matmul(v[:, None], v[None])", "matmul(v[None], v[:, None])", "matmul(transpose(B), transpose(S))"),
            *("outer(v, v)", "outer(A, v)", "outer(v, S)", "outer(S, A)", "outer(S[:, :1], A[:, :1])", "outer(B, B)"),
        ],
    ),
    "reductions": (
        {"a": (3, 4, 5), "b": (2, 1, 3)},
        [*on_every_axis("sum", "mean", "amax", "cumsum"), "sum(sum(a), axis=0)", "amax(transpose(a))"],
    ),
    "tied maxima": (
        {"a": (3, 4), "b": (3, 1)},
        ["amax(concat(a, a, axis=0), axis=0)", "amax(concat(b, a, b))", "amax(b + 0 * a)", "amax(concat(a, b, a))"],
    ),
    "normalising": (
        {"a": (6, 5, 7), "b": (2, 8, 3)},
        [
            *on_every_axis("softmax", "log_softmax", "layer_norm", "rms_norm"),
            *("layer_norm(a, eps=0.5)", "rms_norm(a, eps=1 / 4, axis=1)", "softmax(a[:, :1], axis=1)"),
        ],
    ),
    "joining and padding": (
        {"a": (2, 3, 4), "b": (2, 1, 4), "m": (3, 4)},
        [
            *("concat(a, b, axis=1)", "concat(b, a, b, axis=-2)", "concat(a, a)", "concat(m, m[:, :1], m)"),
            *("concat(a, m[None], axis=0)", "concat(a, -a, a, axis=1)", "concat(m)", "concat(m[0], m[1, 2:])"),
            *("pad(a, 1, 2)", "pad(a, 0, 3, axis=0)", "pad(b, 2, 0, axis=1)", "pad(m, 0, 0)", "pad(m[0], 2, 1)"),
            *("pad(m[0, :1], 1, 1)", "pad(m, 3, 3)[:, :2]", "transpose(pad(m, 1, 0, axis=0))"),
        ],
    ),
    "tables": (
        {"table": (5, 3), "t": Int(5), "deep": (6, 2, 3), "flat": (5,), "scores": (5,)},
        [
            *(
                "table[t]",
                "deep[t]",
                "flat[t]",
                "deep[t, 1]",
                "deep[t, :, None, 1:]",
                "tanh(table)[t]",
                "one_hot(t, 7)",
            ),
            *(f"{table}[argmax(scores)]" for table in ("table", "deep", "flat", "scores")),
            *(
                "one_hot(argmax(flat), 5)",
                "table[argmax(table[t])]",
                "deep[argmax(flat), -1]",
                "table[argmax(flat[:1])]",
            ),
        ],
    ),
}


@pytest.mark.parametrize("rates", RATES)
@pytest.mark.parametrize("group", GROUPS)
def test_forms(group: str, rates: str, device: str, tmp_path: Path) -> None:
    check(model_of(*GROUPS[group], rates), device, tmp_path)


def convolutions(draw: random.Random) -> Iterator[tuple[Shape, Shape, str]]:
    """The shapes of an image and its weights, and the call with {} for both."""
    while True:
        name, axes = draw.choice(["conv", "conv_transpose"]), draw.randint(1, 2)
        groups, inputs, outputs = (draw.randint(1, 3) for _ in range(3))
        lengths, taps, stride, dilation = ([draw.randint(1, most) for _ in range(axes)] for most in (6, 3, 3, 2))
        options = {"stride": stride, "dilation": dilation, "padding": [draw.randint(0, 2) for _ in range(axes)]}
        channels = (groups * outputs, inputs) if name == "conv" else (groups * inputs, outputs)
        if name == "conv_transpose":
            options["output_padding"] = [draw.randrange(max(pair)) for pair in zip(stride, dilation, strict=True)]
        words = [f"{key}={n[0] if len(set(n)) == 1 else n}" for key, n in options.items()]
        image, weights = (groups * inputs, *lengths), (*channels, *taps)
        call = f"{name}({{}}, {{}}, {', '.join(words)}, groups={groups})"
        try:
            result = eval(call.format("v", "w"), FUNCTIONS | {"v": torch.ones(image), "w": torch.ones(weights)})
        except RuntimeError:  # Nothing is left of the image.
            continue
        if result.numel():
            yield image, weights, call


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("rates", RATES)
def test_convolutions(rates: str, seed: int, device: str, tmp_path: Path) -> None:
    shapes: dict[str, Shape] = {}
    forms: list[Form] = []
    for i, (image, weights, call) in zip(range(5), convolutions(random.Random(f"{rates} {seed}")), strict=False):
        shapes |= {f"v{i}": image, f"w{i}": weights}
        forms.append(call.format(f"v{i}", f"w{i}"))
    check(model_of(shapes, forms, rates), device, tmp_path)


def test_split_and_a_next_value_that_broadcasts(device: str, tmp_path: Path) -> None:
    source = """cell C {
      input x: [4, 6]
      state S: [2, 3, 6]
      state R: [4, 2]
      top, bottom = split(x, 2, axis = 0)
      a, b, c = split(x, [1, 3, 2])
      first_row, rest = split(x, [1, 3], axis = -2)
      S' = tanh(rest + S[0])
      R' = a * mean(R)
      output y = top * bottom[::1] + first_row
      output z = concat(c, b, R')
    }"""

    def step(v: Values) -> Values:
        x, r = v["x"], (v["x"][:, :1] * v["R"].mean(-1, keepdim=True)).expand(4, 2)
        s = (x[1:] + v["S"][0]).tanh().expand(2, 3, 6)
        return {"S": s, "R": r, "y": x[:2] * x[2:] + x[:1], "z": torch.cat([x[:, 4:], x[:, 1:4], r], 1)}

    inputs = {"x": (4, 6)}
    check(Model(source, stepwise(step, inputs), inputs, states={"S": (2, 3, 6), "R": (4, 2)}), device, tmp_path)


def test_derived_weights_and_outputs_without_a_time_axis(device: str, tmp_path: Path) -> None:
    source = """cell C {
      input x: [3]
      static s: [2, 3]
      param V: [3, 3]
      param g: [3, 1]
      state h: [3]
      W = g * V * rsqrt(sum(V ** 2))
      h' = tanh(W @ h + transpose(W) @ x + V @ x)
      output weights = W
      output raw = V
      output ends = outer(first(h'), last(s * h'))
    }"""

    def oracle(v: Values) -> Values:
        w, hs = v["g"] * functional.normalize(v["V"]), [v["h"]]
        for x in v["x"]:
            hs.append((w @ hs[-1] + w.T @ x + v["V"] @ x).tanh())
        return {"h": hs[-1], "weights": w, "raw": v["V"], "ends": FUNCTIONS["outer"](hs[1], v["s"] * hs[-1])}

    tensors = {"x": (3,)}, {"s": (2, 3)}, {"V": (3, 3), "g": (3, 1)}, {"h": (3,)}
    check(Model(source, oracle, *tensors, slow=("weights", "raw", "ends")), device, tmp_path)


def test_a_cell_feeds_on_its_own_ints(device: str, tmp_path: Path) -> None:
    source = """cell C {
      input noise: [5]
      input given: int
      static speaker: int
      param E: [5, 5]
      state token: int
      state before: int
      output logits = E[token] + 0.5 * E[before] * one_hot(speaker, 5)
      token' = argmax(logits + noise)
      before' = given
      output sample = token'
      output echo = before
      output final = last(token')
      output same = speaker
    }"""

    def step(v: Values) -> Values:
        logits = v["E"][v["token"]] + 0.5 * v["E"][v["before"]] * functional.one_hot(v["speaker"], 5)
        token = (logits + v["noise"]).argmax()
        ints = dict.fromkeys(["token", "sample", "final"], token)
        return ints | {"logits": logits, "before": v["given"], "echo": v["before"], "same": v["speaker"]}

    inputs: Shapes = {"noise": (5,), "given": Int(5)}
    tensors = inputs, {"speaker": Int(5)}, {"E": (5, 5)}, {"token": Int(5), "before": Int(5)}
    check(Model(source, stepwise(step, inputs, ("final", "same")), *tensors, ("final", "same")), device, tmp_path)


def outputs_of(source: str, device: str, folder: Path, *options: str, **inputs: Any) -> Mapping[str, np.ndarray]:
    arrays = {name: np.array(x) for name, x in inputs.items()}
    return run(folder, source, "--device", device, *options, inputs=arrays)


def test_argmax_takes_the_first_largest_and_nan_before_all(device: str, tmp_path: Path) -> None:
    nan, inf = np.nan, np.inf
    rows = [
        [1, 3, 3, 2],
        [0, 0, 0, 0],
        [inf, nan, 5, nan],
        [-inf] * 4,
        [1, inf, inf, 0],
        [-1, -0.0, 0, -2],
        [0, 0, 0, nan],
    ]
    got = outputs_of("cell C { input x: [4]; output y = argmax(x) }", device, tmp_path, x=[rows])
    assert got["y"].tolist() == [[1, 0, 1, 0, 1, 1, 3]]


def test_an_int_state_starts_from_its_number(device: str, tmp_path: Path) -> None:
    source = "cell C { input t: int; state a: int = 3; state b: int; a' = t; b' = a; output y = b }"
    got = outputs_of(source, device, tmp_path, t=[[7], [2**24 - 1], [9], [1]])
    assert (got["y"].tolist(), got["a"].tolist(), got["b"].tolist()) == ([[0], [3], [7], [2**24 - 1]], [1], [9])


def test_what_is_not_chosen_does_not_spread(device: str, tmp_path: Path) -> None:
    source = """cell C {
      input x: [2, 2]
      input t: int
      output row = x[t]
      output joined = concat(x, pad(x[:, :1], 1, 1))
      output sums = cumsum(x, axis = 0)
    }"""
    nan, inf = np.nan, np.inf
    got = outputs_of(source, device, tmp_path, x=[[[[1, 2], [nan, inf]]]], t=[[0]])
    np.testing.assert_array_equal(got["row"][0, 0], [1, 2])
    np.testing.assert_array_equal(got["joined"][0, 0], [[1, 2, 0, 1, 0], [nan, inf, 0, nan, 0]])
    np.testing.assert_array_equal(got["sums"][0, 0], [[1, 2], [nan, inf]])


@pytest.mark.parametrize(
    ("options", "expected"),
    [((), [0.5, 7, 2]), (("-D", "dt=0.25", "-D", "l.1.gain=-1"), [0.25, -0.5, 2]), (("-D", "dt=3"), [3, 42, 2])],
)
def test_consts(options: tuple[str, ...], expected: list[float], device: str, tmp_path: Path) -> None:
    source = """cell Gain(N = 1, M = 1) { const gain = N + M; input x: [1]; output y = gain * x }
    cell C {
      input x: [1]
      const dt = 0.5
      const twice = 2 * dt
      const = 2
      layer l = stack(2) Gain(M = 6)
      output y = concat(dt * x, l(twice * x) / 7, const)
    }"""
    np.testing.assert_allclose(outputs_of(source, device, tmp_path, *options, x=[[[1.0]]])["y"][0, 0], expected)
