"""Flips, paddings, gathers, pools, einsum and Fourier transforms, against PyTorch and NumPy."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
from torch.nn import functional

import against_reference
import rnnc
from command_line import command
from test_axes import FUNCTIONS, Form, model_of
from torch_oracle import Int, Shapes, check


def along(function: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    return lambda v, axis=-1: function(v, axis, keepdim=True)


def take(v: torch.Tensor, index: Any, axis: int = -1) -> torch.Tensor:
    return torch.atleast_1d(v[(slice(None),) * (axis % v.ndim) + (torch.as_tensor(index).long(),)])


def pad(
    v: torch.Tensor, before: int, after: int, axis: int = -1, mode: Any = "constant", value: Any = 0
) -> torch.Tensor:
    if mode == "constant":
        ends = [torch.ones_like(take(v, [0] * count, axis)) * value for count in (before, after)]
        return torch.cat([ends[0], v, ends[1]], axis)
    mode = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
    return take(v, np.pad(np.arange(v.shape[axis]), (before, after), mode), axis)


THEIRS = FUNCTIONS | {
    "torch": torch,
    "F": functional,
    "take": take,
    "pad": pad,
    "floor": torch.floor,
    "flip": lambda v, axis=-1: v.flip(axis),
    "roll": lambda v, shift, axis=-1: v.roll(shift, axis),
    "tile": lambda v, *counts: v.tile(counts),
    "broadcast_to": lambda v, *shape: v.broadcast_to(shape),
    "arange": torch.arange,
    "cumprod": lambda v, axis=-1: v.cumprod(axis),
    "take_along_axis": lambda v, index, axis=-1: v.take_along_dim(index.long() % v.shape[axis], axis),
    "one_hot": lambda index, n: functional.one_hot(index.long(), n).double(),
    **{name: along(getattr(torch, name)) for name in ("amin", "prod", "logsumexp", "argmax", "argmin")},
}

GROUPS: dict[str, tuple[Shapes, list[Form]]] = {
    "rearranging": (
        {"a": (3, 4, 5), "v": (7,), "one": (1,)},
        [
            ("a[::-1, 2:0:-1, ::-2]", "a.flip(0)[:, [2, 1]][..., [4, 2, 0]]"), ("v[99:-99:-3]", "v[[6, 3, 0]]"),
            "flip(a, axis=[0, 2])", "roll(a, -5, axis=1)", "roll(v, 7) + arange(7)", "tile(a[0], 2, 1, 2)",
            "broadcast_to(a[:, :1, 0], 2, 3, 2)", "pad(a, 2, 1, axis=1, value=one)", "pad(v, 0, 2, value=-1.5)",
            'pad(a, 2, 3, mode="reflect")', 'pad(a[:, :3, 0], 5, 7, mode="reflect")', 'pad(one, 1, 2, mode="reflect")',
            'pad(a, 1, 2, axis=1, mode="replicate")', 'pad(v, 9, 3, mode="circular")', "take(a, [2, 0, 0, -1], axis=1)",
        ],
    ),
    "folding": (
        {"a": (3, 4, 5), "b": (2, 7)},
        [
            "sum(a, axis=[0, 2])", "mean(a, axis=[2, 1])", "amax(a, axis=[0, -1])", "amin(a, axis=1)", "prod(b)",
            "logsumexp(a, axis=[0, 1])", "cumprod(a, axis=1)", "cumprod(b)", "argmin(a, axis=1)",
            ("prod(a, axis=[0, 1])", "a.prod(0, True).prod(1, True)"), "one_hot(argmax(a, axis=-1)[..., 0], 5) * a",
            ("layer_norm(a, axis=[1, 2])", "F.layer_norm(a, [4, 5])"),
            ("softmax(a, axis=[0, 1])", "a.flatten(0, 1).softmax(0).view(3, 4, 5)"),
        ],
    ),
    "gathering": (
        {"table": (6, 19), "i": (2, 3), "a": (2, 6, 3), "j": (1,), "t": Int(3)},
        [
            "take(table, floor(6 * i), axis=0)", "take(table, floor(6 * j), axis=0)", "take(table, floor(19 * i))",
            "take(a, floor(6 * i[0]), axis=1)", "take(a, t)", "take(tanh(table), floor(6 * i), axis=0)",
            "take_along_axis(a, floor(6 * i)[:, None], axis=1)", "take_along_axis(a[:1], floor(3 * i)[:, None])",
            f"take(reshape(table, -1), {[n * n % 113 for n in range(70)]})",
        ],
    ),
    "windows": (
        {"a": (2, 5, 7), "W": (3, 2, 2, 3), "b": (2, 2, 3, 4), "K": (2, 2, 2, 2, 3)},
        [
            ("max_pool(a, 2)", "F.max_pool2d(a, 2)"), ("max_pool(a, [5, 7])", "F.max_pool2d(a, (5, 7))"),
            ("max_pool(a, [3], stride=2, padding=1, dilation=2, ceil_mode=1)", "F.max_pool1d(a, 3, 2, 1, 2, True)"),
            # The right half is all zeros, which tie.
            ("max_pool(concat(b[0], b[1] - stop_grad(b[1]) * 1), 3, stride=1, padding=1)",
             "F.max_pool2d(torch.cat([b[0], b[1] - b[1].detach()], -1), 3, 1, 1)"),
            ("avg_pool(a, [3, 5]) + max_pool(a, [4, 6])", "F.avg_pool2d(a, (3, 5)) + F.max_pool2d(a, (4, 6))"),
            ("avg_pool(a, 2, padding=1, ceil_mode=1)", "F.avg_pool2d(a, 2, padding=1, ceil_mode=True)"),
            ("avg_pool(a, [3, 2], stride=2, ceil_mode=1)", "F.avg_pool2d(a, (3, 2), 2, ceil_mode=True)"),
            ("avg_pool(b, 3, stride=1, padding=1, count_include_pad=0)[0, 0]",
             "F.avg_pool3d(F.pad(b, [1] * 6), 3, 1)[0, 0] / F.avg_pool3d(F.pad(b * 0 + 1, [1] * 6), 3, 1)[0, 0]"),
            ("conv(a, W, padding=[[2, 0], 1])", "F.conv2d(F.pad(a, (1, 1, 2, 0)), W)"),
            ("conv(b, W)", "F.conv2d(b, W)"), ("conv(b, K, padding=[0, 1, 1])", "F.conv3d(b, K, padding=(0, 1, 1))"),
            ("conv_transpose(a, K[0], stride=2, padding=[0, [1, 2]])",
             "F.conv_transpose2d(a, K[0], stride=2)[..., 1:-2]"),
        ],
    ),
    "einsum": (
        {"W": (5, 4), "q": (3, 4), "S": (3, 5, 4), "m": (4, 3, 4)},
        [
            'einsum("hk,hvk->hv", q, S)', 'einsum("vk, ...k -> ...v", W, m)', 'einsum("ba,ca", W, q)',
            'einsum("ihi->hi", m)', 'einsum("hvk->kh", S)', 'einsum("hk,vj,jhk->v", q, W, m)',
            'einsum("hk,hv->kvh", q[:1], S[..., 0])', 'einsum("...k,...k->...", S, q[:, None])',
            ('einsum("hk,hk,->", q, q, 2)', "2 * (q * q).sum()[None]"),
        ],
    ),
    "transforms": (
        {"a": (2, 40), "b": (6, 3), "c": (67,)},
        [
            ("irfft(a, flip(a), n=45)", "torch.fft.irfft(a + 1j * a.flip(-1), 45)"),
            ("irfft(b, b[::-1], axis=0)", "torch.fft.irfft(b + 1j * b.flip(0), dim=0)"),
            ("irfft(c[:34], c[33:], n=67)", "torch.fft.irfft(c[:34] + 1j * c[33:], 67)"),
        ],
    ),
}  # fmt: skip


@pytest.mark.parametrize(("device", "rates"), [("reference", "slow"), ("cpu", "recurrent")])
@pytest.mark.parametrize("group", GROUPS)
def test_values_and_gradients(group: str, device: str, rates: str, tmp_path: Path) -> None:
    check(model_of(*GROUPS[group], rates, THEIRS), device, tmp_path)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_gathers_pools_and_transforms_in_layers_and_on_a_gpu(device: str, tmp_path: Path) -> None:
    source = """cell Pick {
      input x: [6]
      state h: [6]
      h' = tanh(take(h, floor(5.9 * x)) + max_pool(x, 2, stride = 1, padding = [[1, 0]]))
      output y = h'
    }
    cell C {
      input x: [2, 6]
      layer side = each(2) Pick
      layer inner = along(2) Pick
      re, im = rfft(side(x))
      output y = irfft(im, re) + inner(x)
    }"""
    against_reference.check(tmp_path, source, [3, 1], device=device)


def outputs_of(body: str, device: str, **inputs: np.ndarray) -> list[np.ndarray]:
    declarations = "".join(f"input {name}: {list(x.shape)}; " for name, x in inputs.items())
    model = rnnc.compile(f"cell C {{ {declarations}{body} }}", device=device)
    outputs, _ = model(**{name: x.astype("f4")[None, None] for name, x in inputs.items()})
    return [y[0, 0] for y in outputs]


@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_an_index_that_names_nothing_gives_nan(device: str) -> None:
    index = np.array([0, 2, -3, -1, 3, -4, 0.5, 1e30, -1e30, np.inf, np.nan])
    table = np.array([[1, 2, 3], [4, np.inf, 6]])
    body = "output y = take(table, index); output z = one_hot(index, 3)"
    taken, hot = outputs_of(body, device, table=table, index=index)
    np.testing.assert_array_equal(taken, np.hstack([table[:, [0, 2, 0, 2]], np.full((2, 7), np.nan)]))
    np.testing.assert_array_equal(hot, index[:, None] == np.arange(3))


@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_folds_at_infinity(device: str) -> None:
    x = np.array([[-np.inf, -np.inf], [np.inf, 1], [1000, 1000], [np.nan, -5]])
    body = "output y = logsumexp(x); output z = argmin(x, axis = 1); output w = max_pool(x, 2, padding = [[1, 3]])"
    total, place, pooled = outputs_of(body, device, x=x)
    np.testing.assert_allclose(total[:, 0], [-np.inf, np.inf, 1000 + np.log(2), np.nan])
    np.testing.assert_array_equal(place[:, 0], [0, 1, 0, 0])
    np.testing.assert_array_equal(pooled, np.hstack([x, np.full((4, 1), -np.inf)]))


@pytest.mark.parametrize(("points", "given"), [(1, 1), (2, 5), (61, 61), (512, 400), (2310, 2310), (4099, 4099)])
def test_transforms_are_accurate_to_rounding(points: int, given: int) -> None:
    a, b = np.random.default_rng(0).normal(size=(2, given)).astype("f4")
    body = f"""output r0, i0 = rfft(a, n = {points}); output r1, i1 = fft(a, b, n = {points})
      output r2, i2 = ifft(a, 0, n = {points}); output y = irfft(a, b, n = {points})"""
    r0, i0, r1, i1, r2, i2, y = outputs_of(body, "cpu", a=a, b=b)
    z = a.astype("f8") + 1j * b
    pairs = [(r0 + 1j * i0, np.fft.rfft(z.real, points)), (r1 + 1j * i1, np.fft.fft(z, points))]
    pairs += [(r2 + 1j * i2, np.fft.ifft(z.real, points)), (y, np.fft.irfft(z, points))]
    for got, exact in pairs:
        assert np.linalg.norm(got - exact) <= 5e-7 * np.linalg.norm(exact)


def test_an_object_holds_no_square_table(tmp_path: Path) -> None:
    (tmp_path / "m.rnn").write_text("cell C { input x: [1021]; output re, im = rfft(x) }")
    command("m.rnn", "-o", "m.o", "--cpu", "native", cwd=tmp_path)
    assert (tmp_path / "m.o").stat().st_size < 1021 * 1021 / 2


@pytest.mark.parametrize("modifier", ["each", "along"])
@pytest.mark.parametrize("group", GROUPS)
def test_each_part_of_a_layer_gets_what_it_would_alone(group: str, modifier: str) -> None:
    """Every other operand is a param, which the parts share."""
    shapes, forms = GROUPS[group]
    floats = {name: shape for name, shape in shapes.items() if not isinstance(shape, Int)}
    random = np.random.default_rng(0)
    for first in (0, 1):
        own = dict(list(floats.items())[first::2])
        inputs = {name: random.uniform(-1, 1, (2, 1, *shape)).astype("f4") for name, shape in own.items()}
        weights = {name: random.uniform(-1, 1, shape).astype("f4") for name, shape in floats.items() if name not in own}
        lines = [f"{'input' if name in own else 'param'} {name}: {list(shape)}" for name, shape in floats.items()]
        results = [f"reshape({form if isinstance(form, str) else form[0]}, -1)" for form in forms]
        lines += [f"t = argmax(reshape({next(iter(own))}, -1)[:1])", f"output y = concat({', '.join(results)})"]
        inner = f"cell Inner {{ {'; '.join(lines)} }}"
        declarations = "".join(f"input {name}: {[2, *shape]}; " for name, shape in own.items())
        outer = f"cell Outer {{ {declarations}layer l = {modifier}(2) Inner; output y = l({', '.join(own)}) }}"
        alone, _ = rnnc.compile(inner, weights, device="reference")(**inputs)
        model = rnnc.compile(inner + outer, {f"l.{name}": w for name, w in weights.items()}, device="reference")
        together, _ = model(**{name: x.swapaxes(0, 1)[None] for name, x in inputs.items()})
        np.testing.assert_allclose(together[0, 0], alone[:, 0], 1e-6, 1e-6)
