"""How a Scan is called, and how it gets on with the rest of PyTorch."""

import copy
import dataclasses
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.utils.checkpoint import checkpoint

import rnnc
from rnnc.torch import Cell, Scan, SlowPathWarning
from scan_oracle import BATCH, STEPS, Spy, as_step, assert_close, check, gradients, inputs, plain_loop, states
from scan_steps import spike


class Leaky(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(2 + 3, 3)

    def forward(self, x, h):
        h = x.new_ones(len(x), 3) if h is None else h
        h = 0.5 * h + self.mix(torch.cat([x, h], 1)).tanh()
        return h, h


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def resets():
    return torch.tensor([[1, 0, 0], [0, 0, 1], [0, 0, 1], [1, 1, 0], [0, 0, 0]]).bool()


@pytest.mark.parametrize("kind", [nn.RNNCell, nn.GRUCell, nn.LSTMCell])
def test_torch_cells_are_taken_as_they_are_and_start_from_zero(kind):
    check(kind(2, 3), inputs(2), None)


def test_reset_puts_the_state_back_to_zero_or_to_initial():
    cell, state = nn.LSTMCell(2, 3), (states(3), states(3))
    core = check(cell, inputs(2), state, reset=resets(), lengths=[5, 2, 4])
    check(cell, inputs(2), state, core, reset=resets(), initial=(torch.randn(3), states(3)))


def test_a_complex_state_is_reset_too():
    state, initial = torch.complex(states(2), states(2)), torch.randn(2, dtype=torch.complex64)
    check(lambda x, h: (h, 0.9j * h + x), inputs(2), state, reset=resets(), initial=initial)


def test_an_initial_that_is_not_like_a_cells_state_is_an_error():
    with pytest.raises(rnnc.Error, match="there is initial, but no state"):
        Scan(nn.LSTMCell(2, 3))(inputs(2), initial=torch.ones(3))


def test_without_a_state_the_call_starts_from_initial():
    core, x, start = Scan(Leaky()), inputs(2), states(3)
    assert_close(core(x, initial=start), core(x, start), 0)


def test_a_step_gives_none_its_own_meaning():
    check(Leaky(), inputs(2), None, lengths=[5, 0, 1])


def test_a_step_may_have_no_state_or_no_output():
    check(lambda x, _: (x.exp(), None), inputs(2), None)
    check(lambda x, h: (None, h + x), inputs(2), states(2))


def test_steps_runs_a_system_without_input():
    check(lambda _, h: (h, h.flip(1).sin()), None, states(2), steps=STEPS)


def test_single_steps_make_up_a_call():
    core, x, state = Scan(nn.LSTMCell(2, 3)), inputs(2), (states(3), states(3))
    for reset in None, resets():
        with torch.no_grad():
            want, outputs, carried = core(x, state, reset=reset), [], state
            for t in range(STEPS):
                y, carried = core.step(x[t], carried, None if reset is None else reset[t])
                outputs.append(y)
        assert_close((torch.stack(outputs), carried), want)


def test_single_steps_take_any_strides_and_have_gradients():
    module, x, h = Leaky(), states(2), states(3)
    core = Scan(module)
    with torch.no_grad():
        for given in x, x, x.T.contiguous().T, x[:1].expand(BATCH, 2), torch._neg_view(x), x:
            assert_close(core.step(given, h), module(given, h))
    got, want = (torch.autograd.grad(step(x, h)[0].sum(), module.mix.weight) for step in (core.step, module))
    assert_close(got, want)


def test_calls_without_gradients_may_differ_from_the_one_before():
    module, h = Leaky(), states(3)
    core = Scan(lambda x, h: module(x[0] * x[1], h))
    with torch.no_grad():
        for steps in 1, 1, 4, 2, 70:
            x, reset = torch.randn(2, steps, BATCH, 2).unbind(), torch.rand(steps, BATCH) < 0.3
            strided = x[0], x[1].mT.contiguous().mT
            for given, options in (x, {}), (strided, {}), (x, {"lengths": [1, 0, 1]}), (x, {"reset": reset}), (x, {}):
                for _ in range(2):
                    assert_close(core(given, h, **options), plain_loop(core.module, given, h, **options))
            module.mix.bias += 1
        with pytest.raises(rnnc.Error, match="has 3 steps"):
            core((x[0], x[1][:3]), h)
        assert core((x[0][:0], x[1][:0]), h)[0].shape == (0, BATCH, 3)


@dataclasses.dataclass
class Memory:
    total: torch.Tensor
    count: torch.Tensor
    unused: None = None


def test_a_state_may_be_a_dataclass_with_integers():
    core = Scan(lambda x, old: (x > 0, Memory(old.total + x, old.count + (x > 0))))
    x = inputs()
    y, final = core(x, Memory(torch.zeros(BATCH), torch.zeros(BATCH, dtype=torch.int32)))
    assert_close((y, final.total, final.count), (x > 0, x.sum(0), (x > 0).sum(0, dtype=torch.int32)))


def test_every_batch_gets_the_same_source():
    module = Leaky()
    core = Scan(module)
    sources = {check(module, inputs(2, batch=n), states(3, batch=n), core).source for n in (3, 1, 2)}
    assert len(sources) == 1


def test_no_steps_or_no_sequences():
    core, h = Scan(Leaky()), states(3)
    y, final = core(inputs(2)[:0], h)
    assert y.shape == (0, BATCH, 3) and torch.equal(final, h)
    y, final = core(inputs(2, batch=0), h[:0])
    assert y.shape == (STEPS, 0, 3) and final.shape == (0, 3)


def test_padding_may_hold_anything_but_a_bad_token_within_a_sequence_is_an_error():
    table = torch.randn(4, 2)
    core = Scan(lambda token, h: (h, h + nn.functional.embedding(token, table)))
    tokens = torch.tensor([[1, -1], [3, 99]])
    assert_close(core(tokens, torch.zeros(2, 2), [2, 0])[1], torch.stack([table[1] + table[3], torch.zeros(2)]))
    with pytest.raises(rnnc.Error, match="-1"):
        core(tokens, torch.zeros(2, 2), [2, 1])


def test_the_source_and_weights_run_without_pytorch():
    core, x, h = Scan(Leaky()), inputs(2), states(3)
    y, _ = core(x, h)
    model = rnnc.compile(core.source, {name: each.numpy() for name, each in core.weights().items()}, device="cpu")
    assert_close(torch.from_numpy(model(x.numpy(), state={"h": h.numpy()})[0]), y)
    assert "h' = h * 0.5 + tanh(mix_weight @ concat(x, h) + mix_bias)    # test_scan_calls.py:" in core.source


def test_work_on_params_alone_is_done_outside_the_cell():
    raw = torch.randn(3, 3)
    core = Scan(lambda x, h: (x, x + h @ (raw.abs() / raw.norm()).T))
    core(inputs(3), states(3))
    assert "from_raw @ h" in core.source and "abs" not in core.source
    assert_close(core.weights(), {"from_raw": raw.abs() / raw.norm()})


def test_noise_is_fresh_and_follows_the_seed():
    core = Scan(lambda x, h: (torch.randn_like(x), h))
    runs = []
    for _ in range(2):
        torch.manual_seed(1)
        runs += [core(torch.zeros(STEPS, BATCH, 2), states(1).zero_())[0] for _ in range(2)]
    assert torch.equal(runs[0], runs[2]) and torch.equal(runs[1], runs[3])
    assert torch.cat(runs[:2]).unique().numel() == 2 * runs[0].numel()


class Attending(Leaky):
    """Its memory lines up with the batch, in the caller's order."""

    def __init__(self, batch):
        super().__init__()
        self.memory, self.table = nn.Parameter(torch.randn(batch, 3)), nn.Embedding(5, 3)

    def forward(self, x, h):
        h = super().forward(x["x"].flatten(1), h)[0] * self.memory + self.table(x["token"])
        return (h[:, None], h.argmax(1)), h


@pytest.mark.parametrize(("dtype", "has_state"), [(torch.float32, True), (torch.float32, False), (torch.float64, True)])
@pytest.mark.filterwarnings("ignore::rnnc.torch.SlowPathWarning")
def test_packed_sequences_agree_with_padded_ones_and_cost_their_rows(dtype, has_state, monkeypatch):
    lengths = [2, 40, 3, *[1] * 30]
    core, sizes, run = Scan(Attending(len(lengths))).to(dtype), [], Cell.__call__
    x = {"x": torch.randn(40, 33, 2, 1, dtype=dtype, requires_grad=True), "token": torch.randint(5, (40, 33))}
    h = torch.randn(33, 3, dtype=dtype, requires_grad=True) if has_state else None
    options = {"reset": torch.rand(40, 33) < 0.2, "initial": torch.randn(3, dtype=dtype) if has_state else None}
    want = core(x, h, lengths, **options)
    monkeypatch.setattr(Cell, "__call__", lambda *args: sizes.append(args[2]["reset"].numel()) or run(*args))
    y, state = core({key: pack_padded_sequence(x[key], lengths, enforce_sorted=False) for key in x}, h, **options)
    got = tuple(pad_packed_sequence(each)[0] for each in y), state
    assert_close(got, want)
    assert_close(*(gradients(each, (x, h, list(core.parameters()))) for each in (got, want)))
    assert not has_state or sum(sizes) < 40 * 33 / 2


def test_packed_sequences_must_agree():
    core, packed = Scan(nn.GRUCell(2, 3)), pack_padded_sequence(inputs(2), [5, 2, 1])
    assert core(packed)[0].data.shape == (8, 3)
    for x, message in (
        ((packed, inputs(2)), "all must be"),
        ([packed, pack_padded_sequence(inputs(2), [4, 3, 1])], "same"),
    ):
        with pytest.raises((TypeError, rnnc.Error), match=message):
            core(x)
    with pytest.raises(rnnc.UsageError, match="its own lengths"):
        core(packed, lengths=[5, 2, 1])


def test_copies_and_pickles_have_their_own_params():
    core, x, h = Scan(Leaky()), inputs(2), states(3)
    want = core(x, h)
    twins = copy.deepcopy(core), pickle.loads(pickle.dumps(core))
    nn.init.zeros_(core.module.mix.weight)
    assert list(core.state_dict()) == ["module.mix.weight", "module.mix.bias"]
    for twin in twins:
        assert_close(twin(x, h), want, 0)


def test_inference_mode_leaves_nothing_behind():
    module = Leaky()
    core, x, h = Scan(module), inputs(2), states(3)
    with torch.inference_mode():
        assert_close(core(x.clone(), h.clone()), plain_loop(module, x, h))
    check(module, x, h, core)


def test_the_first_call_may_be_checkpointed():
    module, x, h = Leaky(), inputs(2), states(3)
    got = checkpoint(Scan(module), x, h, use_reentrant=False)[0]
    assert_close(*(torch.autograd.grad(y.sum(), module.mix.weight) for y in (got, plain_loop(module, x, h)[0])))


def test_short_floats_round_the_products():
    module, x, h = Leaky(), inputs(2), states(3)
    core, want = Scan(module), plain_loop(module, x, h)[0]
    with torch.autocast("cpu", torch.bfloat16):
        mixed = core(x.bfloat16(), h)[0]
    short = core.bfloat16()(x.bfloat16(), h.bfloat16())[0]
    assert (mixed.dtype, short.dtype) == (torch.float32, torch.bfloat16)
    assert 1e-4 < (mixed - want).abs().max() < 0.03 and (short - want).abs().max() < 0.05


def test_float64_and_torch_func_run_the_loop(monkeypatch):
    monkeypatch.setattr(rnnc.torch._slow_path, "_said", set())
    cell, x, h = nn.GRUCell(2, 3).double(), inputs(2).double(), states(3).double()
    options = {"lengths": [5, 0, 3], "reset": resets(), "initial": h.flip(0)}
    with pytest.warns(SlowPathWarning, match="float64"):
        assert_close(Scan(cell)(x, h, **options), plain_loop(as_step(cell), x, h, **options), 1e-14)
    module = Leaky()
    with pytest.warns(SlowPathWarning, match=r"torch\.func"):
        got = torch.func.jacrev(lambda h: Scan(module)(x.float(), h)[1])(h.float())
    assert_close(got, torch.func.jacrev(lambda h: plain_loop(module, x.float(), h)[1])(h.float()))


@pytest.mark.filterwarnings("ignore::rnnc.torch.SlowPathWarning")
def test_second_derivatives():
    module, x, h = Leaky(), inputs(2), states(3).requires_grad_()

    def penalty_gradient(y):
        (slope,) = torch.autograd.grad(y.sum(), h, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), module.mix.weight)

    assert_close(penalty_gradient(Scan(module)(x, h)[0]), penalty_gradient(plain_loop(module, x, h)[0]))


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, v):
        ctx.save_for_backward(v)
        return v**3

    @staticmethod
    def backward(ctx, gradient):
        return 3 * ctx.saved_tensors[0] ** 2 * gradient

    @staticmethod
    def jvp(ctx, tangent):
        return 7 * tangent


