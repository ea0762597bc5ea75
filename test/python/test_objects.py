"""Object files. RNNC_TEST_ALL_OBJECTS=1 runs every precision and every conformance case on every target."""

import ctypes
import dataclasses
import itertools
import os
import re

import numpy as np
import pytest
from safetensors.numpy import load_file

from bench.tensors import TOLERANCES
from command_line import command
from devtool.shell import CASES, TRAINED_CASE, conformance_cases
from object_support import TARGETS, Program, symbols, tool
from onnx_support import around_gru, normal, run_onnxruntime
from small_cells import ELMAN, LAYERED, SAMPLER, sampler, sampler_inputs, sampler_weights

ALL = os.environ.get("RNNC_TEST_ALL_OBJECTS") == "1"

# Every kind of tensor, constant work, and each function that LLVM would leave to libm.
EVERYTHING = """
cell Everything(H = 11) {
  input x: [5]
  static s: [H]
  input token: int
  static speaker: int
  input probe: [1]
  param table: [7, 5]
  param voices: [3, H]
  param W: [2*H, 5]
  param R: [2*H, H]
  param rate: [H]
  state h: [H]
  state m: [H] = 1
  a, b = split(W @ (x + table[token]) + R @ h, 2)
  h' = mix(sigmoid(a + s), h, tanh(layer_norm(b) + voices[speaker]))
  m' = softplus(rate) * 0.5 * m + sin(h') + erf(h') + sqrt(abs(h') + 0.1)
  output y = softmax(m')
  output latest = last(h') * s
  output flushed = probe * 1e-20 * 1e-20
  output rounded = probe - 1e-10
}
"""
WHOLE = """
cell Whole {
  input x: [5]
  input token: int
  layer embedding = Embedding(7, 5)
  layer ahead = Rnn(5, 5)
  layer back = reverse Rnn(5, 5)
  output y = back(ahead(x + embedding(token))) + first(x)
}
"""
STEPS = 61


def prepare(folder, cell, weights, inputs=None):
    """Writes m.rnn and w.npz, and returns the reference's results."""
    (folder / "m.rnn").write_text(cell)
    np.savez(folder / "w.npz", **weights)
    if inputs is None:
        return None
    np.savez(folder / "i.npz", **inputs)
    command("run", "m.rnn", "--device", "reference", "-w", "w.npz", "-i", "i.npz", "-o", "o.npz", cwd=folder)
    return dict(np.load(folder / "o.npz"))


def random_weights(**shapes):
    return {name: normal(*shape, seed=seed, scale=0.4) for seed, (name, shape) in enumerate(shapes.items())}


def tokens(limit, *shape):
    return np.random.default_rng(1).integers(0, limit, shape)


def everything(folder):
    weights = random_weights(table=(7, 5), voices=(3, 11), W=(22, 5), R=(22, 11), rate=(11,))
    inputs = {"x": normal(STEPS, 2, 5), "s": normal(2, 11), "token": tokens(7, STEPS, 2), "speaker": np.array([2, 0])}
    inputs |= {"probe": np.ones((STEPS, 2, 1), "f4"), "lengths": np.array([1, STEPS])}
    return weights, inputs, prepare(folder, EVERYTHING, weights, inputs)


def elman(folder):
    prepare(folder, ELMAN, random_weights(W=(5, 5), R=(5, 5), b=(5,)))
    return folder / "m.rnn", "-w", folder / "w.npz"


SOME = [
    ("x86-64", "f16", False),
    ("x86-64", "int8", True),
    ("haswell", "f16", True),
    ("sse2", "f32", False),
    ("wasm", "f16", False),
    ("wasm", "int8", True),
    ("avx2", "int8", True),
    ("neoverse", "int8", True),
    ("native", "int8", False),
    ("i686", "f32", True),
    ("aarch64", "int8", False),
    ("armv7", "f16", True),
    ("cortex-a7", "bf16", False),
    ("cortex-m7", "f32", False),
    ("cortex-m7", "int8", True),
    ("cortex-m0", "f32", True),
    ("native", "f32", True),
]


