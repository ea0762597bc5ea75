"""Links an object into a program with no C library, and runs that here, under qemu or under Node."""

import math
import platform
import re
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from command_line import command

START = Path(__file__).with_name("object_start.c")
NODE = shlex.join(["node", str(START.with_name("object_host.js"))])
FAULTS = {
    11: "a token was refused",
    12: "the floating-point mode was not restored",
    13: "a call took more stack than the header says",
    14: "a call wrote past its memory",
}


@dataclass(frozen=True)
class Target:
    triple: str
    launcher: str
    cpu: str = ""
    c_flags: str = ""

    @property
    def options(self):
        return ["--target", self.triple, *(["--cpu", self.cpu] if self.cpu else [])]


SOFT_FLOAT = "-mcpu=cortex-m7 -mfloat-abi=softfp -DSOFT_FLOAT"
TARGETS = {
    "x86-64": Target("x86_64-linux-gnu", "qemu-x86_64 -cpu qemu64"),
    "sse2": Target("x86_64-linux-gnu", "qemu-x86_64 -cpu qemu64", "x86-64"),
    "haswell": Target("x86_64-linux-gnu", "qemu-x86_64 -cpu Haswell"),
    "avx2": Target("x86_64-linux-gnu", "qemu-x86_64 -cpu max", "x86-64-v3"),
    "i686": Target("i686-linux-gnu", "qemu-i386", c_flags="-msse2 -mstackrealign"),
    "aarch64": Target("aarch64-linux-gnu", "qemu-aarch64 -cpu cortex-a53"),
    "neoverse": Target("aarch64-linux-gnu", "qemu-aarch64 -cpu max", "neoverse-n1"),
    "graviton": Target("aarch64-linux-gnu", "qemu-aarch64 -cpu max", "neoverse-v1"),
    "armv7": Target("armv7a-linux-gnueabihf", "qemu-arm -cpu max"),
    "cortex-a7": Target("arm-linux-gnueabihf", "qemu-arm -cpu cortex-a7", "cortex-a7", "-mcpu=cortex-a7"),
    "cortex-m7": Target("thumbv7em-none-eabihf", "qemu-arm -cpu max", "cortex-m7", "-mcpu=cortex-m7"),
    "cortex-m0": Target("arm-none-eabi", "qemu-arm -cpu max", "cortex-m0", SOFT_FLOAT),
    "wasm": Target("wasm32", NODE, c_flags="-Wl,-z,stack-size=1048576"),
    "native": Target(f"{platform.machine()}-linux-gnu", "", "native"),
}