class Boxcar(Cube):
    @staticmethod
    def backward(ctx, gradient):
        return (ctx.saved_tensors[0].abs() < 0.5) * gradient


@pytest.mark.filterwarnings("ignore::rnnc.torch.SlowPathWarning", "ignore::DeprecationWarning")
def test_other_derivatives_of_a_function_are_right_or_refused():
    x, h = inputs(2).requires_grad_(), states(2)

    def second(y):
        return torch.autograd.grad(torch.autograd.grad(y.square().sum(), x, create_graph=True)[0].sum(), x)

    flat, curved = Scan(lambda x, h: (Boxcar.apply(x.tanh()), h)), Scan(lambda x, h: (Cube.apply(x.tanh()), h))
    assert_close(second(flat(x, h)[0]), second(Boxcar.apply(x.tanh())))
    with pytest.raises(rnnc.Error, match="only the first derivative of Cube"):
        second(curved(x, h)[0])
    with pytest.raises(rnnc.Error, match="second derivative through Cube"):
        Scan(lambda x, h: (torch.autograd.grad(Cube.apply(x).sum(), x, create_graph=True), h))(x, h)
    forward_ad = torch.autograd.forward_ad
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x.detach(), torch.ones_like(x))
        assert_close(forward_ad.unpack_dual(curved(dual, h)[0]).tangent, 7 * (1 - x.tanh() ** 2))