@pytest.mark.parametrize(
    ("target", "precision", "holds_weights"),
    list(itertools.product(TARGETS, TOLERANCES, (True, False))) if ALL else SOME,
)
def test_agrees_with_the_reference(target, precision, holds_weights, tmp_path):
    weights, inputs, expected = everything(tmp_path)
    options = ["--precision", precision, *["-w", tmp_path / "w.npz"] * holds_weights]
    program = Program(tmp_path, tmp_path / "m.rnn", TARGETS[target], *options)
    assert bool(program.params) != holds_weights
    results = program.check(inputs, weights, expected, TOLERANCES[precision])
    assert (results["rounded"] == 1).all()
    assert target in ("cortex-m0", "wasm") or not results["flushed"].any()


@pytest.mark.parametrize("target", TARGETS if ALL else ["native", "cortex-m7"])
def test_takes_a_whole_sequence_where_it_cannot_stream(target, tmp_path):
    rnn = {"weight_ih": (5, 5), "weight_hh": (5, 5), "bias_ih": (5,), "bias_hh": (5,)}
    shapes = {f"{layer}.{name}": shape for layer in ("ahead", "back") for name, shape in rnn.items()}
    weights = random_weights(**shapes, **{"embedding.weight": (7, 5)})
    inputs = {"x": normal(STEPS, 3, 5), "token": tokens(7, STEPS, 3), "lengths": np.array([0, 1, STEPS])}
    expected = prepare(tmp_path, WHOLE, weights, inputs)
    program = Program(tmp_path, tmp_path / "m.rnn", TARGETS[target], "-w", tmp_path / "w.npz")
    assert symbols(tmp_path / "m.o", "--extern-only", "--defined-only") == {"m_reset", "m_sequence"}
    assert "a layer runs in reverse" in program.header
    program.check(inputs, weights, expected, TOLERANCES["f32"])


@pytest.mark.parametrize("target", TARGETS if ALL else ["native", "i686", "cortex-m7"])
@pytest.mark.parametrize("streams", [True, False])
def test_tokens_are_32_bit_states_and_outputs(target, streams, tmp_path):
    weights, inputs = sampler_weights(), sampler_inputs(STEPS, 3) | {"lengths": [0, 1, STEPS]}
    prepare(
        tmp_path, SAMPLER if streams else SAMPLER.replace("last(logits)", "last(logits) + 0 * first(noise)"), weights
    )
    program = Program(tmp_path, tmp_path / "m.rnn", TARGETS[target], "-w", tmp_path / "w.npz")
    assert ("m_step(" in program.header) == streams
    for line in ("float S[6]; /* [2][3] */", "int32_t token; /* from 0 to 4 */", "out picked[steps][2]", "*sample"):
        assert line in program.header
    program.check(inputs, weights, sampler(weights, inputs, inputs["lengths"]), TOLERANCES["f32"])

    state = {"S": normal(3, 2, 3), "token": np.array([4, 0, 1]), "picks.best": tokens(3, 3, 2)}
    program.check(inputs | state, weights, sampler(weights, inputs, inputs["lengths"], state), TOLERANCES["f32"])
    for bad in ({"token": np.array([5])}, {"picks.best": np.array([[0, -1]])}):
        with pytest.raises(AssertionError, match="a token was refused"):
            program.run(inputs | state | bad, weights, 0, 1)


@pytest.mark.parametrize("target", TARGETS if ALL else ["native", "cortex-m7"])
def test_layers_with_modifiers_stream(target, tmp_path):
    gru = {"weight_ih": (12, 4), "weight_hh": (12, 4), "bias_ih": (12,), "bias_hh": (12,)}
    shapes = {f"{layer}.{name}": shape for layer in ("across", "bands") for name, shape in gru.items()}
    for block in range(2):
        shapes |= {f"blocks.{block}.taps.weight": (4, 2, 3), f"blocks.{block}.taps.bias": (4,)}
    weights, inputs = random_weights(**shapes), {"x": normal(STEPS, 1, 3, 4)}
    expected = prepare(tmp_path, LAYERED, weights, inputs)
    program = Program(tmp_path, tmp_path / "m.rnn", TARGETS[target])
    assert "m_step(" in program.header and "in  x[steps][3][4]" in program.header
    program.check(inputs, weights, expected, TOLERANCES["f32"])


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("output y = first(x)", "it reads the first step"),
        ("output y = x - tanh(last(x))", "its steps read the last step"),
        ("state h: [2]\n h' = last(x)\n output y = x", "its steps read the last step"),
    ],
)
def test_offers_no_step_that_would_be_wrong(body, reason, tmp_path):
    prepare(tmp_path, f"cell M {{\n input x: [2]\n {body}\n}}", {})
    command("m.rnn", "-o", "m.o", cwd=tmp_path)
    header = (tmp_path / "m.h").read_text()
    assert reason in header and "m_step" not in header and "m_run" not in header


