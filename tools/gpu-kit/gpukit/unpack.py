"""Unpacks the kit's rnnc, and finds a way to start it."""

import os
import shutil
from pathlib import Path

from bench.contest import SideFailed
from bench.rnnc_side import Rnnc


def search_path(*folders: Path) -> str:
    return ":".join(filter(None, [*map(str, folders), os.environ.get("LD_LIBRARY_PATH")]))


def unpack(archive: Path, folder: Path, timeout: float) -> Rnnc:
    shutil.unpack_archive(archive, folder)
    program = folder / "bin/rnnc"
    # The path is set for rnnc alone: PyTorch must keep this machine's own libraries.
    rnnc = Rnnc(["env", f"LD_LIBRARY_PATH={search_path(folder / 'lib')}", program], timeout)
    try:
        rnnc("--version")
    except SideFailed as failure:
        if "GLIBC" not in str(failure):
            raise
        print("This machine's glibc is too old for rnnc, so the kit's own is used.")
        [loader] = folder.glob("glibc/ld-linux*")
        return Rnnc([loader, "--library-path", search_path(folder / "glibc", folder / "lib"), program], timeout)
    return rnnc
