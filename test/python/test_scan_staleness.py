"""Whatever a step reads takes effect at the next call, and nothing else costs a trace."""

import collections
import functools
import math
import sys
import types
import weakref

import numpy
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrize, prune

from rnnc.torch import Scan
from scan_oracle import assert_close, inputs, plain_loop, states

GAIN = 1.0


def amplified(v):
    return GAIN * v


class Settings:
    __slots__ = ("rate",)
    shared = 1.0

    def __init__(self):
        self.rate = 1.0


class Everything(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(2, 2), nn.LeakyReLU(0.1))
        self.register_buffer("offset", torch.ones(2))
        self.register_buffer("level", torch.tensor(1.0))
        self.plain, self.array = torch.ones(2), numpy.ones(2, numpy.float32)
        self.dt, self.repeats, self.flips, self.activation = 0.1, 1, False, torch.tanh
        self.settings, self.table, self.names = Settings(), {"a": [1.0]}, types.SimpleNamespace(hidden=1.0)
        self.shift = functools.partial(torch.add, other=0.0)
        self.calls, self.unrelated = 0, 0

    @property
    def decay(self):
        return math.exp(-self.dt)

    def forward(self, x, h):
        self.calls += 1
        for _ in range(self.repeats):
            h = self.decay * h + self.activation(self.layers(x)) + self.offset * self.plain
        h = self.shift(amplified(h.flip(1) if self.flips else h)) * torch.from_numpy(self.array)
        h = h * (self.settings.rate * self.settings.shared * self.table["a"][-1] * self.names.hidden)
        h = h * self.level.item() + (1 if self.training else 2) + (self.extra if hasattr(self, "extra") else 0)
        return h, h


class Doubled(nn.Module):
    def forward(self, weight):
        return 2 * weight


CHANGES = {
    "weight": lambda m, _: m.layers[0].weight.data.mul_(2),
    "new param": lambda m, _: setattr(m.layers[0], "bias", nn.Parameter(torch.randn(2))),
    "buffer": lambda m, _: m.offset.add_(1),
    "new buffer": lambda m, _: setattr(m, "offset", torch.randn(2)),
    "buffer read by Python": lambda m, _: m.level.fill_(0.5),
    "plain tensor": lambda m, _: setattr(m, "plain", torch.randn(2)),
    "array": lambda m, _: m.array.fill(0.5),
    "float behind a property": lambda m, _: setattr(m, "dt", 0.5),
    "count": lambda m, _: setattr(m, "repeats", 2),
    "flag": lambda m, _: setattr(m, "flips", True),
    "mode": lambda m, _: m.eval(),
    "function": lambda m, _: setattr(m, "activation", torch.sin),
    "option of a layer": lambda m, _: setattr(m.layers[1], "negative_slope", 0.7),
    "added layer": lambda m, _: m.layers.append(nn.Tanh()),
    "added attribute": lambda m, _: setattr(m, "extra", 3.0),
    "slot": lambda m, _: setattr(m.settings, "rate", 0.5),
    "class attribute": lambda _, patch: patch.setattr(Settings, "shared", 0.5),
    "list in a dict": lambda m, _: m.table["a"].append(0.5),
    "namespace": lambda m, _: setattr(m.names, "hidden", 0.5),
    "partial": lambda m, _: m.shift.keywords.update(other=2.0),
    "global of a helper": lambda _, patch: patch.setattr(sys.modules[__name__], "GAIN", 0.5),
    "hook": lambda m, _: m.layers.register_forward_hook(lambda *args: -args[2]),
    "parametrization": lambda m, _: parametrize.register_parametrization(m.layers[0], "weight", Doubled()),
    "pruning": lambda m, _: prune.l1_unstructured(m.layers[0], "weight", 2),
}


@pytest.fixture(autouse=True)
def without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_takes_effect(change, monkeypatch):
    module, x, h = Everything(), inputs(2), states(2)
    core = Scan(module)
    before = core(x, h)[0]
    CHANGES[change](module, monkeypatch)
    assert_close(after := core(x, h), plain_loop(module, x, h))
    assert not torch.allclose(before, after[0])


