"""A Scan within a graph of torch.compile."""

import numpy as np
import pytest
import torch
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend

from rnnc.torch import Scan
from scan_oracle import BATCH, STEPS, assert_close, gradients, inputs, states


class Leaky(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix, self.drop = nn.Linear(2 + 3, 3), nn.Dropout(0.5)
        self.dt, self.context = 0.5, None

    def forward(self, x, h):
        drive = torch.cat([x, h], 1) @ self.mix.weight.abs().T * torch.tensor([1, -1, 1])
        h = h + self.dt * self.drop(drive if self.context is None else drive + self.context).tanh()
        return {"h": h, "best": h.argmax(1)}, h


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch._dynamo.reset()


def compiled(function, fullgraph=True):
    counter = CompileCounterWithBackend("aot_eager" if fullgraph else "eager")
    return torch.compile(function, backend=counter, fullgraph=fullgraph), counter


def assert_same(function, twin, core, *arguments, **options):
    """Values, noise and gradients."""
    results = []
    for each in twin, function:
        torch.manual_seed(1)
        results.append(each(*arguments, **options))
    assert_close(*results)
    assert_close(*(gradients(each, (arguments, list(core.parameters()))) for each in results))


def test_one_graph_takes_every_length():
    core = Scan(Leaky())
    twin, counter = compiled(core)
    for steps in 4, 5, 9:
        x, h = torch.randn(steps, BATCH, 2, requires_grad=True), states(3).requires_grad_()
        options = {"lengths": torch.tensor([steps, 0, 2]), "reset": torch.rand(steps, BATCH) < 0.3}
        assert_same(core, twin, core, x, h, initial=torch.randn(3), **options)
    assert counter.frame_count == 2


def test_torch_cells_and_single_steps():
    core = Scan(nn.LSTMCell(2, 3))

    def model(x):
        y, state = core(x.sin())
        return core.step(y[-1, :, :2], state)

    assert_same(model, compiled(model)[0], core, inputs(2))


def test_a_graph_is_never_stale():
    core, x, h = Scan(Leaky()), inputs(2), states(3)
    twin, counter = compiled(core)
    changes = [
        (1, lambda step: None),
        (1, lambda step: nn.init.normal_(step.mix.weight)),
        (1, lambda step: setattr(step.mix, "weight", nn.Parameter(torch.randn(3, 5)))),
        (1, lambda step: setattr(core, "module", Leaky())),
        (2, lambda step: step.eval()),
        (3, lambda step: setattr(step, "context", states(3))),
        (3, lambda step: setattr(step, "context", states(3))),
        (4, lambda step: setattr(step, "dt", 0.25)),
        (4, lambda step: setattr(step, "dt", 0.5)),
    ]
    for graphs, change in changes:
        change(core.module)
        assert_same(core, twin, core, x, h)
        assert counter.frame_count == graphs


def test_a_step_that_the_graph_changes_runs_outside_it():
    core, x, h = Scan(Leaky()), inputs(2), states(3)

    def model(x, context):
        core.module.context = context.cos()
        return core(x, h)

    twin, _ = compiled(model, fullgraph=False)
    for _ in range(2):
        assert_same(model, twin, core, x, states(3))
    with pytest.raises(torch._dynamo.exc.Unsupported):
        torch._dynamo.reset()
        compiled(model)[0](x, states(3))


@pytest.mark.parametrize("make", [Leaky, lambda: lambda x, h, gain=torch.rand(3): (h * gain, h)])  # noqa: B008
def test_the_graph_may_give_a_scan_another_step(make):
    core, x, h = Scan(make()), inputs(2), states(3)

    def model(step):
        core.module = step
        return core(x, h)

    twin, _ = compiled(model, fullgraph=False)
    for _ in range(2):
        assert_same(model, twin, core, make())


def test_the_graph_may_write_to_an_array_that_the_step_reads():
    gain, x, h = np.ones(1, np.float32), inputs(2), states(2)
    core = Scan(lambda x, h: (x * float(gain[0]), h))

    def model():
        gain[0] += 1
        return core(x, h)[0]

    twin, _ = compiled(model, fullgraph=False)
    for expected in 2, 3:
        assert_close(twin(), x * expected)


def test_a_step_that_keeps_changing_leaves_the_graph():
    core, x, h = Scan(Leaky()), inputs(2), states(3)

    def model(x):
        return core(x.sin(), h)

    twin, _ = compiled(model, fullgraph=False)
    with torch._dynamo.config.patch(recompile_limit=6, fail_on_recompile_limit_hit=True), torch.no_grad():
        for count in range(1, 8):
            core.eval().module.dt = 1 / count
            assert_close(twin(x), model(x))


def test_a_step_without_tensors_is_never_stale():
    settings, x, h = {"decay": 0.5}, inputs(2), states(2)
    core = Scan(lambda x, h: (h, settings["decay"] * h + x))

    def model(x):
        return core(x, h)

    twin, _ = compiled(model)
    for decay in 0.5, 0.5, 0.25:
        settings["decay"] = decay
        assert_close(twin(x), model(x))


def test_large_integers_are_refused_in_a_graph():
    twin, _ = compiled(Scan(lambda x, h: (x + 1, h)))
    x, h = torch.ones(STEPS, BATCH, 1, dtype=torch.int64), states(1)
    assert (twin(x, h)[0] == 2).all()
    with pytest.raises(RuntimeError, match="integer beyond"):
        twin(x * 2**25, h)
