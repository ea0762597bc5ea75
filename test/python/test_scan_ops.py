"""Each op that a step may use, against PyTorch's own in values and gradients.

The cells run in f64 as graphs of PyTorch's ops, since compiling hundreds would take minutes. With
RNNC_TEST_SCAN_COMPILED=1 they are compiled, and with RNNC_TEST_SCAN_LONE=1 also run on a batch of one.
"""

# ruff: noqa: E501
import os

import pytest
import torch
from torch import distributions, nn
from torch.nn import functional as F

from rnnc.torch.scan import plan
from scan_oracle import InDoubles, check

IS_COMPILED = bool(os.environ.get("RNNC_TEST_SCAN_COMPILED"))
pytestmark = pytest.mark.filterwarnings("ignore::rnnc.torch.SlowPathWarning")


def write(target, index, value):
    target[index] = value
    return target


def quietly(function, *args):
    with torch.no_grad():
        return function(*args)


class Rounded(torch.autograd.Function):
    @staticmethod
    def forward(v, scale):
        return (v * scale).round(), v > 0

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.v, ctx.scale = inputs

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, gradient, _):
        masked = gradient.clone()
        masked[ctx.v.abs() > 1] = 0
        return masked * ctx.scale, -(gradient * ctx.v).sum(0)


# a and b are [B, 4], m is [B, 3, 4], image is [B, 2, 4, 5] and k is [B] of 0 to 2. w is [4] and W is [4, 4].
# kinks is [B, 4] of -1, 0 and 1, and square is a positive definite [B, 3, 3].
OPS = """
a.abs(), a.exp(), a.expm1(), a.sin(), a.cos(), a.tan(), a.atan(), a.sinh(), a.cosh(), a.asinh(), a.erf(), a.erfc()
a.tanh().asin(), a.tanh().acos(), (a.tanh() / 2).atanh(), (a * a + 2).acosh(), a.exp2(), a.atan2(b), a.hypot(b)
a.abs().log(), a.abs().log1p(), a.abs().log2(), a.abs().log10(), a.abs().sqrt(), a.abs().rsqrt(), (a * a + 1).reciprocal()
a.floor(), a.ceil(), a.round(), a.trunc(), a.frac(), a.sign(), a.sgn(), a.round(decimals=1), a % 0.7, a.fmod(-0.7), a.detach() // 0.3
a**2, a**3, 2**a, a.abs() ** b, (a * a + 1) ** -0.5, (-a) ** 2, -(a**2), 1 - a, 1 / (a * a + 1), a - (b - a), a / (2 / (b * b + 1))
a.add(b, alpha=2), a.sub(3, alpha=2), torch.rsub(a, b, alpha=2), a.addcmul(b, w, value=2), a.addcdiv(b, w.exp()), a.lerp(b, 0.3)
a.div(b, rounding_mode="trunc"), a.logaddexp(b), a.sigmoid().logit(), a.abs().xlogy(b.abs()), a.sinc(), a.copysign(b)
F.elu(a, 0.5), F.celu(a, 2), F.selu(a), F.gelu(a), F.gelu(a, approximate="tanh"), F.silu(a), F.mish(a), F.softsign(a)
F.softplus(a, 2, 1), F.logsigmoid(a), F.hardsigmoid(a), F.hardswish(a), F.glu(a), F.tanhshrink(a), F.prelu(a, w)
kinks.relu(), kinks.abs(), kinks.clamp(-1, 1), kinks.clamp(min=0), kinks.clamp_max(0), F.hardtanh(kinks), F.relu6(kinks)
F.leaky_relu(kinks, 0.2), F.threshold(kinks, 0, 3), F.softshrink(a), F.hardshrink(a), kinks.max(0 * a), a.clamp(b - 1, b)
kinks.amax(1), kinks.max(1), kinks.min(1, keepdim=True), (0 * a).norm(dim=1), F.normalize(0 * a), a.heaviside(b).detach()
(a > b) & (a > 0), (a <= 0) | (b >= 0), (a < 0) ^ (b != 0), ~(kinks == 0), (a > 0) + (b > 0), a.logical_and(kinks), (a > 0) * a
(a * 3).long(), kinks.bool(), (a > 0).float().to(a), k + 1, k * 2 % 3, k // 2, k / 2, (a > 0).sum(1), a.isnan(), a.isfinite()
torch.where(a > 0, a, 0), a.masked_fill(b > 0, 2), a.masked_fill(w > 0, w[0]), (1 / kinks.detach()).nan_to_num(posinf=3, neginf=2)
m.sum(1), m.mean((1, 2), keepdim=True), m.amin(-1), m.prod(2), m.logsumexp((1, 2)), m.argmax(1), m.argmin(2), m[:, :1].sum(1)
m.var(1), m.std((1, 2), correction=0), torch.var_mean(m, 2), m.norm(dim=1), m.norm(1, 2), m.norm(torch.inf, 2), m.norm(3, 1)
(m > 0).any(1), (m > 0).all(2), m.cumsum(1), m.cumprod(2), m.softmax(1), m.log_softmax(2), F.softmin(a, 1), m.detach().aminmax(dim=1)
a.sort(1), kinks.sort(dim=1, descending=True, stable=True), m.topk(2, 1), m.kthvalue(2), m.median(1), a.argsort(1)
m.flatten(0, 1).sigmoid().view_as(m), m.permute(2, 0, 1).reshape(4, -1).tanh().view(4, -1, 3).transpose(0, 1), a.T.softmax(0).T
m.mT.flatten(1), m.movedim(0, 2).sum(0).T, m[:, 1], m[:, :, ::2], m[..., -3:-1], m.flip(1, 2), m.roll((1, -1), (1, 2)), m.unbind(2)
torch.cat([a, b]).exp().chunk(2), torch.stack([a, b]).mean(0), torch.stack([a, b], 2), torch.cat([a, a[:, :0], w.expand_as(a)], 1)
a.repeat(1, 2), a.repeat(2, 1).view(2, -1, 4).sum(0), a.repeat_interleave(2, 0).view(-1, 8), a.repeat_interleave(2, 1), a[:, None].expand(-1, 2, -1)
m.diagonal(1, 1, 2), m.diagonal(-1, 2, 1), a.diag_embed(), m.tril(), m.triu(1), m.unfold(2, 2, 2), m.diff(dim=1), m.tile(2)
F.pad(m, (1, -1, 0, 2), value=3), F.pad(m, (2, 1), "reflect"), F.pad(image, (1, 0, 2, 1), "replicate"), F.pad(m, (1, 2), "circular")
a @ W, a @ w, m @ W.T, m @ w, W @ m.mT, (W @ a.T).T, m @ m.mT, (m @ a[..., None])[..., 0], torch.addmm(b, a, W, beta=2, alpha=3)
torch.einsum("bi,ij,bj->b", a, W, b), torch.einsum("bgi,gi->bg", m, W[:3]), torch.einsum("bi,bj->bij", a, b), m @ W.repeat(len(a), 1, 1)
F.bilinear(a, b, torch.stack([W, W.T]), w[:2]), torch.cdist(m, m + 1), torch.linalg.cross(a[:, :3], b[:, :3]), m[:, None] @ W.view(2, 4, 2)
F.layer_norm(m, (3, 4), W[:3], W[1:], 1e-3), F.group_norm(image, 2, w[:2], w[2:]), F.instance_norm(image), F.rms_norm(a, (4,), w, 1e-6)
F.batch_norm(a, w.detach(), w.detach().exp(), w, w), F.local_response_norm(image, 2), F.cosine_similarity(a, b)
F.conv1d(m, W[:2, :3, None], w[:2], stride=2), F.conv2d(image, W.view(4, 1, 2, 2), padding=(1, 0), dilation=(1, 2), groups=2)
F.conv_transpose2d(image, W.view(2, 2, 2, 2), stride=2, output_padding=1), F.conv2d(image, W[:, :3].reshape(2, 2, 1, 3), padding="same")
F.conv1d(m.reshape(-1, 1, 4), w.view(2, 1, 2)).view(len(m), -1), F.conv3d(image[:, None], W.view(2, 1, 2, 2, 2))
F.max_pool2d(image, 2, ceil_mode=True), F.max_pool1d(m, 2, 1), F.avg_pool2d(image, 3, 2, 1, count_include_pad=False), F.avg_pool1d(m, 2)
F.adaptive_avg_pool2d(image, 1), F.adaptive_avg_pool2d(image, (2, 3)), F.pixel_shuffle(image.view(-1, 4, 2, 5), 2), F.unfold(image, 2)
F.interpolate(image, scale_factor=2), F.interpolate(image, (3, 7), mode="bilinear"), F.adaptive_max_pool2d(image, (2, 1))
F.scaled_dot_product_attention(m[:, None], m[:, None], m[:, None], is_causal=True), F.cross_entropy(a, k, reduction="none")
F.mse_loss(a, b, reduction="none"), F.huber_loss(a, b, reduction="none"), F.binary_cross_entropy_with_logits(a, b.sigmoid(), reduction="none")
W[k], W[k, k - 1], F.embedding(k, W, padding_idx=1), w[k], F.one_hot(k, 3), W[a.argmax(1)], W[torch.stack([k, k], 1)]
m[:, [2, 0]], m[:, [0, 1], [3, 2]], a[:, torch.tensor([True, False, True, True])], m.index_select(2, torch.tensor([1, 1])), a[:, w > 0]
m[torch.arange(len(m)), k], m[torch.arange(len(m)), :, k], a.gather(1, k[:, None]), m.gather(1, k.view(-1, 1, 1).expand(-1, 1, 2))
a.scatter(1, k[:, None], 2), a.scatter(1, torch.stack([k, k + 1], 1), b[:, :2]), a.scatter_add(1, torch.stack([k, k], 1), b[:, :2])
*[b.scatter_reduce(1, (a > 0).long(), a, how, include_self=own) for how in ("sum", "mean", "prod", "amax") for own in (True, False)]
kinks.cummax(1), m.cummin(1), m.logcumsumexp(1), torch.searchsorted(kinks.sort(1)[0], kinks, right=True), torch.bucketize(a, w.sort()[0]), a.fmax(b)
(a * 1).pow_(2), (a * 1).clamp_(min=0).lerp_(b, 0.5), (a * 1).masked_fill_(b > 0, 0).div_(2), torch.vmap(W.mv)(a), torch.func.grad(lambda v: (v @ W).tanh().sum())(a)
m.index_add(1, torch.tensor([0, 0, 2]), m), a.index_copy(1, torch.tensor([3, 0]), b[:, :2]), a.index_fill(1, torch.tensor([1]), 2)
write(m.clone(), (torch.arange(len(m)), k), a), write(a.clone(), b > 0, 0), write(a.clone(), (slice(None), [2, 0]), b[:, :2])
write(write(torch.zeros_like(m), (slice(None), 0), a), (slice(None), 2), b), write(a.clone(), (..., slice(0, 4, 2)), b[:, :2])
(c := a.clone(), row := c[:, 1:], c.mul_(2), row.add_(b[:, 1:]), c.T[0].tanh_())[:2], a.clone().unsqueeze_(1).squeeze_(1)
(c := a * 1, c.data.clamp_(-0.5, 0.5))[0], (c := a * 1, quietly(c.add_, b))[0], quietly(torch.exp, a) * a, a.detach() * a, a * w.data
(c := a.detach().clone(), c.add_(b), c.mul_(2))[0], torch.add(a.detach(), b.detach(), out=torch.empty(0)), a.clone().fill_(2) * b
a @ W.abs().fill_diagonal_(0), (c := m * 1, c.diagonal(1, 1, 2).add_(a[:, :3]))[0], a.masked_fill(b > 0, torch.finfo(torch.float32).min).exp()
torch.sparse.mm(W.relu().detach().to_sparse(), a.T).T, F.linear(a, W.relu().detach().to_sparse()), a + 1e-40, a.clamp(max=1e20)
Rounded.apply(a, w), a @ Rounded.apply(W, w)[0], a * torch.tensor([1.0, 2, 3, 4]), a * torch.linspace(0, 1, 4), a * len(a)
torch.zeros(len(a), 2), w.expand(len(a), -1), a.new_full((len(a),), 2), a + torch.arange(len(a))[:, None], a * torch.ones(4).cumsum(0)
torch.linalg.solve(m[..., :3] + square, m), torch.linalg.solve(square, a[:, :3]), square.flip(1).inverse(), square.flip(2).det()
square.logdet(), L := torch.linalg.cholesky(square), torch.cholesky_solve(m, L), torch.linalg.solve_triangular(L, m, upper=False)
distributions.MultivariateNormal(a[:, :3], square).log_prob(b[:, :3]), distributions.Bernoulli(logits=a).entropy()
z := torch.complex(a, b), z * z.conj(), (z + 1j) / (z + 9), z.exp().imag, z.abs(), z.angle(), torch.polar(a.abs(), b).sum(1), 2 - z**2
torch.view_as_real(torch.view_as_complex(m.view(-1, 6, 2)) * torch.polar(w[0], w[1])), torch.cat([a + 1j, b * 1j], 1)[:, 2:6]
torch.fft.irfft(torch.fft.rfft(a) * torch.fft.rfft(w)), torch.fft.ifft(torch.fft.fft(m, dim=1), norm="ortho"), torch.fft.rfft2(image)
a + torch.randn(len(a), 4), a * torch.rand(4), a @ (W + torch.randn_like(W)), a + torch.randn(2, len(a), 4).softmax(2).sum(0)
F.dropout(a, 0.3), F.dropout2d(image), F.alpha_dropout(a, 0.2, True), torch.bernoulli(a.sigmoid()).detach(), torch.normal(a, 2.0).detach()
F.gumbel_softmax(m, dim=1), a.softmax(1).multinomial(2), a.softmax(1).multinomial(3, True), k + torch.randint(5, k.shape)
(4 * a).lgamma(), (a.exp() * 50).lgamma(), (a.abs() + 0.1).digamma(), (k - 3.3 + a[:, 0].tanh() / 9).digamma(), a.tanh().erfinv()
distributions.Beta(a.exp(), b.exp()).entropy(), distributions.NegativeBinomial(a.exp(), logits=b).log_prob(kinks.abs().detach())
torch.matrix_exp(m[..., :3]), torch.matrix_exp(5 * (m[..., :3] - m[..., :3].mT)), torch.matrix_exp(m[..., 1:] / 99)
write(a.clone(), up := b > 0, 2 - a[up] * torch.log(b[up]) / w[0]), write(m.clone(), k > 0, w[1] * m[k > 0].tanh())
write(a.clone(), at := (torch.arange(len(a)).repeat_interleave(2), b.topk(2)[1].view(-1)), 1), m.mT[at].view(-1, 6)
distributions.Laplace(a, 1).rsample(), distributions.RelaxedBernoulli(torch.tensor(0.5), logits=a).rsample()
""".strip().splitlines()


