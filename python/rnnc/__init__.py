"""A compiler for recurrent nets. `compile` runs a model on arrays, and `rnnc.torch` trains one in PyTorch."""

import importlib
import pkgutil
from types import ModuleType
from typing import TYPE_CHECKING

# In a checkout, the extension lies in the build folder.
__path__ = pkgutil.extend_path(__path__, __name__)

from rnnc._core import Error, UsageError
from rnnc._core import version as __version__
from rnnc._exit import guard_exit
from rnnc.model import Model, compile
from rnnc.signature import Signature, TensorSpec

__all__ = ["Error", "Model", "Signature", "TensorSpec", "UsageError", "__version__", "compile"]

guard_exit()

if TYPE_CHECKING:
    from rnnc import torch as torch
else:

    def __getattr__(name: str) -> ModuleType:
        """Imports PyTorch only for those who use it."""
        if name == "torch":
            return importlib.import_module("rnnc.torch")
        raise AttributeError(f"module 'rnnc' has no attribute {name!r}")
