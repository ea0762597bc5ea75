"""rnnc.torch.RNN, GRU and LSTM against torch.nn's in f64. RNNC_FULL_SWEEP=1 runs every combination of arguments."""

import copy
import functools
import itertools
import os
import pickle
import random
import re

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence

import rnnc.torch

pytestmark = pytest.mark.filterwarnings(
    "ignore:dropout option adds", "ignore:LSTM with projections", "ignore:`torch.jit"
)

FULL = os.environ.get("RNNC_FULL_SWEEP") == "1"
TOLERANCE = 2e-5
HIDDEN = 5
KINDS = {
    "tanh": ("RNN", {}),
    "relu": ("RNN", {"nonlinearity": "relu"}),
    "gru": ("GRU", {}),
    "lstm": ("LSTM", {}),
    "projected": ("LSTM", {"proj_size": 3}),
}
# The kind, bias and bidirectional decide the program, and each program costs a compilation. These ten have every pair.
CELLS = [
    (kind, bias, bidirectional)
    for (number, kind), bias, bidirectional in itertools.product(enumerate(KINDS), (True, False), (True, False))
    if FULL or (number + bias + bidirectional) % 2 == 0
]
# These cost none.
CALLS = {
    "num_layers": (1, 2, 3),
    "batch_first": (False, True),
    "dropout": (0, 0.4, 1),
    "training": (True, False),
    "form": ("batched", "unbatched", "sorted", "unsorted"),
    "has_state": (False, True),
}


def calls_with_every_pair(seed):
    calls = [dict(zip(CALLS, values, strict=True)) for values in itertools.product(*CALLS.values())]
    random.Random(seed).shuffle(calls)
    seen = set()
    for call in calls:
        pairs = set(itertools.combinations(call.items(), 2))
        # A random mask takes three arguments to appear, so it is paired with the others as one.
        if call["training"] and call["dropout"] == 0.4 and call["num_layers"] > 1:
            pairs |= {("mask", item) for item in call.items()}
        if FULL or pairs - seen:
            seen |= pairs
            yield call


def twins(kind, input_size=None, **arguments):
    """Ours, and torch.nn's in f64 with the same weights. By default every layer has one width, and so one program."""
    name, own = KINDS[kind]
    input_size = input_size or own.get("proj_size", HIDDEN) * (1 + arguments.get("bidirectional", False))
    ours = getattr(rnnc.torch, name)(input_size, HIDDEN, **own, **arguments)
    theirs = getattr(nn, name)(input_size, HIDDEN, **own, **arguments, dtype=torch.float64)
    theirs.load_state_dict(ours.state_dict())
    return ours, theirs


def tensors_in(value):
    if isinstance(value, PackedSequence):
        return [value.data]
    return [value] if isinstance(value, torch.Tensor) else [tensor for part in value for tensor in tensors_in(part)]


def structure(value):
    if isinstance(value, PackedSequence):
        return PackedSequence, value.data.shape, [part if part is None else part.tolist() for part in value[1:]]
    return value.shape if isinstance(value, torch.Tensor) else (type(value), [structure(part) for part in value])


def run(module, seed, form="batched", has_state=False, call=None):
    """The results on seeded input, and by name each of their tensors and every gradient of a loss on them all."""
    generator, dtype = torch.Generator().manual_seed(seed), next(module.parameters()).dtype
    leaves = dict(module.named_parameters())

    def normal(*shape):
        return torch.randn(shape, generator=generator).to(dtype)

    def leaf(name, *shape):
        leaves[name] = normal(*shape).requires_grad_()
        return leaves[name]

    steps, size = torch.randint(1, 8, [2], generator=generator).tolist()
    batch = () if form == "unbatched" else (size,)
    x = leaf("x", *((*batch, steps) if module.batch_first else (steps, *batch)), module.input_size)
    if form.endswith("sorted"):
        lengths = torch.randint(1, steps + 1, batch, generator=generator).tolist()
        lengths = sorted(lengths, reverse=True) if form == "sorted" else lengths
        x = pack_padded_sequence(x, lengths, module.batch_first, enforce_sorted=form == "sorted")
    state, rows = None, module.num_layers * (1 + module.bidirectional)
    if has_state:
        state = leaf("h0", rows, *batch, module.proj_size or HIDDEN)
        state = (state, leaf("c0", rows, *batch, HIDDEN)) if module.mode == "LSTM" else state

    # On the CPU, dropout draws the same masks in f32 and f64.
    torch.manual_seed(seed)
    results = (module if call is None else call)(x, state)
    tensors = tensors_in(results)
    assert {tensor.dtype for tensor in tensors} == {dtype}
    gradients = torch.autograd.grad(tensors, list(leaves.values()), [normal(*tensor.shape) for tensor in tensors])
    return results, dict(zip(("y", "h", "c"), tensors, strict=False)) | dict(zip(leaves, gradients, strict=True))


