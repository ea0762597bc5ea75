"""Seeded random PyTorch models, from both exporters, against ONNX Runtime.

RNNC_TEST_MODELS=1000 tries so many, and a quarter as many with strides along time.
RNNC_TEST_MODELS_FOLDER keeps the exports, which take most of the time.
"""

import collections
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException

import rnnc
from onnx_support import run_onnxruntime
from random_torch_models import RandomModel, StridedModel

pytestmark = pytest.mark.filterwarnings("ignore")

COUNT = int(os.environ.get("RNNC_TEST_MODELS", "12"))


def assert_close(actual: np.ndarray, expected: np.ndarray) -> None:
    assert actual.shape == expected.shape
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(actual, expected, atol=1e-4, rtol=1e-4)


def at_other_steps(net: RandomModel, path: Path, x: torch.Tensor) -> np.ndarray | None:
    """The result, if the export is the model at this T too. Dynamo may call T open, and yet fix it in shapes."""
    try:
        y = run_onnxruntime(path, {"x": x.numpy()})["y"]
    except (Fail, InvalidArgument, RuntimeException):
        return None
    with torch.no_grad():
        wanted = net(x).numpy()
    return y if y.shape == wanted.shape and np.allclose(y, wanted, atol=1e-3, rtol=1e-3) else None


def check(net: RandomModel, path: Path) -> str:
    """Raises if the result is wrong, and else says how the model ran."""
    if not path.exists():
        net.export(path)
    x = net.draw(net.steps + 5, 4)
    expected = at_other_steps(net, path, x) if "T" in net.open_axes else None
    must_stream = expected is not None and net.is_causal(x)
    assert must_stream or net.dynamo or not net.causal or "T" not in net.open_axes
    if expected is None:
        x = net.draw(net.steps, 4)
        expected = run_onnxruntime(path, {"x": x.numpy()})["y"]
    try:
        model = rnnc.compile(path, device="cpu", threads=1)
        y, _ = model(x.numpy())
    except rnnc.Error as error:
        if must_stream:
            raise
        print(f"{path.name} is refused: {error}")
        return "refused"
    assert_close(y, expected)
    if not must_stream:
        return "fell back" if model.fallback else "kept its steps"

    assert not model.fallback, model.fallback
    state, pieces = None, []
    for piece in np.split(x.numpy(), [1, 2, 6], axis=0 if net.time_first else 1):
        y, state = model(piece, state=state)
        pieces.append(y)
    assert_close(np.concatenate(pieces, 1) if expected.ndim == 3 else y, expected)
    return "streamed"


@pytest.mark.parametrize(("kind", "prefix", "count"), [(RandomModel, "", COUNT), (StridedModel, "strided", COUNT // 4)])
def test_none_is_wrong_and_few_are_refused(kind: type[RandomModel], prefix: str, count: int, tmp_path: Path) -> None:
    folder = Path(os.environ.get("RNNC_TEST_MODELS_FOLDER", tmp_path))
    folder.mkdir(exist_ok=True)
    outcomes: collections.Counter[str] = collections.Counter()
    failures = []
    for seed in range(count):
        try:
            outcomes[check(kind(seed), folder / f"{prefix}{seed}.onnx")] += 1
        except (AssertionError, rnnc.Error) as error:
            failures.append(f"seed {seed}: {error}")
    print(f"Of {count} models:", ", ".join(f"{number} {outcome}" for outcome, number in outcomes.most_common()))
    assert not failures, "\n".join(failures)
    assert outcomes["refused"] < 0.02 * count