def test_a_change_takes_effect_wherever_python_keeps_it(monkeypatch):
    class Defaults:
        gain = 1.0

    class Derived(Defaults):
        pass

    def reloaded(gain=1.0):
        return gain

    def step(x, h):
        from settings_of_a_test import gain

        gain *= bare.gain * Derived.gain * getattr(sparse, "gain", 1) * table["gain"] * parent().gain * reloaded()
        return x * gain * scale * scale.gain + scale.requires_grad, h

    bare, owner, table = Defaults(), Defaults(), collections.UserDict(gain=1.0)
    imported, sparse, parent = types.ModuleType("imported"), types.ModuleType("sparse"), weakref.ref(owner)
    scale, imported.gain = nn.Parameter(torch.rand(3)), 1.0
    scale.gain = 1.0
    monkeypatch.setitem(sys.modules, "settings_of_a_test", imported)
    changes = [(each, "gain", 2.0) for each in (bare, Derived, sparse, imported, scale)]
    changes += [(table, "data", {"gain": 2.0}), (parent(), "gain", 2.0), (reloaded, "__defaults__", (2.0,))]
    changes += [(reloaded, "__code__", (lambda gain: -gain).__code__), (scale, "data", torch.rand(3, 1))]
    changes += [(scale, "requires_grad", False)]
    core, x, h = Scan(step), inputs(3), states(3)
    core(x, h)
    for change in changes:
        setattr(*change)
        assert_close(core(x, h), plain_loop(step, x, h))


def test_a_change_takes_effect_between_single_steps():
    module, x, h = nn.Sequential(nn.Linear(2, 2)), states(2), states(2)

    def step(x, h):
        return module(x), h * gain

    core = Scan(step)
    for change in "weight", "data", "gain", "layer", "hook", "none":
        gain = 3 if change in ("weight", "data") else 5
        match change:
            case "weight":
                module[0].weight.mul_(2)
            case "data":
                module[0].weight.data = torch.randn(2, 2).T
            case "layer":
                module[0] = nn.Linear(2, 2)
            case "hook":
                module.register_forward_hook(lambda *args: -args[2])
        for _ in range(3):
            assert_close(core.step(x, h), step(x, h))


def test_the_step_is_traced_only_for_what_is_new():
    module, x, h = Everything(), inputs(2), states(2)
    core = Scan(module)
    for round in range(4):
        module.train(round % 2 == 0)
        module.unrelated, module.plain = round, torch.randn(2)
        core(x[round:], h)
    assert module.calls == 2


def test_a_float_that_keeps_changing_is_compiled_twice():
    core, x, h = Scan(lambda x, h: (h, h * math.exp(-1 / tau) + x / 4)), inputs(2), states(2)
    cells = []
    for count in range(1, 6):
        tau = 1.5 * count
        assert_close(core(x, h), plain_loop(core.module, x, h))
        cells.append(core._plans.last[0].cell.key)
        # The source does not depend on the traces before.
        assert f"h * {math.exp(-1 / tau)!r} + x / 4" in core.source and not core.weights()
    assert len(set(cells[1:])) == 1


def test_a_closure_with_a_batch_axis_is_a_static():
    core, x, h = Scan(lambda x, h: (h, h * context + x)), inputs(3), states(3)
    for context, role in (states(3), "static"), (states(3), "static"), (torch.randn(3), "param"):
        assert_close(core(x, h), plain_loop(core.module, x, h))
        assert f"{role} context: {list(context.shape[-1:])}" in core.source


def test_functional_call_and_cached_parametrizations():
    module, x, h = Everything(), inputs(2), states(2)
    core, layer = Scan(module), parametrize.register_parametrization(module.layers[0], "weight", Doubled())
    core(x, h)
    got = torch.func.functional_call(core, {"module.layers.0.bias": torch.ones(2)}, (x, h))
    layer.bias.fill_(1)
    assert_close(got, plain_loop(module, x, h))
    for _ in range(2):
        layer.parametrizations.weight.original.mul_(2)
        with parametrize.cached():
            want = plain_loop(module, x[:, :2], h[:2])
            assert_close(core(x[:, :2], h[:2]), want)


def test_a_class_from_exec_is_watched():
    names = {"nn": nn}
    exec("class Step(nn.Module):\n def forward(self, x, h): return x * self.gain, h", names)
    module, x, h = names["Step"](), inputs(2), states(2)
    core = Scan(module)
    for module.gain in 2.0, 3.0:
        assert_close(core(x, h)[0], x * module.gain)
