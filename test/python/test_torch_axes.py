"""rnnc.torch with several axes, token results, consts and the modifiers of layers."""

import copy
import math
import pickle

import numpy as np
import pytest
import torch
from torch import nn

import rnnc
import rnnc.torch
from small_cells import LAYERED, SAMPLER, assert_results, sampler, sampler_inputs, sampler_weights

INPUTS, LENGTHS = sampler_inputs(5, 3), [5, 0, 3]
TENSORS = {name: torch.tensor(values) for name, values in INPUTS.items()}


def sampler_module(**options):
    module = rnnc.torch.Module(SAMPLER, **options)
    module.load_state_dict({name: torch.tensor(values) for name, values in sampler_weights().items()})
    return module


def detached(call):
    outputs, state = call
    return {name: tensor.detach() for name, tensor in (outputs._asdict() | state).items()}


def gradients_by_a_loop(module, samples):
    """Of the sum of the squared logits, with the samples taken as given."""
    loss = 0
    for b, length in enumerate(LENGTHS):
        matrix, tokens = 0, [3, *samples[:, b]]
        for t in range(length):
            matrix = 0.5 * matrix + module.table[tokens[t]] * TENSORS["scores"][t, b]
            loss = loss + (module.W @ matrix.flatten()).square().sum()
    return torch.autograd.grad(loss, (module.table, module.W))


@pytest.mark.parametrize("backend", [None, "aot_eager"])
def test_gradients_flow_beside_tokens(backend):
    module = sampler_module()
    call = torch.compile(module, backend=backend, fullgraph=True, dynamic=True) if backend else module
    outputs, state = call(**TENSORS, lengths=torch.tensor(LENGTHS), state={"token": torch.full((3,), 3)})
    assert_results(detached((outputs, state)), sampler(sampler_weights(), INPUTS, LENGTHS))
    assert not any(tensor.requires_grad for tensor in (outputs.sample, outputs.picked, state["token"]))
    outputs.logits.square().sum().backward()
    torch.testing.assert_close((module.table.grad, module.W.grad), gradients_by_a_loop(module, outputs.sample))
    assert module.picks.bonus.grad is None


def test_tokens_stay_integers_under_autocast_and_states_are_checked():
    module = sampler_module(precision="f32").requires_grad_(False)
    start = {"token": torch.tensor([0, 4, 1], dtype=torch.int32)}
    with torch.autocast("cpu", torch.bfloat16):
        outputs, state = module(**TENSORS, state=start)
    assert (outputs.logits.dtype, outputs.sample.dtype, state["token"].dtype) == (torch.bfloat16, *[torch.int64] * 2)
    assert (outputs.sample.numpy() == sampler(sampler_weights(), INPUTS, [5] * 3, {"token": [0, 4, 1]})["sample"]).all()
    with pytest.raises(rnnc.Error, match="initial state 'token' is 5 for sequence 1"):
        module(**TENSORS, state={"token": torch.tensor([0, 5, 0])})
    with pytest.raises(TypeError, match=r"'token' holds torch\.float32, but must hold integers"):
        module(**TENSORS, state={"token": torch.zeros(3)})


def test_a_cell_whose_only_output_is_a_token_runs_with_gradients_on():
    module = rnnc.torch.Module("cell M {\ninput x: [3]\nparam b: [3]\noutput y = argmax(x + b)\n}")
    assert module(torch.eye(3)[:, None])[0].flatten().tolist() == [0, 1, 2]


@torch.no_grad()
def test_each_value_of_a_const_has_its_own_programs():
    for decay in (0.5, 0, np.float32(-0.25)):
        module = pickle.loads(pickle.dumps(sampler_module(decay=decay)))
        assert f"decay={decay}" in repr(module)
        assert_results(detached(module(**TENSORS)), sampler(sampler_weights(), INPUTS, [5] * 3, decay=decay))


def layered_by_torch(module, x, gains):
    z = torch.zeros_like(x)
    for t, bands in enumerate(x):
        across, h = [], None
        for band in reversed(bands.unbind(1)):
            across.insert(0, h := module.across(band, h))
        z[t] = torch.stack([module.bands(part, z[t - 1, :, i] if t else None) for i, part in enumerate(across)], 1)
    y = z.sum(2).permute(1, 2, 0)
    for block, gain in zip(module.blocks, gains, strict=True):
        y = y + gain * block.taps(y)[..., : len(x)].tanh()
    return z, y.permute(2, 0, 1)


@torch.no_grad()
def test_layers_with_modifiers_are_submodules_that_torch_can_replace():
    torch.manual_seed(0)
    module, x = rnnc.torch.Module(LAYERED, sizes={"blocks.1.gain": 0.5}), torch.randn(6, 2, 3, 4)
    assert module.blocks[1].taps.weight is dict(module.named_parameters())["blocks.1.taps.weight"]
    keys = list(module.state_dict())
    module.across, module.bands = nn.GRUCell(4, 4), nn.GRUCell(4, 4)
    for block in module.blocks:
        block.taps = nn.Conv1d(4, 4, 3, padding=4, dilation=2, groups=2)
    assert list(module.state_dict()) == keys
    expected = layered_by_torch(module, x, (1, 0.5))
    torch.testing.assert_close(tuple(module(x)[0]), expected)
    torch.testing.assert_close(tuple(torch.compile(module, backend="aot_eager", fullgraph=True)(x)[0]), expected)

    for options, message in (({}, r"dilation=\(1,\)"), ({"dilation": 2, "padding": "same"}, "padding='same'")):
        other = copy.deepcopy(module)
        other.blocks[0].taps = nn.Conv1d(4, 4, 3, groups=2, **options)
        with pytest.raises(RuntimeError, match=f"layer 'blocks.0.taps' has {message}"):
            other(x)


def test_three_axes_are_drawn_as_blocks_and_more_as_a_window():
    torch.manual_seed(0)
    params = "param blocks: [9, 4, 8]\nparam window: [4, 8, 3, 3]\nparam square: [4, 2, 3, 3] = orthogonal"
    module = rnnc.torch.Module(f"cell M {{\ninput x: [1]\n{params}\noutput y = x\n}}")
    for param, fans in ((module.blocks, 4 + 8), (module.window, (4 + 8) * 9)):
        assert 0.9 < param.abs().max() / math.sqrt(6 / fans) <= 1
    torch.testing.assert_close(module.square.flatten(1) @ module.square.flatten(1).T, torch.eye(4))