VOICE_CASE = TRAINED_CASE if TRAINED_CASE.is_dir() else CASES / "voice_activity"


@pytest.mark.parametrize("case", conformance_cases() if ALL else [VOICE_CASE], ids=lambda case: case.name)
@pytest.mark.parametrize("target", TARGETS if ALL else ["x86-64", "aarch64", "cortex-m7"])
def test_conformance(case, target, tmp_path):
    paths = [case / f"{name}.safetensors" for name in ("weights", "inputs", "expected")]
    weights, inputs, expected = map(load_file, paths)
    steps = max(len(values) for values in inputs.values())
    options = ["-w", paths[0], "-i", paths[1]]
    machine = TARGETS[target]
    if not machine.cpu and machine.triple == TARGETS["native"].triple:
        machine = dataclasses.replace(machine, launcher="")
    program = Program(tmp_path, case / "model.rnn", machine, *options, steps=steps)
    program.check(inputs, weights, expected, TOLERANCES["f32"])
    allowed = {"memcpy", "memset", "__stack_pointer"}
    assert symbols(tmp_path / "m.o", "--undefined-only") <= allowed or target in ("cortex-m0", "i686")
    if "linux" in TARGETS[target].triple:
        tool("ld.lld-22", "-shared", "-z", "text", "-z", "defs", "m.o", "-o", "m.so", cwd=tmp_path)


def test_streams_an_onnx_model(tmp_path):
    graph = around_gru(tmp_path / "m.onnx", [], outputs=("y", "h"))
    x = normal(STEPS, 1, 3)
    program = Program(tmp_path, graph, TARGETS["native"])
    assert "m_step(" in program.header and not program.params
    results, expected = program.run({"x": x}, {}, 0, STEPS), run_onnxruntime(graph, {"x": x})
    np.testing.assert_allclose(results["y"], expected["y"][:, 0], atol=1e-5)
    np.testing.assert_allclose(results["gru_h"], expected["h"][0, 0], atol=1e-5)


def pointer(array):
    return ctypes.c_void_p(array.ctypes.data)


def test_two_models_share_a_library_and_work_in_place(tmp_path):
    # The residual reads the input after the first output is written.
    cell = "cell M {\n input x: [3]\n state h: [3]\n output a = x * %d\n h' = h * 0.5 + a\n output b = h' + x\n}"
    for name, factor in (("rnnc", 2), ("other", 3)):
        (tmp_path / "m.rnn").write_text(cell % factor)
        command("m.rnn", "--emit", "object", "-o", f"{name}.o", "--steps", 4, "--export", cwd=tmp_path)
    tool("cc", "-shared", "rnnc.o", "other.o", "-o", "both.so", cwd=tmp_path)
    library = ctypes.CDLL(tmp_path / "both.so")
    for name, factor in (("rnnc", 2), ("other", 3)):
        x = normal(10, 3)
        state, a, b = np.empty(10_000, "f4"), x.copy(), np.empty_like(x)
        library[f"{name}_reset"](pointer(state))
        library[f"{name}_run"](pointer(state), ctypes.c_size_t(10), pointer(a), pointer(a), pointer(b))
        np.testing.assert_array_equal(a, x * factor)
        h = list(itertools.accumulate(a, lambda h, a: h * 0.5 + a))
        np.testing.assert_allclose(b, h + x, atol=1e-5)


def test_a_bad_token_changes_nothing(tmp_path):
    cell = "cell M {\n input t: int\n static k: int\n param E: [4, 2]\n param F: [3, 2]\n state h: [2]\n"
    prepare(tmp_path, cell + "h' = h + E[t] + F[k]\n output y = h'\n}", {"E": np.ones((4, 2)), "F": np.ones((3, 2))})
    command("m.rnn", "-w", "w.npz", "-o", "m.o", "--export", cwd=tmp_path)
    assert "#define M_T_LIMIT 4\n#define M_K_LIMIT 3\n" in (tmp_path / "m.h").read_text()
    tool("cc", "-shared", "m.o", "-o", "m.so", cwd=tmp_path)
    library, state, y = ctypes.CDLL(tmp_path / "m.so"), np.zeros(10_000, "f4"), np.zeros((50, 2), "f4")
    for last, static, status in ((4, 0, -1), (-1, 0, -1), (0, 3, -1), (0, -1, -1), (3, 2, 0)):
        t = np.array([0] * 49 + [last], "i4")
        assert library.m_run(pointer(state), ctypes.c_size_t(50), pointer(t), static, pointer(y)) == status
        assert (state[0], y[0, 0], y[-1, 0]) == ((0, 0, 0) if status else (100, 2, 100))
    assert library.m_step(pointer(state), 4, 0, pointer(y)) == -1


