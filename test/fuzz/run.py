#!/usr/bin/env python3
"""Builds the fuzzers in build/fuzz, seeds them from the project's own files, and runs each in turn.

It needs `tools/dev build` first, and clang's run-time libraries (libclang-rt-22-dev). Corpora grow from run to run.
An input that fails is kept in build/fuzz/findings; give it to build/fuzz/bin/fuzz-READER to see the failure again.
"""

import argparse
import hashlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build/fuzz"
MAX_BYTES = 16384
# MLIR's libraries are not instrumented, so they do not undo the poisoning that its headers do.
SANITIZERS = {
    "ASAN_OPTIONS": "allow_user_poisoning=0:quarantine_size_mb=32:malloc_context_size=8",
    "UBSAN_OPTIONS": "print_stacktrace=1",
}


def written_by(tests, pattern):
    """The files that some Python tests leave behind."""
    with tempfile.TemporaryDirectory() as folder:
        paths = [ROOT / "test/python" / name for name in tests]
        subprocess.run([ROOT / "build/venv/bin/pytest", "--quiet", "--basetemp", folder, *paths], check=False)
        yield from (path for path in Path(folder).rglob(pattern) if path.is_file())


def source_seeds():
    for folder in ("examples", "test", "tools"):
        yield from (path.read_bytes() for path in (ROOT / folder).rglob("*.rnn"))
    for path in (ROOT / "test/frontend/errors").iterdir():
        yield from re.findall(rb"^===.*?\n(.*?)^---$", path.read_bytes(), re.MULTILINE | re.DOTALL)
    yield (ROOT / "examples/lstm.rnn").read_text().encode("utf-16")


def safetensors_seeds():
    source = (ROOT / "support/tensors/stored_types.cpp").read_text()
    for name, size in re.findall(r'\("([A-Z0-9]+)", "(?:\w(\d))?"\)', source):
        end = 6 * int(size or 2)
        tensors = {
            "__metadata__": {"format": "pt"},
            "a": {"dtype": name, "shape": [2, 3], "data_offsets": [0, end]},
            "b": {"dtype": "F32", "shape": [], "data_offsets": [end, end + 4]},
        }
        header, data = json.dumps(tensors).encode(), bytes(range(end + 4))
        yield header + b"\n" + data
        yield len(header).to_bytes(8, "little") + header + data


def npz_seeds():
    for path in written_by(["test_weight_files.py"], "*"):
        if zipfile.is_zipfile(path):
            yield path.read_bytes()
        if path.name == "any name":
            with zipfile.ZipFile(path) as archive:
                yield from map(archive.read, archive.namelist())


def plan_seeds():
    texts = [path.read_text() for path in (ROOT / "test").rglob("version_*.cu")]
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model.cu")
        for options in ([], ["--grad"], *(["--schedule", name] for name in ("stepwise", "block", "cluster", "grid"))):
            compile_it = [ROOT / "build/bin/rnnc", ROOT / "tools/bench/cells/rnn.rnn", "-DI=8", "-DH=64", "-o", model]
            compile_it += ["--arch", "sm_90"]
            if subprocess.run([*compile_it, *options], check=False).returncode == 0:
                texts.append(model.read_text())
    for text in texts:
        opening, plan = re.findall(r"(/\* rnnc plan, version \d+)(.*?)\*/", text, re.DOTALL)[-1]
        yield f"{opening} {json.dumps(json.loads(plan), separators=(',', ':'))}*/".encode()


def onnx_seeds():
    tests = ["test_onnx_errors.py", "test_onnx_exports.py", "test_onnx_graphs.py", "test_onnx_nodes.py"]
    yield from (path.read_bytes() for path in written_by(tests, "*.onnx"))


SEEDS = {
    "source": source_seeds,
    "safetensors": safetensors_seeds,
    "npz": npz_seeds,
    "plan": plan_seeds,
    "onnx": onnx_seeds,
}


def provide_corpus(reader):
    corpus = BUILD / "corpus" / reader
    if not corpus.exists():
        seeds = [seed for seed in SEEDS[reader]() if len(seed) <= MAX_BYTES]
        if not seeds:
            sys.exit(f"there are no seeds for {reader}")
        corpus.mkdir(parents=True)
        for seed in seeds:
            (corpus / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
    return corpus


def cpu_seconds(process):
    user, system = Path(f"/proc/{process.pid}/stat").read_text().split()[13:15]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def fuzz(reader, seconds):
    """libFuzzer's own limit is in wall time, which on a busy machine says little of the work done."""
    findings = BUILD / "findings"
    findings.mkdir(exist_ok=True)
    command = [BUILD / f"bin/fuzz-{reader}", provide_corpus(reader), f"-artifact_prefix={findings}/{reader}-"]
    command += [f"-max_len={MAX_BYTES}", "-len_control=20", "-timeout=100", "-malloc_limit_mb=200", "-print_funcs=0"]
    command += ["-report_slow_units=100"]
    used = 0
    with subprocess.Popen(command, env=os.environ | SANITIZERS) as process:
        while process.poll() is None:
            if (used := cpu_seconds(process)) >= seconds:
                process.send_signal(signal.SIGUSR1)  # It ends after the input that it is on.
            time.sleep(1)
    print(f"{reader}: {'FAILED' if process.returncode else 'nothing found'} in {used:.0f} s of CPU time")
    return process.returncode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("readers", nargs="*", metavar="READER", help=f"any of {', '.join(SEEDS)}; by default all")
    parser.add_argument("--seconds", type=int, default=600, help="of CPU time for each")
    parser.add_argument("-j", "--jobs", type=int, default=os.cpu_count(), help="for the build")
    args = parser.parse_args()
    readers = args.readers or list(SEEDS)
    if unknown := set(readers) - set(SEEDS):
        parser.error(f"there is no reader named {unknown.pop()}")
    subprocess.run(["cmake", "-S", ROOT, "-B", BUILD, "-G", "Ninja", "-DRNNC_FUZZ=ON"], check=True)
    subprocess.run(["ninja", "-C", BUILD, f"-j{args.jobs}", *(f"fuzz-{reader}" for reader in readers)], check=True)
    results = [fuzz(reader, args.seconds) for reader in readers]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
