"""The graph of PyTorch's ops that stands in for a compiled cell: in f64, under every transform, and in a trace."""

import io
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from safetensors.torch import load_file
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.autograd.functional import hessian, jacobian

import rnnc.torch
import test_array_functions
import test_axes
import torch_oracle
from bench.tensors import TOLERANCES, compare
from rnnc import _core
from small_cells import ELMAN, LAYERED, SAMPLER
from torch_loop import assert_close, call, check, gradients, loop, loss_of, mixed_module, mixed_tensors

pytestmark = pytest.mark.filterwarnings("ignore::rnnc.torch.SlowPathWarning", "ignore::DeprecationWarning")

CASES = Path(__file__).parents[1] / "cases"
LENGTHS = [4, 0, 2]
FORMS = [
    pytest.param(group, functions, id=name)
    for groups, functions in (
        (test_axes.GROUPS, test_axes.FUNCTIONS),
        (test_array_functions.GROUPS, test_array_functions.THEIRS),
    )
    for name, group in groups.items()
]


@pytest.fixture
def module():
    return mixed_module()


@pytest.fixture
def tensors():
    return mixed_tensors()


def doubled(tensors):
    return {name: x.detach().double().requires_grad_() if x.is_floating_point() else x for name, x in tensors.items()}


def results_of(cell, tensors, lengths):
    params, inputs, state = (
        {spec.name: tensors[spec.name] for spec in specs if spec.name in tensors}
        for specs in (cell.signature.params, cell.signature.inputs, cell.signature.states)
    )
    outputs, final = cell(params, inputs, lengths, state)
    return outputs | final


@pytest.mark.parametrize("rates", ["slow", "recurrent"])
@pytest.mark.parametrize(("group", "functions"), FORMS)
def test_every_form_of_the_language(group, functions, rates):
    model = test_axes.model_of(*group, rates, functions)
    draw = partial(torch_oracle.draw, np.random.default_rng(0))
    given = draw(model.params) | draw(model.inputs, torch_oracle.STEPS, torch_oracle.BATCH)
    given |= draw(model.statics | model.states, torch_oracle.BATCH)
    leaves = doubled({name: torch.tensor(x) for name, x in given.items()})
    both = results_of(rnnc.torch.Cell(model.source), leaves, torch_oracle.LENGTHS), torch_oracle.evaluate(model, leaves)
    assert_close(*[(each, gradients(loss_of(each, each), leaves)) for each in both], 1e-9)


def test_of_tied_elements_a_pool_takes_the_first_and_amax_all():
    cell = rnnc.torch.Cell("cell C { input x: [1, 4]; output y = max_pool(x, 2) + 10 * max_pool(x, 4) + amax(x) }")
    x = torch.ones(1, 1, 1, 4, dtype=torch.float64, requires_grad=True)
    cell({}, {"x": x})[0]["y"].sum().backward()
    assert x.grad.flatten().tolist() == [21.5, 0.5, 1.5, 0.5]


@pytest.mark.parametrize("case", sorted(path.parent.name for path in CASES.glob("*/model.rnn")))
def test_conformance_cases_in_f64(case):
    files = {path.stem: load_file(path) for path in (CASES / case).glob("*.safetensors")}
    path, given = CASES / case / "model.rnn", files["weights"] | files["inputs"]
    shapes = {name: x.shape for name, x in given.items()}
    sizes = _core.compile("", path.read_bytes(), cell="", sizes={}, shapes=shapes, device="reference").sizes
    leaves = doubled(given)
    results = results_of(rnnc.torch.Cell(path, dict(sizes)), leaves, given.get("lengths"))
    seeds = {name: seed for name, seed in files.get("output_grads", {}).items() if results[name].requires_grad}
    # A seed's padding may hold NaN, so the loss may too.
    loss = sum((results[name] * seed).sum() for name, seed in seeds.items())
    found = gradients(loss, leaves) if seeds else {name: torch.zeros_like(x) for name, x in leaves.items()}
    results |= {f"grad.{name}": gradient for name, gradient in found.items()}
    expected = {name: x.numpy() for name, x in files["expected"].items() if name in results}
    assert expected.keys() == files["expected"].keys()
    compare(
        {name: results[name].detach().to(torch.from_numpy(x).dtype).numpy() for name, x in expected.items()},
        expected,
        TOLERANCES["f32"],
    )