@pytest.mark.parametrize(
    ("triple", "file_format", "link"),
    [
        ("x86_64-apple-macos11", "Mach-O", "ld64.lld-22 -arch x86_64 -platform_version macos 11 11 -dylib -o out"),
        ("arm64-apple-macos11", "Mach-O", "ld64.lld-22 -arch arm64 -platform_version macos 11 11 -dylib -o out"),
        ("x86_64-windows-msvc", "COFF-x86-64", "lld-link-22 /dll /noentry /export:m_run crt.o"),
        ("i686-windows-msvc", "COFF-i386", "lld-link-22 /dll /noentry /export:m_run crt.o"),
        ("aarch64-windows-msvc", "COFF-ARM64", "lld-link-22 /dll /noentry /export:m_run crt.o"),
        ("armv7a-linux-androideabi", "elf32-littlearm", "ld.lld-22 -shared -z text -z defs -o out"),
    ],
)
def test_links_for_other_systems(triple, file_format, link, tmp_path):
    command(*elman(tmp_path), "-o", tmp_path / "m.o", "--target", triple)
    assert f"Format: {file_format}" in tool("llvm-readobj-22", tmp_path / "m.o")
    if "crt.o" in link:
        tool("clang-22", f"--target={triple}", "-xc", "-c", "-", "-o", tmp_path / "crt.o", input="int _fltused;")
    tool(*link.split(), "m.o", cwd=tmp_path)


def test_plugins_with_models_of_one_name_keep_their_own(tmp_path):
    (tmp_path / "plugin.c").write_text(
        '#include "gain.h"\nfloat process(void) { static gain_state s; float x = 1, y;'
        "gain_step(&s, &x, &y); return y; }"
    )
    for gain in (2, 3):
        (tmp_path / "m.rnn").write_text(f"cell M {{ input x: [1]; output y = {gain} * x }}")
        command("m.rnn", "-o", "gain.o", cwd=tmp_path)
        tool("cc", "-shared", "-fPIC", "plugin.c", "gain.o", "-o", f"{gain}.so", cwd=tmp_path)
        process = ctypes.CDLL(tmp_path / f"{gain}.so", mode=ctypes.RTLD_GLOBAL).process
        process.restype = ctypes.c_float
        assert process() == gain


@pytest.mark.parametrize(
    ("triple", "link", "listing"),
    [
        ("aarch64-linux-gnu", "ld.lld-22 -shared -o out.dll", "llvm-nm-22 --dynamic"),
        (
            "arm64-apple-macos11",
            "ld64.lld-22 -arch arm64 -platform_version macos 11 11 -dylib -o out.dll",
            "llvm-nm-22 -g",
        ),
        ("aarch64-windows-msvc", "lld-link-22 /dll /noentry /out:out.dll", "llvm-readobj-22 --coff-exports"),
    ],
)
def test_a_library_offers_the_functions_only_with_export(triple, link, listing, tmp_path):
    (tmp_path / "m.rnn").write_text("cell M { input x: [1]; param b: [1]; output y = x + b }")
    for options, expected in (([], set()), (["--export"], {"pack", "reset", "run", "step"})):
        command("m.rnn", "-o", "m.o", "--target", triple, *options, cwd=tmp_path)
        tool(*link.split(), "m.o", cwd=tmp_path)
        assert set(re.findall(r"m[_.](\w+)$", tool(*listing.split(), "out.dll", cwd=tmp_path), re.M)) == expected