def test_an_integer_that_would_be_rounded_is_an_error():
    core, x, count = Scan(lambda x, count: (x, count + 1)), torch.full((2, 2), 2**24), torch.zeros(2).long()
    x[1, 1] += 1
    assert core(x, count, [2, 1])[0].tolist() == [[2**24, 2**24], [2**24, 0]]
    with pytest.raises(rnnc.Error, match="x holds an integer beyond"):
        core(x, count)
    with pytest.raises(rnnc.Error, match="the state holds an integer beyond"):
        core(x[:1], -x[1])


def test_a_scan_within_a_step_is_written_out():
    inner = Scan(Leaky())

    def step(x, h):
        h = inner(x.transpose(0, 1), h)[1]
        return h, h

    x, h = inputs(2, 2), states(3)
    with torch.no_grad(), Spy() as spy:
        got = Scan(step)(x, h)[1]
    assert spy.compiled_calls == 1
    assert_close(got, plain_loop(inner.module, x.transpose(1, 2).flatten(0, 1), h)[1])


@pytest.mark.filterwarnings("ignore::rnnc.torch.SlowPathWarning")
def test_torch_compile_and_export():
    core, x, h = Scan(Leaky()), inputs(2), states(3)
    want = plain_loop(core.module, x, h)
    assert_close(torch.compile(core, backend="eager")(x, h), want)
    assert "cell Leaky" in core.source
    assert_close(torch.export.export(core, (x, h)).module()(x, h), want)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": None}, "'steps' must say"),
        ({"steps": 4}, "x has 5 steps, but the call has 4"),
        ({"x": torch.zeros(5)}, r"must be \[T, B, ...\]"),
        ({"state": torch.zeros(1, 3, 3)}, r"state has shape \[1, 3, 3\], but must be \[3, ...\]"),
        ({"state": (torch.zeros(3, 3), 0)}, "state must be made of tensors"),
        ({"reset": torch.zeros(3, 5).bool()}, r"'reset' has shape \[3, 5\], but must be \[5, 3\]"),
        ({"reset": resets(), "initial": torch.zeros(2)}, r"does not broadcast to \[3, 3\]"),
        ({"reset": resets(), "initial": {"c": torch.zeros(3)}}, r"no state\['c'\]"),
        ({"lengths": [6, 1, 1]}, "lengths"),
    ],
)
def test_bad_arguments(change, message):
    with pytest.raises((rnnc.Error, TypeError), match=message):
        Scan(Leaky())(**{"x": inputs(2), "state": states(3), **change})


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "wrap",
    [
        lambda layer: nn.LazyLinear(3),
        nn.utils.weight_norm,
        lambda layer: nn.utils.parametrizations.spectral_norm(layer).eval(),
        nn.utils.parametrizations.orthogonal,
        torch.jit.script,
        lambda layer: torch.compile(layer, backend="eager"),
        lambda layer: lambda v: checkpoint(layer, v, use_reentrant=False),
    ],
)
def test_layers_of_all_kinds(wrap):
    layer = wrap(nn.Linear(5, 3))

    def step(x, h):
        return h, layer(torch.cat([x, h], 1))

    core, x, h = Scan(step), inputs(2), states(3).requires_grad_()
    for _ in range(2):
        got, want = core(x, h), plain_loop(step, x, h)
        assert_close(got, want)
        assert_close(*(torch.autograd.grad(results[1].sum(), h) for results in (got, want)))
        for param in layer.parameters() if isinstance(layer, nn.Module) else ():
            param.data.add_(0.1)
    assert "cell Step" in core.source


