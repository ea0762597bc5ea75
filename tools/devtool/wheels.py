"""What comes from Python's package registries, all kept inside the build folder."""

import os
import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from devtool.shell import BUILD, ROOT, Argument, Failure, capture, output, say

DEPS = BUILD / "deps"
VENV = BUILD / "venv"

# CUDA 13.0. The runtime, crt and CCCL wheels hold the headers; nvvm is a part of nvcc.
CUDA = (
    "nvidia-cuda-nvrtc==13.0.88",
    "nvidia-cublas==13.1.0.3",
    "nvidia-cuda-runtime==13.0.96",
    "nvidia-cuda-crt==13.0.88",
    "nvidia-cuda-cccl==13.0.85",
    "nvidia-cuda-nvcc==13.0.88",
    "nvidia-nvvm==13.0.88",
)
CUTLASS = ("nvidia-cutlass==4.2.0.0",)
NVDISASM = ("nvidia-cuda-nvdisasm==13.2.86",)
# Spark, and what TorchDistributor needs that build/venv lacks.
SPARK = ("pyspark==4.3.0", "py4j==0.10.9.9", "pandas==2.3.3", "pyarrow", "python-dateutil", "pytz", "six")
PYTEST_WORKERS = ("pytest-xdist==3.8.0", "execnet==2.1.2")
PYTHON_TOOLS = ("ruff==0.17.8", "mypy==2.5.0")
# conda-forge has a build for the CPU alone. PyPI's brings gigabytes of CUDA libraries.
CONDA_TORCH = ("python=3.12", "pytorch-cpu=2.10", "numpy<2.6")
# Each has wheels for x86-64 and AArch64, from Python 3.11. The bound on NumPy is OpenVINO's.
PEERS = ("torch==2.10.*", "numpy<2.6", "safetensors", "onnxruntime==1.32.0", "onnx==1.24.0")
# For the benchmark and the tests. mambapy has the scan with which the mixer of transformers trains on a CPU.
MAMBA_PEER = ("transformers==5.27.1", "mambapy==1.2.0")
# Installed without its dependencies: beside NumPy, it has only one, which reports its use to its maker.
OPENVINO = "openvino==2026.5.1"
# For the extension, the tests and the examples. PyTorch's newer ONNX exporter needs the last two.
BESIDE_PEERS = ("nanobind==3.1.0", "pytest==9.2.0", "matplotlib", "tqdm", "onnxscript==0.7.2", "onnx-ir==1.1.0")
IN_VENV = (*PEERS, OPENVINO, *BESIDE_PEERS)


def stamp_text(folder: Path, packages: Sequence[str]) -> str:
    # An environment does not survive a move, so its place is a part of what is compared.
    return "\n".join([str(folder), *packages])


def holds(folder: Path, packages: Sequence[str]) -> bool:
    """Whether an earlier run put these packages there and got to the end."""
    stamp = folder / "installed.txt"
    return stamp.exists() and stamp.read_text() == stamp_text(folder, packages)


def ensure(folder: Path, packages: Sequence[str], install: Callable[[Path, Sequence[str]], None]) -> Path:
    if not holds(folder, packages):
        say(f"Installing {' '.join(packages)} in {os.path.relpath(folder)}")
        shutil.rmtree(folder, ignore_errors=True)
        folder.parent.mkdir(parents=True, exist_ok=True)
        install(folder, packages)
        (folder / "installed.txt").write_text(stamp_text(folder, packages))
    return folder


def pip_install(environment: Path, *arguments: Argument) -> None:
    output(environment / "bin/python", "-m", "pip", "install", "--disable-pip-version-check", *arguments)


def make_environment(folder: Path, packages: Sequence[str]) -> None:
    output(sys.executable, "-m", "venv", folder)
    pip_install(folder, *packages)


def unpack_wheels(folder: Path, packages: Sequence[str]) -> None:
    pip_install(python_tools().parent, "--no-deps", "--no-compile", "--target", folder, *packages)


