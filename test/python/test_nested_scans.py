"""An `along` on the cycle of another recurrence, against the reference device."""

from pathlib import Path

import pytest

from against_reference import check
from command_line import command

PARTS = """cell Swap { input x: [4]; state a: [4] = 1; state b: [4]; a' = b; b' = layer_norm(a + x); output y = a + b' }
cell Row { input x: [3, 4]; layer l = along(3) reverse Gru(4, 4); state g: [3, 4]; g' = l(x + g); output y = g' }
cell Sample { input x: [4]; param E: [4, 4]; state t: int = 1; output y = E[t] + x; t' = argmax(y) }
cell Own { input x: [4]; input M: [4, 4]; state h: [4]; h' = tanh(M @ h + x); output y = h' }
"""


def fed_back(layers: str, call: str, shape: str = "N, 4") -> str:
    return f"""{PARTS}cell C(N = 5) {{
      input x: [{shape}]
      {layers}
      state s: [{shape}]
      s' = 0.5 * s + {call}
      output y = s' - s
    }}"""


CELLS = {
    "lstm": fed_back("layer l = along(N) Lstm(4, 4)", "l(x + s)"),
    "swap": fed_back("layer l = along(N) reverse Swap", "l(x + s)"),
    "two": fed_back("layer l = along(N) Gru(4, 4); layer m = along(N) reverse Rnn(4, 4)", "m(l(s)) * x"),
    "deep": fed_back("layer l = along(N) Row", "l(x + s)", "N, 3, 4"),
    "heads": fed_back("layer l = each(12) along(N) Rnn(4, 4)", "l(x + s)", "12, N, 4"),
    "tokens": fed_back("layer l = along(N) Sample", "l(x + s)"),
    "blocks": fed_back("param P: [N, 4, 4]; layer l = along(N) Own", "l(x + s, P)"),
    "map": PARTS + "cell C(N = 5) { input x: [N, 3, 4]; layer l = along(N) Row; output y = l(x) }",
}


@pytest.mark.parametrize("name", CELLS)
def test_cpu(name: str, tmp_path: Path) -> None:
    check(tmp_path, CELLS[name], [4, 0, 3])


@pytest.mark.parametrize("name", ["batch-time", "split-tasks"])
def test_without_a_pass(name: str, tmp_path: Path) -> None:
    check(tmp_path, CELLS["two"], [4, 3], "--disable", name)


def test_one_part(tmp_path: Path) -> None:
    check(tmp_path, CELLS["deep"].replace("N = 5", "N = 1"), [4, 3])


def test_threads_share_a_turn(tmp_path: Path) -> None:
    check(tmp_path, fed_back("layer l = along(N) Gru(256, 256)", "l(x + s)", "N, 256"), [3], "--threads", "3")


@pytest.mark.parametrize(
    ("name", "schedule"),
    [("deep", "block"), ("swap", "cluster"), ("lstm", "grid"), ("two", "stepwise"), ("map", "block")],
)
def test_gpu(name: str, schedule: str, tmp_path: Path) -> None:
    check(tmp_path, CELLS[name], [3, 2], "--schedule", schedule, device="cuda")


@pytest.mark.parametrize("name", [name for name in CELLS if name != "blocks"])
def test_the_code_does_not_grow_with_the_axis(name: str, tmp_path: Path) -> None:
    model = tmp_path / "model.rnn"
    model.write_text(CELLS[name])
    codes = [
        command(model, "--grad", "--device", "cpu", "--emit", "scheduled", "-D", f"N={n}").stdout for n in (50, 500)
    ]
    assert "kernel.loop 500" in codes[1] or name == "map"
    assert codes[0].count("kernel.apply") == codes[1].count("kernel.apply")