def test_a_nan_is_found_with_its_python_line():
    def step(x, h):
        root = (x + spike(h)).sqrt()
        return root, h + root

    x = torch.ones(STEPS, BATCH, 2)
    x[3, 1] = -5
    line = step.__code__.co_firstlineno + 1
    with pytest.raises(RuntimeError, match=f"test_scan_calls.py:{line}"), torch.autograd.set_detect_anomaly(True):
        Scan(step)(x, states(2))


@pytest.mark.filterwarnings("ignore")
def test_forward_mode_vmap_and_jit_trace():
    module, x, h, tangent = Leaky(), inputs(2), states(3), states(3)
    core = Scan(module)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(h, tangent)
        got, want = (forward_ad.unpack_dual(y).tangent for y, _ in (core(x, dual), plain_loop(module, x, dual)))
    assert_close(got, want)
    assert_close(torch.vmap(lambda x: core(x, h)[0])(torch.stack([x, -x]))[1], plain_loop(module, -x, h)[0])
    assert_close(torch.jit.trace(core, (x, h))(-x, h), plain_loop(module, -x, h))


def test_threads_share_a_scan():
    module = Leaky()
    core, calls = Scan(module), [(inputs(2, batch=n), states(3, batch=n)) for n in (2, 3, 4, 5) * 2]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda call: core(*call), calls))
    assert_close(results, [plain_loop(module, *call) for call in calls])
