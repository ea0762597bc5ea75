"""Under any limit on address space, a model compiles or is refused. Nothing aborts."""

import functools
import subprocess
import sys

import pytest

from devtool.shell import RNNC, ROOT

MIB = 1 << 20
# Takes all of the address space but a margin, compiles, and goes on living whatever comes of that.
SQUEEZE = """
import os, resource, sys, rnnc
source, device, *margins = sys.argv[1:]
for margin in map(int, margins):
    used = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGE_SIZE")
    resource.setrlimit(resource.RLIMIT_AS, (used + (margin << 20), resource.RLIM_INFINITY))
    try:
        rnnc.compile(source, device=device)
        print("compiled")
    except rnnc.Error as error:
        print(error)
"""


def nested(function, *counts):
    """Applies the function as often as the product of the counts."""
    lines = [f"fn f0(v) = {function}"]
    lines += [f"fn f{level + 1}(v) = {f'f{level}(' * count}v{')' * count}" for level, count in enumerate(counts)]
    return "\n".join([*lines, f"cell C {{ input x: [4]; output y = f{len(counts)}(x) }}"])


def within(mebibytes, *words):
    """Also with a stack of 1 MiB for each thread."""
    line = ["prlimit", f"--as={mebibytes * MIB}", f"--stack={MIB}", RNNC, *map(str, words)]
    return subprocess.run(line, capture_output=True, text=True, check=False, timeout=120)


def squeezed(source, device, *margins):
    line = [sys.executable, "-c", SQUEEZE, source, device, *map(str, margins)]
    return subprocess.run(line, stdout=subprocess.PIPE, text=True, check=True, timeout=120).stdout.splitlines()


def test_the_command_compiles_or_says_why_not():
    runs = [within(size, "explain", ROOT / "examples/lstm.rnn", "--device", "cpu") for size in range(176, 401, 32)]
    assert all(done.returncode == 0 or (done.returncode == 1 and "ulimit -v" in done.stderr) for done in runs)
    assert runs[0].returncode == 1 and runs[-1].returncode == 0


def test_python_compiles_once_there_is_room():
    results = squeezed(nested("tanh(v)", 2), "cpu", 8, 60, 120, 200)
    assert all("address space" in result for result in results[:3]) and results[3] == "compiled"


def test_memory_that_runs_out_inside_the_compiler_is_an_error():
    source = nested("layer_norm(" * 50 + "v" + ")" * 50, 10, 10, 30)
    assert "out of memory while compiling" in squeezed(source, "reference", 260)[0]


@pytest.mark.parametrize(
    ("step", "repeats", "count", "options", "message"),
    [
        ("stop_grad({})", 60, 31, [], ""),
        ("mix(v, 1, {})", 30, 20, [], "too large to compile"),
        ("({} + 1)", 30, 5, ["--grad"], ""),
        ("concat({}, 1)[0:4]", 10, 20, ["--grad"], ""),
    ],
    ids=["passed on", "refused", "computed", "views"],
)
def test_the_longest_chains_fit_the_stack(step, repeats, count, options, message, tmp_path):
    function = functools.reduce(lambda inner, _: step.format(inner), range(repeats), "v")
    (tmp_path / "m.rnn").write_text(nested(function, 10, 10, count))
    done = within(1024, tmp_path / "m.rnn", *options, "--device", "cpu", "--emit", "kernel", "-o", tmp_path / "m.mlir")
    assert done.returncode == bool(message) and message in done.stderr
