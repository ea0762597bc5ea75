"""The CPU's products on rows that are wide enough to be read where they lie."""

import numpy as np
import pytest

import rnnc

CELL = """
cell Parts {
  input x: [110]
  static s: [40]
  param W: [100, 70]
  param V: [100, 40]
  state total: [100]
  total' = total + W @ x[37:107] + V @ s
  output y = total'
}
"""


@pytest.mark.parametrize("threads", [1, 2])
def test_a_slice_of_an_input_and_a_static_multiply_in_ragged_batches(threads):
    random = np.random.default_rng(0)
    weights = {"W": random.standard_normal((100, 70), np.float32), "V": random.standard_normal((100, 40), np.float32)}
    model = rnnc.compile(CELL, weights, device="cpu", threads=threads)
    for batch in (1, 2, 3, 4, 5, 7, 23):
        x, s = random.standard_normal((150, batch, 110), np.float32), random.standard_normal((batch, 40), np.float32)
        lengths = random.integers(0, 151, batch)
        inside = (np.arange(150)[:, None] < lengths)[..., None]
        expected = np.cumsum(x[..., 37:107].astype(np.float64) @ weights["W"].T + s @ weights["V"].T, axis=0) * inside
        y, _ = model(np.where(inside, x, np.float32("nan")), s, lengths=lengths)
        assert np.linalg.norm(np.from_dlpack(y) - expected) <= 2e-5 * np.linalg.norm(expected)
