"""Each cell in PyTorch, with the work that needs no state outside the loop. In f64 these are the references.

Each takes the weights and the inputs, prepares what depends on the weights alone, and returns the call that is timed.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from bench.torch_peer import Named

Call = Callable[[], Named]
# Is given a loop's step, and returns it as it is or compiled.
Wrap = Callable[[Any], Any]
RESIDUALS = [
    (f"pairs.{pair}.{name}", dilation) for pair in range(3) for name, dilation in (("dense", 1), ("dilated", 8))
]


def plain(step: Any) -> Any:
    return step


def compiled(step: Any) -> Any:
    return torch.compile(step, fullgraph=True, dynamic=False)


def linear(weights: Named, layer: str, x: Tensor) -> Tensor:
    return functional.linear(x, weights[f"{layer}.weight"], weights.get(f"{layer}.bias"))


def lstm_update(gates: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    i, f, g, o = gates.chunk(4, dim=1)
    c = torch.addcmul(f.sigmoid() * c, i.sigmoid(), g.tanh())
    return o.sigmoid() * c.tanh(), c


def mamba_mixer(weights: Named, inputs: Named) -> Call:
    from transformers.models.mamba.modeling_mamba import MambaConfig, MambaMixer
    from transformers.utils import logging

    logging.set_verbosity_error()  # It would advise kernels that need a GPU.
    x = inputs["x"]
    sizes = {"state_size": weights["A_log"].shape[1], "time_step_rank": weights["dt_proj.weight"].shape[1]}
    # Its own loop is the faster forward, but that loop's backward is quadratic in T.
    mixer = MambaMixer(MambaConfig(hidden_size=x.shape[2], use_mambapy=x.requires_grad, **sizes), 0)
    mixer.load_state_dict(weights, assign=True)
    mixer.requires_grad_(x.requires_grad).train(x.requires_grad)
    return lambda: {"y": mixer(x.transpose(0, 1)).transpose(0, 1)}


def mamba(weights: Named, inputs: Named) -> Call:
    """Only the reference, since the mixer computes in f32 whatever it is given."""

    def call() -> Named:
        raw, gate = linear(weights, "in_proj", inputs["x"]).chunk(2, dim=2)
        windows = functional.pad(raw, (0, 0, 0, 0, 3, 0)).unfold(0, 4, 1)
        u = functional.silu((windows * weights["conv1d.weight"][:, 0]).sum(3) + weights["conv1d.bias"])
        rates, state, reads = -weights["A_log"].exp(), raw.new_zeros(()), []
        low, b, c = linear(weights, "x_proj", u).tensor_split([-2 * rates.shape[1], -rates.shape[1]], dim=2)
        dt = functional.softplus(linear(weights, "dt_proj", low))
        for interval, value, key, query in zip(dt[..., None], u[..., None], b[:, :, None], c[:, :, None], strict=True):
            state = (rates * interval).exp() * state + interval * value * key
            reads.append((state * query).sum(2))
        return {"y": linear(weights, "out_proj", (torch.stack(reads) + weights["D"] * u) * functional.silu(gate))}

    return call


def conv_lstm(weights: Named, inputs: Named, wrap: Wrap = plain, hoists: bool = True) -> Call:
    """Unless it `hoists`, a step has the one convolution as written, and the gates stay in the cache."""
    x, bias = inputs["x"], weights["b"]

    def step(given: Tensor, h: Tensor, c: Tensor, kernel: Tensor) -> tuple[Tensor, Tensor]:
        if hoists:
            return lstm_update(functional.conv2d(h, kernel, padding=1).add_(given), c)
        return lstm_update(functional.conv2d(torch.cat([given, h], dim=1), kernel, bias, padding=1), c)

    advance = wrap(step)

    def call() -> Named:
        frames, kernel, ys = x, weights["W"], []
        if hoists:
            on_input, kernel = (part.contiguous() for part in kernel.tensor_split([x.shape[2]], dim=1))
            frames = functional.conv2d(x.flatten(0, 1), on_input, bias, padding=1).unflatten(0, x.shape[:2])
        h, c = (x.new_zeros(x.shape[1], len(bias) // 4, *x.shape[3:]) for _ in "hc")
        for given in frames:
            h, c = advance(given, h, c, kernel)
            ys.append(h)
        return {"y": torch.stack(ys), "h": h, "c": c}

    return call


def wavenet(weights: Named, inputs: Named) -> Call:
    """Only the reference."""

    def call() -> Named:
        x, final = linear(weights, "widen", inputs["x"]), {}
        for layer, dilation in RESIDUALS:
            line = torch.cat([inputs[f"{layer}.conv.past"], x.permute(1, 2, 0)], dim=2)
            final[f"{layer}.conv.past"] = line[..., -2 * dilation :]
            taps = functional.conv1d(
                line, weights[f"{layer}.conv.weight"], weights[f"{layer}.conv.bias"], 1, 0, dilation
            )
            signal, gate = taps.permute(2, 0, 1).chunk(2, dim=2)
            x = x + linear(weights, f"{layer}.out", signal.tanh() * gate.sigmoid())
        return {"y": linear(weights, "narrow", x), **final}

    return call


def attention_decoder(weights: Named, inputs: Named, wrap: Wrap = plain) -> Call:
    """For one sequence. The tokens and the memory go through their columns of `update` before the loop."""
    memory, table, score = inputs["memory"][0], weights["embedding.weight"], weights["score"]
    to_query, head, head_bias = weights["to_query"], weights["head.weight"], weights["head.bias"]
    columns = weights["update.weight"].split([table.shape[1], memory.shape[1], len(score)], dim=1)
    on_token, on_context, on_state = (part.contiguous() for part in columns)
    table = functional.linear(table, on_token, weights["update.bias"])

    def step(noise: Tensor, h: Tensor, token: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> tuple[Tensor, ...]:
        attention = torch.addmv(mask, (keys + torch.mv(to_query, h)).tanh_(), score).softmax(0)
        h = table.index_select(0, token).view(-1).addmv_(values, attention).addmv_(on_state, h).tanh_()
        logits = torch.addmv(head_bias, head, h)
        return h, (logits + noise).argmax(0, keepdim=True), attention, logits

    advance = wrap(step)

    def call() -> Named:
        keys, values = functional.linear(memory, weights["to_key"]), functional.linear(on_context, memory)
        mask = torch.where(inputs["present"][0] != 0, 0, -1e9).to(keys.dtype)
        h, token, results = torch.zeros_like(score), torch.tensor([1]), []
        for noise in inputs["noise"][:, 0]:
            h, token, attention, logits = advance(noise, h, token, keys, values, mask)
            results.append((token, attention, logits))
        written, attention, logits = map(torch.stack, zip(*results, strict=True))
        return {"written": written, "attention": attention[:, None], "logits": logits[:, None], "h": h[None]}

    return call


def sampler(weights: Named, inputs: Named, wrap: Wrap = plain) -> Call:
    """The input's product is a table, with a row for each token."""
    bias = weights["core.bias_ih"] + weights["core.bias_hh"]
    table = functional.linear(weights["embedding.weight"], weights["core.weight_ih"], bias)
    on_state, head = weights["core.weight_hh"].T.contiguous(), weights["head.weight"].T

    def step(offsets: Tensor, h: Tensor, c: Tensor, token: Tensor) -> tuple[Tensor, ...]:
        h, c = lstm_update(table.index_select(0, token).addmm_(h, on_state), c)
        return h, c, torch.addmm(offsets, h, head).argmax(1)

    advance = wrap(step)

    def call() -> Named:
        h, c = (table.new_zeros(1, len(on_state)) for _ in "hc")
        token, written = torch.tensor([0]), []
        for offsets in inputs["noise"] + weights["head.bias"]:
            h, c, token = advance(offsets, h, c, token)
            written.append(token)
        return {"written": torch.stack(written), "core.h": h, "core.c": c}

    return call
