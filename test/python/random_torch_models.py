"""Seeded PyTorch models: recurrent layers among convolutions, norms, pools, reshapes and slices."""

import random
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

Block = Callable[[Tensor], Tensor]
Layer = TypeVar("Layer", bound=nn.Module)
Option = TypeVar("Option")


def over_time(block: Block) -> Block:
    """`block` sees [B, F, T]."""
    return lambda x: block(x.transpose(1, 2)).transpose(1, 2)


def in_frames(channels: int, block: Block) -> Block:
    """`block` sees [B * T, C, F]."""

    def run(x: Tensor) -> Tensor:
        batch, steps, width = x.shape
        y = block(x.reshape(batch * steps, channels, int(width) // channels))
        return y.reshape(batch, steps, -1)

    return run


def as_image(channels: int, block: Block) -> Block:
    """`block` sees [B, C, T, F]."""

    def run(x: Tensor) -> Tensor:
        y = block(x.reshape(x.size(0), x.size(1), channels, -1).permute(0, 2, 1, 3))
        return y.permute(0, 2, 1, 3).flatten(2)

    return run


class RandomModel(nn.Module):
    """Blocks from [B, T, F] to [B, T, F], and a head. With `causal`, it draws only blocks that read no later step."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        torch.manual_seed(seed)
        self.random = random.Random(seed)
        self.layers = nn.ModuleList()
        self.dynamo = seed % 8 == 4
        self.causal = self.chance(0.6)
        self.time_first = self.chance(0.25)
        self.open_axes = self.pick("", "", "", "B", "TB") if self.dynamo else self.pick("", "B", "T", "TB", "TB")
        self.opset = self.pick(18, 20) if self.dynamo else self.pick(13, 14, 17, 18, 20)
        self.batch = self.pick(2, 3) if "B" in self.open_axes else self.pick(1, 1, 2, 3)
        self.steps = self.pick(6, 7, 8, 12)
        self.features = self.pick(4, 6, 8, 9, 12, 16)

        chosen = self.chosen_kinds()
        self.blocks: list[Block] = []
        self.example = torch.randn(self.batch, self.steps, self.features)
        for kind in [*chosen, self.head]:
            block = kind(self.example.size(2))
            with torch.no_grad():
                y = block(self.example)
            if y.shape == self.example.shape and self.keeps_steps(kind) and self.chance(0.25):
                block = self.residual(block)
            self.blocks.append(block)
            self.example = y
        self.eval()

    def chosen_kinds(self) -> list[Callable[[int], Block]]:
        kinds = [self.linear, self.activation, self.norm, self.causal_conv, self.causal_conv, self.causal_conv2d]
        kinds += [self.causal_pool, self.shift, self.frame_conv, self.frame_pool, self.frame_moves, self.feature_moves]
        kinds += [self.dual_path, self.recurrent]
        if not self.causal:
            kinds += [self.time_conv, self.time_conv2d, self.time_pool, self.time_norm, self.time_moves] * 2
        chosen = self.random.choices(kinds, k=self.pick(2, 3, 4, 5))
        chosen.insert(self.random.randrange(len(chosen) + 1), self.recurrent)
        return chosen

    def before_head(self, x: Tensor) -> Tensor:
        x = x.transpose(0, 1) if self.time_first else x
        for block in self.blocks[:-1]:
            x = block(x)
        return x

    def forward(self, x: Tensor) -> Tensor:
        return self.blocks[-1](self.before_head(x))

    @torch.no_grad()
    def is_causal(self, x: Tensor) -> bool:
        """Whether further steps only add to what the head reads. That is tried, since any block may happen to be so."""
        axis, whole = 0 if self.time_first else 1, self.before_head(x)
        for steps in range(self.steps, x.size(axis)):
            part = self.before_head(x.narrow(axis, 0, steps))
            if not torch.allclose(part, whole[:, : part.size(1)], rtol=1e-6, atol=1e-6):
                return False
        return True

    def draw(self, steps: int, batch: int) -> Tensor:
        """An input with these sizes, where the export leaves them open."""
        steps = steps if "T" in self.open_axes else self.steps
        batch = batch if "B" in self.open_axes else self.batch
        return torch.randn(*((steps, batch) if self.time_first else (batch, steps)), self.features)

    def export(self, path: Path) -> None:
        try:
            self.export_with(path, self.open_axes)
        except torch.onnx.OnnxExporterError:
            if not self.dynamo:
                raise
            # It cannot trace a recurrent layer behind a resize of an open T.
            self.export_with(path, self.open_axes.replace("T", ""))

    def export_with(self, path: Path, open_axes: str) -> None:
        x = self.draw(self.steps, self.batch)
        axes = {i: name for i, name in enumerate("TB" if self.time_first else "BT") if name in open_axes}
        torch.onnx.export(
            self,
            (x,),
            path,
            input_names=["x"],
            output_names=["y"],
            opset_version=self.opset,
            dynamo=self.dynamo,
            dynamic_axes=None if self.dynamo else {"x": axes},
            dynamic_shapes=(dict.fromkeys(axes, torch.export.Dim.AUTO),) if self.dynamo else None,
            external_data=False,
            verbose=False,
        )

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def pick(self, *options: Option) -> Option:
        return self.random.choice(options)

    def divisor(self, n: int, most: int = 4) -> int:
        return self.pick(*(d for d in range(1, most + 1) if n % d == 0))

    def channels(self, width: int) -> int:
        """A number of channels that leaves each at least three places, if any does."""
        return self.divisor(width, max(1, min(4, width // 3)))

    def add(self, layer: Layer) -> Layer:
        if "Norm" in type(layer).__name__ or isinstance(layer, nn.PReLU):  # Ones and zeros would hide a mistake.
            for tensor in layer.state_dict().values():
                tensor.copy_(torch.rand(tensor.shape) + 0.5)
        self.layers.append(layer.eval())
        return layer

    def keeps_steps(self, kind: Callable[[int], Block]) -> bool:
        return kind not in (self.time_conv, self.time_conv2d, self.time_pool, self.time_moves)

    @staticmethod
    def residual(block: Block) -> Block:
        return lambda x: x + block(x)

    def rnn(self, width: int, both_ways: bool) -> Block:
        # Dynamo unrolls an RNN.
        kind = self.pick(nn.GRU, nn.LSTM) if self.dynamo else self.pick(nn.GRU, nn.GRU, nn.LSTM, nn.LSTM, nn.RNN)
        batch_first = self.chance(0.7)
        options = {"bias": self.chance(0.9), "batch_first": batch_first, "bidirectional": both_ways}
        layer = self.add(kind(width, self.pick(3, 4, 6, 8), self.pick(1, 1, 2), **options))
        return lambda x: layer(x)[0] if batch_first else layer(x.transpose(0, 1))[0].transpose(0, 1)

    def recurrent(self, width: int) -> Block:
        return self.rnn(width, not self.causal and self.chance(0.4))

    def dual_path(self, width: int) -> Block:
        bands = self.divisor(width)
        if self.chance(0.5):
            return in_frames(bands, self.rnn(width // bands, self.chance(0.5)))
        rnn = self.rnn(width // bands, False)

        def bands_as_batch(x: Tensor) -> Tensor:
            batch, steps, _ = x.shape
            y = rnn(x.reshape(batch, steps, bands, -1).transpose(1, 2).reshape(batch * bands, steps, -1))
            return y.reshape(batch, bands, steps, -1).transpose(1, 2).flatten(2)

        return bands_as_batch

    def linear(self, width: int) -> Block:
        if self.chance(0.7):
            return self.add(nn.Linear(width, self.pick(4, 6, 8, 12), bias=self.chance(0.8)))
        groups = self.divisor(width)
        weights = self.add(nn.ParameterList([torch.randn(groups, width // groups, 3) / 2]))
        return lambda x: torch.einsum("btgi,gih->btgh", x.reshape(*x.shape[:2], groups, -1), weights[0]).flatten(2)

    def activation(self, width: int) -> Block:
        if self.chance(0.2):
            return over_time(self.add(nn.PReLU(self.pick(1, width))))
        if width % 2 == 0 and self.chance(0.2):
            return functional.glu
        simple = (functional.leaky_relu, functional.elu, functional.gelu, functional.silu, functional.hardswish)
        return self.pick(
            *simple,
            torch.relu,
            torch.tanh,
            lambda x: x.softmax(-1),
            lambda x: (x * x + 0.1) ** 0.3,
            lambda x: torch.log1p(x.abs()),
            lambda x: x.clamp(-0.5, 0.7),
        )

    def norm(self, width: int) -> Block:
        channels = self.channels(width)
        return self.pick(
            lambda: self.add(nn.LayerNorm(width, eps=1e-2)),
            lambda: over_time(self.add(nn.BatchNorm1d(width))),
            lambda: as_image(channels, self.add(nn.BatchNorm2d(channels))),
            lambda: in_frames(channels, self.add(nn.GroupNorm(self.divisor(channels), channels, eps=1e-2))),
            lambda: in_frames(channels, self.add(nn.InstanceNorm1d(channels, eps=1e-2, affine=True))),
            lambda: in_frames(channels, self.add(nn.LayerNorm([channels, width // channels], eps=1e-2))),
            lambda: lambda x: functional.normalize(x, dim=-1, eps=0.1),
        )()

    def convolution(self, kind: Callable[..., nn.Module], channels: int, kernel: object, **options: object) -> Block:
        """With a batch norm behind it, at times."""
        groups = self.divisor(channels, channels) if self.chance(0.4) else 1
        outputs = groups * self.pick(1, 2) if groups > 2 else self.pick(2, 4)
        layer = kind(channels, outputs, kernel, groups=groups, bias=self.chance(0.8), **options)
        norm = nn.BatchNorm1d if "1d" in type(layer).__name__ else nn.BatchNorm2d
        return nn.Sequential(self.add(layer), *([self.add(norm(outputs))] if self.chance(0.3) else []))

    def causal_conv(self, width: int) -> Block:
        kernel, dilation = self.pick(2, 3, 5), self.pick(1, 1, 2, 4)
        past = (kernel - 1) * dilation
        if self.chance(0.6):
            conv = self.convolution(nn.Conv1d, width, kernel, dilation=dilation)
            mode = self.pick("constant", "constant", "constant", "replicate")
            return over_time(lambda x: conv(functional.pad(x, (past, 0), mode)))
        conv = self.convolution(nn.Conv1d, width, kernel, dilation=dilation, padding=past)
        return over_time(self.pick(lambda x: conv(x)[:, :, :-past], lambda x: conv(x)[:, :, : x.size(2)]))

    def causal_conv2d(self, width: int) -> Block:
        channels, kernel, stride = self.channels(width), self.pick(1, 2, 3), (1, self.pick(1, 2))
        if self.chance(0.7):
            dilation = self.pick(1, 2)
            options = {"stride": stride, "padding": (0, 1), "dilation": (dilation, 1)}
            conv = self.convolution(nn.Conv2d, channels, (kernel, 3), **options)
            return as_image(channels, lambda x: conv(functional.pad(x, (0, 0, (kernel - 1) * dilation, 0))))
        conv = self.convolution(nn.ConvTranspose2d, channels, (kernel, 3), stride=stride, padding=(0, 1))
        return as_image(channels, lambda x: conv(x)[:, :, : 1 - kernel or None])

    def causal_pool(self, _: int) -> Block:
        kernel, pool = self.pick(2, 3, 4), self.pick(functional.max_pool1d, functional.avg_pool1d)
        if self.chance(0.3):
            return lambda x: x.cumsum(1) / 4
        return over_time(lambda x: pool(functional.pad(x, (kernel - 1, 0)), kernel, 1))

    def shift(self, _: int) -> Block:
        lag = self.pick(1, 2)
        return self.pick(
            lambda x: x - functional.pad(x, (0, 0, lag, 0))[:, :-lag],
            lambda x: torch.cat([x, functional.pad(x, (0, 0, lag, -lag))], 2),
            lambda x: x * torch.cat([torch.ones_like(x[:, :1]), x[:, :-1]], 1),
        )

    def frame_conv(self, width: int) -> Block:
        channels, stride = self.channels(width), self.pick(1, 1, 2)
        if self.chance(0.3):
            options = {"stride": stride, "padding": self.pick(0, 1), "output_padding": self.pick(0, stride - 1)}
            return in_frames(channels, self.convolution(nn.ConvTranspose1d, channels, self.pick(3, 4), **options))
        if stride == 1 and self.chance(0.3):
            return in_frames(channels, self.convolution(nn.Conv1d, channels, self.pick(2, 3, 4), padding="same"))
        mode = self.pick("zeros", "zeros", "reflect", "replicate", "circular") if width > 1 else "zeros"
        return in_frames(
            channels, self.convolution(nn.Conv1d, channels, 3, stride=stride, padding=1, padding_mode=mode)
        )

    def pool(self) -> Block:
        stride, ceil = self.pick(1, 2, 2), self.chance(0.3)
        return self.pick(
            nn.MaxPool1d(3, stride, 1, ceil_mode=ceil),
            nn.MaxPool1d(2, 2, ceil_mode=True),
            nn.AvgPool1d(3, stride, 1, count_include_pad=self.chance(0.5)),
        )

    def frame_pool(self, width: int) -> Block:
        channels = self.channels(width)
        if width < 4:
            return lambda x: x - x.mean(2, keepdim=True) / 2
        return self.pick(
            in_frames(channels, self.pool()),
            self.pool(),
            as_image(channels, self.pick(nn.MaxPool2d, nn.AvgPool2d)((1, 2))),
            in_frames(channels, lambda x: x * functional.adaptive_avg_pool1d(x, 1).sigmoid()),
        )

    def frame_moves(self, width: int) -> Block:
        channels, mode = self.channels(width), self.pick("nearest", "linear")
        corners = self.chance(0.5) if mode == "linear" else None
        block = self.pick(
            lambda x: x.transpose(1, 2),
            lambda x: x.flip(2),
            lambda x: functional.interpolate(x, scale_factor=2, mode=mode, align_corners=corners),
            lambda x: torch.stack([x, x * x], 3),
            lambda x: (x @ x.transpose(1, 2)).softmax(2) @ x,
        )
        return in_frames(channels, block)

    def feature_moves(self, width: int) -> Block:
        if width < 4:
            return lambda x: x.repeat(1, 1, 2)
        order = self.random.sample(range(width), width - 1)

        def assign(x: Tensor) -> Tensor:
            y = x.clone()
            y[:, :, 1:3] = x[:, :, :2].tanh()
            return y

        return self.pick(
            lambda x: x[..., 1:],
            lambda x: x[..., ::2],
            lambda x: x[..., order],
            lambda x: x.roll(1, 2),
            lambda x: torch.cat(x.chunk(2, 2)[::-1], 2),
            lambda x: x.cumsum(2) / 2,
            assign,
        )

    def time_conv(self, width: int) -> Block:
        kernel, stride, dilation = self.pick(3, 5), self.pick(1, 1, 2), self.pick(1, 2)
        if self.chance(0.25):
            return over_time(self.convolution(nn.ConvTranspose1d, width, 4, stride=2, padding=1))
        options = {"stride": stride, "dilation": dilation, "padding": kernel // 2 * dilation}
        return over_time(self.convolution(nn.Conv1d, width, kernel, **options))

    def time_conv2d(self, width: int) -> Block:
        channels, stride = self.channels(width), (self.pick(1, 2), self.pick(1, 2))
        return as_image(channels, self.convolution(nn.Conv2d, channels, 3, stride=stride, padding=1))

    def time_pool(self, width: int) -> Block:
        return self.pick(over_time(self.pool()), as_image(self.channels(width), nn.MaxPool2d(3, 2, 1)))

    def time_norm(self, width: int) -> Block:
        if self.example.size(1) > 1 and self.chance(0.5):
            return over_time(self.add(nn.InstanceNorm1d(width, eps=1e-2, affine=True)))
        return over_time(self.add(nn.GroupNorm(self.divisor(width, max(1, width // 2)), width, eps=1e-2)))

    def time_moves(self, _: int) -> Block:
        anywhere = (
            lambda x: x.flip(1),
            lambda x: x[:, ::2],
            lambda x: torch.cat([x, x[:, -1:]], 1),
            lambda x: (x @ x.transpose(1, 2)).softmax(2) @ x,
            over_time(lambda x: functional.interpolate(x, scale_factor=2)),
        )
        if self.example.size(1) < 4:
            return self.pick(*anywhere)
        return self.pick(*anywhere, lambda x: x[:, 1:] - x[:, :-1], over_time(nn.ReflectionPad1d(2)))

    def head(self, width: int) -> Block:
        if self.causal or self.chance(0.4):
            return self.add(nn.Linear(width, 3)) if self.chance(0.7) else torch.tanh
        if "T" not in self.open_axes and self.chance(0.3):
            return nn.Sequential(nn.Flatten(), self.add(nn.Linear(self.example.size(1) * width, 3)))
        return self.pick(
            lambda x: x[:, -1],
            lambda x: x.mean(1),
            lambda x: x.amax(1),
            lambda x: functional.adaptive_avg_pool1d(x.transpose(1, 2), 1).squeeze(2),
        )


class StridedModel(RandomModel):
    """A causal model with an open T, some of whose blocks change the number of steps."""

    def chosen_kinds(self) -> list[Callable[[int], Block]]:
        self.causal, self.dynamo, self.open_axes, self.opset = True, False, self.pick("T", "TB"), self.pick(13, 17, 20)
        self.steps = 40
        self.strided = [self.strided_conv, self.strided_conv2d, self.thinning, self.upsampling, self.u_net]
        chosen = super().chosen_kinds()
        for kind in self.random.choices(self.strided, k=self.pick(1, 2, 2)):
            chosen.insert(self.random.randrange(len(chosen) + 1), kind)
        return chosen

    def keeps_steps(self, kind: Callable[[int], Block]) -> bool:
        return kind not in self.strided

    def strided_conv(self, width: int) -> Block:
        stride = self.pick(2, 2, 3, 4)
        kernel = self.pick(stride, 2 * stride, 5)
        past, mode = self.pick(kernel - 1, kernel - stride), self.pick("constant", "constant", "replicate")
        conv = self.convolution(nn.Conv1d, width, kernel, stride=stride)
        return over_time(lambda x: conv(functional.pad(x, (past, 0), mode)))

    def strided_conv2d(self, width: int) -> Block:
        channels = self.channels(width)
        conv = self.convolution(nn.Conv2d, channels, 3, stride=(2, self.pick(1, 2)), padding=(0, 1))
        return as_image(channels, lambda x: conv(functional.pad(x, (0, 0, 2, 0))))

    def thinning(self, width: int) -> Block:
        stride, pool = self.pick(2, 3), self.pick(functional.max_pool1d, functional.avg_pool1d)
        return self.pick(
            lambda x: x[:, ::stride],
            lambda x: x[:, stride - 1 :: stride],
            over_time(lambda x: pool(x, stride)),
            over_time(lambda x: pool(functional.pad(x, (2, 0)), 3, stride)),
            lambda x: x[:, : x.size(1) // stride * stride].reshape(x.size(0), -1, stride * width),
            lambda x: x[:, : x.size(1) - x.size(1) % stride].reshape(x.size(0), x.size(1) // stride, stride * width),
        )

    def upsampling(self, width: int) -> Block:
        stride = self.pick(2, 3)
        if self.chance(0.5):
            kernel = self.pick(stride, 2 * stride, 5)
            conv = self.convolution(nn.ConvTranspose1d, width, kernel, stride=stride)
            return over_time(
                self.pick(
                    lambda x: conv(x)[:, :, : stride - kernel or None], lambda x: conv(x)[:, :, : stride * x.size(2)]
                )
            )
        linear = self.add(nn.Linear(width, stride * 4))
        return self.pick(
            over_time(lambda x: functional.interpolate(x, scale_factor=stride)),
            lambda x: x.repeat_interleave(stride, 1),
            lambda x: linear(x).reshape(x.size(0), -1, 4),
        )

    def u_net(self, width: int) -> Block:
        down = self.add(nn.Conv1d(width, 4, 3, stride=2))
        up = self.add(nn.ConvTranspose1d(4, width, 4, stride=2))
        return over_time(lambda x: x + up(down(functional.pad(x, (2, 0))).tanh())[:, :, : x.size(2)])