def assert_agree(ours, theirs, seed=0, call=None, **how):
    (our_results, got), (their_results, expected) = run(ours, seed, call=call, **how), run(theirs, seed, **how)
    assert structure(our_results) == structure(their_results)
    assert got.keys() == expected.keys()
    for name, value in expected.items():
        error = (got[name] - value).norm() / value.norm().clamp(min=1e-3)
        assert error <= TOLERANCE, f"{name} of {ours}, {how}, training={ours.training}, seed {seed}"


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(("kind", "bias", "bidirectional"), CELLS)
def test_outputs_and_gradients_match(kind, bias, bidirectional):
    first = 1000 * CELLS.index((kind, bias, bidirectional))
    for seed, call in enumerate(calls_with_every_pair(first), first):
        training, form, has_state = call.pop("training"), call.pop("form"), call.pop("has_state")
        ours, theirs = twins(kind, bias=bias, bidirectional=bidirectional, **call)
        assert_agree(ours.train(training), theirs.train(training), seed, form=form, has_state=has_state)


def test_the_first_layer_has_its_own_width():
    assert_agree(*twins("projected", input_size=7, num_layers=2, bidirectional=True))


@pytest.mark.parametrize(
    ("name", "positional", "named"),
    [
        ("RNN", (3, 4), {}),
        ("RNN", (3, 4, 2, "relu", False, True, 0.5, True), {}),
        ("RNN", (), {"input_size": 3, "hidden_size": 4, "nonlinearity": "relu", "device": "cpu"}),
        ("GRU", (3, 4, 2, False, True, 0.5, True), {"dtype": torch.bfloat16}),
        ("LSTM", (3, 4, 2, True, True, 0.5, True, 2, "cpu", torch.float16), {}),
        ("LSTM", (3, 4), {"bias": False, "proj_size": 2, "num_layers": 11}),
    ],
)
def test_the_same_arguments_and_seed_make_the_same_module(name, positional, named):
    def make(library):
        torch.manual_seed(1)
        return getattr(library, name)(*positional, **named), torch.rand(1)

    (ours, our_next), (theirs, their_next) = make(rnnc.torch), make(nn)
    assert (repr(ours), our_next) == (repr(theirs), their_next)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    torch.testing.assert_close(list(ours.parameters()), list(theirs.parameters()), rtol=0, atol=0)
    torch.testing.assert_close(ours.all_weights, theirs.all_weights, rtol=0, atol=0)
    public = [key for key in vars(theirs) if not key.startswith("_")]
    assert [getattr(ours, key) for key in public] == [getattr(theirs, key) for key in public]


def test_weights_load_into_a_module_made_without_any():
    theirs = nn.LSTM(HIDDEN, HIDDEN)
    ours = rnnc.torch.LSTM(HIDDEN, HIDDEN, device="meta").to_empty(device="cpu")
    ours.load_state_dict(theirs.state_dict())
    ours.flatten_parameters()
    assert_agree(ours, theirs.double())


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda module: pickle.loads(pickle.dumps(module))])
def test_a_copy_has_its_own_weights(clone):
    ours, theirs = twins("lstm")
    copied = clone(ours)
    ours.reset_parameters()
    assert_agree(copied, theirs)


@pytest.mark.filterwarnings("ignore:`torch.nn.utils.weight_norm` is deprecated")
@pytest.mark.parametrize("weight_norm", [parametrizations.weight_norm, nn.utils.weight_norm])
def test_weight_norm_follows_the_optimiser(weight_norm):
    ours, theirs = (weight_norm(module, "weight_hh_l1") for module in twins("lstm", num_layers=2))
    assert_agree(ours, theirs)
    for parameter in (*ours.parameters(), *theirs.parameters()):
        parameter.data *= 1.5
    assert_agree(ours, theirs)


def test_functional_call_uses_the_weights_that_it_is_given():
    (ours, theirs), (other, _) = twins("lstm"), twins("lstm")
    weights = dict(ours.named_parameters())
    assert_agree(ours, theirs, call=lambda *arguments: torch.func.functional_call(other, weights, arguments))