@pytest.mark.parametrize(("steps", "batch", "lengths"), [(4, 3, None), (4, 3, LENGTHS), (0, 3, None), (2, 0, None)])
def test_f64_has_all_its_digits(module, steps, batch, lengths):
    results = check(module.double(), doubled(mixed_tensors(steps, batch)), lengths, tolerance=1e-13)
    assert {result.dtype for result in results.values()} == {torch.float64}


def test_padding_spoils_no_gradient_where_a_slope_is_infinite():
    module = rnnc.torch.Module(
        "cell C { input x: [2]; param g: [2] = 2; state h: [2] = 1; h' = sqrt(g * x * h); output y = g * log(x * h') }"
    )
    x = torch.rand(4, 3, 2) + 0.5
    x[torch.arange(4)[:, None] >= torch.tensor(LENGTHS)] = torch.nan

    def gradients_in(dtype):
        leaves = {"x": x.to(dtype).requires_grad_(), "g": module.to(dtype).g}
        return gradients(module(leaves["x"], lengths=LENGTHS)[0].sum(), leaves)

    assert_close(gradients_in(torch.float64), gradients_in(torch.float32))


def test_gradcheck_and_gradgradcheck(module, tensors):
    leaves = doubled(dict(module.named_parameters()) | mixed_tensors(3, 2))
    names = [name for name in leaves if name != "token"]

    def results(*values):
        given = leaves | dict(zip(names, values, strict=True))
        params = {name: given[name] for name, _ in module.named_parameters()}
        run = lambda *inputs, **named: torch.func.functional_call(module, params, inputs, named)  # noqa: E731
        return tuple(call(run, given, [3, 1]).values())

    values = [leaves[name] for name in names]
    assert gradcheck(results, values, check_forward_ad=True, check_batched_grad=True, fast_mode=True)
    assert gradgradcheck(results, values, check_fwd_over_rev=True, fast_mode=True)


def test_a_gradient_penalty_on_compiled_gradients(module, tensors):
    leaves = dict(module.named_parameters()) | tensors

    def penalised(results):
        first = gradients(loss_of(results) + results["y"].square().sum(), leaves, create_graph=True)
        return gradients(sum(gradient.square().sum() for gradient in first.values()), leaves)

    expected = penalised(loop(leaves, tensors, LENGTHS))
    state = {name: tensors[name] * 1 for name in ("h", "m")}
    results = call(module, tensors | state, LENGTHS)
    assert "Run" in results["y"].grad_fn.name()
    for value in state.values():
        value.detach().zero_()
    assert_close(penalised(results), expected, 1e-4)


def dual(function, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(forward_ad.make_dual(x, x.cos()))).tangent


def total(function):
    return lambda x: function(x).square().sum()


TRANSFORMS = {
    "dual": dual,
    "jvp": lambda f, x: torch.func.jvp(f, (x,), (x.cos(),)),
    "vmap": lambda f, x: torch.vmap(f)(torch.stack([x, -x])),
    "per_sample_gradients": lambda f, x: torch.vmap(torch.func.grad(total(f)))(torch.stack([x, -x])),
    "jacrev": lambda f, x: torch.func.jacrev(f)(x),
    "jacfwd": lambda f, x: torch.func.jacfwd(f)(x),
    "grad_of_grad": lambda f, x: torch.func.grad(total(torch.func.grad(total(f))))(x),
    "func_hessian": lambda f, x: torch.func.hessian(total(f))(x),
    "jacrev_twice": lambda f, x: torch.func.jacrev(torch.func.jacrev(total(f)))(x),
    "vectorized_jacobian": partial(jacobian, vectorize=True),
    "vectorized_hessian": lambda f, x: hessian(total(f), x, vectorize=True),
}


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_transforms(module, tensors, transform):
    def of(run):
        return TRANSFORMS[transform](lambda h: run(tensors | {"h": h}, LENGTHS)["y"].float(), tensors["h"].detach())

    assert_close(of(partial(call, module)), of(partial(loop, module.state_dict())), 1e-4)


