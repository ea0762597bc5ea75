"""Steps of many families, as people write them. `example` gives each one's x and state."""

import math
from collections import namedtuple

import torch
from torch import distributions, nn
from torch.nn import functional as F

from scan_oracle import BATCH, STEPS, inputs, states

FAMILIES = []
X, H = 4, 8


def family(kind):
    FAMILIES.append(kind)
    return kind


class Step(nn.Module):
    def example(self):
        return inputs(X), states(H)


@family
class Rssm(Step):
    def __init__(self, groups=2, classes=4):
        super().__init__()
        self.shape = groups, classes
        self.before = nn.Sequential(nn.Linear(groups * classes + 2, H), nn.LayerNorm(H), nn.ELU())
        self.gru = nn.GRUCell(H, H)
        self.prior = nn.Linear(H, groups * classes)
        self.posterior = nn.Linear(H + X, groups * classes)

    def distribution(self, logits):
        probs = 0.99 * logits.view(-1, *self.shape).softmax(-1) + 0.01 / self.shape[1]
        return distributions.Independent(distributions.OneHotCategoricalStraightThrough(probs=probs), 1)

    def forward(self, x, state):
        h = self.gru(self.before(torch.cat([state["z"].flatten(1), x["action"]], -1)), state["h"])
        prior = self.distribution(self.prior(h))
        posterior = self.distribution(self.posterior(torch.cat([h, x["embedding"]], -1)))
        z = posterior.rsample()
        return {"h": h, "kl": distributions.kl_divergence(posterior, prior)}, {"h": h, "z": z}

    def example(self):
        return {"action": inputs(2), "embedding": inputs(X)}, {"h": states(H), "z": states(*self.shape)}


@family
class DalesLaw(Step):
    def __init__(self):
        super().__init__()
        self.drive, self.raw = nn.Linear(X, H), nn.Parameter(torch.randn(H, H) / H)
        self.register_buffer("signs", torch.diag(torch.where(torch.arange(H) % 4 == 3, -1.0, 1.0)))
        self.dt, self.tau, self.sigma = 10.0, 100.0, 0.05

    def forward(self, x, v):
        alpha = self.dt / self.tau
        weight = F.relu(self.raw) @ self.signs * (1 - torch.eye(H))
        noise = math.sqrt(2 * alpha) * self.sigma * torch.randn_like(v)
        v = (1 - alpha) * v + alpha * (F.linear(F.softplus(v), weight) + self.drive(x)) + noise
        return F.softplus(v), v


class Spike(torch.autograd.Function):
    @staticmethod
    def forward(ctx, v):
        ctx.save_for_backward(v)
        out = torch.zeros_like(v)
        out[v > 0] = 1.0
        return out

    @staticmethod
    def backward(ctx, grad_output):
        (v,) = ctx.saved_tensors
        return grad_output.clone() / (10 * v.abs() + 1) ** 2


spike = Spike.apply
Neuron = namedtuple("Neuron", "voltage adaptation spikes")


@family
class AdaptiveSpiking(Step):
    def __init__(self):
        super().__init__()
        self.synapses, self.recurrent = nn.Linear(X, H), nn.Linear(H, H, bias=False)
        self.tau = nn.Parameter(2 + torch.rand(H))

    def forward(self, x, state):
        adaptation = 0.95 * state.adaptation + state.spikes
        threshold = 0.3 + 0.1 * adaptation
        current = self.synapses(x) + self.recurrent(state.spikes)
        voltage = torch.exp(-1 / self.tau) * state.voltage + current - state.spikes.detach() * threshold
        spikes = spike(voltage - threshold)
        return spikes, Neuron(voltage, adaptation, spikes)

    def example(self):
        return inputs(X), Neuron(states(H), states(H), torch.zeros(BATCH, H))


@family
class ConvLstm(Step):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(1 + 2, 4 * 2, 3, padding=1)

    def forward(self, x, state):
        h, c = state
        i, f, o, g = torch.split(self.conv(torch.cat([x, h], dim=1)), 2, dim=1)
        c = torch.sigmoid(f) * c + torch.sigmoid(i) * torch.tanh(g)
        h = torch.sigmoid(o) * torch.tanh(c)
        return h, (h, c)

    def example(self):
        return inputs(1, 3, 4), (states(2, 3, 4), states(2, 3, 4))