@pytest.mark.parametrize(
    ("kind", "form"), [("lstm", "batched"), ("tanh", "unbatched"), ("lstm", "sorted"), ("tanh", "unsorted")]
)
def test_torch_compile_takes_the_whole_call(kind, form):
    torch.compiler.reset()
    ours, theirs = twins(kind, num_layers=2, bidirectional=kind == "tanh", batch_first=True)
    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
    # The second shape is traced again, with symbolic sizes.
    for seed, has_state in ((0, True), (2, False)):
        assert_agree(ours, theirs, seed, call=compiled, form=form, has_state=has_state)


@pytest.mark.parametrize("name", ["RNN", "GRU", "LSTM"])
def test_they_are_instances_of_torchs_classes(name):
    ours = getattr(rnnc.torch, name)(3, 4)
    assert [isinstance(ours, getattr(nn, other)) for other in ("RNN", "GRU", "LSTM")].count(True) == 1
    assert isinstance(ours, getattr(nn, name))
    with pytest.raises(RuntimeError, match=r"use torch\.export"):
        torch.jit.script(ours)


def test_torch_compile_treats_torchs_own_as_it_did():
    torch.compiler.reset()
    ours, plain, x = twins("lstm")[0], nn.LSTM(HIDDEN, HIDDEN), torch.randn(3, 2, HIDDEN)
    graphs = []

    def both(x):
        return plain(ours(x)[0])[0]

    compiled = torch.compile(both, backend=lambda graph, _: graphs.append(graph.code) or graph)
    torch.testing.assert_close(compiled(x), both(x))
    assert "rnnc.run" in graphs[0] and not any("lstm" in graph for graph in graphs)


def reshape(module, **attributes):
    """As structured pruning does: new sizes, and weights to fit."""
    for name, value in attributes.items():
        setattr(module, name, value)
    torch.manual_seed(2)
    for name, weight in nn.LSTM(module.input_size, module.hidden_size, module.num_layers).named_parameters():
        setattr(module, name, nn.Parameter(weight.detach().to(module.weight_hh_l0.dtype)))


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("tanh", lambda module: setattr(module, "mode", "RNN_RELU")),
        ("tanh", lambda module: setattr(module, "nonlinearity", "relu")),
        ("lstm", lambda module: setattr(module, "batch_first", True)),
        ("lstm", lambda module: setattr(module, "dropout", 0.5)),
        ("lstm", lambda module: reshape(module, input_size=7)),
        ("lstm", lambda module: reshape(module, hidden_size=7, input_size=7)),
    ],
)
@pytest.mark.parametrize("compiled", [False, True])
def test_attributes_and_weights_may_change_later(kind, change, compiled):
    torch.compiler.reset()
    ours, theirs = twins(kind, num_layers=2)
    call = torch.compile(ours, fullgraph=True, backend="aot_eager") if compiled else None
    assert_agree(ours, theirs, call=call)
    change(ours)
    change(theirs)
    assert_agree(ours, theirs, call=call)


@pytest.mark.parametrize(("name", "value"), [("num_layers", 1), ("bias", False), ("bidirectional", False)])
def test_a_part_that_is_turned_off_is_left_out(name, value):
    arguments = {"bidirectional": True} if name == "bidirectional" else {"num_layers": 2}
    ours, x = rnnc.torch.LSTM(HIDDEN, HIDDEN, **arguments), torch.randn(3, 2, HIDDEN)
    setattr(ours, name, value)
    theirs = nn.LSTM(HIDDEN, HIDDEN, **arguments | {name: value})
    theirs.load_state_dict(ours.state_dict(), strict=False)
    with torch.no_grad():
        torch.testing.assert_close(ours(x), theirs(x))


def test_a_change_that_cannot_be_obeyed_raises():
    ours = rnnc.torch.GRU(3, 4)
    for name, value in (("hidden_size", 0), ("num_layers", 0), ("proj_size", 2), ("mode", "gru"), ("precision", "f8")):
        with pytest.raises(ValueError):
            setattr(ours, name, value)
    assert repr(ours) == "GRU(3, 4)"
    ours.num_layers = 2
    with pytest.raises(AttributeError, match="weight_ih_l1"):
        ours(X)


def test_lower_precision_comes_from_the_type_or_autocast_or_the_argument():
    ours, theirs = twins("lstm")
    x = torch.randn(6, 2, HIDDEN)
    exact = theirs(x.double())[0]
    rounding, changed = rnnc.torch.LSTM(HIDDEN, HIDDEN, precision="bf16"), copy.deepcopy(ours)
    rounding.load_state_dict(ours.state_dict())
    changed.precision = "bf16"
    assert torch.equal(changed(x)[0], rounding(x)[0])
    with torch.autocast("cpu", torch.bfloat16):
        under_autocast = ours(x.bfloat16())[0]
    results = [under_autocast, ours.bfloat16()(x.bfloat16())[0], rounding(x)[0]]
    assert [y.dtype for y in results] == [torch.bfloat16, torch.bfloat16, torch.float32]
    for y in results:
        assert TOLERANCE < (y - exact).norm() / exact.norm() < 2e-2