def test_vmap_over_params_and_lengths(module, tensors):
    def y(params, lengths):
        return call(
            lambda *inputs, **named: torch.func.functional_call(module, params, inputs, named), tensors, lengths
        )["y"]

    params = {name: torch.stack([param, param / 2]) for name, param in module.named_parameters()}
    lengths = torch.tensor([LENGTHS, [1, 4, 3]])
    expected = [y({name: both[i] for name, both in params.items()}, lengths[i]) for i in range(2)]
    assert_close(torch.vmap(y)(params, lengths), torch.stack(expected))


def test_it_says_so_once_and_only_when_it_is_taken():
    module, x = rnnc.torch.Module(ELMAN.replace("Elman", "Announced")), torch.randn(2, 1, 3)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.func.grad(lambda x: module(x)[0].sum())(x)
        assert not caught
        for _ in range(2):
            module.double()(x.double())
    assert [warning.category for warning in caught] == [rnnc.torch.SlowPathWarning]
    assert "for float64, rnnc runs the cell 'Announced'" in str(caught[0].message)


@pytest.mark.parametrize(
    ("change", "lengths", "message"),
    [
        ({"s": torch.zeros(1, 5)}, None, r"static 's' has shape \[1, 5\], but the model needs \[3, 5\]"),
        ({"token": torch.full((4, 3), 7)}, [0, 0, 1], r"token\[0, 2\] is 7, but must be from 0 to 6"),
        ({}, [1, 5, 1], r"lengths\[1\] is 5"),
        ({}, [1], r"'lengths' has shape \[1\]"),
    ],
)
def test_bad_calls(module, tensors, change, lengths, message):
    with pytest.raises(rnnc.Error, match=message):
        call(module.double(), doubled(tensors | change), lengths)


class Flat(torch.nn.Module):
    """Returns a tuple of tensors, as a trace must."""

    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, *inputs):
        return tuple(torch.utils._pytree.tree_leaves(self.inner(*inputs)))


def exported(module, inputs):
    """The kinds of node, and a function that runs them for any T and B."""
    names, file = [f"x{i}" for i in range(len(inputs))], io.BytesIO()
    axes = {name: {0: "T", 1: "B"} for name in names}
    torch.onnx.export(module, inputs, file, dynamo=False, input_names=names, dynamic_axes=axes)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(file.getvalue(), options)

    def run(*given):
        return tuple(
            map(torch.from_numpy, session.run(None, {n: x.numpy() for n, x in zip(names, given, strict=True)}))
        )

    return [node.op_type for node in onnx.load_from_string(file.getvalue()).graph.node], run


@pytest.mark.parametrize("source", [LAYERED, SAMPLER], ids=["layered", "sampler"])
def test_a_traced_or_exported_cell_takes_any_batch_and_refuses_another_length(source):
    torch.manual_seed(0)
    module = Flat(rnnc.torch.Module(source))

    def inputs(steps, batch):
        return tuple(torch.randn(steps, batch, *spec.shape) for spec in module.inner._cell.signature.inputs)

    for run in (torch.jit.trace(module, inputs(3, 2), check_trace=False), exported(module, inputs(3, 2))[1]):
        with torch.no_grad():
            assert_close(run(*(given := inputs(3, 4))), module(*given))
        with pytest.raises(Exception, match=r"Expected 3 elements|Split"):
            run(*inputs(5, 2))


@pytest.mark.filterwarnings("ignore:Exporting a model to ONNX", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("kind", ["LSTM", "GRU", "RNN"])
def test_a_drop_in_traces_as_torchs_op_and_exports_as_its_node(kind):
    torch.manual_seed(0)
    module = Flat(getattr(rnnc.torch, kind)(10, 5, num_layers=2, bidirectional=True)).eval()
    example, x = torch.randn(3, 2, 10), torch.randn(6, 4, 10)
    nodes, run = exported(module, (example,))
    assert nodes.count(kind) == 2
    with pytest.warns(rnnc.torch.SlowPathWarning, match="a trace holds torch.nn's op"):
        traced = torch.jit.trace(module, example)
    with torch.no_grad():
        assert_close([run(x), traced(x)], [module(x)] * 2)
