"""Configures the lit tests. To run a folder of them: lit -v build/test/passes"""

import os
from pathlib import Path

import lit.formats  # type: ignore[import-not-found, unused-ignore]

config = globals()["config"]  # lit supplies it
tests = Path(__file__).resolve().parent

config.name = "rnnc"
config.test_format = lit.formats.ShTest()
config.test_source_root = str(tests)
config.suffixes = [".mlir", ".rnn", ".test"]
config.excludes = ["Inputs", "cases"]

config.substitutions.append(("%examples", str(tests.parent / "examples")))


def prepend_folders(variable: str, *folders: str) -> None:
    config.environment[variable] = os.pathsep.join(filter(None, [*folders, config.environment.get(variable)]))


if Path(config.nvcc).is_file():
    config.available_features.add("nvcc")
    prepend_folders("PATH", str(Path(config.nvcc).parent))
prepend_folders("PATH", config.rnnc_tools, config.llvm_tools)
config.environment["RNNC_CACHE_DIR"] = str(Path(config.test_exec_root) / "cache")
