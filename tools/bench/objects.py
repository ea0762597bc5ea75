"""The time for one step, and the sizes, of LSTMs compiled into object files: python -m bench.objects"""

import argparse
import os
import platform
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from bench import command, machine, report, tensors
from bench.rows import param_shapes

HERE = Path(__file__).resolve().parent
WIDTHS = (16, 40, 128)


@dataclass(frozen=True)
class Target:
    name: str
    options: tuple[str, ...]
    runs_here: bool = False


TARGETS = (
    Target("default", (), runs_here=True),
    Target("x86-64", ("--target", "x86_64-linux-gnu", "--cpu", "x86-64"), runs_here=platform.machine() == "x86_64"),
    Target("native", ("--cpu", "native"), runs_here=True),
    Target("Cortex-A55", ("--target", "aarch64-linux-gnu", "--cpu", "cortex-a55")),
    Target("Cortex-M7", ("--target", "thumbv7em-none-eabihf", "--cpu", "cortex-m7")),
)


def output(folder: Path, *words: str | Path) -> str:
    return subprocess.check_output(words, text=True, cwd=folder)


def sizes(folder: Path) -> list[int]:
    """The bytes of code and its constants, of the weights, of the state and of the stack."""
    sections = re.findall(r"^(\.(?:text|rodata)\S*) +(\d+)", output(folder, "llvm-size-22", "-A", "m.o"), re.MULTILINE)
    weights = sum(int(size) for name, size in sections if name.endswith(".weights"))
    header = (folder / "m.h").read_text()
    state = 4 * sum(map(int, re.findall(r"^  (?:float|uint32_t) \w+\[(\d+)\]", header, re.MULTILINE)))
    (stack,) = re.findall(r"M_STACK_BYTES (\d+)", header)
    return [sum(int(size) for _, size in sections) - weights, weights, state, int(stack)]


def microseconds(folder: Path) -> list[str]:
    output(folder, os.environ.get("CC", "cc"), "-O2", "-I.", HERE / "objects.c", "m.o", "-o", "time")
    return [f"{float(word) / 1000:.3g}" for word in output(folder, "./time").split()]


def measure(rnnc: Path, target: Target, precision: str, width: int) -> list[str]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        tensors.save_uniform(folder / "w.safetensors", param_shapes("lstm", width, width), width**-0.5)
        options = ["-w", "w.safetensors", "-o", "m.o", "--precision", precision, *target.options]
        output(folder, rnnc, HERE / "cells" / "lstm.rnn", *options)
        times = microseconds(folder) if target.runs_here else ["", ""]
        return [target.name, precision, str(width), *times, *(f"{size:,}" for size in sizes(folder))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rnnc", type=Path, default=HERE.parents[1] / "build" / "bin" / "rnnc")
    parser.add_argument("--precisions", nargs="+", default=["f32", "int8"])
    args = parser.parse_args()
    lines = [
        measure(args.rnnc.resolve(), target, precision, width)
        for precision in args.precisions
        for target in TARGETS
        for width in WIDTHS
    ]
    header = ("CPU", "Precision", "H", "Step, µs", "In a block, µs", "Code", "Weights", "State", "Stack")
    print(f"{machine.processor()}. Sizes are in bytes.\n\n{report.table(header, lines)}")


if __name__ == "__main__":
    command.run("bench.objects", main)
