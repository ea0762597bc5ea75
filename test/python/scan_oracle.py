"""Compares a Scan with a plain loop over a copy of its step in f64, which is given the noise that the Scan drew."""

import copy

import torch
from torch import nn
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

import rnnc.torch

STEPS, BATCH = 5, 3


class InDoubles(rnnc.torch.Cell):
    """Runs as a graph of PyTorch's ops, and so compiles nothing."""

    def __call__(self, params, inputs, lengths=None, state=None):
        doubled = {name: each.double() if each.is_floating_point() else each for name, each in inputs.items()}
        return super().__call__(params, doubled, lengths, state)


class Spy(TorchDispatchMode):
    """Keeps the noise that is drawn, and counts the calls of compiled cells."""

    def __init__(self):
        super().__init__()
        self.draws, self.compiled_calls = [], 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **kwargs or {})
        if torch.Tag.nondeterministic_seeded in op.tags:
            self.draws.append(result.clone())
        self.compiled_calls += op is torch.ops.rnnc.forward.default
        return result


class Replay(TorchDispatchMode):
    """Gives a step's random ops, in turn, what was drawn for that step."""

    def __init__(self, draws):
        super().__init__()
        self.draws = iter(draws)

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if torch.Tag.nondeterministic_seeded not in op.tags or "attention" in op.name():
            return op(*args, **kwargs or {})
        noise, name = next(self.draws), op.overloadpacket.__name__
        if name == "multinomial":
            speeds = args[0] / noise if noise.ndim == args[0].ndim else (args[0].unsqueeze(-2) / noise)
            return speeds.topk(args[1]).indices if noise.ndim == args[0].ndim else speeds.argmax(-1)
        if name == "bernoulli":
            return (noise < args[0]).to(args[0].dtype)
        if name == "normal":
            return args[0] + args[1] * noise
        return op(*args, **kwargs or {}).copy_(noise)


def tensors_of(*trees):
    return [leaf for leaf in pytree.tree_leaves(trees) if isinstance(leaf, torch.Tensor)]


def each_tensor(function, *trees):
    return pytree.tree_map(lambda *leaves: None if leaves[0] is None else function(*leaves), *trees)


def trainable(tree, dtype):
    def convert(tensor):
        if tensor.is_floating_point() or tensor.is_complex():
            return tensor.detach().to(dtype.to_complex() if tensor.is_complex() else dtype).requires_grad_()
        return tensor

    return each_tensor(convert, tree)


def rows(mask, tensor):
    return mask.view(-1, *[1] * (tensor.ndim - 1))


def plain_loop(step, x, state, lengths=None, reset=None, initial=None, steps=None, draws=()):
    outputs = []
    for t in range(steps or len(tensors_of(x)[0])):
        old = state
        if reset is not None:
            start = each_tensor(torch.zeros_like, state) if initial is None else initial
            state = each_tensor(lambda a, b, t=t: torch.where(rows(reset[t], b), a, b), start, state)
        with Replay([noise[t] for noise in draws]):
            y, state = step(each_tensor(lambda tensor, t=t: tensor[t].clone(), x), each_tensor(torch.clone, state))
        if lengths is not None:
            live = t < torch.as_tensor(lengths)
            y = each_tensor(lambda a, live=live: torch.where(rows(live, a), a, torch.zeros_like(a)), y)
            old = each_tensor(torch.zeros_like, state) if old is None else old
            state = each_tensor(lambda a, b, live=live: torch.where(rows(live, a), a, b), state, old)
        outputs.append(y)
    return each_tensor(lambda *parts: torch.stack(parts), *outputs), state


def as_step(module):
    if not isinstance(module, nn.RNNCellBase):
        return module
    return lambda x, state: (tensors_of(state := module(x, state))[0], state)


def gradients(results, by):
    random = torch.Generator().manual_seed(1)
    floats = [torch.view_as_real(each) if each.is_complex() else each for each in tensors_of(results)]
    floats = [each for each in floats if each.is_floating_point()]
    loss = sum((each * torch.randn(each.shape, generator=random, dtype=torch.float32)).sum() for each in floats)
    by = [each for each in tensors_of(by) if each.requires_grad]
    if not floats or not loss.requires_grad:
        return list(map(torch.zeros_like, by))
    return torch.autograd.grad(loss, by, materialize_grads=True)


def assert_close(got, want, tolerance=2e-5):
    """Relative to the largest element of each tensor."""
    assert pytree.tree_structure(got) == pytree.tree_structure(want)
    for place, (ours, theirs) in enumerate(zip(tensors_of(got), tensors_of(want), strict=True)):
        if not theirs.is_floating_point() and not theirs.is_complex():
            assert ours.dtype is theirs.dtype and torch.equal(ours, theirs), f"tensor {place}"
            continue
        scale = max([1, *theirs.detach()[theirs.isfinite()].abs().tolist()])
        torch.testing.assert_close(ours.to(theirs.dtype), theirs, rtol=0, atol=tolerance * scale, equal_nan=True)


def check(module, x, state, core=None, is_compiled=True, initial=None, **options):
    """Values and gradients. Returns the Scan."""
    core = core or rnnc.torch.Scan(module)
    twin = copy.deepcopy(module).double() if isinstance(module, nn.Module) else module
    params = [list(each.parameters()) if isinstance(each, nn.Module) else [] for each in (module, twin)]
    ours, theirs = (trainable((x, state, initial), dtype) for dtype in (torch.float32, torch.float64))
    with Spy() as spy:
        got = core(*ours[:2], initial=ours[2], **options)
    assert spy.compiled_calls == is_compiled
    torch.set_default_dtype(torch.float64)
    try:
        want = plain_loop(as_step(twin), *theirs[:2], initial=theirs[2], draws=spy.draws, **options)
    finally:
        torch.set_default_dtype(torch.float32)
    assert_close(got, want)
    assert_close(list(gradients(got, (ours, params[0]))), list(gradients(want, (theirs, params[1]))))
    return core


def inputs(*shape, batch=BATCH):
    return torch.randn(STEPS, batch, *shape)


def states(*shape, batch=BATCH):
    return 0.5 * torch.randn(batch, *shape)
