"""Small cells for the tests of the interfaces, and NumPy loops for some."""

import numpy as np

ELMAN = """
cell Elman(I = 3, H = 5) {
  input x: [I]
  param W: [H, I]
  param R: [H, H] = orthogonal
  param b: [H] = uniform(0.5)
  state h: [H]
  h' = tanh(W @ x + R @ h + b)
  output y = h'
}
"""

# It has one of every kind of tensor.
MIXED = """
cell Mixed(V = 7, I = 3, H = 5) {
  input x: [I]
  static s: [H]
  input token: int
  layer embedding = Embedding(V, I)
  param W: [H, I]
  param R: [H, H] = orthogonal
  param b: [H] = uniform(0.5)
  state h: [H]
  state m: [H] = 1
  h' = tanh(W @ (x + embedding(token)) + R @ h + b + s)
  m' = 0.5 * m + h' * h
  output y = h' * m'
  output end = last(h')
}
"""


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def elman_weights(inputs=3, hidden=5):
    return {"W": normal(hidden, inputs) / inputs, "R": normal(hidden, hidden) / hidden, "b": normal(hidden)}


def mixed_weights():
    return {"embedding.weight": normal(7, 3), **elman_weights()}


def mixed_inputs(steps=4, batch=3):
    tokens = np.random.default_rng(0).integers(0, 7, (steps, batch))
    return {"x": normal(steps, batch, 3), "s": normal(batch, 5), "token": tokens}


def elman(weights, x, lengths=None):
    """The outputs and the final state, in f64."""
    steps, batch, _ = x.shape
    h, y = np.zeros((batch, len(weights["b"]))), np.zeros((steps, batch, len(weights["b"])))
    for t in range(steps):
        live = slice(None) if lengths is None else t < np.asarray(lengths)
        y[t, live] = h[live] = np.tanh(x[t, live] @ weights["W"].T + h[live] @ weights["R"].T + weights["b"])
    return y, h


# Tensors of several axes, and each kind of token that is a result. It feeds on its own samples.
SAMPLER = """
cell Pick {
  input scores: [3]
  state best: int = 2
  param bonus: [3, 3]
  best' = argmax(scores + bonus[best])
  output before = best
}

cell Sampler(V = 5) {
  input noise: [V]
  input scores: [2, 3]
  const decay = 0.5
  param table: [V, 2, 3]
  param W: [V, 6]
  layer picks = each(2) Pick
  state S: [2, 3]
  state token: int = 3
  S' = decay * S + table[token] * scores
  output logits = W @ reshape(S', 6)
  token' = argmax(logits + noise)
  output sample = token'
  output picked = picks(scores)
  output ending = argmax(last(logits))
}
"""


def sampler_weights():
    return {"table": normal(5, 2, 3, seed=1), "W": normal(5, 6, seed=2), "picks.bonus": normal(3, 3, seed=3)}


def sampler_inputs(steps, batch):
    return {"noise": normal(steps, batch, 5, seed=4), "scores": normal(steps, batch, 2, 3, seed=5)}


def sampler(weights, inputs, lengths, state=None, decay=0.5):
    """Every output and final state of SAMPLER."""
    steps, batch = inputs["noise"].shape[:2]
    found = {"S": np.zeros((batch, 2, 3)), "token": np.full(batch, 3), "picks.best": np.full((batch, 2), 2)}
    found |= {name: np.array(value) for name, value in (state or {}).items()}
    found |= {"logits": np.zeros((steps, batch, 5)), "sample": np.zeros((steps, batch), int)}
    found |= {"picked": np.zeros((steps, batch, 2), int), "ending": np.zeros(batch, int)}
    for b, length in enumerate(lengths):
        for t in range(length):
            scores = inputs["scores"][t, b]
            found["S"][b] = decay * found["S"][b] + weights["table"][found["token"][b]] * scores
            found["logits"][t, b] = logits = weights["W"] @ found["S"][b].ravel()
            found["sample"][t, b] = found["token"][b] = np.argmax(logits + inputs["noise"][t, b])
            found["picked"][t, b] = best = found["picks.best"][b]
            found["picks.best"][b] = np.argmax(scores + weights["picks.bonus"][best], axis=1)
            found["ending"][b] = np.argmax(logits)
    return found


def assert_results(actual, expected):
    assert actual.keys() == expected.keys()
    for name, wanted in expected.items():
        got = np.asarray(actual[name])
        assert (got.dtype, got.shape) == ("i8" if wanted.dtype.kind == "i" else "f4", wanted.shape), name
        np.testing.assert_allclose(got, wanted, 2e-5, 2e-5, err_msg=name)


# Each modifier of a layer, and a causal convolution.
LAYERED = """
cell Block(C) {
  input x: [C]
  const gain = 1
  layer taps = Conv1d(C, C, 3, 2, G = 2)
  output y = x + gain * tanh(taps(x))
}

cell Layered(C = 4) {
  input x: [3, C]
  layer across = along(3) reverse Gru(C, C)
  layer bands = each(3) Gru(C, C)
  layer blocks = stack(2) Block(C)
  output z = bands(across(x))
  output y = blocks(sum(z, axis = 0)[0])
}
"""