def python_tools() -> Path:
    """The folder with ruff and mypy."""
    return ensure(DEPS / "tools", PYTHON_TOOLS, make_environment) / "bin"


def cuda_toolkit() -> Path | None:
    named = [os.environ.get(name) for name in ("RNNC_CUDA_ROOT", "CUDA_HOME", "CUDA_PATH")]
    for root in (Path(place).absolute() for place in [*named, "/usr/local/cuda"] if place):
        has_headers = all((root / "include" / name).exists() for name in ("cuda.h", "nvrtc.h", "cublas_v2.h"))
        if has_headers and any(root.glob("lib*/libnvrtc.so.1[23]")):
            return root
    return None


def cuda_root() -> Path:
    return cuda_toolkit() or ensure(DEPS / "cuda", CUDA, unpack_wheels) / "nvidia/cu13"


def cutlass_headers() -> Path:
    return ensure(DEPS / "cutlass", CUTLASS, unpack_wheels) / "cutlass_library/source/include"


def nvdisasm() -> Path:
    return ensure(DEPS / "nvdisasm", NVDISASM, unpack_wheels) / "nvidia/cu13/bin/nvdisasm"


def make_conda_environment(folder: Path) -> bool:
    if not shutil.which("micromamba"):
        return False
    channel = ("--override-channels", "--channel", "conda-forge")
    done = capture("micromamba", "create", "--quiet", "--yes", "--prefix", folder, *channel, *CONDA_TORCH)
    if done.returncode:
        say(f"micromamba failed, so pip is next:\n{done.stdout.rstrip()}")
        shutil.rmtree(folder, ignore_errors=True)
    return done.returncode == 0


def install_venv(folder: Path, _: Sequence[str]) -> None:
    if not make_conda_environment(folder):
        if sys.version_info < (3, 11):
            raise Failure("the peers in build/venv need python3 to be 3.11 or later, or micromamba on the path")
        output(sys.executable, "-m", "venv", folder)
    pip_install(folder, *PEERS, *BESIDE_PEERS)
    pip_install(folder, "--no-deps", OPENVINO)
    # rnnc's Python is read from the checkout, so edits are live, and its extension from the build folder.
    site = output(folder / "bin/python", "-c", "import sysconfig; print(sysconfig.get_path('purelib'))").strip()
    Path(site, "rnnc-checkout.pth").write_text(f"{ROOT / 'python'}\n{BUILD / 'python'}\n")
    # onnxruntime would load the system's C++ library, which is too old for conda's PyTorch if that is imported second.
    if (library := folder / "lib/libstdc++.so.6").exists():
        Path(site, "newer-libstdcxx.pth").write_text(f"import ctypes; ctypes.CDLL({str(library)!r})\n")


def has_venv() -> bool:
    return holds(VENV, IN_VENV)


def peers_python() -> Path:
    """A Python that has the benchmark's peers, and that imports rnnc once the extension is built."""
    return ensure(VENV, IN_VENV, install_venv) / "bin/python"


def beside_venv(folder: Path, packages: Sequence[str]) -> Path:
    """A folder for PYTHONPATH, which adds these packages to build/venv."""

    def unpack(folder: Path, packages: Sequence[str]) -> None:
        pip_install(VENV, "--no-deps", "--target", folder, *packages)

    peers_python()
    return ensure(folder, packages, unpack)


def spark() -> Path:
    return beside_venv(DEPS / "spark", SPARK)


def pytest_workers() -> Path:
    return beside_venv(DEPS / "xdist", PYTEST_WORKERS)


def mamba_peer() -> Path:
    """A folder for PYTHONPATH, which adds transformers to build/venv."""

    def add_missing(folder: Path, packages: Sequence[str]) -> None:
        pip_install(VENV, "--prefix", folder, *packages)

    peers_python()
    # It has only what build/venv lacks, so it is made again whenever that changes.
    beside = (VENV / "installed.txt").read_text().splitlines()[1:]
    return next(ensure(DEPS / "transformers", (*MAMBA_PEER, *beside), add_missing).rglob("site-packages"))
