"""Under anomaly mode, a NaN is reported where it arose."""

import re

import pytest
import torch
from torch.nn.utils.rnn import pack_sequence

import rnnc.torch

pytestmark = pytest.mark.filterwarnings(
    "ignore:Anomaly Detection has been", "ignore:Error detected in", "ignore::rnnc.torch.SlowPathWarning"
)

SOURCE = """cell Root {
  input x: [2]
  param g: [2] = 1
  state h: [2]
  layer back = reverse Rnn(2, 2)
  safe = where(x > 9, stop_grad(log(x - 9)), 0)
  root = 2 * sqrt(g * x)
  h' = 0.5 * h + root + safe
  output y = back(h')
  output end = last(h')
}"""


@pytest.fixture
def module():
    torch.manual_seed(0)
    return rnnc.torch.Module(SOURCE)


def planted(value, shape=(5, 3, 2), place=(3, 1, 0)):
    x = torch.ones(shape)
    x[place] = value
    return x.requires_grad_()


def reports(message):
    return pytest.raises(RuntimeError, match=re.escape(message))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_forward(module, dtype):
    message = (
        "in the forward pass of the cell 'Root', 'root' becomes NaN at step 3 of sequence 1, as sqrt(-4)\n"
        "<source>:7: root = 2 * sqrt(g * x)"
    )
    with torch.autograd.detect_anomaly(), reports(message):
        module.to(dtype)(planted(-4).to(dtype), lengths=[2, 5, 0])


@pytest.mark.parametrize("output", ["y", "end"])
def test_backward(module, output):
    message = (
        "in the backward pass of the cell 'Root', the gradient through 'root' becomes NaN at step 3 of sequence 1, "
        "as mul(inf, 0)\n<source>:7: root = 2 * sqrt(g * x)"
    )
    with torch.autograd.detect_anomaly():
        module.back.weight_ih.data.copy_(torch.eye(2) / 100)
        module.back.weight_hh.data.zero_()
        outputs, _ = module(planted(0), lengths=[2, 5, 0])
        with reports(message):
            getattr(outputs, output).sum().backward()


def test_a_nan_that_the_caller_gave_is_named(module):
    with torch.autograd.detect_anomaly():
        with reports("the input 'x' holds NaN at step 3 of sequence 1\n<source>:2: input x: [2]"):
            module(planted(torch.nan))
        with reports("the initial state 'back.h' holds NaN in sequence 2"):
            module(planted(1), state={"back.h": planted(torch.nan, (3, 2), (2, 1))})
        with reports("the gradient by 'end' holds NaN in sequence 2"):
            module(planted(1))[0].end.backward(planted(torch.nan, (3, 2), (2, 1)))
        module.back.weight_hh.data[1, 1] = torch.nan
        with torch.no_grad(), reports("the param 'back.weight_hh' holds NaN\n"):
            module(planted(1))


def test_what_reaches_no_result_is_no_fault_and_nothing_is_checked_unasked(module):
    with torch.autograd.detect_anomaly():
        module(planted(torch.nan), lengths=[5, 3, 5])[0].end.sum().backward()
    assert module(planted(-4))[0].y.isnan().any()
    with torch.autograd.detect_anomaly(check_nan=False):
        assert module(planted(-4))[0].y.isnan().any()


def test_inside_along():
    module = rnnc.torch.Module(
        """cell Part { input x: [1]; state s: [1] = 1
          s' = log(s + x)
          output y = s' }
        cell Net { input x: [3, 1]; layer l = along(3) Part; output y = l(x) }"""
    )
    with torch.autograd.detect_anomaly(), reports("'l.s'' becomes NaN at step 1 of sequence 0, as log(-"):
        module(planted(-9, (2, 2, 3, 1), (1, 0, 1)))


def test_a_packed_sequence_keeps_the_callers_number():
    sequences = [torch.ones(length, 5) for length in (2, 700, 1, 3, 2)]
    sequences[3][2, 0] = torch.nan
    with torch.autograd.detect_anomaly(), reports("the input 'x' holds NaN at step 2 of sequence 3"):
        rnnc.torch.GRU(5, 5).requires_grad_(False)(pack_sequence(sequences, enforce_sorted=False))
