"""The schedule `chunk` under gpusim, against the reference device."""

import os
import re
from pathlib import Path
from random import Random

import numpy as np
import pytest

from against_reference import check, run
from command_line import command
from linear_recurrences import Recurrence

FIRST, COUNT = (int(number) for number in os.environ.get("RNNC_TEST_GPU_RECURRENCES", "0:2").split(":"))
# A forced schedule spares compiling the stepwise one too.
ALONE = ("--schedule", "block")


def cell(keys: int, values: int, heads: int = 2) -> str:
    """Its heads share the query, and its decay has a param."""
    return f"""cell C(H = {heads}, K = {keys}, V = {values}) {{
      input q: [K]; input k: [H, K]; input v: [H, V]; input g: [H]
      param rate: [H]
      state S: [H, V, K]
      key = k * rsqrt(sum(k * k))
      S' = sigmoid(3 + g * rate)[:, None, None] * S + outer(v, key)
      output y = S' @ q[None] / sqrt(K)
    }}"""


def schedule_of(source: str, folder: Path, *options: str) -> str:
    (folder / "model.rnn").write_text(source)
    return command("explain", folder / "model.rnn", "--arch", "sm_80", *options).stdout.partition("\nschedule\n")[2]


def test_a_layer_is_one_launch_with_no_array_for_its_steps(tmp_path: Path) -> None:
    (tmp_path / "model.rnn").write_text(
        cell(16, 16).replace("input q: [K]", "input q: [H, K]").replace("[None] /", " /")
    )
    scheduled = command(tmp_path / "model.rnn", "--chunk", "8", "--arch", "sm_80", "--emit", "scheduled", *ALONE).stdout
    assert re.findall(r'kernel.job "(\w+)" step', scheduled) == ["S"]
    assert all("slot" in line for line in re.findall(r"kernel.array .* step .*", scheduled))


def test_ragged_tiles_keep_the_accuracy_of_f32_with_gradients(tmp_path: Path) -> None:
    assert schedule_of(cell(12, 20), tmp_path, "--chunk", "8", "--grad").count(": chunk, because") == 2
    assert " 2 matrix products on the tensor cores" in schedule_of(cell(12, 20), tmp_path, "--chunk", "8")
    check(tmp_path, cell(12, 20), [19, 0, 8], "--chunk", "8", *ALONE, device="cuda")


@pytest.mark.parametrize("precision", ["bf16", "f16"])
def test_blocks_share_the_chunks_of_long_sequences(precision: str, tmp_path: Path) -> None:
    options = ("--chunk", "7", *ALONE)
    check(tmp_path, cell(8, 16, heads=1), [180, 9], *options, device="cuda", precision=precision, gradients=False)


def test_long_calls_of_large_heads_are_chunked_unasked(tmp_path: Path) -> None:
    source = cell(32, 32, heads=1)
    assert ": chunk, because" in schedule_of(source, tmp_path, "--steps", "64")
    assert ": chunk, because" not in schedule_of(source, tmp_path, "--steps", "1")
    assert ": chunk, because" not in schedule_of(cell(8, 8), tmp_path, "--steps", "64")
    for steps in 3, 64:
        check(tmp_path, source, [steps], device="cuda", gradients=False)
        assert np.array_equal(run(tmp_path, "cuda")["y"], run(tmp_path, "cuda", "--chunk", "32")["y"]) == (steps == 64)


@pytest.mark.parametrize("lengths", [[3, 2], [64, 9]])
def test_each_of_the_two_forms_has_its_gradients(lengths: list[int], tmp_path: Path) -> None:
    check(tmp_path, cell(32, 32, heads=1), lengths, device="cuda")
    seeds = "--output-grads", "seeds.safetensors"
    by_default, by_chunks = (run(tmp_path, "cuda", *seeds, *more)["grad.k"] for more in ((), ("--chunk", "16")))
    assert np.array_equal(by_default, by_chunks) == (max(lengths) == 64)


def test_a_result_that_its_own_gradient_needs(tmp_path: Path) -> None:
    source = cell(4, 4).replace("S' @ q[None] / sqrt(K)", "softmax(S' @ q[None])")
    check(tmp_path, source, [5, 2], "--chunk", "2", *ALONE, device="cuda")


def test_a_state_that_outgrows_shared_memory(tmp_path: Path) -> None:
    source = cell(256, 168, heads=1)
    assert "168.0 KiB off the chip" in schedule_of(source, tmp_path, "--chunk", "8")
    check(tmp_path, source, [9], "--chunk", "8", *ALONE, device="cuda", gradients=False)


@pytest.mark.parametrize("seed", range(FIRST, FIRST + COUNT))
def test_random_recurrences(seed: int, tmp_path: Path) -> None:
    random = Random(seed)
    source, length = Recurrence.draw(random).spell(random), random.choice([2, 3, 4, 8])
    lengths = [random.randint(9, 21), random.randint(0, 12)]
    check(tmp_path, source, lengths, "--chunk", str(length), *ALONE, device="cuda", gradients=seed % 3 == 2)
