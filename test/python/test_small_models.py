"""What small streaming models are made of: stacked states, chains of moves, small convolutions and narrow scans."""

import re
from pathlib import Path

import pytest

from against_reference import check
from command_line import command

LENGTHS = [7, 0, 2]


def cell(body: str, x: str) -> str:
    return f"cell Main {{\n  input x: {x}\n  {body}\n}}\n"


def scheduled(folder: Path, source: str) -> str:
    (folder / "model.rnn").write_text(source)
    return command(folder / "model.rnn", "--device", "cpu", "--emit", "scheduled").stdout


def count_scans(program: str) -> int:
    return len(re.findall(r"kernel.job .* step (forward|reverse)", program))


CACHES = """state s: [2, 3, 5, 9]; param W: [3, 1, 3, 3]
  a = concat(s[0, :, :4], x[:, None], axis = 1)
  u = tanh(conv(a, W, groups = 3, dilation = [2, 1], padding = [0, 1]))
  b = concat(s[0, :, 4:], u, axis = 1)
  c = concat(s[1], sin(b[:, :1] * b[:, 1:]), axis = 1)
  s' = concat(concat(a[:, 1:], b[:, 1:], axis = 1)[None], c[None, :, 1:], axis = 0)
  output y = c[:, 0] + c[:, 3]"""
# Each with the scans that it needs.
STACKED = {
    "caches of several layers": (cell(CACHES, "[3, 9]"), 0),
    "layers in turns": (
        cell(
            """state s: [6, 2]; a = tanh(s[:, 0] + x); b = tanh(s[:, 1] * a)
            s' = concat(a[:, None], b[:, None]); output y = b""",
            "[6]",
        ),
        2,
    ),
    "a cache beside a state": (
        cell(
            "state s: [3, 4]; h = tanh(s[1] + s[0] + x); s' = concat(s[2:], h[None], x[None], axis = 0); output y = h",
            "[4]",
        ),
        1,
    ),
    "parts that are read together": (
        cell("state s: [8]; param R: [4, 8]; h = tanh(R @ s + x); s' = concat(h, sin(h)); output y = h", "[4]"),
        1,
    ),
    "parts that stay and go round": (
        cell(
            "state s: [7]; h = tanh(s[5:] + x); s' = concat(s[0], s[2:5], s[1], h); output y = h * s[0] + s[1:3]", "[2]"
        ),
        2,
    ),
}


@pytest.mark.parametrize("name", STACKED)
def test_a_stacked_state_falls_into_its_parts(name: str, tmp_path: Path) -> None:
    source, scans = STACKED[name]
    assert count_scans(scheduled(tmp_path, source)) == scans
    check(tmp_path, source, LENGTHS)


def past(direction: str, parts: str) -> str:
    layer = f"""cell Past {{ input x: [3, 9]; state s: [3, 6, 9]
      s' = concat({parts}, axis = 1); output y = s[:, 0] * s[:, 5] + s[:, 3] }}\n"""
    return layer + cell(f"layer l = {direction} Past(); output y = l(x)", "[3, 9]")


# A line is in order of time, whichever way it runs.
IN_PLACE = {
    "forward": past("", "s[:, 1:], x[:, None]"),
    "reverse": past("reverse", "x[:, None], s[:, :-1]"),
    "stacked": cell(CACHES, "[3, 9]"),
}


@pytest.mark.parametrize("name", IN_PLACE)
def test_delays_stay_in_their_tensor(name: str, tmp_path: Path) -> None:
    assert not re.search(r"kernel.job .* seq", scheduled(tmp_path, IN_PLACE[name]))
    check(tmp_path, IN_PLACE[name], [900, 0, 1, 4], "--threads", "2")


def test_a_gpu_splits_states_too(tmp_path: Path) -> None:
    check(tmp_path, STACKED["caches of several layers"][0], [3, 0, 2], device="cuda")


def test_moves_that_undo_each_other_copy_nothing(tmp_path: Path) -> None:
    source = cell("output y = tanh(transpose(concat(sin(x), x, x[:, :3])[:, 1:])[4:9]) + transpose(x)", "[6, 5]")
    assert scheduled(tmp_path, source).count("kernel.stage") == 1
    check(tmp_path, source, LENGTHS)


def narrow_scans(kind: str) -> str:
    layers = (
        f"layer a = along(9) {kind}(3, 4); layer b = along(9) reverse {kind}(3, 4); layer c = along(9) {kind}(3, 4)"
    )
    return cell(f"{layers}; output y = concat(a(x), b(x), c(sin(x)))", "[9, 3]")


@pytest.mark.parametrize("kind", ["Gru", "Lstm"])
def test_narrow_scans_share_a_loop(kind: str, tmp_path: Path) -> None:
    assert scheduled(tmp_path, narrow_scans(kind)).count("along = ") == 1
    check(tmp_path, narrow_scans(kind), LENGTHS)


def test_a_scan_does_not_join_one_that_it_reads(tmp_path: Path) -> None:
    source = cell("layer a = along(9) Rnn(4, 4); layer b = along(9) Rnn(4, 4); output y = b(a(x))", "[9, 4]")
    assert scheduled(tmp_path, source).count("along = ") == 2