def test_javascript_calls_a_model_with_no_c(tmp_path):
    command(*elman(tmp_path), "-o", tmp_path / "m.o", "--target", "wasm32", "--export")
    tool("wasm-ld-22", "--no-entry", "m.o", "-o", "m.wasm", cwd=tmp_path)
    assert "f32x4.mul" in tool("llvm-objdump-22", "-d", tmp_path / "m.wasm")
    state_bytes = re.search(r"M_STATE_BYTES (\d+)", (tmp_path / "m.h").read_text())[1]
    script = f"""
        const m = new WebAssembly.Instance(new WebAssembly.Module(fs.readFileSync("m.wasm"))).exports;
        const state = 65536 * m.memory.grow(Math.ceil(({state_bytes} + 20) / 65536));
        const x = new Float32Array(m.memory.buffer, state + {state_bytes}, 5).fill(1);
        m.m_reset(state);
        m.m_step(state, x.byteOffset, x.byteOffset);
        console.log(Object.keys(m).sort().join(" "), "\\n", x.join(" "));
    """
    names, y = tool("node", "-e", script, cwd=tmp_path).splitlines()
    assert names.split() == ["m_reset", "m_run", "m_step", "memory"]
    weights = np.load(tmp_path / "w.npz")
    np.testing.assert_allclose(np.array(y.split(), "f4"), np.tanh(weights["W"].sum(1) + weights["b"]), atol=1e-6)


def test_a_header_survives_any_macro(tmp_path):
    libc = (
        "aio complex dirent errno inttypes math net/if netdb netinet/in sched signal stdio sys/stat sys/sysmacros utmp"
    )
    includes = "#define _GNU_SOURCE 1\n" + "".join(f"#include <{name}.h>\n" for name in libc.split())
    macros = re.findall(r"^#define ([a-z]\w*[a-z0-9]) ", tool("cc", "-dM", "-E", "-", input=includes), re.M)
    names = sorted({*macros, "I", "major", "defined", "PRId32", "mine"})
    assert "st_mtime" in names
    lines = [f"state {name}: [1]; {name}' = x" for name in names] + ["param yours: [1]", "output ours = x + yours"]
    (tmp_path / "m.rnn").write_text("cell M { input x: [1]\n" + "\n".join(lines) + "}")
    command("m.rnn", "-o", "m.o", "--steps", 1, cwd=tmp_path)
    source = includes + "".join(f"#define {name} 7\n" for name in ("mine", "yours", "ours", "steps", "packed", "state"))
    source += '#include "m.h"\nint main(void) { static m_state s; struct stat file = {0}; m_reset(&s);\n'
    fields = re.findall(r"^  float (\w+)", (tmp_path / "m.h").read_text(), re.M)
    source += "".join(f"s.{field}[0] = 1;" for field in fields if field not in ("mine", "PRId32"))
    source += "s.st_mtime_[0] = s.major[0] = 1; return mine + steps - 14 + file.st_mtime; }\n"
    for compiler in ("cc -xc", "c++ -xc++", "clang-22 -xc", "clang-22 -xc++"):
        tool(*compiler.split(), "-Wall", "-Werror", "-", "-xnone", "m.o", input=source, cwd=tmp_path)
        tool(tmp_path / "a.out")


def test_any_names_give_a_header_for_c_and_cpp(tmp_path):
    names = ["class", "float", "I", "NULL", "size_t", "steps", "weights", "m_state", "a", "A", "λ", "ξ", "errno", "_X"]
    lines = [f"input {name}: [1]" for name in names] + ["param new: [1]", "state scratch: [1]", "state int32_t: [1]"]
    lines += ["scratch' = scratch + new", "int32_t' = scratch", f"output linux = {' + '.join(names)}"]
    prepare(tmp_path, "cell 名 {\n" + "\n".join(lines) + "\n}", {})
    command("m.rnn", "-o", "m.o", cwd=tmp_path)
    assert (tmp_path / "m.h").read_text().isascii()
    source = '#include <complex.h>\n#include <errno.h>\n#include "m.h"\n#include "m.h"\n'
    source += "int main(void) { static m_state state; m_reset(&state); return 0; }\n"
    for language in ("-xc -std=gnu89", "-xc -std=gnu23", "-xc++ -std=gnu++20"):
        flags = [*language.split(), "-Wall", "-Wextra", "-pedantic", "-Werror"]
        tool("clang-22", *flags, "-", "-xnone", "m.o", input=source, cwd=tmp_path)


