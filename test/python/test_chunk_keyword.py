"""`chunk=` from Python. A chunked form shows itself by results that are close to the steps', but not the same bits."""

import pickle

import numpy as np
import pytest
import torch
from torch.nn import functional

import rnnc
import rnnc.torch
from command_line import command

SOURCE = """cell Memory(K = 4) {
  input x: [3, K]  # It can be taken in chunks.
  state S: [K, K]
  S' = sigmoid(x[0]) * S + outer(x[1], x[2])
  output y = S' @ x[0]
}"""
X = torch.randn(11, 2, 3, 4, generator=torch.Generator().manual_seed(0))


def assert_regrouped(got, expected):
    np.testing.assert_allclose(got, expected, atol=1e-5)
    assert not np.array_equal(got, expected)


def compiled(**options):
    return rnnc.compile(SOURCE, device="cpu", **options)


def module(**options):
    return rnnc.torch.Module(SOURCE, **options)


@pytest.mark.parametrize("make", [compiled, module])
def test_the_keyword_chunks_and_survives_a_pickle(make):
    model = make(chunk=4)
    assert_regrouped(model(X)[0], make(chunk=1)(X)[0])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model))(X)[0], model(X)[0])


@pytest.mark.parametrize("stored", [(), (1,)])
def test_a_cell_that_was_pickled_with_fewer_options_opens(stored):
    cell = rnnc.torch.Cell.__new__(rnnc.torch.Cell)
    cell.__setstate__(("<source>", SOURCE.encode(), "", {}, None, *stored))
    assert torch.equal(cell({}, {"x": X})[0]["y"], module()(X)[0])


@pytest.mark.parametrize("make", [rnnc.compile, rnnc.torch.Module])
def test_a_size_or_const_named_chunk_keeps_the_keyword(make):
    sized = SOURCE.replace("K = 4", "chunk = 9").replace("K", "chunk")
    steps = make(sized, chunk=4, device="cpu")
    assert_regrouped(make(sized, sizes={"chunk": 4}, chunk=3, device="cpu")(X)[0], steps(X)[0])
    scaled = make("cell C() { input x: [3, 4]; const chunk = 1; output y = chunk * x }", chunk=0.5, device="cpu")
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(scaled))(X)[0], X / 2)


@pytest.mark.parametrize("make", [compiled, module, lambda chunk: rnnc.torch.Scan(gla, chunk=chunk)])
def test_a_bad_chunk_is_refused_at_once(make):
    for chunk in 0, -1, 257:
        with pytest.raises(rnnc.UsageError, match=f"from 1 to 256 steps, not {chunk}"):
            make(chunk=chunk)
    with pytest.raises(TypeError, match="chunk must be an integer"):
        make(chunk=2.5)


def gla(x, S):
    q, k, v, gate = x.unbind(2)
    S = gate.sigmoid()[..., None] * S + k[..., None] * v[..., None, :]
    return torch.einsum("bhk,bhkv->bhv", q, S), S


def delta_net(x, S):
    q, k, v, gate = x.unbind(2)
    k = functional.normalize(k, dim=-1)[..., None, :]
    S = S + k.mT @ (gate[..., :1, None].sigmoid() * (v[..., None, :] - k @ S))
    return (q[..., None, :] @ S).squeeze(-2), S


def diagonal(x, S):
    q, k, v, gate = x.unbind(2)
    S = S @ torch.diag_embed(gate.sigmoid()) + v[..., None] * k[..., None, :]
    return (S @ q[..., None])[..., 0], S


def householder(x, S, eye=lambda: 0.9 * torch.eye(4)):
    q, k, v, gate = x.unbind(2)
    k, beta = functional.normalize(k, dim=-1)[..., None, :], gate[..., :1, None].sigmoid()
    S = S @ (eye() - beta * k.mT * k) + v[..., None] * k
    return (S @ q[..., None])[..., 0], S


def test_an_identity_in_a_buffer_is_seen_for_as_long_as_it_is_one():
    eye, x, S = torch.eye(4), torch.randn(1, 3, 2, 4, 4), torch.randn(3, 2, 4, 4)
    core = rnnc.torch.Scan(lambda x, S: householder(x, S, lambda: eye))
    for is_identity in True, False:
        torch.testing.assert_close(core(x, S)[1], core.module(x[0], S)[1])
        assert ("param eye" not in core.source) == is_identity
        eye[0, 1] = 0.5


@pytest.mark.parametrize("step", [gla, delta_net, diagonal, householder])
def test_a_traced_step_is_chunked_and_agrees_with_its_loop(step, tmp_path):
    torch.manual_seed(0)
    x, initial = torch.randn(11, 3, 2, 4, 4, requires_grad=True), torch.randn(3, 2, 4, 4, requires_grad=True)

    def with_gradients(y, final):
        return y, final, *torch.autograd.grad(y.sin().sum() + final.sin().sum(), (x, initial))

    S, ys = initial, []
    for row in x:
        y, S = step(row, S)
        ys.append(y)
    core = rnnc.torch.Scan(step, chunk=4)
    results = with_gradients(*core(x, initial))
    torch.testing.assert_close(results, with_gradients(torch.stack(ys), S), atol=2e-5, rtol=2e-5)
    (tmp_path / "traced.rnn").write_text(core.source)
    assert "is chunked" in command("explain", tmp_path / "traced.rnn", "--device", "cpu", "--chunk", "4").stdout
    with torch.no_grad():
        plain = rnnc.torch.Scan(step, chunk=1)
        assert_regrouped(core(x, initial)[0], plain(x, initial)[0])
        assert torch.equal(core.step(x[0], initial)[0], plain.step(x[0], initial)[0])
