"""The element-wise functions with jumps, two operands or a promise for small values agree with PyTorch's."""

import itertools
import re
import subprocess

import numpy as np
import pytest
import torch

from command_line import command
from devtool.shell import GPUSIM, RNNC

WIDTH = 64
FORMS = {
    "floor(a)": lambda a, _: a.floor(),
    "round(a)": lambda a, _: a.round(),
    "log1p(a)": lambda a, _: a.log1p(),
    "expm1(a)": lambda a, _: a.expm1(),
    "a ** b": torch.pow,
    "atan2(a, b)": torch.atan2,
    **{f"a ** {p}": lambda a, _, p=p: a**p for p in (-2, -1, -0.5, 0, 0.5, 1, 1.5, 2, 3, 4, 5)},
}
EDGES = [0, 1e-30, 0.5, 1, 1.5, 2, 2.5, 3, 2**23 - 0.5, 2**23 + 1, 2**24 - 1, 2**24, 3e38, np.inf]

on_every_device = pytest.mark.parametrize("device", ["reference", "cpu", "cuda"])


def cell(forms, width=WIDTH):
    outputs = "".join(f"  output y{n} = {form}\n" for n, form in enumerate(forms))
    return f"cell Forms {{\n  input a: [{width}]\n  input b: [{width}]\n{outputs}}}"


def run(folder, device, source, inputs, output_grads=None):
    (folder / "m.rnn").write_text(source)
    np.savez(folder / "i.npz", **inputs)
    line = [RNNC, "run", "m.rnn", "--device", device, "-i", "i.npz", "-o", "o.npz"]
    if output_grads:
        np.savez(folder / "g.npz", **output_grads)
        line += ["--output-grads", "g.npz"]
    done = subprocess.run([GPUSIM, *line] if device == "cuda" else line, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return {name: value.ravel() for name, value in np.load(folder / "o.npz").items()}


def results_of(forms, pairs, folder, device):
    """Yields each form, its operands, and its results here and in PyTorch's f64."""
    a, b = np.resize(np.array(pairs, "f4"), (len(pairs) + -len(pairs) % WIDTH, 2)).T
    got = run(folder, device, cell(forms), {"a": a.reshape(-1, 1, WIDTH), "b": b.reshape(-1, 1, WIDTH)})
    for n, form in enumerate(forms):
        yield form, a, b, got[f"y{n}"], FORMS[form](torch.tensor(a).double(), torch.tensor(b).double())


def ordinary_pairs(count):
    rng = np.random.default_rng(0)
    signs = rng.choice([-1, 1], (3, count))
    wide = signs * 2 ** rng.uniform(-125, 127, (3, count))
    near_one = 1 + signs[0] * 2 ** rng.uniform(-23, -1, count)
    groups = [
        *(rng.uniform(-bound, bound, (2, count)) for bound in (1, 4, 100)),
        wide[:2],
        (rng.uniform(-9, 9, count), rng.integers(-30, 30, count)),
        # These powers cover all of f32, where the logarithm's error is magnified most.
        *((base, rng.uniform(-88, 89, count) / np.log(base)) for base in (near_one, abs(wide[2]))),
    ]
    return np.concatenate(groups, 1).T


@on_every_device
def test_values_are_within_4_ulp_and_keep_the_signs_of_zeros(device, tmp_path):
    edges = [*EDGES, *(-float(edge) for edge in EDGES), np.nan]
    pairs = [*itertools.product(edges, edges), *ordinary_pairs(300 if device == "cuda" else 8000)]
    for form, a, b, got, exact in results_of(FORMS, pairs, tmp_path, device):
        nearest = exact.float().numpy()
        with np.errstate(all="ignore"):
            ulp = 0 if form.startswith(("floor", "round")) else np.spacing(abs(nearest)).astype("f8")
            right = (abs(got - exact.numpy()) <= 4 * ulp) | (got == nearest)
        # A CPU flushes what is below the least normal float.
        right |= (got == 0) & (abs(nearest) < np.finfo("f4").tiny)
        right = np.where(np.isnan(nearest), np.isnan(got), right & (np.signbit(got) == np.signbit(nearest)))
        assert right.all(), (form, np.stack([a, b, got, nearest], 1)[~right][:5])


def test_a_power_that_a_float_can_hold_is_exact_on_a_cpu(tmp_path):
    pairs = [(base, n) for base in range(-99, 100) for n in range(25) if abs(base**n) <= 2**24]
    pairs += [(2, n) for n in range(-126, 128)] + [(root**2, 0.5) for root in range(4096)]
    for _, _, _, got, exact in results_of(["a ** b"], pairs, tmp_path, "cpu"):
        np.testing.assert_array_equal(got, exact.float())


@on_every_device
def test_gradients_are_those_of_pytorch_also_at_the_edges(device, tmp_path):
    operands = [-3, -2, -1, -0.5, 0, 0.25, 1, 1.5, 2, 7]
    pairs = torch.tensor(list(itertools.product(operands, operands)))
    # Each form has a range of its own, so that one's NaN does not hide another's gradient.
    shape = len(FORMS), len(pairs)
    ranges = [f"[{n * len(pairs)}:{(n + 1) * len(pairs)}]" for n in range(len(FORMS))]
    parts = [re.sub(r"\b[ab]\b", rf"\g<0>{own}", form) for form, own in zip(FORMS, ranges, strict=True)]
    a, b = np.tile(pairs.numpy().T, len(FORMS))[:, None, None]
    source = cell([f"concat({', '.join(parts)})"], a.size)
    got = run(tmp_path, device, source, {"a": a, "b": b}, {"y0": np.full_like(a, 1.5)})
    for n, (form, meant) in enumerate(FORMS.items()):
        leaves = [column.double().requires_grad_() for column in pairs.T]
        expected = torch.autograd.grad(1.5 * meant(*leaves).sum(), leaves, materialize_grads=True)
        for name, gradient in zip("ab", expected, strict=True):
            np.testing.assert_allclose(
                got[f"grad.{name}"].reshape(shape)[n], gradient, 2e-6, err_msg=f"{form} by {name}"
            )


@on_every_device
def test_atan2_has_no_slope_at_infinity(device, tmp_path):
    inputs = {"a": np.array([[[np.inf, 1, -np.inf]]], "f4"), "b": np.array([[[1, -np.inf, np.inf]]], "f4")}
    got = run(tmp_path, device, cell(["atan2(a, b)"], 3), inputs, {"y0": np.ones((1, 1, 3), "f4")})
    assert [*got["grad.a"], *got["grad.b"]] == [0] * 6


@pytest.mark.parametrize("target", ["x86_64-linux-gnu", "thumbv7em-none-eabihf", "thumbv6m-none-eabi"])
def test_an_object_needs_no_libm(target, tmp_path):
    """rnnc refuses to write one that would."""
    (tmp_path / "m.rnn").write_text(cell(FORMS, 5))
    command("m.rnn", "-o", "m.o", "--target", target, cwd=tmp_path)
    assert (tmp_path / "m.o").stat().st_size > 0
