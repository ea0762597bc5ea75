"""To follow a hint gives the function that was meant, and never another that happens to compile."""

import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import rnnc
from devtool.shell import ROOT

ALIASES = {
    "reduce_min": torch.amin, "reduce_max": torch.amax, "reduce_mean": torch.mean, "reduce_sum": torch.sum,
    "clip_by_value": torch.clip, "stop_gradient": torch.detach, "fabs": torch.abs, "ln": torch.log, "power": torch.pow,
    "expit": torch.sigmoid, "logistic": torch.sigmoid, "\u03c3": torch.sigmoid, "exponential": torch.exp,
    "swish": F.silu, "hard_silu": F.hardswish, "glu": lambda a, b: F.glu(torch.cat([a, b])),
    "prelu": lambda v, slope: F.prelu(v, torch.tensor([slope], dtype=v.dtype)),
    "softmin": lambda v: F.softmin(v, 0), "normalize": lambda v: F.normalize(v, dim=0),
    **dict.fromkeys(["cat", "concatenate", "hstack"], lambda a, b: torch.cat([a, b])),
}  # fmt: skip
VALUES = torch.tensor([-30, -2.5, -0.7, -1e-6, 0, 1e-9, 1e-4, 0.3, 0.9, 1.2, 4, 50])
NUMBERS = {"slope": 0.2, "w": 0.3, "lo": -1.0, "hi": 2.0, "p": 2.5}


def cell(call, above=""):
    return f"{above}\ncell C {{ input a: [{len(VALUES)}]; input b: [{len(VALUES)}]; output y = {call} }}"


def hint_for(source):
    """None if the source compiles."""
    try:
        rnnc.compile(source, device="reference")
    except rnnc.Error as error:
        return str(error).partition("hint: ")[2]
    return None


def plain(name):
    return name.replace("_", "").lower()


def formula_names():
    table = (ROOT / "frontend/foreign_functions.cpp").read_text().partition("kAdvice")[0]
    spelt = {plain(name): name for name in [*dir(torch), *dir(F), *ALIASES] if name == name.strip("_")}
    return [spelt[name] for names in re.findall(r'^    \{"([^"]+)"', table, re.M) for name in names.split()]


@pytest.mark.parametrize("name", formula_names())
def test_a_formula_is_the_function_of_that_name(name):
    definition, parameters = re.match(rf"define '(fn {name}\((.*?)\) = .*?)'", hint_for(cell(f"{name}(a)"))).groups()
    a, b = VALUES.abs() + 0.1 if name.startswith("pow") else VALUES.clone(), VALUES.flip(0) + 0.25
    others = [NUMBERS.get(parameter, "b") for parameter in parameters.split(", ")[1:]]
    call = f"{name}({', '.join(map(str, ['a', *others]))})"
    got, _ = rnnc.compile(cell(call, definition), device="cpu")(a[None, None], b[None, None])
    meant = ALIASES.get(name) or getattr(torch, name, None) or getattr(F, name)
    expected = meant(a.double(), *[b.double() if other == "b" else other for other in others])
    np.testing.assert_allclose(got.flatten(), expected.double().flatten(), rtol=1e-5, atol=3e-7)


@pytest.mark.parametrize(
    ("name", "a", "b", "meant"),
    [
        ("bmm", (2, 3, 4), (2, 4, 5), torch.bmm),
        ("mm", (3, 4), (4, 5), torch.mm),
        ("conv1d", (2, 7), (3, 2, 4), F.conv1d),
        ("conv2d", (2, 5, 6), (3, 2, 2, 3), F.conv2d),
        ("conv_transpose1d", (2, 7), (2, 3, 4), F.conv_transpose1d),
        ("conv_transpose2d", (2, 5, 6), (2, 3, 2, 3), F.conv_transpose2d),
        ("conv3d", (2, 3, 5, 6), (3, 2, 2, 2, 3), F.conv3d),
        ("max_pool2d", (2, 5, 6), (1,), lambda v, _: F.max_pool2d(v, 2)),
        ("avg_pool1d", (2, 5), (1,), lambda v, _: F.avg_pool1d(v, 2)),
        ("permute", (2, 3, 4), (1,), lambda v, _: v.permute(0, 2, 1)),
        ("swapaxes", (2, 3, 4), (1,), lambda v, _: v.swapaxes(-1, -2)),
        ("squeeze", (2, 1, 4), (1,), lambda v, _: v.squeeze(1)),
        ("unsqueeze", (2, 3), (1,), lambda v, _: v.unsqueeze(1)),
        ("view", (6,), (1,), lambda v, _: v.view(2, -1)),
    ],
)
def test_the_form_that_is_advised_is_the_function_of_that_name(name, a, b, meant):
    form = re.search("'(.*?)'", hint_for(cell(f"{name}(a)")))[1]
    source = f"cell C(H = 2) {{ input a: {list(a)}; input b: {list(b)}; v = a; W = b; output y = {form} }}"
    torch.manual_seed(0)
    a, b = torch.randn(a), torch.randn(b)
    got, _ = rnnc.compile(source, device="reference")(a[None, None], b[None, None])
    torch.testing.assert_close(got[0, 0], meant(a, b))


def test_no_function_or_layer_of_pytorch_or_numpy_is_taken_for_a_misspelling():
    names = {
        name for module in (torch, F, torch.special, torch.linalg, torch.nn, np, np.linalg) for name in dir(module)
    }
    names |= {"hard_tanh", "sparsemax", "squareplus", "sparse_plus", "hsigmoid", "dsigmoid", "softmax1", "sqrtm"}
    sources = [(name, cell(f"{name}(a)")) for name in names if name[0] != "_"]
    layers = [*dir(torch.nn), "Sru", "Qrnn", "BiLSTM", "sLSTM", "mLSTM", "Cnn", "minGRU"]
    sources += [(name.removesuffix("Cell"), f"cell C {{ layer l = {name}(2, 2) }}") for name in layers]
    offers = {(name, *re.findall("did you mean '(.*)'", hint_for(source) or "")) for name, source in sources}
    assert ("logsigmoid", "log_sigmoid") in offers and ("LSTM", "Lstm") in offers
    assert not [offer for offer in offers if plain(offer[0]) != plain(offer[-1])]


@pytest.mark.parametrize(
    ("known", "typed", "is_offered"),
    [
        *[("weight_ih", typed, True) for typed in ("wieght_ih", "weigt_ih", "Weight_IH", "weightih")],
        *[("weight_ih", typed, False) for typed in ("weight_hh", "weight_hi", "weight_i", "weight_ih2", "weight_ih0")],
        ("gate1", "gate2", False),
        ("encoder", "decoder", False),
        ("bias_f", "bias_i", False),
        ("Whh", "Wih", False),
        ("H", "h", False),
    ],
)
def test_a_sibling_of_a_name_is_not_its_misspelling(known, typed, is_offered):
    hint = hint_for(f"cell C {{ input x: [2]; param {known}: [2]; output y = x + {typed} }}")
    assert (f"'{known}'" in hint) == is_offered


@pytest.mark.parametrize("typed", ["l1.h", "l0.c", "x_mask", "l0.h_n"])
def test_a_sibling_of_a_tensor_is_not_its_misspelling(typed):
    inner = "cell Sum { input x: [1]; state h: [1]; h' = h + x; output y = h' }"
    model = rnnc.compile(inner + "cell C { input x: [1]; layer l0 = Sum; output y = l0(x) }", device="reference")
    x = np.zeros((1, 1, 1), "f4")
    with pytest.raises(rnnc.Error, match="it has 'x'"):
        model(x, **{typed: x[0]})
