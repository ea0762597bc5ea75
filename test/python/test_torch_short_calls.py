"""A call of few rows without gradients reads the weights where they lie."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import rnnc.torch
from rnnc.torch._programs import programs_of
from small_cells import ELMAN
from torch_loop import assert_close

# Ragged widths and depths, several tiles, merged and split matrices, blocks, shared parts, groups and constant work.
PRODUCTS = """
cell Products(I = 19, H = 133) {
  input x: [I]
  param A: [H, I]
  param B: [5, I]
  param R: [2*H, I + H]
  param blocks: [3, 7, 7]
  param shared: [6, 7]
  param v: [I] = 0.5
  state h: [H]
  state heads: [21]
  a, b = split(R @ concat(x, h), 2)
  h' = tanh(a + A @ x) * sigmoid(b + A @ v)
  heads' = tanh(blocks @ heads + h'[:21])
  output y = shared @ reshape(heads', 3, 7)
  output z = B @ x
}
"""


@torch.no_grad()
@pytest.mark.parametrize("vectors", ["avx2", "avx512", "neon"])
def test_every_kind_of_product(vectors, monkeypatch):
    monkeypatch.setenv("RNNC_CPU_VECTORS", vectors)
    torch.manual_seed(0)
    module = rnnc.torch.Module(f"{PRODUCTS}# {vectors}")
    reference = rnnc.compile(PRODUCTS, module.state_dict(), device="reference")
    for steps, batch in [(1, batch) for batch in range(1, 9)] + [(3, 17)]:
        x, state = torch.randn(steps, batch, 19), {"h": torch.randn(batch, 133), "heads": torch.randn(batch, 21)}
        for lengths in (None, torch.randint(steps + 1, [batch])):
            assert_close(module(x, lengths=lengths, state=state), reference(x, lengths=lengths, state=state))


@torch.no_grad()
@pytest.mark.parametrize(
    ("precision", "vectors"), [("bf16", "avx2"), ("bf16", "amx"), ("bf16", "i8mm"), ("f16", "avx2"), ("tf32", "neon")]
)
def test_below_f32_the_weights_are_rounded_as_they_are_read(precision, vectors, monkeypatch):
    monkeypatch.setenv("RNNC_CPU_VECTORS", vectors)
    torch.manual_seed(0)
    module = rnnc.torch.Module(f"{PRODUCTS}# {vectors}", precision=precision)
    reference = rnnc.compile(PRODUCTS, module.state_dict(), device="reference", precision=precision)
    for batch in (1, 2, 5, 8):
        x, state = torch.randn(1, batch, 19), {"h": torch.randn(batch, 133), "heads": torch.randn(batch, 21)}
        # y rounds a computed value, which may lie near a tie.
        ours, theirs = ((z, final) for (_, z), final in (module(x, state=state), reference(x, state=state)))
        assert_close(ours, theirs)
    programs = programs_of(rnnc.torch.LSTM(300, 300)._cells[0].key)
    short, long = (programs.inference(x.device, precision, rows).workspace_bytes(False, 1, 7, 1) for rows in (8, 9))
    assert long - short >= 2 * 300 * 1200 * 2


@torch.no_grad()
def test_it_takes_no_memory_for_the_weights_and_is_never_stale():
    torch.manual_seed(0)
    ours, theirs = rnnc.torch.LSTM(300, 300), torch.nn.LSTM(300, 300)
    x, hx = torch.randn(1, 7, 300), (torch.randn(1, 7, 300), torch.randn(1, 7, 300))
    for change in (
        lambda: None,
        lambda: ours.weight_hh_l0.data.mul_(-1),
        lambda: ours.bias_ih_l0.data.add_(1),
        lambda: setattr(ours.weight_ih_l0, "data", torch.randn(300, 1200).T / 30),
    ):
        change()
        theirs.load_state_dict(ours.state_dict())
        assert_close(ours(x, hx), theirs(x, hx))
    programs = programs_of(ours._cells[0].key)
    short, long = (programs.inference(x.device, "f32", rows).workspace_bytes(False, 1, 7, 1) for rows in (64, 65))
    assert short < ours.weight_hh_l0.nbytes < long


@torch.no_grad()
@pytest.mark.parametrize("batch_first", [False, True])
def test_a_drop_in_finds_each_layers_states(batch_first):
    torch.manual_seed(0)
    options = {"num_layers": 3, "bidirectional": True, "proj_size": 3, "batch_first": batch_first}
    ours, theirs = rnnc.torch.LSTM(6, 5, **options), torch.nn.LSTM(6, 5, **options)
    theirs.load_state_dict(ours.state_dict())
    for steps in (1, 4):
        x = torch.randn((2, steps, 6) if batch_first else (steps, 2, 6))
        for hx in (None, (torch.randn(6, 2, 3), torch.randn(6, 2, 5))):
            assert_close(ours(x, hx), theirs(x, hx))
    with pytest.raises(RuntimeError, match=r"Expected hidden\[1\] size"):
        ours(x, (torch.randn(6, 2, 3), torch.randn(6, 1, 5)))


@torch.no_grad()
def test_a_mode_still_sees_the_op_which_gives_the_same_bits():
    seen = []

    class Spy(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            seen.append(op.name())
            return op(*args, **kwargs or {})

    module, x = rnnc.torch.Module(ELMAN), torch.randn(2, 3, 3)
    with Spy():
        watched = module(x)
    assert "rnnc::forward" in seen
    assert_close(watched, module(x), 0)
