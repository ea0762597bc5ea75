"""The chunked form of linear recurrences, against the reference device, which takes every step as it is written."""

import os
from pathlib import Path
from random import Random

import numpy as np
import pytest
from safetensors.numpy import save_file

from against_reference import check, draw_tensors, run
from command_line import command
from linear_recurrences import Recurrence

FIRST, COUNT = (int(number) for number in os.environ.get("RNNC_TEST_RECURRENCES", "0:6").split(":"))


def notes_on(source: str, folder: Path, *options: str) -> str:
    (folder / "model.rnn").write_text(source)
    text = command("explain", folder / "model.rnn", "--device", "cpu", *options).stdout
    return text.partition("chunk-scans\n")[2].partition("\n\n")[0]


def cell(update: str, read: str = "S' @ q") -> str:
    return f"""cell C(H = 2, K = 4, V = 4) {{
      input q: [H, K]; input k: [H, K]; input v: [H, V]; input g: [H, K]; input reset: [1]
      state S: [H, V, K]
      d = sigmoid(g)[:, None]
      S' = {update}
      output y = {read}
    }}"""


EYE = "(arange(K)[:, None] == arange(K))"
GLA = "d * S + outer(v, k)"
DELTA = "d * S + outer(v - 0.2 * (d * S) @ k, k)"


@pytest.mark.parametrize("seed", range(FIRST, FIRST + COUNT))
def test_random_recurrences(seed: int, tmp_path: Path) -> None:
    random = Random(seed)
    recurrence = Recurrence.draw(random)
    for spelling in range(3):
        source, length = recurrence.spell(random), random.choice([2, 3, 4, 4, 8])
        (tmp_path / "model.rnn").write_text(source)
        equations = command(
            tmp_path / "model.rnn", "--grad", "--emit", "rnn", "--device", "cpu", "--chunk", str(length)
        )
        assert "is chunked" in equations.stdout
        lengths = [random.randint(9, 21), random.randint(0, 12)]
        check(tmp_path, source, lengths, "--chunk", str(length), gradients=spelling == 0 and seed % 2 == 0)


@pytest.mark.parametrize(
    "options", [("--chunk", "5", "--threads", "3"), ("--chunk", "2", "--disable", "split-tasks")], ids=" ".join
)
def test_more_steps_than_a_work_item_takes(options: tuple[str, ...], tmp_path: Path) -> None:
    check(tmp_path, cell(GLA), [203, 0, 90], *options)


@pytest.mark.parametrize("schedule", ["block", "stepwise"])
def test_gpu(schedule: str, tmp_path: Path) -> None:
    check(tmp_path, cell(DELTA), [5, 2], "--chunk", "2", "--schedule", schedule, device="cuda")


@pytest.mark.parametrize("poisoned", ["k", "v", "g", "q"])
def test_a_nan_reaches_only_what_it_would_step_by_step(poisoned: str, tmp_path: Path) -> None:
    source = cell("P + outer(v - 0.2 * P @ k, k)").replace("S' =", "P = d * where(reset, 0, S); S' =")
    (tmp_path / "model.rnn").write_text(source)
    weights, given = draw_tensors(tmp_path / "model.rnn", [12] * 12, np.random.default_rng(0))
    given["reset"][...] = 0
    for step in range(12):
        given[poisoned][step, step, 0, 1] = np.inf if step % 2 else np.nan
        given["reset"][min(step + 1 + step % 4, 11), step] = 1
    save_file(weights, tmp_path / "w.safetensors")
    save_file(given, tmp_path / "in.safetensors")
    expected, got = run(tmp_path, "reference"), run(tmp_path, "cpu", "--chunk", "8")
    for name, values in expected.items():
        is_finite = np.isfinite(values)
        assert (np.isfinite(got[name]) == is_finite).all()
        np.testing.assert_allclose(got[name][is_finite], values[is_finite], atol=1e-5)
    assert 0.5 < np.isfinite(expected["y"]).mean() < 1


@pytest.mark.parametrize(
    ("update", "read", "note"),
    [
        ("S + outer(v, k)", "S @ q", "no decay, 4 x 4 in 2 heads"),
        ("sigmoid(g[:, :1, None]) * S + outer(v, k)", "S' @ q", "one decay for each head"),
        (GLA, "S' @ q", "a decay for each channel, 4 x 4"),
        (DELTA, "S' @ q", "a decay for each channel plus rank 1"),
        (
            "S + matmul(concat(v[..., None], q[..., None]), concat(k[:, None], g[:, None], axis = 1))",
            "S @ q",
            "no decay",
        ),
        (GLA, "matmul(S', concat(q[..., None], k[..., None], g[..., None]))", "a decay for each channel"),
        ("d * S - matmul(S, outer(k, 0.1 * g)) + outer(v, k)", "S' @ q", "a decay for each channel plus rank 1"),
        (f"matmul(S + outer(v, q), {EYE} * d - 0.1 * outer(k, g))", "S' @ q", "a decay for each channel plus rank 1"),
        (GLA, "sum(S' * concat(q, k)[:, None, 2:6], axis = 2)", "a decay for each channel"),
        ("matmul(S, tanh(outer(k, g))) + outer(v, k)", "S' @ q", "it meets a full matrix"),
        ("tanh(S) + outer(v, k)", "S' @ q", "it passes through 'tanh' on line 5"),
        ("sigmoid(outer(v, g)) * S + outer(v, k)", "S' @ q", "it has a decay for each element"),
        ("d * S + tanh(outer(v, k))", "S' @ q", "it takes a term that is no outer product"),
        ("transpose(S) + S + outer(v, k)", "S' @ q", "it mixes its own axes"),
        ("S + outer(S @ k, S @ q)", "S' @ q", "it meets a value that depends on it"),
        (GLA, "S' @ tanh(S @ q)", "it meets a value that depends on it"),
        (GLA, "S' @ q + transpose(S) @ v", "it is summed along a second axis"),
        (GLA, "S'", "it is an output"),
    ],
)
def test_explain_names_the_form_or_the_obstacle(update: str, read: str, note: str, tmp_path: Path) -> None:
    notes = notes_on(cell(update, read), tmp_path, "--chunk", "2")
    assert note in notes
    assert ("'S' is chunked" in notes) != note.startswith("it ")
    if ("matmul" in update + read or "concat" in read) and "is chunked" in notes:
        check(tmp_path, cell(update, read), [5, 4], "--chunk", "2", gradients=False)


def test_large_states_are_chunked_in_long_calls_unasked(tmp_path: Path) -> None:
    source = cell(DELTA.replace("0.2", "0.02")).replace("H = 2, K = 4, V = 4", "H = 1, K = 96, V = 64")
    assert "'S' is chunked by 16" in notes_on(source, tmp_path, "--grad", "--steps", "150")
    assert "'S' runs step by step" in notes_on(source, tmp_path, "--grad", "--steps", "1")
    for lengths in [150, 7], [3, 2]:
        check(tmp_path, source, lengths)
        one_form = run(tmp_path, "cpu", "--output-grads", "seeds.safetensors", "--chunk", "1")
        chosen = run(tmp_path, "cpu", "--output-grads", "seeds.safetensors")
        assert np.array_equal(chosen["y"], one_form["y"]) == (lengths[0] == 3)


def test_small_states_are_not_and_the_pass_can_be_left_out(tmp_path: Path) -> None:
    assert "'S' runs step by step; in chunks" in notes_on(cell(GLA), tmp_path, "--grad", "--steps", "500")
    assert not notes_on(cell(GLA), tmp_path, "--chunk", "4", "--disable", "chunk-scans")
