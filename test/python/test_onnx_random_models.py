"""Seeded random PyTorch models, from both exporters, against ONNX Runtime.

RNNC_TEST_MODELS=1000 tries so many. RNNC_TEST_MODELS_FOLDER keeps the exports, which take most of the time.
"""

import collections
import os
from pathlib import Path

import numpy as np
import pytest

import rnnc
from onnx_support import run_onnxruntime
from random_torch_models import RandomModel

pytestmark = pytest.mark.filterwarnings("ignore")

COUNT = int(os.environ.get("RNNC_TEST_MODELS", "12"))


def assert_close(actual: np.ndarray, expected: np.ndarray) -> None:
    assert actual.shape == expected.shape
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(actual, expected, atol=1e-4, rtol=1e-4)


def check(seed: int, folder: Path, device: str = "cpu") -> str:
    """Raises if the result is wrong, and else says how the model ran."""
    net, path = RandomModel(seed), folder / f"{seed}.onnx"
    if not path.exists():
        net.export(path)
    x = net.draw(net.steps + 5, 4).numpy()
    expected = run_onnxruntime(path, {"x": x})["y"]
    must_stream = net.causal and net.takes_any_steps
    try:
        model = rnnc.compile(path, device=device, threads=1)
        y, _ = model(x)
    except rnnc.Error as error:
        if must_stream:
            raise
        print(f"seed {seed} is refused: {error}")
        return "refused"
    assert_close(y, expected)
    if not must_stream:
        return "fell back" if model.fallback else "kept its steps"

    assert not model.fallback, model.fallback
    state, pieces = None, []
    for piece in np.split(x, [1, 2, 6], axis=0 if net.time_first else 1):
        y, state = model(piece, state=state)
        pieces.append(y)
    assert_close(np.concatenate(pieces, 1), expected)
    return "streamed"


def test_none_is_wrong_and_few_are_refused(tmp_path: Path) -> None:
    folder = Path(os.environ.get("RNNC_TEST_MODELS_FOLDER", tmp_path))
    folder.mkdir(exist_ok=True)
    outcomes: collections.Counter[str] = collections.Counter()
    failures = []
    for seed in range(COUNT):
        try:
            outcomes[check(seed, folder)] += 1
        except (AssertionError, rnnc.Error) as error:
            failures.append(f"seed {seed}: {error}")
    print(f"Of {COUNT} models:", ", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common()))
    assert not failures, "\n".join(failures)
    assert outcomes["refused"] < 0.02 * COUNT
