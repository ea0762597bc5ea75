"""The gradients of rnnc.torch.Module, in each way that PyTorch programs ask for them."""

from functools import partial

import pytest
import torch
from torch.nn.utils import parametrizations, parametrize
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import rnnc.torch
from rnnc.torch import _memory
from small_cells import ELMAN, MIXED
from torch_loop import RESULTS, assert_close, call, check, gradients, loop, loss_of, mixed_module, mixed_tensors


@pytest.fixture
def module():
    return mixed_module()


@pytest.fixture
def tensors():
    return mixed_tensors()


class Spy(TorchDispatchMode):
    """Notes how many tensors each of rnnc's ops returns."""

    def __init__(self):
        super().__init__()
        self.counts = {}

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        results = op(*args, **kwargs or {})
        if op.namespace == "rnnc":
            self.counts[op.name()] = len(results)
        return results


@pytest.mark.parametrize("used", [RESULTS, ("y",), ("end",), ("m",)], ids="+".join)
def test_only_some_results_reach_the_loss(module, tensors, used):
    check(module, tensors, [4, 0, 2], used)


@pytest.mark.parametrize("wanted", [("W", "R", "b", "embedding.weight"), ("x", "b"), ("h",)], ids="+".join)
def test_only_wanted_gradients_are_computed(module, tensors, wanted):
    for name, leaf in (dict(module.named_parameters()) | tensors).items():
        leaf.requires_grad_(name in wanted)
    with Spy() as spy:
        check(module, tensors)
    assert spy.counts["rnnc::backward"] == len(wanted)


def test_what_no_gradient_flows_to_gets_none():
    module = rnnc.torch.Module(
        """cell C { input x: [2]; input gate: [2]; static s: [2]; state h: [2]; state g: [2]
        param stopped: [2]; param compared: [2]; param hard: [2]; param soft: [2]; param late: [2]; param idle: [2]
        h' = h + where(gate > compared, x, stop_grad(stopped)) + surrogate(hard, soft) + g
        g' = late
        output y = h'
        output other = s }"""
    )
    given = {name: torch.ones(3, 1, 2) for name in ("x", "gate")} | {name: torch.ones(1, 2) for name in "shg"}
    leaves = {name: value.requires_grad_() for name, value in given.items()} | dict(module.named_parameters())
    outputs, _ = module(given["x"], given["gate"], given["s"], state={name: given[name] for name in "hg"})
    outputs.y.sum().backward()
    assert {name for name, leaf in leaves.items() if leaf.grad is not None} == {"x", "soft", "late", "h", "g"}


def test_absent_states_start_from_their_fill(module):
    check(module, mixed_tensors(states=()))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_nothing_is_saved_without_gradients(module, tensors, mode):
    with mode(), Spy() as spy:
        results = call(module, tensors)
    assert spy.counts == {"rnnc::forward": len(RESULTS)}
    assert not results["y"].requires_grad
    assert_close(results, check(module, tensors))


def test_an_lstm_keeps_at_most_7h_floats_a_step():
    steps, batch, hidden = 100, 8, 16
    lstm = rnnc.torch.Module("cell C(H) { input x: [3]; layer l = Lstm(3, H); output y = l(x) }", H=hidden)
    x, kept = torch.randn(steps, batch, 3, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: kept.append(tensor) or tensor, lambda tensor: tensor):
        lstm(x)
    given = {tensor.data_ptr() for tensor in (x, *lstm.parameters())}
    floats = sum(tensor.numel() for tensor in kept if tensor.data_ptr() not in given)
    assert 0 < floats // (steps * batch) <= 7 * hidden


def test_backward_in_eval_mode(module, tensors):
    check(module.eval(), tensors)


def test_backward_twice_and_after_a_second_forward(module, tensors):
    leaves = dict(module.named_parameters()) | tensors
    expected = gradients(loss_of(loop(dict(module.named_parameters()), tensors)), leaves)
    loss = loss_of(call(module, tensors))
    check(module, mixed_tensors(6, 2))
    first = gradients(loss, leaves, retain_graph=True)
    assert_close(first, expected)
    assert_close(gradients(loss, leaves), first, 0)
    with pytest.raises(RuntimeError, match="a second time"):
        loss.backward()


@pytest.mark.parametrize("name", ["R", "x", "token", "lengths"])
def test_backward_after_a_change_in_place_is_refused(module, tensors, name):
    lengths = torch.tensor([4, 1, 2])
    loss = loss_of(call(module, tensors, lengths))
    with torch.no_grad():
        {"R": module.R, "lengths": lengths, **tensors}[name].zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_results_and_initial_states_may_be_overwritten(module, tensors):
    def overwriting(x, s, token, lengths, state):
        state = {name: value.clone() for name, value in state.items()}
        outputs, final = module(x, s, token, state=state)
        for value in state.values():
            value.detach().zero_()
        for value in (*outputs, *final.values()):
            value.neg_()
        return outputs._make(-value for value in outputs), {name: -value for name, value in final.items()}

    check(module, tensors, run=overwriting)


def test_updated_weights_are_never_stale(module, tensors):
    optimizer = torch.optim.Adam(module.parameters(), lr=0.1)

    def optimize():
        loss_of(call(module, tensors)).backward()
        optimizer.step()

    def replace():
        module.W.data = torch.randn(5, 3)

    for update in (lambda: None, optimize, lambda: module.R.data.mul_(-1), replace):
        update()
        check(module, tensors)
        with torch.no_grad():
            assert_close(call(module, tensors), loop(module.state_dict(), tensors))


class DropConnect(torch.nn.Module):
    def forward(self, weight):
        return torch.nn.functional.dropout(weight, 0.5)


