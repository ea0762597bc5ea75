"""Time slices from Python. test/unit/time_slices_test.cpp tests the methods themselves."""

import numpy as np
import pytest
import torch

import rnnc
import rnnc.torch

MIN_GRU = """
cell MinGru(I = 3, H = 5) {
  input x: [I]
  param W: [2*H, I]
  state h: [H]
  z, u = split(W @ x, 2)
  h' = mix(sigmoid(z + 3), h, u)
  output y = h'
}"""
ELMAN = MIN_GRU.replace("mix(sigmoid(z + 3), h, u)", "tanh(u + sigmoid(z) * h)")


@pytest.mark.parametrize(("source", "exact"), [(MIN_GRU, True), (ELMAN, False)])
def test_a_model_runs_in_slices_and_reports_them(source, exact):
    generator = np.random.default_rng(0)
    weights, x = {"W": generator.normal(size=(10, 3))}, generator.normal(size=(400, 2, 3))
    model = rnnc.compile(source, weights, device="cpu", time_slices=4)
    y, state = model(x, lengths=[400, 150])
    expected, final = rnnc.compile(source, weights, device="reference")(x, lengths=[400, 150])
    np.testing.assert_allclose(y, expected, atol=1e-5)
    np.testing.assert_allclose(state["h"], final["h"], atol=1e-5)
    report = model.slice_report
    assert (report.slices, report.rounds, report.exact, report.why_serial) == (4, 2, exact, "")


def test_a_module_trains_with_exact_slices_and_refuses_others():
    torch.manual_seed(0)
    serial, sliced = rnnc.torch.Module(MIN_GRU), rnnc.torch.Module(MIN_GRU, time_slices=4)
    sliced.load_state_dict(serial.state_dict())
    x = torch.randn(50, 2, 3)
    for module in (serial, sliced):
        module(x, lengths=[50, 21])[0].square().sum().backward()
    torch.testing.assert_close(sliced.W.grad, serial.W.grad, rtol=1e-4, atol=1e-5)
    with pytest.raises(rnnc.UsageError, match="need every scan to be exact"):
        rnnc.torch.Module(ELMAN, time_slices=4)(x)
