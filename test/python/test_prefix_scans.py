"""Element-wise affine states as prefix scans, under `--chunk` and as exact time slices."""

from pathlib import Path

import numpy as np
import pytest

import rnnc
from against_reference import check
from command_line import command


def cell(lines: str, width: int = 4) -> str:
    return f"cell C(H = {width}) {{ input x: [H]; input g: [H]; input reset: [1]; state h: [H]; {lines} }}"


def notes_on(source: str, folder: Path) -> str:
    (folder / "model.rnn").write_text(source)
    return command("explain", folder / "model.rnn", "--device", "cpu", "--chunk", "3", "--grad").stdout


def both_ways(layer: str) -> str:
    return f"""{layer}
    cell Stack(H = 4) {{
      input x: [H]; input g: [H]; input reset: [1]
      layer lower = C(H); layer upper = reverse C(H)
      output y = upper(tanh(lower(x, g, reset)), x, reset)
    }}"""


MIN_GRU = cell("param W: [H, H]; h' = mix(sigmoid(W @ g), h, x); output y = h'")
COMPLEX = cell(
    "state im: [H]; param angle: [H]; c = 0.9 * cos(angle); s = 0.9 * sin(angle); old = where(reset > 0.8, 0, h);"
    "h' = c * old - s * im + x; im' = s * old + c * im; output y = h' * im"
)
ALONE = {
    "a stack both ways": both_ways(MIN_GRU),
    "a slope for each sequence": cell("static rate: [1]; h' = h + abs(rate) * (x - h); output y = h * h'"),
    "a reset and a quotient": cell("h' = where(reset > 0.5, g, -h / (1.3 + 0.5 * g)) + x; output y = h"),
    "parts": cell("h' = concat(h[0:1] + 1, x[1:2], g[2:4] * h[2:4] - 0.25 * h[2:4]); output y = h'"),
}


@pytest.mark.parametrize("source", [*ALONE.values(), both_ways(COMPLEX)], ids=[*ALONE, "complex numbers"])
def test_values_and_gradients_in_chunks(source: str, tmp_path: Path) -> None:
    notes = notes_on(source, tmp_path)
    assert "is chunked by 3 steps: a prefix scan" in notes
    assert "runs step by step" not in notes
    check(tmp_path, source, [14, 0, 7, 2], "--chunk", "3")


@pytest.mark.parametrize("source", ALONE.values(), ids=ALONE)
def test_values_and_gradients_in_slices(source: str, tmp_path: Path) -> None:
    check(tmp_path, source, [230, 0, 7, 101], "--time-slices", "4")


def test_chunks_on_a_gpu(tmp_path: Path) -> None:
    check(tmp_path, MIN_GRU, [7, 2], "--chunk", "3", device="cuda")


@pytest.mark.parametrize(
    ("lines", "note"),
    [
        ("h' = tanh(h) + x", "it passes through 'tanh'"),
        ("h' = g * stop_grad(h) + x", "it passes through 'stop_grad'"),
        ("h' = concat(h[1:4], h[0:1]) + x", "it mixes its elements"),
        ("param R: [H, H]; h' = R @ h + x", "it mixes its elements in a product with a param"),
    ],
)
def test_explain_names_the_obstacle(lines: str, note: str, tmp_path: Path) -> None:
    assert f"'h' runs step by step: {note}" in notes_on(cell(lines + "; output y = h'"), tmp_path)


def test_a_vector_is_not_regrouped_unasked() -> None:
    x, g = np.random.default_rng(0).normal(size=(2, 500, 1, 4))
    source = cell("h' = mix(sigmoid(g), h, x); output y = h'")
    unasked, steps, chunks = (
        rnnc.compile(source, {}, device="cpu", chunk=chunk)(x, g, x[..., :1])[0] for chunk in (None, 1, 8)
    )
    assert np.array_equal(unasked, steps)
    assert not np.array_equal(chunks, steps)


@pytest.mark.parametrize("update", ["h + g * (x - h)", "(h + g * x) / (1 + g)", "(1 - reset) * (g * (x - h) + h)"])
def test_a_slope_near_one_keeps_its_distance_from_it(update: str) -> None:
    # Rounded to f32, the slope would move the level at which the state rests by 1% or more.
    level, rate = np.full((40_000, 1, 1), 0.3), np.full((40_000, 1, 1), 2.0**-17 if "/" in update else 1e-6)
    model = rnnc.compile(cell(f"h' = {update}; output y = h'", 1), {}, device="cpu", time_slices=8)
    y, _ = model(level, rate, 0 * level, state={"h": level[0]})
    assert model.slice_report.exact
    np.testing.assert_allclose(y, level, rtol=2e-6)


def test_slopes_of_every_size() -> None:
    random = np.random.default_rng(0)
    g = random.choice([0, 1, -1, 1e-12, -0.5, 1 - 1e-7, 0.99], size=(200, 3, 4))
    x, start = random.normal(size=g.shape), {"h": np.full((3, 4), 1e30)}
    source = cell("h' = g * h + x; output y = h'")
    expected, _ = rnnc.compile(source, {}, device="reference")(x, g, x[..., :1], state=start)
    model = rnnc.compile(source, {}, device="cpu", time_slices=5)
    np.testing.assert_allclose(model(x, g, x[..., :1], state=start)[0], expected, rtol=1e-5, atol=1e-5)
    assert model.slice_report.exact

    # Within one chunk the product of these underflows, although the state does not.
    g[:5] = np.array([1e-25, 1e-25, 1e25, 1e25, 1])[:, None, None]
    x[:5] = 0
    expected, _ = rnnc.compile(source, {}, device="reference")(x, g, x[..., :1], state=start)
    np.testing.assert_allclose(model(x, g, x[..., :1], state=start)[0], expected, rtol=1e-5, atol=1e-5)
    assert "rounding" in model.slice_report.why_serial


@pytest.mark.parametrize("options", [{"chunk": 4}, {"time_slices": 4}], ids=str)
@pytest.mark.parametrize("poisoned", [0, 1])
def test_a_nan_reaches_only_what_it_would_step_by_step(poisoned: int, options: dict[str, int]) -> None:
    source = cell("h' = g * where(reset, 0, h) + x; output y = h'")
    inputs, reset = np.random.default_rng(0).uniform(-1, 1, (2, 16, 12, 4)), np.zeros((16, 12, 1))
    for step in range(12):
        inputs[poisoned, step, step, 1] = np.nan
        reset[min(step + 1 + step % 7, 15), step] = 1
    expected, final = rnnc.compile(source, {}, device="reference")(*inputs, reset)
    y, state = rnnc.compile(source, {}, device="cpu", **options)(*inputs, reset)
    assert 0 < np.isnan(expected).mean() < 0.25
    np.testing.assert_allclose(y, expected, atol=1e-5)
    np.testing.assert_allclose(state["h"], final["h"], atol=1e-5)