def tool(*words, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, check=False, timeout=120, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def symbols(path, *options):
    return set(tool("llvm-nm-22", "--just-symbol-name", *options, path).split())


def by_identifier(tensors, identifier):
    return {name.replace(".", "_"): value for name, value in tensors.items()}.get(identifier.rstrip("_"))


def shape_in(text):
    return tuple(map(int, re.findall(r"\[(\d+)\]", text)))


@dataclass(frozen=True)
class Port:
    """A state or an argument, as the header describes it."""

    name: str
    shape: tuple[int, ...]
    is_token: bool
    is_output: bool = False
    timed: bool = False

    @property
    def dtype(self):
        return "i4" if self.is_token else "f4"

    @property
    def is_lone_token(self):
        return self.is_token and not self.is_output and not self.shape

    def declaration(self, steps):
        return f"static {'int32_t' if self.is_token else 'float'} a_{self.name}[{steps}][{math.prod(self.shape)}];"


def states_in(header):
    fields = re.findall(r"^  (float|int32_t) (\w+)(\[\d+\])?;(?: /\* (.*) \*/)?$", header, re.M)
    return [Port(name, shape_in(remark) or shape_in(size), kind != "float") for kind, name, size, remark in fields]


def arguments_in(header):
    return [
        Port(name, shape_in(axes), bool(re.search(rf"int32_t \*?{name}[,)]", header)), way == "out", bool(time))
        for way, name, time, axes in re.findall(r"^     (in |out) (\w+)(\[steps\])?((?:\[\d+\])*)", header, re.M)
    ]


class Program:
    """It knows the model only from its header, m.h. It takes two single steps, an empty block, and then the rest."""

    def __init__(self, folder, model, target, *options, steps=100):
        command(model, "-o", folder / "m.o", *target.options, *options)
        self.header = (folder / "m.h").read_text()
        self.launcher, self._path = target.launcher, folder / "test"
        self.states, self.arguments = states_in(self.header), arguments_in(self.header)
        self.params = re.findall(r"^  const float \*(\w+); /\* \[(.*)\] \*/", self.header, re.M)
        (folder / "test.c").write_text(self._source(steps, rounds=target.c_flags != SOFT_FLOAT))
        flags = f"--target={target.triple} {target.c_flags} -O1 -ffreestanding -nostdlib -static -fuse-ld=lld"
        tool("clang-22", *flags.split(), "-fno-stack-protector", "test.c", "m.o", "-o", "test", cwd=folder)

    def _source(self, most_steps, rounds):
        def call(function, first, *extra):
            values = [
                f"a_{port.name}[{first if port.timed else 0}]"
                + "[0]" * (port.is_lone_token and (function == "step" or not port.timed))
                for port in self.arguments
            ]
            text = f"m_{function}({', '.join([*['&copy.weights'] * bool(self.params), '&at.state', *extra, *values])})"
            return f"require({text} == 0, 11);" if f"\nint m_{function}(" in self.header else f"{text};"

        def move(way, outputs):
            return [
                f"transfer({way}, a_{port.name}, {'steps' if port.timed else 1} * sizeof *a_{port.name});"
                for port in self.arguments
                if port.is_output == outputs
            ]

        def move_states(way):
            return [f"transfer({way}, &at.state.{port.name}, sizeof at.state.{port.name});" for port in self.states]

        streams = "m_step(" in self.header
        lines = [f'#include "{START}"', '#include "m.h"', "static void test(void) {"]
        lines += [port.declaration(most_steps) for port in self.arguments]
        lines += [
            # Nothing is aligned past four bytes, and all memory begins as NaN.
            "static _Alignas(64) struct { int odd; m_state state; char guard[256]; } at; fill(&at, sizeof at);",
            "uint32_t steps, given; transfer(kRead, &steps, 4); transfer(kRead, &given, 4);",
            *move("kRead", False),
            "m_reset(&at.state);",
            *(f"if (given) {line}" for line in move_states("kRead")),
            *["setFloatMode(kTowardZero);"] * rounds,
            "const uintptr_t mode = floatMode();",
        ]
        if self.params:
            lines += [f"static float p_{n}[{shape}]; transfer(kRead, p_{n}, sizeof p_{n});" for n, shape in self.params]
            lines += [
                f"static const m_params params = {{{', '.join(f'(float*)p_{name}' for name, _ in self.params)}}};",
                "static _Alignas(64) struct { m_weights weights; char guard[256]; } made; fill(&made, sizeof made);",
                "m_pack(&made.weights, &params); require(untouched(made.guard, 256) == 256, 14);",
                *(f"fill(p_{name}, sizeof p_{name});" for name, _ in self.params),
                "static _Alignas(64) struct { int odd; m_weights weights; } copy;",
                "for (size_t i = 0; i < sizeof copy.weights / 4; ++i) copy.weights.packed[i] = made.weights.packed[i];",
                "fill(&made, sizeof made);",
            ]
        if streams:
            calls = [f"size_t t = 0; for (; t < 2 && t < steps; ++t) {call('step', 't')}"]
            calls += [call("run", "t", "0"), call("run", "t", "steps - t")]
        else:
            lines += [f"static char scratch[M_SCRATCH_BYTES({most_steps}) + 257]; fill(scratch, sizeof scratch);"]
            calls = [call("sequence", 0, "scratch + 1", "steps")]
        lines += ["fillStack();", *calls]
        lines += [
            "require(kStackBytes - untouched(freeStack, kStackBytes) <= M_STACK_BYTES, 13);",
            "require(floatMode() == mode, 12); require(untouched(at.guard, 256) == 256, 14);",
            *["require(untouched(scratch + 1 + M_SCRATCH_BYTES(steps), 256) == 256, 14);"] * (not streams),
            *move("kWrite", True),
            *move_states("kWrite"),
        ]
        return "\n".join([*lines, "}"])

    def run(self, inputs, weights, sequence, steps):
        """One sequence of a batch of inputs. The results have the header's names."""
        given = [(by_identifier(inputs, port.name), port.dtype) for port in self.states]
        assert len({state is None for state, _ in given}) < 2, "give all the states or none"
        given = [state[sequence].astype(dtype) for state, dtype in given if state is not None]
        data = [np.array([steps, bool(given)], "u4")]
        for port in self.arguments:
            if not port.is_output:
                values = by_identifier(inputs, port.name)
                data.append((values[:steps, sequence] if port.timed else values[sequence]).astype(port.dtype))
        data += given + [by_identifier(weights, name).astype("f4") for name, _ in self.params]
        stdin = b"".join(values.tobytes() for values in data)
        line = [*shlex.split(self.launcher), self._path]
        done = subprocess.run(line, input=stdin, capture_output=True, check=False, timeout=120)
        assert done.returncode == 0, FAULTS.get(done.returncode, (done.returncode, done.stderr))

        results, offset = {}, 0
        for port in [port for port in self.arguments if port.is_output] + self.states:
            shape = (steps,) * port.timed + port.shape
            results[port.name] = np.frombuffer(done.stdout, port.dtype, math.prod(shape), offset).reshape(shape)
            offset += results[port.name].nbytes
        return results

    def check(self, inputs, weights, expected, tolerance):
        """Each sequence of a batch, by the norm of each result's error. Returns the last one's results."""
        name = next(port.name for port in self.arguments if port.timed and not port.is_output)
        timed, states = {port.name for port in self.arguments if port.timed}, {port.name for port in self.states}
        steps, batch = by_identifier(inputs, name).shape[:2]
        got, wanted = {}, {}
        for sequence, length in enumerate(inputs.get("lengths", [steps] * batch)):
            results = self.run(inputs, weights, sequence, length)
            for name, values in results.items():
                if length > 0 or name in states or "m_sequence(" in self.header:
                    all_rows = by_identifier(expected, name)
                    rows = all_rows[:length, sequence] if name in timed else all_rows[sequence]
                    got.setdefault(name, []).extend(values.flat)
                    wanted.setdefault(name, []).extend(rows.flat)
        for name, values in got.items():
            if results[name].dtype == "i4":
                assert values == wanted[name], name
            error = np.linalg.norm(np.subtract(values, wanted[name])) / max(np.linalg.norm(wanted[name]), 1e-3)
            assert error <= tolerance, f"{name} is off by {error:.1e}"
        return results