@pytest.mark.filterwarnings("ignore::rnnc.torch.SlowPathWarning")
@pytest.mark.parametrize("kind", KINDS)
def test_f64_has_all_its_digits(kind):
    ours, theirs = twins(kind, num_layers=2, bidirectional=True)
    found = [run(module, 1, "unsorted", has_state=True)[1] for module in (ours.double(), theirs)]
    torch.testing.assert_close(*found, atol=1e-13, rtol=0)


def test_quantize_dynamic_is_told_of_the_precision():
    with pytest.warns(UserWarning, match=r"leaves rnnc\.torch\.GRU as it is.*'int8'"):
        torch.ao.quantization.quantize_dynamic(nn.Sequential(rnnc.torch.GRU(3, 4)), {nn.GRU})


SKEWED = [3, 700, 2, 40, *[1] * 30, 41]


@pytest.mark.parametrize("is_sorted", [False, True])
def test_a_skewed_packed_sequence_costs_its_rows(is_sorted, monkeypatch):
    ours, theirs = twins("lstm", num_layers=2, bidirectional=True, dropout=0.3)
    lengths = sorted(SKEWED, reverse=True) if is_sorted else SKEWED
    leaves = torch.randn(700, len(lengths), 10), *torch.randn(2, 4, len(lengths), HIDDEN)

    def results_and_gradients(module, dtype):
        x, h, c = given = [leaf.to(dtype).requires_grad_() for leaf in leaves]
        torch.manual_seed(1)
        results = tensors_in(module(pack_padded_sequence(x, lengths, enforce_sorted=is_sorted), (h, c)))
        return *results, *torch.autograd.grad(sum(y.sin().sum() for y in results), [*given, *module.parameters()])

    rows, call = [], rnnc.torch.Cell.__call__

    def counted(cell, params, inputs, *rest):
        rows.append(inputs["x"][..., 0].numel())
        return call(cell, params, inputs, *rest)

    monkeypatch.setattr(rnnc.torch.Cell, "__call__", counted)
    expected = results_and_gradients(theirs, torch.float64)
    for got, wanted in zip(results_and_gradients(ours, torch.float32), expected, strict=True):
        assert (got - wanted).norm() <= TOLERANCE * wanted.norm()
    assert sum(rows) / ours.num_layers < 3 * sum(lengths)


def by_episodes(module, x, lengths, reset, hx, initial):
    """One layer of torch.nn's LSTM on each episode by itself. Gives the packed rows' outputs, and the final h."""
    outputs, finals = [], []
    for b, length in enumerate(lengths):
        starts = sorted({0, *reset[:length, b].nonzero()[:, 0].tolist()})
        episodes = []
        for start, end in zip(starts, [*starts[1:], length], strict=True):
            uses_hx = torch.tensor([start == 0 and not reset[0, b], end == length])[:, None]
            state = [torch.where(uses_hx, given[:, b], fresh[:, 0]) for given, fresh in zip(hx, initial, strict=True)]
            episodes.append(module(x[start:end, b], tuple(state)))
        outputs.append(torch.cat([y for y, _ in episodes]))
        finals.append(torch.stack([episodes[-1][1][0][0], episodes[0][1][0][1]]))
    return nn.utils.rnn.pack_sequence(outputs, enforce_sorted=False).data, torch.stack(finals, 1)


@pytest.mark.parametrize("lengths", [[6, 6, 6], [2, 6, 4], [2, 600, 1, 3, 2]], ids=["padded", "packed", "skewed"])
def test_a_reset_separates_episodes_in_both_directions(lengths):
    ours, theirs = twins("lstm", bidirectional=True, batch_first=True)
    steps, batch = max(lengths), len(lengths)
    reset = torch.rand(steps, batch) < 2 / steps
    reset[0, 0] = reset[2, 0] = True
    x, hx, initial = leaves = [
        torch.randn(shape, requires_grad=True) for shape in ((steps, batch, 10), (2, 2, batch, 5), (2, 2, 1, 5))
    ]
    pack = functools.partial(pack_padded_sequence, lengths=lengths, batch_first=True, enforce_sorted=False)
    is_padded = len(set(lengths)) == 1
    given = x.transpose(0, 1) if is_padded else pack(x.transpose(0, 1))
    y, (h, _) = ours(given, tuple(hx), reset=reset.T, initial=tuple(initial))
    found = (pack(y) if is_padded else y).data, h
    expected = by_episodes(theirs, x.double(), lengths, reset, hx.double(), initial.double())
    found, expected = ((y, h, *torch.autograd.grad(y.sin().sum() + h.sum(), leaves)) for y, h in (found, expected))
    torch.testing.assert_close(found, expected, atol=TOLERANCE, rtol=TOLERANCE, check_dtype=False)


