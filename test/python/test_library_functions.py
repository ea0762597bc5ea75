"""The element-wise functions that are written in the language agree with PyTorch's, also at kinks and at infinity."""

import itertools
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional

from test_functions import cell, run

Function = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


def unary(function: Callable[..., torch.Tensor], *rest: object) -> Function:
    return lambda a, _: function(a, *rest)


def gated(function: Callable[[torch.Tensor], torch.Tensor]) -> Function:
    """With its limits at infinity, where PyTorch multiplies that by 0."""
    return lambda a, _: torch.where(a > 50, a, function(a.clamp(-500, 50)))


OF_TORCH = "ceil trunc isinf isfinite tan asin acos atan sinh cosh asinh acosh atanh log2 log10 exp2"
FORMS: dict[str, Function] = {
    **{f"{name}(a)": unary(getattr(torch, name)) for name in OF_TORCH.split()},
    **{f"{name}(a)": unary(getattr(functional, name)) for name in ("elu", "selu", "relu6", "hardsigmoid", "hardtanh")},
    **{f"{name}(a, b)": getattr(torch, name) for name in ("fmod", "remainder", "logaddexp", "hypot")},
    "sign(a)": lambda a, _: torch.where(a.isnan(), a.detach(), a.sign()),
    "leaky_relu(a)": unary(functional.leaky_relu),
    "elu(a, 0.5)": unary(functional.elu, 0.5),
    "celu(a, alpha = 2)": unary(functional.celu, 2),
    "hardtanh(a, max_val = 3)": unary(functional.hardtanh, -1, 3),
    "softsign(a)": lambda a, _: functional.softsign(a.clamp(-1e30, 1e30)),
    "hardswish(a)": gated(functional.hardswish),
    "mish(a)": gated(functional.mish),
    "gelu_tanh(a)": gated(lambda a: functional.gelu(a, approximate="tanh")),
}
SIZES = [0, 1e-12, 1e-4, 0.1, 0.5, 0.999, 1, 1.5, 2, 3, 6, 7.25, 30]

on_every_device = pytest.mark.parametrize("device", ["reference", "cpu", "cuda"])


def signed(sizes: list[float]) -> list[float]:
    return [*sizes, *(-float(size) for size in sizes)]


@on_every_device
def test_values(device: str, tmp_path: Path) -> None:
    firsts = [*signed([*SIZES, 89.2, 2**13, 1e10, 3e38, np.inf]), np.nan]
    a, b = np.array(list(itertools.product(firsts, [*signed([0, 0.1, 3, 1e20, np.inf]), np.nan])), "f4").T
    got = run(tmp_path, device, cell(FORMS, 1), {"a": a[:, None, None], "b": b[:, None, None]})
    for n, (form, meant) in enumerate(FORMS.items()):
        exact = meant(torch.tensor(a).double(), torch.tensor(b).double()).float().numpy()
        promised = np.ones(len(a), bool)
        if form.startswith(("fmod", "remainder")):
            promised = ~(abs(a) > 1e13 * abs(b.astype("f8")))
        if form.startswith("hypot"):
            promised = ~(np.isnan(a) | np.isnan(b))
        # These are differences that can cancel, and activations are only promised to 4e-7.
        slack = 4e-7 if form.startswith(("hard", "gelu", "mish", "logaddexp", "remainder")) else 0
        np.testing.assert_allclose(got[f"y{n}"][promised], exact[promised], 1e-6, slack, err_msg=form)
    assert set(got[f"y{list(FORMS).index('log2(a)')}"][a == 2**13]) == {13}


@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_gradients(device: str, tmp_path: Path) -> None:
    pairs = torch.tensor(list(itertools.product(signed([*SIZES, np.inf]), [-2, 0.7])))
    # Each form has a column of its own, so that one's NaN does not hide another's gradient.
    parts = [form.replace("(a", f"(a[{n}]").replace(", b", f", b[{n}]") for n, form in enumerate(FORMS)]
    a, b = np.repeat(pairs.numpy().T[:, :, None, None], len(FORMS), -1)
    got = run(
        tmp_path, device, cell([f"concat({', '.join(parts)})"], len(FORMS)), {"a": a, "b": b}, {"y0": np.ones_like(a)}
    )
    for n, (form, meant) in enumerate(FORMS.items()):
        leaves = [column.double().requires_grad_() for column in pairs.T]
        result = meant(*leaves)
        total = result.sum() if result.requires_grad else leaves[0].nan_to_num(0, 0, 0).sum() * 0
        for name, expected in zip("ab", torch.autograd.grad(total, leaves, materialize_grads=True), strict=True):
            # Outside the domain there is no slope, and at infinity only a finite one is promised.
            promised = ~result.isnan() & (leaves[0].isfinite() | expected.isfinite())
            ours = got[f"grad.{name}"].reshape(len(pairs), -1)[:, n]
            np.testing.assert_allclose(ours[promised], expected[promised], 1e-5, 1e-6, err_msg=f"{form} by {name}")


def test_a_name_of_the_cell_hides_a_function_and_a_function_has_defaults(tmp_path: Path) -> None:
    source = """fn elu(v, gain = 2, shift = -1 / 4) = gain * v + shift
    cell C { input a: [1]; sign = 3
      output y = concat(elu(a), elu(a, shift = sign), elu(shift = 0, v = a), selu(a)) }"""
    got = run(tmp_path, "reference", source, {"a": np.full((1, 1, 1), -1, "f4")})
    np.testing.assert_allclose(got["y"], [-2.25, 1, -2, functional.selu(torch.tensor(-1.0))], 1e-6)
