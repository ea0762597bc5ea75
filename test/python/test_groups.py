"""Scans that are cut into groups, and matrix states that are summed as they are updated."""

import re

import pytest

from against_reference import check
from command_line import command


def memory(shape, k, v, update, read):
    ports = "; ".join(f"input {name}: {axes}" for name, axes in (("k", k), ("q", k), ("v", v)))
    return f"cell Main {{ {ports}; param p: {shape}; state S: {shape}; S' = {update}; output y = {read} }}"


DECAY = "sigmoid(k)[..., None] * S + outer(k, v)"
DELTA = "S + outer(v - S @ k, k) / 40"
# With the groups of the forward scan on a CPU, step by step.
CELLS = {
    "columns of each head": (memory([3, 41, 53], [3, 41], [3, 53], DECAY, "transpose(S') @ q"), 3),
    "a sum over the groups": (memory([64, 100], [64], [100], DECAY, "transpose(S') @ q"), 2),
    "a sum over parts of a head": (memory([2, 128, 32], [2, 128], [2, 32], DECAY, "transpose(S) @ q"), 4),
    "rows that share a key": (memory([2, 112, 37], [2, 37], [2, 112], DELTA, "S' @ q"), 4),
    "a decay for each element": (
        memory([384, 16], [16], [384], "exp(-exp(p) * abs(v)[:, None]) * S + outer(v, k)", "S' @ q"),
        3,
    ),
    "a sum of everything": (
        memory([128, 32], [32], [128], "p * S + outer(v, k * q)", "sum(reshape(S', -1)) + sum(S' @ k)"),
        2,
    ),
    "the whole state as an output": (memory([2, 64, 32], [2, 64], [2, 32], DECAY + " * p", "S'"), 2),
    "a maximum": (memory([128, 32], [32], [128], "p * S + outer(v, k * q)", "amax(S')"), 2),
    "a maximum over the groups": (memory([128, 32], [32], [128], "p * S + outer(v, k)", "amax(S', axis = 0) * q"), 1),
    "a transposed state": (memory([64, 64], [64], [64], "p * transpose(S) + outer(v, k)", "S' @ q"), 1),
    "heads with their own weights": (
        """cell Main {
          input x: [5, 9]; param R: [5, 18, 9]; param U: [5, 9, 9]; param b: [5, 18]; state h: [5, 9]
          z, n = split(R @ h + b, 2)
          h' = mix(sigmoid(z + U @ h), h, layer_norm(n + x))
          output y = h'
        }""",
        5,
    ),
    "a row of a computed table": (
        "cell Main { input x: [3, 2, 5]; state t: int; state h: [2, 5]; h' = tanh(h + (x * h)[t]); "
        "t' = argmax(x[:, 0, 0]); output y = h' }",
        1,
    ),
    "heads that mix": (
        "cell Main { input x: [4, 9]; param R: [4, 9, 9]; state h: [4, 9]; h' = tanh(R @ h + x + mean(h, axis = 0)); "
        "output y = h' }",
        1,
    ),
    "bands with the same weights": (
        "cell Main { input x: [18, 3]; layer bands = each(18) reverse Gru(3, 5); output y = bands(x) }",
        3,
    ),
}


@pytest.mark.parametrize("name", CELLS)
def test_groups_on_a_cpu(name, tmp_path):
    source, groups = CELLS[name]
    check(tmp_path, source, [19, 0, 35, 1], "--threads", "2", "--chunk", "1")
    found = re.findall(
        r"(\d+) independent groups",
        command("explain", "model.rnn", "--device", "cpu", "--chunk", "1", cwd=tmp_path).stdout,
    )
    assert found == ([str(groups)] if groups > 1 else [])


@pytest.mark.parametrize("name", CELLS)
def test_groups_on_a_gpu(name, tmp_path):
    check(tmp_path, CELLS[name][0], [2, 0, 3], device="cuda")


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("modifiers", ["along(3)", "along(3) reverse"])
@pytest.mark.parametrize("whole", ["sum(b)", "R @ tanh(b)"])
def test_a_later_stage_of_an_along_reads_the_old_state(whole, modifiers, device, tmp_path):
    source = f"""
    cell Pair {{
      input x: [8]; param R: [8, 8]; state a: [8]; state b: [8]
      a' = tanh(b + x)
      b' = a + {whole}
      output y = b'
    }}
    cell Main {{ input x: [3, 8]; layer pair = {modifiers} Pair(); output y = pair(x) }}"""
    check(tmp_path, source, [2, 1], device=device)
