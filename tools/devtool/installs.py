"""`tools/dev installs`: installs rnnc as a user would, and leaves FOLDER/use, which tries each install."""

import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from devtool import system, wheels
from devtool.build import build
from devtool.shell import BUILD, ROOT, Argument, Failure, output, run, say, succeeds

KINDS = ("cmake", "wheel", "git")


def pip(environment: Path, *arguments: Argument) -> None:
    if not environment.exists():
        output(sys.executable, "-m", "venv", environment)
    command = (environment / "bin/python", "-m", "pip", "--disable-pip-version-check", *arguments)
    run(*command, env={"CUDA_HOME": str(wheels.cuda_root())})


def install_cmake(prefix: Path) -> None:
    build("bin/rnnc", "rnnc-opt", "gpusim")
    run("cmake", "--install", BUILD, "--prefix", prefix, "--strip")


def install_wheel(environment: Path) -> None:
    pip(environment, "wheel", "--no-deps", "--wheel-dir", environment / "dist", ROOT)
    (wheel,) = (environment / "dist").iterdir()
    pip(environment, "install", f"{wheel}[cuda]")


def install_git(environment: Path, reuse_build: bool) -> None:
    """pip clones the last commit into a new folder, so no cache of the C++ build can serve it."""
    settings = []
    if reuse_build:
        if output("git", "status", "--porcelain"):
            raise Failure("--reuse-build needs a checkout that equals its last commit")
        settings = [
            f"--config-settings=cmake.source-dir={ROOT}",
            f"--config-settings=build-dir={ROOT}/build-{{wheel_tag}}",
        ]
    # Debian 12's pip takes a named URL only if it has a host.
    url = ROOT.as_uri().replace("file://", "file://localhost", 1)
    pip(environment, "install", *settings, f"rnnc[cuda] @ git+{url}")


def check_installs(folder: Path, kinds: Sequence[str], reuse_build: bool) -> bool:
    if folder.is_relative_to(ROOT):
        raise Failure("the folder must be outside the checkout")
    if folder.exists() and any(folder.iterdir()) and not (folder / "use").exists():
        raise Failure(f"{folder} holds other files; name a new folder")
    system.provide(system.BUILDING, system.MLIR)
    shutil.copytree(ROOT / "test/install", folder, dirs_exist_ok=True)
    for kind in kinds:
        say(f"Making the {kind} install")
        shutil.rmtree(folder / kind, ignore_errors=True)
        match kind:
            case "cmake":
                install_cmake(folder / kind)
            case "wheel":
                install_wheel(folder / kind)
            case "git":
                install_git(folder / kind, reuse_build)
    # The simulator stands in for a GPU.
    if not (folder / "cmake").exists():
        install_cmake(folder / "cmake")
    return succeeds(folder / "use", *kinds)
