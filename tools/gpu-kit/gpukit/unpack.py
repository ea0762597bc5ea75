"""Unpacks the kit's rnnc, and finds a way to start its command and to import its package."""

import ctypes
import functools
import importlib
import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path

from bench.contest import SideFailed
from bench.rnnc_side import Rnnc


def search_path(*folders: Path) -> str:
    return ":".join(filter(None, [*map(str, folders), os.environ.get("LD_LIBRARY_PATH")]))


def unpack(archive: Path, folder: Path, timeout: float) -> Rnnc:
    shutil.unpack_archive(archive, folder)
    program = folder / "bin/rnnc"
    # These are set for rnnc alone: PyTorch must keep this machine's own libraries. rnnc looks for NVIDIA's wheels
    # among this Python's packages.
    libraries = folder / "lib", folder / "python/rnnc"
    environment = {"LD_LIBRARY_PATH": search_path(*libraries), "PYTHONPATH": os.pathsep.join(sys.path)}
    rnnc = Rnnc([program], timeout, environment)
    try:
        replace(rnnc, timeout=None)("--version")
    except SideFailed as failure:
        if "GLIBC" not in str(failure):
            raise
        print("This machine's glibc is too old for rnnc, so the kit's own is used.")
        [loader] = folder.glob("glibc/ld-linux*")
        return replace(rnnc, command=[loader, "--library-path", search_path(folder / "glibc", *libraries), program])
    return rnnc


def can_load(library: str | Path) -> bool:
    try:
        ctypes.CDLL(str(library))
    except OSError:
        return False
    return True


@functools.cache
def load_package(folder: Path) -> None:
    """Makes `import rnnc.torch` find the kit's. Its libraries are loaded only where this machine has none."""
    importlib.import_module("torch")
    missing = [path for path in (folder / "lib").iterdir() if not can_load(path.name)]
    # A library loads once those that it needs have.
    for _ in range(len(missing)):
        missing = [path for path in missing if not can_load(path)]
    for path in missing:
        ctypes.CDLL(str(path))  # Raises with the reason.
    sys.path.insert(0, str(folder / "python"))
    importlib.import_module("rnnc.torch")