@family
class Mlstm(Step):
    def __init__(self, heads=2):
        super().__init__()
        self.heads, self.qkv, self.gates = heads, nn.Linear(X, 3 * H), nn.Linear(X, 2 * heads)
        self.norm = nn.GroupNorm(heads, H)

    def forward(self, x, state):
        C, n, m = state
        q, k, v = self.qkv(x).view(x.size(0), 3, self.heads, -1).unbind(1)
        i, f = self.gates(x).chunk(2, -1)
        f = F.logsigmoid(f)
        m_new = torch.maximum(f + m, i)
        write, keep = torch.exp(i - m_new), torch.exp(f + m - m_new)
        k = k / math.sqrt(k.shape[-1])
        C = keep[..., None, None] * C + write[..., None, None] * torch.einsum("bhv,bhk->bhvk", v, k)
        n = keep[..., None] * n + write[..., None] * k
        scale = torch.maximum((n * q).sum(-1).abs(), torch.exp(-m_new))
        h = torch.einsum("bhvk,bhk->bhv", C, q) / scale.unsqueeze(-1)
        return self.norm(h.reshape(x.size(0), -1)), (C, n, m_new)

    def example(self):
        return inputs(X), (states(2, 4, 4), states(2, 4), states(2))


@family
class Slstm(Step):
    def __init__(self):
        super().__init__()
        self.W, self.R = nn.Linear(X, 4 * H), nn.Parameter(torch.randn(2, H // 2, 2 * H) / H)

    def forward(self, x, state):
        h, c, n, m = state
        recurrent = torch.einsum("bhi,hij->bhj", h.view(len(h), 2, -1), self.R)
        z, i, f, o = (self.W(x) + recurrent.flatten(1)).chunk(4, 1)
        m_new = torch.max(f + m, i)
        i, f = (i - m_new).exp(), (f + m - m_new).exp()
        c, n = f * c + i * z.tanh(), f * n + i
        h = o.sigmoid() * c / n.clamp(min=1e-6)
        return h, [h, c, n, m_new]

    def example(self):
        return inputs(X), [states(H), states(H), torch.ones(BATCH, H), states(H)]


@family
class Mamba(Step):
    def __init__(self, N=3, width=3):
        super().__init__()
        self.N, self.project, self.select = N, nn.Linear(X, 2 * H), nn.Linear(H, H + 2 * N)
        self.conv = nn.Conv1d(H, H, width, groups=H)
        self.A_log, self.D = nn.Parameter(torch.rand(H, N)), nn.Parameter(torch.ones(H))

    def forward(self, x, state):
        window, ssm = state
        u, z = self.project(x).chunk(2, dim=-1)
        window = torch.roll(window, shifts=-1, dims=-1)
        window[:, :, -1] = u
        u = F.silu((window * self.conv.weight.squeeze(1)).sum(-1) + self.conv.bias)
        dt, B, C = torch.split(self.select(u), [H, self.N, self.N], dim=-1)
        dt = F.softplus(dt)
        decay = torch.exp(torch.einsum("bd,dn->bdn", dt, -torch.exp(self.A_log)))
        ssm = ssm * decay + u.unsqueeze(-1) * torch.einsum("bd,bn->bdn", dt, B)
        return (torch.einsum("bdn,bn->bd", ssm, C) + self.D * u) * F.silu(z), (window, ssm)

    def example(self):
        return inputs(X), (states(H, 3), states(H, 3))


@family
class DeltaRule(Step):
    def __init__(self):
        super().__init__()
        self.qkv, self.beta, self.norm = nn.Linear(X, 12), nn.Linear(X, 1), nn.RMSNorm(4, eps=1e-6)

    def forward(self, x, S):
        q, k, v = self.qkv(x).unsqueeze(-1).chunk(3, 1)
        k = F.normalize(k, dim=1)
        S = torch.baddbmm(S, self.beta(x).sigmoid()[:, None] * (v - S @ k), k.mT)
        return self.norm(torch.bmm(S, q).squeeze(-1)), S

    def example(self):
        return inputs(X), states(4, 4)


@family
class Rwkv(Step):
    def __init__(self):
        super().__init__()
        self.mix, self.decay, self.bonus = (nn.Parameter(torch.rand(n)) for n in (X, H, H))
        self.rkv = nn.Linear(X, 3 * H, bias=False)

    def forward(self, x, state):
        before, a, b = state
        r, k, v = self.rkv(torch.lerp(before, x, self.mix)).chunk(3, -1)
        now, w = torch.exp(self.bonus + k), torch.exp(-torch.exp(self.decay))
        return r.sigmoid() * (a + now * v) / (b + now), (x, w * a + k.exp() * v, w * b + k.exp())

    def example(self):
        return inputs(X), (states(X), states(H), states(H).abs())


@family
class NeuralTuringMachine(Step):
    def __init__(self):
        super().__init__()
        self.controller, self.head = nn.RNNCell(X + 3, H), nn.Linear(H, 3 * 4 + 3)

    def forward(self, x, state):
        h, memory, w = state
        h = self.controller(torch.cat([x, torch.matmul(w.unsqueeze(1), memory).squeeze(1)], 1), h)
        key, erase, add, shift, beta, gate, gamma = self.head(h).split([3, 3, 3, 3, 1, 1, 1], 1)
        content = F.softmax(F.softplus(beta) * F.cosine_similarity(memory, key[:, None], dim=-1), dim=1)
        w = gate.sigmoid() * content + (1 - gate.sigmoid()) * w
        w = (F.pad(w[:, None], (1, 1), mode="circular")[:, 0].unfold(1, 3, 1) * shift.softmax(1)[:, None]).sum(-1)
        w = w ** (1 + F.softplus(gamma))
        w = w / w.sum(1, keepdim=True)
        return h, (h, memory * (1 - w[..., None] * erase.sigmoid()[:, None]) + w[..., None] * add[:, None], w)

    def example(self):
        return inputs(X), (states(H), states(5, 3), states(5).softmax(1))


@family
class AttentionDecoder(Step):
    def __init__(self):
        super().__init__()
        self.embedding, self.cell = nn.Embedding(7, X, padding_idx=0), nn.GRUCell(X + 6, H)
        self.key, self.query, self.score = nn.Linear(6, H), nn.Linear(H, H), nn.Linear(H, 1)
        self.memory = nn.Parameter(torch.randn(BATCH, 5, 6))
        self.register_buffer("padding", torch.arange(5) >= torch.tensor([5, 2, 3])[:, None])

    def forward(self, token, h):
        energy = self.score(torch.tanh(self.key(self.memory) + self.query(h).unsqueeze(1))).squeeze(2)
        weights = energy.masked_fill(self.padding, float("-inf")).softmax(1)
        h = self.cell(torch.cat([self.embedding(token), torch.bmm(weights[:, None], self.memory)[:, 0]], 1), h)
        return (h, weights), h

    def example(self):
        return torch.randint(7, (STEPS, BATCH)), states(H)


@family
class Sampler(Step):
    def __init__(self):
        super().__init__()
        self.embedding, self.cell, self.head = (
            nn.Embedding(7, X),
            nn.RNNCell(X, H, nonlinearity="relu"),
            nn.Linear(H, 7),
        )

    def forward(self, _, state):
        token, h = state
        h = self.cell(self.embedding(token), h)
        policy = distributions.Categorical(logits=self.head(h))
        token = policy.sample()
        return (token, policy.log_prob(token), policy.entropy()), (token, h)

    def example(self):
        return None, (torch.arange(BATCH), states(H))


@family
class Variational(Step):
    def __init__(self):
        super().__init__()
        self.encode, self.prior, self.cell = nn.Linear(X + H, 4), nn.Linear(H, 4), nn.LSTMCell(2, H)

    def forward(self, x, state):
        q, p = (
            distributions.Normal(moments[:, :2], F.softplus(moments[:, 2:]) + 0.1)
            for moments in (self.encode(torch.cat([x, state[0]], 1)), self.prior(state[0]))
        )
        z = q.rsample()
        return (q.log_prob(z) - p.log_prob(z)).sum(-1), self.cell(z, state)

    def example(self):
        return inputs(X), (states(H), states(H))


@family
class RungeKutta(Step):
    def __init__(self):
        super().__init__()
        self.field, self.dt = nn.Sequential(nn.Linear(H + X, 6), nn.GELU(), nn.Linear(6, H)), 0.1

    def forward(self, x, h):
        slopes = [torch.zeros_like(h)]
        for fraction in 0, 0.5, 0.5, 1:
            slopes.append(self.field(torch.cat([h + fraction * self.dt * slopes[-1], x], -1)))
        h = h + self.dt / 6 * sum(weight * slope for weight, slope in zip((1, 2, 2, 1), slopes[1:], strict=True))
        return h, h


@family
class LiquidTimeConstant(Step):
    def __init__(self):
        super().__init__()
        self.w, self.mu, self.reversal = (nn.Parameter(torch.rand(H, H)) for _ in range(3))
        self.sense = nn.Linear(X, H)

    def forward(self, x, v):
        for _ in range(2):
            open_ = F.softplus(self.w) * torch.sigmoid(3 * (v.unsqueeze(-1) - self.mu))
            v = (v + torch.sum(open_ * self.reversal, dim=1) + self.sense(x)) / (1.5 + torch.sum(open_, dim=1))
        return v[:, :2], v


@family
class Plastic(Step):
    def __init__(self):
        super().__init__()
        self.w, self.alpha = (nn.Parameter(torch.randn(H, H) / H) for _ in range(2))
        self.read, self.eta = nn.utils.parametrizations.weight_norm(nn.Linear(X, H)), nn.Parameter(torch.tensor(0.5))

    def forward(self, x, state):
        h, hebb = state
        new = torch.tanh(self.read(x) + h.unsqueeze(1).bmm(self.w + self.alpha * hebb).squeeze(1))
        hebb = torch.clamp(hebb + self.eta * torch.bmm(h.unsqueeze(2), new.unsqueeze(1)), -0.5, 0.5)
        return new, (new, hebb)

    def example(self):
        return inputs(X), (states(H), states(H, H))


@family
class GraphGru(Step):
    def __init__(self):
        super().__init__()
        self.nodes, self.message, self.cell = nn.Parameter(torch.randn(5, 2)), nn.Linear(4, 3), nn.GRUCell(3 + 1, 4)

    def forward(self, x, h):
        adjacency = F.softmax(F.relu(self.nodes @ self.nodes.T), dim=1)
        both = torch.cat([adjacency @ self.message(h), x], -1)
        h = self.cell(both.reshape(-1, 4), h.reshape(-1, 4)).view_as(h)
        return h.mean(1), h

    def example(self):
        return inputs(5, 1), states(5, 4)


@family
class RelationalMemory(Step):
    def __init__(self):
        super().__init__()
        self.embed, self.attend = nn.Linear(X, 4), nn.MultiheadAttention(4, 2, batch_first=True)
        self.norm = nn.LayerNorm(4)

    def forward(self, x, slots):
        both = torch.cat([slots, self.embed(x)[:, None]], 1)
        slots = self.norm(slots + self.attend(slots, both, both, need_weights=False)[0])
        return slots.flatten(1), slots

    def example(self):
        return inputs(X), states(3, 4)


@family
class Kalman(Step):
    def __init__(self):
        super().__init__()
        self.A, self.c = nn.Parameter(torch.randn(3, 3) / 3), nn.Parameter(torch.randn(3))
        self.log_noise = nn.Parameter(torch.zeros(2))

    def forward(self, x, state):
        mean, P = state
        A, (q, r) = torch.linalg.matrix_exp(self.A - self.A.T), self.log_noise.exp()
        mean, P = mean @ A.T, A @ P @ A.T + q * torch.eye(3)
        variance, error = P @ self.c @ self.c + r, x - mean @ self.c
        gain = P @ self.c / variance[:, None]
        P = P - variance[:, None, None] * gain[:, :, None] * gain[:, None]
        return error**2 / variance + variance.log(), (mean + gain * error[:, None], P)

    def example(self):
        return inputs(), (states(3), torch.eye(3).repeat(BATCH, 1, 1))


@family
class HiddenMarkov(Step):
    def __init__(self):
        super().__init__()
        self.moves, self.emissions = nn.Parameter(torch.randn(H, H)), nn.Parameter(torch.randn(H, 6))

    def forward(self, symbol, state):
        moves, emitted = self.moves.log_softmax(1), self.emissions.log_softmax(1)[:, symbol].T
        best, pointer = (state[1].unsqueeze(2) + moves).max(dim=1)
        return pointer, (torch.logsumexp(state[0].unsqueeze(2) + moves, dim=1) + emitted, best + emitted)

    def example(self):
        return torch.randint(6, (STEPS, BATCH)), (states(H), states(H))


@family
class OrderedNeurons(Step):
    def __init__(self):
        super().__init__()
        self.gates, self.dropout = nn.Linear(X + H, 3 * H), nn.Dropout(0.25)

    def forward(self, x, h):
        forget, write, new = self.gates(torch.cat([self.dropout(x), h], 1)).chunk(3, 1)
        new = forget.softmax(-1).cumsum(-1) * h + (1 - write.softmax(-1).cumsum(-1)) * new.tanh()
        h = torch.where(torch.rand_like(h) < 0.2, h, new)
        return h, h


@family
class Hamiltonian(Step):
    def __init__(self):
        super().__init__()
        self.potential = nn.Sequential(nn.Linear(X, H), nn.Tanh(), nn.Linear(H, 1))

    def forward(self, force, state):
        q, p = state
        (slope,) = torch.autograd.grad(self.potential(q).sum(), q, create_graph=True)
        p = p + 0.1 * (force - slope)
        return q, (q + 0.1 * p, p)

    def example(self):
        return inputs(X), (states(X), states(X))


@family
class SparseExperts(Step):
    def __init__(self):
        super().__init__()
        self.router, self.experts = nn.Linear(X, 4), nn.ModuleList(nn.Linear(H, H) for _ in range(4))

    def forward(self, x, h):
        scores, chosen = self.router(x).topk(2)
        results = torch.stack([expert(h) for expert in self.experts], 1)
        picked = results[torch.arange(len(x))[:, None], chosen]
        h = torch.tanh((scores.softmax(-1)[..., None] * picked).sum(1))
        return h, h


@family
class StackedAgent(Step):
    def __init__(self):
        super().__init__()
        self.eyes = nn.Sequential(nn.Conv2d(1, 2, 2), nn.BatchNorm2d(2).eval(), nn.MaxPool2d(2), nn.Flatten())
        self.core, self.actor = nn.GRU(4, 4, num_layers=2), nn.Linear(4, 3)

    def forward(self, image, h):
        y, h = self.core(self.eyes(image).unsqueeze(0), h.transpose(0, 1).contiguous())
        return F.gumbel_softmax(self.actor(y[0]), tau=0.7, hard=True), h.transpose(0, 1)

    def example(self):
        return inputs(1, 3, 5), states(2, 4)


@family
class LinearRecurrentUnit(Step):
    def __init__(self):
        super().__init__()
        self.nu, self.theta = nn.Parameter(torch.randn(H)), nn.Parameter(torch.randn(H))
        self.B, self.C = nn.Parameter(torch.randn(H, X, 2)), nn.Parameter(torch.randn(X, H, 2))

    def forward(self, x, h):
        B, C = torch.view_as_complex(self.B), torch.view_as_complex(self.C)
        h = torch.exp(-self.nu.exp() + 1j * self.theta) * h + x.to(B.dtype) @ B.T
        return (h @ C.T).real, h

    def example(self):
        return inputs(X), torch.complex(states(H), states(H))
