"""Configures and builds the C++."""

import os
import re

from devtool import system, wheels
from devtool.shell import BUILD, CORES, ROOT, output, run, say


def cached_settings() -> dict[str, str]:
    if not (BUILD / "build.ninja").exists():
        return {}
    return dict(re.findall(r"^(\w+):\w+=(.*)$", (BUILD / "CMakeCache.txt").read_text(), re.MULTILINE))


def configure(*more_needs: system.Need) -> None:
    system.provide(system.BUILDING, system.MLIR, *more_needs)
    settings = {
        "RNNC_CUDA_ROOT": str(wheels.cuda_root()),
        "RNNC_CUTLASS_INCLUDE_DIR": str(wheels.cutlass_headers()),
        "RNNC_BUILD_TESTS": "ON",
    }
    if mlir := os.environ.get("MLIR_DIR"):
        settings["MLIR_DIR"] = os.path.normpath(ROOT / mlir)
    if not settings.items() <= cached_settings().items():
        say("Configuring")
        definitions = [f"-D{name}={value}" for name, value in settings.items()]
        # -U forgets what was found under an earlier CUDA root.
        output("cmake", "-S", ROOT, "-B", BUILD, "-G", "Ninja", "-U", "RNNC_CUDA_*_DIR", *definitions)


def build(*targets: str) -> None:
    """Builds these CMake targets, or all."""
    configure()
    say(f"Building {' '.join(targets) or 'everything'}")
    run("ninja", "-C", BUILD, f"-j{CORES}", *targets)