class Expression(nn.Module):
    def __init__(self, text):
        super().__init__()
        self.code = compile(f"[{text}]", "<ops>", "eval")
        self.w, self.W = nn.Parameter(torch.randn(4)), nn.Parameter(torch.randn(4, 4))

    def forward(self, x, h):
        square = x["m"] @ x["m"].mT + torch.eye(3)
        tools = {"torch": torch, "F": F, "distributions": distributions, "write": write, "quietly": quietly}
        names = {**tools, **x, "Rounded": Rounded, "w": self.w, "W": self.W, "square": square}
        return eval(self.code, names), h


@pytest.mark.parametrize("text", OPS, ids=lambda text: text[:40])
@pytest.mark.parametrize("batch", [4, 1] if os.environ.get("RNNC_TEST_SCAN_LONE") else [4])
def test_op(text, batch, monkeypatch):
    """The batch is as long as other axes, so that no length gives it away."""
    if not IS_COMPILED:
        monkeypatch.setattr(plan, "Cell", InDoubles)
    torch.manual_seed(0)
    shapes = {"a": [4], "b": [4], "m": [3, 4], "image": [2, 4, 5]}
    x = {name: torch.randn(2, batch, *shape) for name, shape in shapes.items()}
    x |= {"k": torch.randint(3, (2, batch)), "kinks": torch.randint(-1, 2, (2, batch, 4)).float()}
    check(Expression(text), x, torch.zeros(batch, 1), is_compiled=IS_COMPILED)
