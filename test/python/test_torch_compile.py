"""rnnc.torch.Module under torch.compile and torch.export."""

import subprocess
import sys

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

import rnnc.torch
from small_cells import ELMAN
from torch_loop import assert_close, call, check, gradients, loop, mixed_module, mixed_tensors

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture(autouse=True)
def forget_graphs():
    torch.compiler.reset()


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_one_graph_serves_every_shape(backend):
    module, counter = mixed_module(), CompileCounterWithBackend(backend)
    compiled = torch.compile(module, fullgraph=True, dynamic=True, backend=counter)
    for steps, batch in ((4, 2), (9, 6), (17, 3)):
        check(module, mixed_tensors(steps, batch), torch.arange(batch), run=compiled)
    assert counter.frame_count == 1


def test_changes_between_calls_are_seen():
    module, tensors = mixed_module(), mixed_tensors(states=())
    compiled = torch.compile(module, fullgraph=True, backend="aot_eager")
    check(module, tensors, [4, 0, 2], run=compiled)
    module.R.data.mul_(-1)
    check(module, tensors, [4, 0, 2], used=("y",), run=compiled)
    with torch.no_grad():
        assert_close(call(compiled, tensors), loop(module.state_dict(), tensors))
    with torch.autocast("cpu", torch.bfloat16):
        y = call(compiled, tensors)["y"]
        assert y.dtype == torch.bfloat16 and torch.equal(y, call(module, tensors)["y"])
    with pytest.raises(rnnc.Error, match=r"lengths\[1\] is 5"):
        call(compiled, tensors, torch.tensor([4, 5, 4]))


def test_lazily_negated_tensors_keep_their_sign_under_inductor():
    def strided_and_negated(tensor):
        return torch.stack([-tensor, tensor], -1)._neg_view()[..., 0]

    module, gru = mixed_module(), rnnc.torch.GRU(5, 5, batch_first=True)

    def both(tensors, lengths, x, h):
        return call(module, tensors, lengths)["y"].sum() + gru(x, h)[0].sum()

    compiled, outcomes = torch.compile(both, fullgraph=True), []
    tensors, x, h = mixed_tensors(), torch.randn(3, 4, 5, requires_grad=True), torch.randn(1, 3, 5)
    for run, form in ((both, torch.clone), (compiled, strided_and_negated)):
        loss = run(
            {name: form(value) for name, value in tensors.items()}, form(torch.tensor([4, 1, 2])), form(x), form(h)
        )
        outcomes.append((loss, gradients(loss, tensors | {"input": x})))
    assert_close(*outcomes)


def test_two_cells_do_not_share_a_graph():
    x = torch.randn(4, 2, 3)
    apply = torch.compile(lambda module: module(x)[0], fullgraph=True, backend="aot_eager")
    with torch.no_grad():
        for source in (ELMAN, ELMAN.replace("tanh", "sigmoid")):
            module = rnnc.torch.Module(source)
            assert_close(apply(module), module(x)[0], 0)


def test_torch_func_runs_the_cell_outside_the_graph_or_says_that_it_must():
    module, x = rnnc.torch.Module(ELMAN), torch.randn(4, 2, 3, requires_grad=True)
    (expected,) = torch.autograd.grad(module(x)[0].sum(), x)

    def gradient_of(function):
        return torch.func.grad(lambda x: function(x)[0].sum())

    assert_close(torch.compile(gradient_of(module), backend="aot_eager")(x), expected, 0)
    assert_close(gradient_of(torch.compile(module, backend="aot_eager"))(x), expected, 0)
    torch.compiler.reset()
    exported = torch.export.export(module, (x,)).module()
    for whole in (torch.compile(gradient_of(module), backend="aot_eager", fullgraph=True), gradient_of(exported)):
        with pytest.raises(RuntimeError, match=r"under torch\.func, an rnnc cell cannot be part of a compiled"):
            whole(x)


def test_an_exported_program_runs_in_another_process(tmp_path):
    module, x = rnnc.torch.Module(ELMAN), torch.randn(7, 2, 3)
    exported = torch.export.export(module, (x[:4],), dynamic_shapes=(({0: torch.export.Dim("T")},),))
    torch.export.save(exported, tmp_path / "model.pt2")
    torch.save((x, module(x)[0]), tmp_path / "case.pt")
    script = """
import torch, rnnc.torch
x, y = torch.load("case.pt")
torch.testing.assert_close(torch.export.load("model.pt2").module()(x)[0], y)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
