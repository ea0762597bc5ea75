"""States that only hold past values: they need no scan, and give what the recurrence gives."""

import json
from pathlib import Path

import pytest

from against_reference import check
from command_line import command


def cell(body: str, x: str = "[3]") -> str:
    return f"cell Main {{\n  input x: {x}\n  {body}\n}}\n"


def shifted(x: str, past: str, update: str, reader: str = "tanh(past)") -> str:
    return cell(f"state past: {past}; past' = {update}; output y = {reader}", x)


def layer(declaration: str, x: str) -> str:
    return cell(f"layer l = {declaration}; output y = tanh(l(x))", x)


CHAIN = "; ".join(f"state x{i + 1}: [3]; x{i + 1}' = x{i}" for i in range(11))
DELAYS = {
    "one step": shifted("[3]", "[3]", "x", "past * x"),
    "read before it is set": cell("state b: [3]; output y = b * x; b' = tanh(x)"),
    "never read": shifted("[3]", "[3, 2]", "concat(past, x[:, None])[:, 1:]", "x"),
    "newest first": shifted("[3]", "[3, 5]", "concat(x[:, None], past[:, :-1])"),
    "time first": shifted("[3]", "[4, 3]", "concat(past[1:], x[None], axis = 0)", "past' * past"),
    "time in the middle": shifted("[2, 3]", "[2, 4, 3]", "concat(past, x[:, None], axis = 1)[:, 1:]"),
    "whole frames": shifted("[4]", "[12]", "concat(past, x)[4:]"),
    "part of a frame": shifted("[8]", "[3]", "x[-3:]", "tanh(concat(past, x))"),
    "ragged frames": shifted("[4]", "[10]", "concat(past, x)[4:]"),
    "ragged frames of channels": shifted("[40, 3]", "[40, 7]", "concat(past, x)[:, 3:]", "tanh(concat(past, x))"),
    "a broadcast": shifted("[1]", "[4]", "x"),
    "a number": shifted("[3]", "[1]", "1", "where(past > 0.5, x, past)"),
    "zeros": shifted("[3]", "[3, 4]", "pad(past[:, 1:], 0, 1)", "past * x[:, None]"),
    "a static": cell("static s: [3]; state past: [6]; past' = concat(past[3:], s); output y = past[:3] * x"),
    "two sources": shifted("[3]", "[2, 6]", "concat(past[1:], concat(x, tanh(x))[None], axis = 0)"),
    "a chain": cell(f"x0 = x; {CHAIN}; output y = tanh(concat(x11, x2, x9, x0))"),
    "two states in turn": cell("state a: [6]; state b: [6]; a' = concat(b[3:], x); b' = a; output y = a * b"),
    "a shared element": shifted("[1]", "[3]", "concat(x, past[0], past[0])"),
    "a long filter": layer("Conv1d(8, 8, 70, G = 8)", "[8]"),
    "a long dilated filter": layer("reverse Conv1d(3, 4, 12, 5)", "[3]"),
    "scattered taps": shifted("[1]", "[90]", "concat(past[1:], x)", "tanh(concat(past[:5], past[40], past[85:]))"),
    "a convolution": layer("Conv1d(5, 6, 3, 4)", "[5]"),
    "a depthwise convolution": layer("Conv1d(20, 20, 4, G = 20)", "[20]"),
    "a grouped convolution": layer("Conv1d(4, 8, 3, G = 2)", "[4]"),
    "each": layer("each(3) Conv1d(2, 5, 3, 2)", "[3, 2]"),
    "each depthwise": layer("each(2) reverse Conv1d(9, 9, 3, G = 9)", "[2, 9]"),
    "a stack": layer("stack(3) Conv1d(4, 4, 2, 3)", "[4]"),
    "both ways": cell("layer a = Conv1d(3, 4, 3); layer b = reverse Conv1d(4, 4, 2, 2); output y = b(a(x))"),
    "a token": cell("state t: int; t' = x; param E: [3, 4]; output y = E[t] * E[x]; output before = t", "int"),
}
BESIDE_SCANS = {
    "after a scan": cell("layer g = Gru(3, 4); layer c = Conv1d(4, 4, 3, 2); output y = c(g(x))"),
    "before a scan": cell("layer c = Conv1d(3, 4, 3, 2); layer g = reverse Gru(4, 4); output y = g(c(x))"),
    "of an old state": cell("state h: [3]; state b: [3]; b' = h; h' = tanh(h + x); output y = b * h'"),
    "feedback": cell("state h: [4]; layer c = Conv1d(4, 4, 3); h' = tanh(c(h)) + x[0]; output y = h'"),
    "a rotation": shifted("[3]", "[3]", "concat(past[1:], past[0])", "past * x"),
    "half held": shifted("[3]", "[6]", "concat(past[:3], x)"),
}
# A CPU is quicker to shift these, since all of their many steps are read.
WINDOWS = {
    "a filter of one channel": layer("Conv1d(1, 1, 70)", "[1]"),
    "a filter, newest first": shifted("[1]", "[64]", "concat(x, past[:-1])"),
    "many ragged frames": shifted("[2]", "[41]", "concat(past, x)[2:]"),
}
CELLS = DELAYS | BESIDE_SCANS | WINDOWS


