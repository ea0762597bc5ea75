"""The example cells that have no script compute what their papers say, here written as loops in PyTorch."""

import pytest
import torch
import torch.nn.functional as F

import rnnc.torch
from devtool.shell import ROOT

STEPS, BATCH = 5, 2


def mamba(m, xs):
    raw, gates = F.linear(xs, m.in_proj.weight).chunk(2, -1)
    us = F.conv1d(F.pad(raw.permute(1, 2, 0), (3, 0)), m.conv1d.weight, m.conv1d.bias, groups=raw.shape[-1])
    state = 0
    for u, gate in zip(F.silu(us).permute(2, 0, 1), gates, strict=True):
        low, b, c = F.linear(u, m.x_proj.weight).split([4, 16, 16], -1)
        dt = F.softplus(F.linear(low, m.dt_proj.weight, m.dt_proj.bias))
        state = (-m.A_log.exp() * dt[..., None]).exp() * state + torch.einsum("be,bn->ben", dt * u, b)
        yield F.linear((torch.einsum("ben,bn->be", state, c) + m.D * u) * F.silu(gate), m.out_proj.weight)


def mlstm(m, xs):
    """Without the stabiliser, which must not change the result."""
    memory = normaliser = 0
    for parts in F.linear(xs, m.project.weight, m.project.bias).unflatten(-1, (4, -1)):
        q, k, v, o, i, f = parts.split([16, 16, 16, 16, 1, 1], -1)
        memory = f.sigmoid()[..., None] * memory + torch.einsum("bhv,bhk->bhvk", i.exp() * v, k / 4)
        normaliser = f.sigmoid() * normaliser + i.exp() * k / 4
        h = torch.einsum("bhvk,bhk->bhv", memory, q) / (normaliser * q).sum(-1, keepdim=True).abs().clamp(min=1)
        yield (o.sigmoid() * F.layer_norm(h, [16])).flatten(1)


def conv_lstm(m, xs):
    h = c = torch.zeros(BATCH, 8, 16, 16)
    for x in xs:
        i, f, g, o = F.conv2d(torch.cat([x, h], 1), m.W, m.b, padding=1).chunk(4, 1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        h = o.sigmoid() * c.tanh()
        yield h


def module_of(name):
    torch.manual_seed(0)
    return rnnc.torch.Module(ROOT / f"examples/{name}.rnn")


@pytest.mark.parametrize(("loop", "shape"), [(mamba, [64]), (mlstm, [64]), (conv_lstm, [1, 16, 16])])
def test_results_and_gradients(loop, shape):
    module = module_of(loop.__name__)
    x = torch.randn(STEPS, BATCH, *shape, requires_grad=True)
    got, expected = module(x)[0], torch.stack(list(loop(module, x)))
    torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-4)
    weights, leaves = torch.randn_like(got), [x, *module.parameters()]
    gradients = [torch.autograd.grad(y, leaves, weights) for y in (got, expected)]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-3)


@torch.no_grad()
def test_the_decoder_feeds_on_its_own_tokens():
    m = module_of("attention_decoder")
    noise, memory = -torch.empty(STEPS, BATCH, 100).exponential_().log(), torch.randn(BATCH, 20, 48)
    present = torch.arange(20) < torch.tensor([[20], [7]])
    got, state = m(noise, memory, present.float())
    token, h = torch.ones(BATCH, dtype=torch.long), torch.zeros(BATCH, 64)
    for step in range(STEPS):
        energy = (F.linear(memory, m.to_key) + F.linear(h, m.to_query)[:, None]).tanh() @ m.score
        context = torch.einsum("bs,bsm->bm", energy.masked_fill(~present, -torch.inf).softmax(1), memory)
        h = F.linear(torch.cat([m.embedding.weight[token], context, h], 1), m.update.weight, m.update.bias).tanh()
        logits = F.linear(h, m.head.weight, m.head.bias)
        token = (logits + noise[step]).argmax(1)
        torch.testing.assert_close((got.logits[step], got.written[step]), (logits, token))
    torch.testing.assert_close(state["token"], token)
