"""The linear recurrences of a matrix in PyTorch: step by step for the reference, and in chunks for the peers.

Here a tensor is [B, T, ...], and a matrix state is [B, H, K, V].
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from bench.axes.torch_peers import Call, Wrap
from bench.rows import OUTPUT_GRADIENT
from bench.torch_peer import Named

State = tuple[Tensor, ...]
# Takes the weights, some steps of the inputs and the state before them, and gives y and the state after them.
Stretch = Callable[[Named, Named, State], tuple[Tensor, State]]
CHUNK = 64
# The inverse of a longer chunk's decay could overflow.
GLA_CHUNK = 32
# torch.compile unrolls the loop over chunks, so it is given one stretch of them, which is called again and again.
COMPILED_STEPS = 256
REFERENCE_STEPS = 32


class Operands(NamedTuple):
    """Of `S' = exp(log_decay) S + outer(k, v)` and `y = q S'`. With `beta`, the delta rule corrects v."""

    q: Tensor
    k: Tensor
    v: Tensor
    # [B, T, H, K] or [B, T, H, 1].
    log_decay: Tensor
    beta: Tensor | None = None


def unit(v: Tensor) -> Tensor:
    return v * (v.square().sum(-1, keepdim=True) + 1e-6).rsqrt()


def operands_of(cell: str, weights: Named, x: Named) -> Operands:
    if cell == "ssd":
        dt = functional.softplus(x["step"])[..., None]
        keys = x["B"][:, :, None].expand(-1, -1, dt.shape[2], -1)
        return Operands(x["C"][:, :, None], keys, dt * x["x"], -weights["A_log"].exp()[:, None] * dt)
    scale = x["q"].shape[-1] ** -0.5
    if cell == "gla":
        return Operands(scale * x["q"], x["k"], x["v"], functional.logsigmoid(x["gate"]))
    log_decay, beta = functional.logsigmoid(x["forget"])[..., None], x["write"].sigmoid()[..., None]
    return Operands(scale * unit(x["q"]), unit(x["k"]), x["v"], log_decay, beta)


def steps_of(cell: str) -> Stretch:
    def attention(weights: Named, x: Named, state: State) -> tuple[Tensor, State]:
        (S,), ys = state, []
        q, k, v, log_decay, beta = operands_of(cell, weights, x)
        for t in range(q.shape[1]):
            S, key, value = log_decay[:, t, ..., None].exp() * S, k[:, t, :, None], v[:, t, :, None]
            S = S + key.mT * (value if beta is None else beta[:, t, :, None] * (value - key @ S))
            ys.append((q[:, t, :, None] @ S)[:, :, 0])
        return torch.stack(ys, 1), (S,)

    def mlstm(_: Named, x: Named, state: State) -> tuple[Tensor, State]:
        (C, n, m), ys = state, []
        for q, k, v, gates in zip(*(x[name].unbind(1) for name in ("q", "k", "v", "gates")), strict=True):
            q, i, f = q * q.shape[-1] ** -0.5, gates[..., :1], functional.logsigmoid(gates[..., 1:]) + m
            m = torch.maximum(f, i)
            keep, key = (f - m).exp(), (i - m).exp() * k
            C, n = keep[..., None] * C + key[..., None] * v[:, :, None], keep * n + key
            ys.append((q[:, :, None] @ C)[:, :, 0] / torch.maximum((n * q).sum(2, keepdim=True).abs(), (-m).exp()))
        return torch.stack(ys, 1), (C, n, m)

    return mlstm if cell == "mlstm_heads" else attention


def gla_chunks(weights: Named, x: Named, state: State) -> tuple[Tensor, State]:
    """transformers has no such layer. This is the quickest form, which divides by the decays of a chunk."""
    length, (S,), starts = min(GLA_CHUNK, x["q"].shape[1]), state, []
    q, k, v, log_decay = (
        each.unflatten(1, (-1, length)).permute(1, 0, 3, 2, 4).contiguous()
        for each in operands_of("gla", weights, x)
        if each is not None
    )
    decay = log_decay.cumsum(3).exp()
    q, k, whole = q * decay, k / decay, decay[:, :, :, -1:]
    for kept, added in zip(whole.mT, (k * whole).mT @ v, strict=True):
        starts.append(S)
        S = torch.addcmul(added, kept, S)
    y = q @ torch.stack(starts) + (q @ k.mT).tril() @ v
    return y.permute(1, 0, 3, 2, 4).flatten(1, 2), (S,)


def chunks_of(cell: str) -> Stretch:
    if cell == "gla":
        return gla_chunks
    from transformers.models.mamba2.modeling_mamba2 import mamba2_chunk_scan
    from transformers.models.qwen3_next import modeling_qwen3_next as qwen
    from transformers.models.xlstm.modeling_xlstm import mlstm_chunkwise_native_autograd

    # Under torch.compile it would take itself to be exported, and unroll its triangular solve row by row.
    qwen.is_torchdynamo_exporting = lambda: False

    def delta(_: Named, x: Named, state: State) -> tuple[Tensor, State]:
        gates = functional.logsigmoid(x["forget"]), x["write"].sigmoid()
        options = {"output_final_state": True, "use_qk_l2norm_in_kernel": True}
        y, S = qwen.torch_chunk_gated_delta_rule(x["q"], x["k"], x["v"], *gates, CHUNK, *state, **options)
        return y, (S,)

    def ssd(weights: Named, x: Named, state: State) -> tuple[Tensor, State]:
        operands = x["x"], x["step"], -weights["A_log"].exp(), x["B"][:, :, None], x["C"][:, :, None]
        y, S = mamba2_chunk_scan(
            *operands, CHUNK, initial_states=state[0].mT, dt_softplus=True, return_final_states=True
        )
        return y, (S.mT,)

    def mlstm(_: Named, x: Named, state: State) -> tuple[Tensor, State]:
        operands = (each.transpose(1, 2).contiguous() for each in (x["q"], x["k"], x["v"], *x["gates"].unbind(3)))
        options = {"return_last_states": True, "eps": 0, "chunk_size": min(CHUNK, x["q"].shape[1])}
        y, state = mlstm_chunkwise_native_autograd(*operands, *state, **options)
        return y.transpose(1, 2), state

    return {"delta": delta, "ssd": ssd, "mlstm_heads": mlstm}[cell]


def batch_first(inputs: Named) -> Named:
    return {name: value.transpose(0, 1) for name, value in inputs.items() if name != OUTPUT_GRADIENT}


def zero_state(cell: str, x: Named) -> State:
    keys, values = (x["B"], x["x"]) if cell == "ssd" else (x["k"], x["v"])
    (batch, _, heads, V), K = values.shape, keys.shape[-1]
    shapes = [(K, V), (K,), (1,)] if cell == "mlstm_heads" else [(K, V)]
    return tuple(values.new_zeros(batch, heads, *shape) for shape in shapes)


def in_stretches(cell: str, stretch: Stretch, steps: int, weights: Named, inputs: Named) -> Call:
    def call() -> Named:
        x, ys = batch_first(inputs), []
        # Every stretch gets a state of one kind, so that one compiled graph serves them all.
        state = tuple(each.requires_grad_(torch.is_grad_enabled()) for each in zero_state(cell, x))
        for parts in zip(*(value.split(steps, 1) for value in x.values()), strict=True):
            y, state = stretch(weights, dict(zip(x, parts, strict=True)), tuple(each.contiguous() for each in state))
            ys.append(y.transpose(0, 1))
        return {"y": torch.cat(ys)}

    return call


def reference(cell: str, weights: Named, inputs: Named) -> Call:
    """Every step's state would take tens of gigabytes, so the backward pass computes them again."""
    stretch = partial(checkpoint, steps_of(cell), use_reentrant=False)
    return in_stretches(cell, stretch, REFERENCE_STEPS, weights, inputs)


def chunked(cell: str, weights: Named, inputs: Named, wrap: Wrap | None = None) -> Call:
    stretch = chunks_of(cell)
    if wrap:
        return in_stretches(cell, wrap(stretch), COMPILED_STEPS, weights, inputs)

    def call() -> Named:
        x = batch_first(inputs)
        return {"y": stretch(weights, x, zero_state(cell, x))[0].transpose(0, 1)}

    return call