def has_scan(folder: Path, source: str, *options: str | Path, device: str = "cpu") -> bool:
    (folder / "model.rnn").write_text(source)
    return "the loop of" in command("explain", folder / "model.rnn", "--device", device, *options).stdout


@pytest.mark.parametrize("name", CELLS)
def test_a_ragged_batch_agrees_with_the_reference(name: str, tmp_path: Path) -> None:
    assert has_scan(tmp_path, CELLS[name]) == (name not in DELAYS)
    check(tmp_path, CELLS[name], [95, 0, 1, 5, 30])


@pytest.mark.parametrize("name", ["a long dilated filter", "both ways", "after a scan"])
@pytest.mark.parametrize("lengths", [[0, 0], [2], [1500, 700, 3]], ids=["empty", "short", "several chunks"])
def test_calls_of_any_length(name: str, lengths: list[int], tmp_path: Path) -> None:
    check(tmp_path, CELLS[name], lengths, "--threads", "3")


@pytest.mark.parametrize("name", ["each", "both ways", "a token", "a number", *WINDOWS])
def test_a_gpu_agrees_too(name: str, tmp_path: Path) -> None:
    assert not has_scan(tmp_path, CELLS[name], device="cuda")
    check(tmp_path, CELLS[name], [7, 0, 2], device="cuda")


def test_a_convolution_trains_without_a_scan(tmp_path: Path) -> None:
    assert not has_scan(tmp_path, CELLS["a stack"], "--grad")


def test_time_slices_hand_the_past_over(tmp_path: Path) -> None:
    source = cell("state b: [3]; state h: [3]; b' = x; h' = 0.5 * h + b; output y = h'")
    check(tmp_path, source, [40, 0, 23], "--time-slices", "4")


def test_a_tuning_of_version_1_keeps_its_scans(tmp_path: Path) -> None:
    stored = Path(__file__).parents[1] / "tasks" / "Inputs" / "tuning_1_delay.json"
    source = "cell C { input x: [3]; state b: [3]; b' = x; output y = b + x }"
    assert has_scan(tmp_path, source, "--grad", "--tuning", stored)
    command("bench", tmp_path / "model.rnn", "--grad", "--tuning", stored, "--repeats", 1, "--min-time", 0)
    fresh = tmp_path / "tuning.json"
    command("tune", tmp_path / "model.rnn", "--mode", "static", "--budget", 0, "-o", fresh)
    assert json.loads(fresh.read_text())["version"] == 2
    assert not has_scan(tmp_path, source, "--tuning", fresh)
