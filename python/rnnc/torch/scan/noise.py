"""The noise of a whole call. PyTorch's generator is serial on the CPU, so there it gives only a key for much noise."""

import math
from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor

from rnnc import _core
from rnnc.torch import _direct, _memory
from rnnc.torch._ops import library

# Less is drawn as soon as a key is.
_FEWEST_FROM_A_KEY = 4096
_DEFAULTS = {"uniform": (0.0, 1.0), "normal": (0.0, 1.0), "exponential": (1.0, 0.0), "bernoulli": (0.5, 0.0)}


def _blank(key: Tensor, shape: Sequence[int], *_: object) -> Tensor:
    return key.new_empty(shape, dtype=torch.float32)


def _fill(noise: Tensor, key: Tensor, law: str, first: float, second: float) -> Tensor:
    _core.fill_noise(
        noise.data_ptr(), noise.numel(), key.tolist(), _core.Law[law], first, second, torch.get_num_threads()
    )
    return noise


library.define("noise(Tensor key, SymInt[] shape, str law, float first, float second) -> Tensor")
library.impl("noise", lambda key, shape, *law: _fill(_blank(key, shape), key, *law), "CPU")
torch.library.register_fake("rnnc::noise", _blank, lib=library)


def _numbers_of(law: str, args: Sequence[float]) -> tuple[float, float] | None:
    """None for a law that only PyTorch draws, and for numbers that it may refuse."""
    if law not in _DEFAULTS:
        return None
    first, second = *args, *_DEFAULTS[law][len(args) :]
    is_valid = {
        "uniform": first < second,
        "normal": second > 0,
        "exponential": first > 1e-30,
        "bernoulli": 0 <= first <= 1,
    }
    return (first, second) if is_valid[law] and abs(first) + abs(second) < 1e30 else None


def draw(shape: Sequence[int], dtype: torch.dtype, device: torch.device, method: str, args: Any, kwargs: Any) -> Tensor:
    """As a tensor's `method`, such as `normal_`, would fill it."""
    law = method.removesuffix("_")
    is_much = dtype is torch.float32 and device.type == "cpu" and math.prod(shape) >= _FEWEST_FROM_A_KEY
    numbers = _numbers_of(law, args) if is_much else None
    if numbers is None:
        return cast(Tensor, getattr(torch.empty(shape, dtype=dtype, device=device), method)(*args, **kwargs))
    key = torch.randint(2**63 - 1, (2,), device=device, **kwargs)
    if type(key) is Tensor and not _direct.is_observed():
        return _fill(_memory.floats(math.prod(shape)).view(*shape), key, law, *numbers)
    return cast(Tensor, torch.ops.rnnc.noise.default(key, shape, law, *numbers))
