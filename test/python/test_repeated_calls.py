"""A short call that is like the one before takes a quicker way. It must notice every difference."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rnnc

SOURCE = """cell Mix() {
  input a: [3]
  input b: [3]
  input token: int
  param table: [4, 3]
  state h: [3] = 1
  state g: [3]
  h' = h / 2 + a - 3 * b
  g' = g - h + table[token]
  output y = h' * g
}"""
WEIGHTS = {"table": np.arange(12, dtype=np.float32).reshape(4, 3)}
RANDOM = np.random.default_rng(0)


@pytest.fixture(scope="module")
def models():
    return [rnnc.compile(SOURCE, WEIGHTS, device=device) for device in ("cpu", "reference")]


def floats(*shape):
    return RANDOM.standard_normal(shape or (1, 2, 3), np.float32)


def tokens(steps=1):
    return RANDOM.integers(4, size=(steps, 2))


def state():
    return {"h": floats(2, 3), "g": floats(2, 3)}


CALLS = [
    lambda: ((floats(), floats(), tokens()), {"state": state()}),
    lambda: ((floats(), floats(), tokens()), {"state": dict(reversed(state().items()))}),
    lambda: ((floats(), floats(), tokens()), {"state": {"h": floats(2, 3)}}),
    lambda: ((floats(), floats(), tokens()), {"state": {"g": floats(2, 3)}}),
    lambda: ((floats(), floats(), tokens()), {"state": {"h": None, "g": floats(2, 3)}}),
    lambda: ((floats(), floats(), tokens()), {"state": None}),
    lambda: ((floats(), floats(), tokens()), {}),
    lambda: ((floats(), floats(), tokens()), {"lengths": np.array([0, 1])}),
    lambda: ((*[floats()] * 2, tokens()), {}),
    lambda: ((floats(2, 2, 3), floats(2, 2, 3), tokens(2)), {}),
    lambda: ((floats(1, 2, 6)[..., ::2], floats(), tokens()), {}),
    lambda: ((floats().astype(np.float64), floats(), tokens()), {}),
    lambda: ((floats().astype(">f4"), floats(), tokens()), {}),
    lambda: ((), {"a": floats(), "b": floats(), "token": tokens()}),
    lambda: ((), {"b": floats(), "a": floats(), "token": tokens()}),
    lambda: (({"b": floats(), "a": floats(), "token": tokens()},), {"state": state()}),
]


def check(models, make):
    positional, named = make()
    (y, final), (want, want_final) = (model(*positional, **named) for model in models)
    assert list(final) == list(want_final)
    for got, expected in zip([y, *final.values()], [want, *want_final.values()], strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-5, strict=True)


def test_any_call_may_follow_any_other(models):
    for first in CALLS:
        for second in CALLS:
            for make in first, first, second:
                check(models, make)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"token": np.full((1, 2), 4)}, "token"),
        ({"a": floats(1, 3, 2)}, "has shape"),
        ({"a": np.ones((1, 2, 3), np.int32)}, "integers"),
        ({"state": {"h": floats(2, 3), "other": floats(2, 3)}}, "other"),
        ({"more": floats()}, "more"),
    ],
)
def test_a_bad_call_after_good_ones_is_refused(models, change, message):
    good = {"a": floats(), "b": floats(), "token": tokens(), "state": state()}
    for _ in range(2):
        check(models, lambda: ((), good))
    with pytest.raises(rnnc.Error, match=message):
        models[0](**good | change)
    check(models, lambda: ((), good))


def test_streams_on_several_threads_keep_their_own_results(models):
    def stream(frames):
        kept, carried = [], None
        for frame in zip(*frames, strict=True):
            y, carried = models[0](*(each[None] for each in frame), state=carried)
            kept.append(y)
        return np.concatenate(kept)

    streams = [(floats(300, 2, 3), floats(300, 2, 3), tokens(300)) for _ in range(3)]
    with ThreadPoolExecutor(3) as pool:
        for frames, y in zip(streams, pool.map(stream, streams), strict=True):
            np.testing.assert_allclose(y, models[0](*frames)[0], rtol=1e-5, atol=1e-2)
