"""A model reuses the arrays that its caller has dropped, and never one that the caller can still reach."""

import weakref

import numpy as np
import pytest
import torch

import rnnc

SUM = "cell Sum() { input x: [4]; input state: [4]; state h: [4]; h' = h + x; output y = h' * state }"
ONES = np.ones((1, 1, 4), np.float32)


@pytest.fixture(scope="module")
def model():
    return rnnc.compile(SUM, device="reference")


def call_often(model):
    for _ in range(4):
        model(9 * ONES, ONES)


@pytest.mark.parametrize("keep", [lambda y: y, lambda y: y[0], memoryview, torch.from_numpy, torch.from_dlpack])
def test_a_result_that_is_kept_stays_as_it_is(keep, model):
    kept = keep(model(ONES, ONES)[0])
    call_often(model)
    assert (np.asarray(kept) == 1).all()


def test_a_weak_reference_never_sees_another_result(model):
    weak = weakref.ref(model(ONES, ONES)[0])
    call_often(model)
    assert weak() is None or (weak() == 1).all()


@pytest.mark.parametrize(
    "spoil",
    [
        lambda y: y.setflags(write=False),
        lambda y: y.resize((4,), refcheck=False),
        lambda y: y.__setstate__(np.zeros((1, 1, 4), np.int32).__reduce__()[2]),
    ],
)
def test_a_result_that_was_altered_does_not_come_back(spoil, model):
    for _ in range(3):
        y, _state = model(ONES, ONES)
        assert (y.shape, y.dtype, y.flags.writeable, y.sum()) == ((1, 1, 4), np.float32, True, 4)
        spoil(y)
        del y


def test_inputs_may_be_one_dict_and_one_may_be_called_state(model):
    y, state = model(x=ONES, state=2 * ONES)
    assert (y == 2).all()
    assert (model({"x": ONES, "state": 3 * ONES}, state=state)[0] == 6).all()