@torch.no_grad()
def test_a_reset_forgets_even_nan_and_initial_is_zero_or_the_start():
    ours, x = rnnc.torch.GRU(5, 5, num_layers=2), torch.randn(4, 5)
    reset, initial = torch.tensor([False, False, True, False]), torch.randn(2, 5)
    y, h = ours(x, torch.full((2, 5), torch.nan), reset=reset)
    torch.testing.assert_close((y[2:], h), ours(x[2:]))
    expected = torch.cat([ours(piece, initial)[0] for piece in x.split(2)])
    torch.testing.assert_close(ours(x, reset=reset, initial=initial)[0], expected)
    with pytest.raises(TypeError, match=r"reset must be a tensor of bools, not torch\.float32"):
        ours(x, reset=reset.float())
    with pytest.raises(RuntimeError, match=r"reset has size \[4\], but must be \[4, 1\]"):
        ours(x[:, None], reset=reset)
    with pytest.raises(RuntimeError, match=r"initial has size \[3, 5\]"):
        ours(x, reset=reset, initial=torch.zeros(3, 5))


def test_no_steps_leave_the_state_and_no_sequences_give_none():
    ours, state = twins("lstm")[0], (torch.randn(1, 2, HIDDEN), torch.randn(1, 2, HIDDEN))
    with torch.no_grad():
        y, final = ours(torch.zeros(0, 2, HIDDEN), state)
        assert y.shape == (0, 2, HIDDEN)
        torch.testing.assert_close(final, state, rtol=0, atol=0)
        assert [tensor.shape for tensor in tensors_in(ours(torch.zeros(3, 0, HIDDEN)))] == [
            (3, 0, HIDDEN),
            (1, 0, HIDDEN),
            (1, 0, HIDDEN),
        ]


X, H = torch.zeros(6, 2, 3), torch.zeros(1, 2, 4)
MISTAKES = [
    lambda library: library.LSTM(3, 0),
    lambda library: library.LSTM(3, 4.0),
    lambda library: library.LSTM(3, 4, 0),
    lambda library: library.LSTM(3, 4, proj_size=4),
    lambda library: library.GRU(3, 4, 2, dropout=1.5),
    lambda library: library.GRU(3, 4, proj_size=2),
    lambda library: library.RNN(3, 4, proj_size=2),
    lambda library: library.RNN(3, 4, nonlinearity="gelu"),
    lambda library: library.LSTM(3, 4)(X[None]),
    lambda library: library.GRU(3, 4)(X[0, 0]),
    lambda library: library.RNN(3, 4)(X[None]),
    lambda library: library.LSTM(4, 4)(X),
    lambda library: library.LSTM(3, 4)(X.double()),
    lambda library: library.GRU(3, 4)(X.long()),
    lambda library: library.GRU(3, 4)(X, H[0]),
    lambda library: library.RNN(3, 4)(X[0], H),
    lambda library: library.GRU(3, 4, 2)(X, H),
    lambda library: library.GRU(3, 4)(X[0], H[0]),
    lambda library: library.GRU(3, 4, batch_first=True)(X, H),
    lambda library: library.GRU(3, 4)(pack_padded_sequence(X, [6, 2]), H[:, :1]),
    lambda library: library.GRU(3, 4)(pack_padded_sequence(X[..., None], [6, 2])),
    lambda library: library.LSTM(3, 4)(X, (H, H[0])),
    lambda library: library.LSTM(3, 4)(X[0], (H, H)),
    lambda library: library.LSTM(3, 4)(X, (H, H[:, :1])),
    lambda library: library.LSTM(3, 4)(X, (H, H, H)),
    lambda library: library.LSTM(3, 4, proj_size=2)(X, (H, H)),
]


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_gets_pytorchs_error(mistake):
    with pytest.raises((ValueError, TypeError, RuntimeError)) as theirs:
        mistake(nn)
    with pytest.raises(theirs.type, match=f"^{re.escape(str(theirs.value))}$"):
        mistake(rnnc.torch)


def test_the_wrong_kind_of_state_is_named():
    with pytest.raises(TypeError, match="one tensor, not a tuple"):
        rnnc.torch.GRU(3, 4)(X, (H, H))
    with pytest.raises(RuntimeError, match="two hidden states"):
        rnnc.torch.LSTM(3, 4)(X, H)
