"""Steps of many families agree with their loops in f64, and run compiled."""

import pytest
import torch

import rnnc
from scan_oracle import STEPS, check
from scan_steps import FAMILIES


@pytest.mark.parametrize("kind", FAMILIES, ids=lambda kind: kind.__name__)
def test_values_and_gradients(kind):
    torch.manual_seed(0)
    module = kind()
    core = check(module, *module.example(), steps=STEPS, lengths=[STEPS, 0, 3])
    weights = {name: param.numpy() for name, param in core.weights().items()}
    assert rnnc.compile(core.source, weights, device="reference").signature.cell == kind.__name__
