"""A compiler for recurrent nets. `compile` runs a model on arrays, and `rnnc.torch` trains one in PyTorch."""

import importlib
import pkgutil
import sys
from types import ModuleType
from typing import TYPE_CHECKING

# In a checkout, the extension lies in the build folder.
__path__ = pkgutil.extend_path(__path__, __name__)

from rnnc import _core
from rnnc._core import Error, UsageError, set_package_folders
from rnnc._core import version as __version__
from rnnc._exit import guard_exit
from rnnc.model import Model, compile
from rnnc.signature import Signature, TensorSpec

__all__ = ["Error", "Model", "Signature", "TensorSpec", "UsageError", "__version__", "compile", "empty_cache"]

guard_exit()
# NVIDIA's wheels may lie in any of them.
set_package_folders([folder for folder in sys.path if isinstance(folder, str)])


def empty_cache() -> None:
    """Frees the memory that is held for later calls. It waits for the GPU."""
    if memory := sys.modules.get("rnnc.torch._memory"):
        memory.release()
    _core.empty_cache()


if TYPE_CHECKING:
    from rnnc import torch as torch
else:

    def __getattr__(name: str) -> ModuleType:
        """Imports PyTorch only for those who use it."""
        if name == "torch":
            return importlib.import_module("rnnc.torch")
        raise AttributeError(f"module 'rnnc' has no attribute {name!r}")