def test_computed_weights(module, tensors):
    parametrizations.weight_norm(module.embedding, "weight")
    parametrize.register_parametrization(module, "R", DropConnect())
    leaves = dict(module.named_parameters()) | tensors
    for seed in (1, 2):
        torch.manual_seed(seed)
        actual = loss_of(call(module, tensors))
        torch.manual_seed(seed)
        params = {"embedding.weight": module.embedding.weight, "W": module.W, "R": module.R, "b": module.b}
        assert_close(gradients(actual, leaves), gradients(loss_of(loop(params, tensors)), leaves))


def test_functional_call_and_func_grad(module, tensors):
    params = {name: (0.5 * param).detach().requires_grad_() for name, param in module.named_parameters()}
    tensors = {name: value.detach() for name, value in tensors.items()}

    def loss(params):
        return loss_of(call(lambda *args, **kwargs: torch.func.functional_call(module, params, args, kwargs), tensors))

    expected = gradients(loss_of(loop(params, tensors)), params)
    assert_close(gradients(loss(params), params), expected)
    assert_close(torch.func.grad(loss)(params), expected)


@pytest.mark.filterwarnings("ignore::rnnc.torch.SlowPathWarning")
def test_an_outer_transform_is_not_hidden_by_an_inner_one(module, tensors):
    module.requires_grad_(False)
    tensors = {name: value.detach() for name, value in tensors.items()}

    def inner_gradient(run, x):
        # `2 * x` belongs to the inner transform, for which it needs no gradient.
        return torch.func.grad(lambda scale: scale * run(tensors | {"x": 2 * x})["y"].sum())(torch.tensor(1.0))

    ours, theirs = (
        partial(inner_gradient, partial(call, module)),
        partial(inner_gradient, partial(loop, module.state_dict())),
    )
    assert_close(torch.func.grad(ours)(tensors["x"]), torch.func.grad(theirs)(tensors["x"]))
    assert_close(*(torch.func.jvp(f, (tensors["x"],), (tensors["x"],)) for f in (ours, theirs)))


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpoint(module, tensors, reentrant):
    params = dict(module.named_parameters())
    expected = gradients(loss_of(loop(params, tensors)), params | tensors)

    def loss(*values):
        return loss_of(call(module, dict(zip(tensors, values, strict=True))))

    checkpoint(loss, *tensors.values(), use_reentrant=reentrant).backward()
    assert_close({name: (params | tensors)[name].grad for name in expected}, expected)


@pytest.mark.parametrize(("dtype", "precision"), [(torch.bfloat16, "bf16"), (torch.float16, "f16")])
def test_autocast_sets_the_precision_unless_it_is_given(module, tensors, dtype, precision):
    exact, rounded = call(module, tensors)["y"], call(mixed_module(precision=precision), tensors)["y"]
    assert rounded.dtype == torch.float32 and not torch.equal(exact.to(dtype), rounded.to(dtype))

    def under_autocast(*args, **kwargs):
        with torch.autocast("cpu", dtype):
            return module(*args, **kwargs)

    y = check(module, tensors, run=under_autocast, tolerance=16 * torch.finfo(dtype).eps)["y"]
    assert y.dtype == dtype and torch.equal(y, rounded.to(dtype))
    with torch.autocast("cpu", dtype):
        assert torch.equal(call(mixed_module(precision="f32"), tensors)["y"], exact.to(dtype))


@pytest.mark.parametrize("where", ["in the seed", "inside the cell"])
def test_grad_scaler_sees_an_overflow(where):
    torch.manual_seed(0)
    # With precision="f16" the results and the seeds are f32, so only a product's operand can overflow.
    module = rnnc.torch.Module(ELMAN, precision="f16" if where == "inside the cell" else None)
    optimizer, scaler = torch.optim.SGD(module.parameters(), lr=0.1), torch.amp.GradScaler("cpu", init_scale=2.0**20)
    before, steps = module.R.detach().clone(), 0
    while torch.equal(module.R, before) and steps < 20:
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.float16, enabled=where == "in the seed"):
            y, _ = module(torch.randn(4, 2, 3))
        scaler.scale(y.float().sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        steps += 1
    assert 1 < steps < 20 and scaler.get_scale() == 2.0 ** (21 - steps)
    assert all(param.isfinite().all() for param in module.parameters())


def test_the_ops_pass_the_checks_of_pytorch(tensors):
    cell, params = rnnc.torch.Cell(MIXED), dict(mixed_module().named_parameters())
    given = params | tensors
    arguments = [given[spec.name] for spec in cell.signature.params + cell.signature.inputs + cell.signature.states]
    torch.library.opcheck(torch.ops.rnnc.run, (cell.key, "f32", arguments, torch.tensor([4, 0, 2])))


def test_a_large_tape_serves_again_only_when_its_graph_is_gone():
    module = rnnc.torch.Module("cell Fade() { input x: [512]; state h: [512]; h' = tanh(h * x); output y = h' }")
    xs = torch.rand(3, 40, 16, 512, generator=torch.Generator().manual_seed(0)) + 1

    def forward(x):
        return module(x.requires_grad_(), state={"h": torch.ones(16, 512)})[0].sum(), x

    rnnc.empty_cache()
    torch.autograd.grad(*forward(xs[0]))
    kept = set(_memory._kept)
    alone = [torch.autograd.grad(*forward(x)) for x in xs]
    assert kept and set(_memory._kept) == kept
    torch.testing.assert_close([torch.autograd.grad(*each) for each in [*map(forward, xs)]], alone, rtol=0, atol=0)
    rnnc.empty_cache()
    assert not _memory._kept


def test_memory_whose_storage_a_hook_holds_does_not_serve_again():
    rnnc.empty_cache()
    storage = _memory.floats(1 << 18).untyped_storage()
    assert _memory.floats(1 << 18).data_ptr() != storage.data_ptr()
