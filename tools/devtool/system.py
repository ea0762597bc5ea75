"""Installs the system's packages where apt has them, and otherwise names what is missing."""

import os
import platform
import shutil
import sys
import tempfile
import urllib.request
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from devtool.shell import Argument, Failure, capture, output, run, say

LLVM_REPOSITORY = "https://apt.llvm.org"


@dataclass(frozen=True)
class Need:
    """Debian's packages for one job, and the programs that show that another system can do it."""

    packages: Sequence[str]
    programs: Sequence[str]
    # Whether those programs serve however they were installed, as by a version manager.
    takes_any_copy: bool = False

    def is_met_without_apt(self) -> bool:
        return self.takes_any_copy and all(map(shutil.which, self.programs))


BUILDING = Need(
    packages=(
        *("ca-certificates", "python3-venv", "python3-dev", "xz-utils", "cmake", "ninja-build", "ccache", "g++"),
        *("libfmt-dev", "nlohmann-json3-dev", "libgtest-dev", "libgmock-dev", "libzstd-dev", "zlib1g-dev"),
        *("libminizip-dev", "libprotozero-dev"),
    ),
    programs=("cmake", "ninja", "c++", "xz"),
)
MLIR = Need(
    packages=("libmlir-22-dev", "mlir-22-tools", "llvm-22-dev", "llvm-22-tools", "clang-22", "lld-22"), programs=()
)
# The tests link objects for other processors, and run them.
EMULATING = Need(packages=("qemu-user", "clang-22", "lld-22"), programs=())
NODE = Need(packages=("nodejs",), programs=("node",), takes_any_copy=True)
JAVA = Need(packages=("default-jre-headless",), programs=("java",), takes_any_copy=True)
# The test on Spark has a network of its own.
ISOLATING = Need(packages=("iproute2", "util-linux"), programs=("ip", "unshare"))
LINTING = Need(
    packages=("clang-format-22", "clang-tidy-22", "libclang-22-dev"), programs=("clang-format-22", "clang-tidy-22")
)


def os_release() -> dict[str, str]:
    try:
        return platform.freedesktop_os_release()
    except OSError:
        return {}


def missing_packages(packages: Sequence[str]) -> list[str]:
    listing = capture("dpkg-query", "--show", "--showformat=${Package} ${db:Status-Status}\n", *packages).stdout
    return [name for name in packages if f"{name} installed" not in listing.splitlines()]


def unavailable_packages(packages: Sequence[str]) -> list[str]:
    return [name for name in packages if not capture("apt-cache", "madison", name).stdout.count("|")]


def as_root(*command: Argument) -> None:
    if os.geteuid() == 0:
        output(*command)
    elif shutil.which("sudo"):
        run("sudo", *command)
    else:
        raise Failure(f"there is no sudo. As root, run: {' '.join(map(str, command))}")


def user_agrees(question: str) -> bool:
    return sys.stdin.isatty() and input(f"{question} [y/N] ").strip().lower() in ("y", "yes")


def add_llvm_repository(codename: str) -> None:
    key_path = "/etc/apt/keyrings/llvm.asc"
    source = f"deb [signed-by={key_path}] {LLVM_REPOSITORY}/{codename}/ llvm-toolchain-{codename}-22 main\n"
    with urllib.request.urlopen(f"{LLVM_REPOSITORY}/llvm-snapshot.gpg.key", timeout=60) as reply:
        key = reply.read()
    for path, content in ((key_path, key), ("/etc/apt/sources.list.d/llvm-22.list", source.encode())):
        with tempfile.NamedTemporaryFile() as file:
            Path(file.name).write_bytes(content)
            as_root("install", "-D", "-m", "644", file.name, path)


def install_packages(packages: Sequence[str], release: dict[str, str]) -> None:
    missing = missing_packages(packages)
    if not missing:
        return
    say(f"Installing {' '.join(missing)}")
    as_root("apt-get", "update", "-qq")
    if unavailable := unavailable_packages(missing):
        problem = f"apt does not offer {' '.join(unavailable)}."
        codename = release.get("UBUNTU_CODENAME")
        if not codename:
            raise Failure(f"{problem} Debian 12 has LLVM 22 in bookworm-security: add that source, or set MLIR_DIR.")
        if not user_agrees(f"{problem} Add LLVM's own apt repository, {LLVM_REPOSITORY}?"):
            raise Failure(f"{problem} Set MLIR_DIR, or run this in a terminal and let it add {LLVM_REPOSITORY}.")
        add_llvm_repository(codename)
        as_root("apt-get", "update", "-qq")
    as_root("env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "install", "-qq", "--no-install-recommends", *missing)


def provide(*needs: Need) -> None:
    if os.environ.get("MLIR_DIR"):
        needs = tuple(need for need in needs if need is not MLIR)
    needs = tuple(need for need in needs if not need.is_met_without_apt())
    release = os_release()
    if {"debian", "ubuntu"} & {release.get("ID"), *release.get("ID_LIKE", "").split()}:
        install_packages([name for need in needs for name in need.packages], release)
        return
    missing = [name for need in needs for name in need.programs if not shutil.which(name)]
    if MLIR in needs:
        missing.append("MLIR 22 (set MLIR_DIR to its lib/cmake/mlir folder)")
    if missing:
        raise Failure(
            f"packages are installed for you only on Debian and Ubuntu. This system lacks: {', '.join(missing)}. "
            "See docs/internals/building.md."
        )
