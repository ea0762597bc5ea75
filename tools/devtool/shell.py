"""The project's folders, and running other programs."""

import ctypes
import os
import shlex
import subprocess
from collections.abc import Mapping
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
RNNC = BUILD / "bin" / "rnnc"
GPUSIM = BUILD / "bin" / "gpusim"
CASES = ROOT / "test/cases"
# Data from outside the project, which a checkout may have beside it.
SHARED = ROOT.parent / "shared"
TRAINED_CASE = SHARED / "cases/silero_vad"
MODELS = SHARED / "data/models"
CORES = len(os.sched_getaffinity(0))

Argument = str | Path


class Failure(Exception):
    """Ends the command with a message for the user."""


def conformance_cases() -> list[Path]:
    """The project's own, and the trained one where the checkout has it."""
    return sorted(model.parent for model in (*CASES.glob("*/model.rnn"), *TRAINED_CASE.glob("model.rnn")))


def say(text: str) -> None:
    print(f"==> {text}", flush=True)


def quote(*command: Argument) -> str:
    """The command as one would type it in the project's root."""
    return shlex.join(str(part).removeprefix(f"{ROOT}/") for part in command)


def succeeds(*command: Argument, env: Mapping[str, str] | None = None) -> bool:
    """Runs a command in the project's root, with its output shown and with `env` added to the environment."""
    return subprocess.run(command, cwd=ROOT, env={**os.environ, **(env or {})}).returncode == 0


def run(*command: Argument, env: Mapping[str, str] | None = None) -> None:
    if not succeeds(*command, env=env):
        raise Failure(f"this command failed: {quote(*command)}")


def capture(*command: Argument) -> subprocess.CompletedProcess[str]:
    """Runs a command in the project's root. Its errors are mixed into `stdout`."""
    return subprocess.run(
        command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    )


def succeeds_aside(*command: Argument) -> bool:
    """For a command that runs beside others: its output is shown when it ends, so that their lines do not mix."""
    done = capture(*command)
    print(f"==> {Path(command[0]).name} has ended\n{done.stdout}", end="", flush=True)
    return done.returncode == 0


def output(*command: Argument) -> str:
    """What a command prints, which is shown only if it fails."""
    done = capture(*command)
    if done.returncode:
        raise Failure(f"this command failed: {quote(*command)}\n{done.stdout.rstrip()}")
    return done.stdout


def has_gpu() -> bool:
    """Asks the driver, not rnnc, so that a fault in rnnc cannot switch the GPU's tests off."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    count = ctypes.c_int(0)
    return driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0 and count.value > 0