def test_a_field_never_has_another_tensors_name(tmp_path):
    params = "; ".join(f"param {name}: [{size}]" for size, name in enumerate(["W", "w", "w_2", "λ", "v"], 1))
    terms = " + ".join(f"sum({name})" for name in ["W", "w", "w_2", "λ", "v"])
    prepare(tmp_path, f"cell C() {{ input x: [1]; {params}; output y = x + {terms} }}", {})
    command("m.rnn", "-o", "m.o", cwd=tmp_path)
    fields = re.findall(r"const float \*(\w+); +/\* \[(\d)\]", (tmp_path / "m.h").read_text())
    assert fields == [("W", "1"), ("w", "2"), ("w_2", "3"), ("v_2", "4"), ("v", "5")]


def test_the_same_model_gives_the_same_bytes(tmp_path):
    def compiled(*options):
        command(*elman(tmp_path), "-o", tmp_path / "m.o", "--target", "x86_64-linux-gnu", *options)
        return (tmp_path / "m.o").read_bytes()

    assert compiled() == compiled() != compiled("--cpu", "x86-64") != compiled("--cpu", "x86-64,+avx2")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--target riscv64-linux-gnu", "is no target of rnnc"),
        ("--target aarch64_be-linux-gnu", "is no target of rnnc"),
        ("--target x86_64-*/-linux", "is no target of rnnc"),
        ("--target x86_64-widnows-msvc", "names no known system"),
        ("--target x86_64-linux-gnu --cpu haswel", "did you mean 'haswell'"),
        ("--target x86_64-linux-gnu --cpu pentium4", "needs 64-bit registers"),
        ("--target i686-linux-gnu --cpu i686", "needs SSE2"),
        ("--target thumbv7em-none-eabihf --cpu native", "is this machine's"),
        ("--target thumbv7em-none-eabihf --cpu cortex-a7", "cannot run code for"),
        ("--target arm-none-eabihf --cpu cortex-m3", "needs a floating-point unit"),
        ("--target thumbv6m-none-eabihf", "needs a floating-point unit"),
        ("--target aarch64-none-elf --cpu generic,-fp-armv8", "needs a floating-point unit"),
        ("--target arm-none-eabi --cpu cortex-m7,fp64", r"needs a \+ or a -"),
        ("--target arm-none-eabi --cpu cortex-m7,-fp65", "has no feature 'fp65'"),
        ("--target arm-none-eabi", "names no architecture"),
        ("--target aarch64-linux-coff", "is no target of rnnc"),
        ("--target arm-none-eabi --cpu cortex-m0,+neon", "has those vectors"),
        ("--target i686-linux-gnu --cpu x86-64,+64bit-mode", "the triple's to choose"),
        ("--name a;b", "cannot begin a C name"),
        ("-o 3d.o", "give --name"),
        ("-o m.h", "the header gets that name"),
        ("--steps 0", "at least 1 step"),
        ("--steps 5000", "from 1 to 4096 steps"),
        ("--channels 0", "from 1 to 65536"),
        ("--target wasm64", "is no target of rnnc"),
        ("--target wasm32-unknown-unknown-elf", "is no target of rnnc"),
        ("--grad", "has no gradients"),
        ("--time-slices 2", "no time slices"),
    ],
)
def test_refuses_bad_usage(options, message, tmp_path):
    output = [] if options.startswith("-o") else ["-o", "m.o"]
    done = command(*elman(tmp_path), "--emit", "object", *output, *options.split(), status=2, cwd=tmp_path)
    assert re.search(message, done.stderr)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.rnn", "w.npz"]


def test_replaces_both_files_or_neither(tmp_path):
    words = [*elman(tmp_path), "-o", tmp_path / "m.o"]
    (tmp_path / "m.o").write_text("old")
    (tmp_path / "m.h").write_text("mine")
    assert "rnnc did not write it" in command(*words, status=1).stderr
    (tmp_path / "m.h").unlink()
    (tmp_path / "m.h").symlink_to("no/such/folder")
    assert "cannot write" in command(*words, status=1).stderr
    assert (tmp_path / "m.o").read_text() == "old" and len(list(tmp_path.iterdir())) == 4
    (tmp_path / "m.h").unlink()
    (tmp_path / "m.h").write_text("mine")
    command(*words, "--force")
    command(*words)
    assert "m_step" in symbols(tmp_path / "m.o") and "m_step" in (tmp_path / "m.h").read_text()
