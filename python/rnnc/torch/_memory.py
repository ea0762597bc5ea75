"""Large CPU tensors that no user sees keep their memory for the next call.

malloc would give it back to the kernel, whose zeroing of fresh pages then takes up to a tenth of a training step.
"""

import sys

import torch
from torch import Tensor, UntypedStorage

_FEWEST_BYTES, _MOST_BYTES_KEPT = 1 << 20, 256 << 20
# By address. A thread takes one out while it looks at it.
_kept: dict[int, UntypedStorage] = {}


def release() -> None:
    _kept.clear()


def floats(count: int) -> Tensor:
    """Like `torch.empty`."""
    size = 4 * count
    if not _FEWEST_BYTES <= size <= _MOST_BYTES_KEPT:
        return torch.empty(count, dtype=torch.float32, device="cpu")
    for place, storage in list(_kept.items()):
        if size <= storage.nbytes() <= 2 * size and _kept.pop(place, None) is not None:
            # A hook may hold this object alone. Our own references are the list, the variable and the argument.
            is_idle = torch._C._storage_Use_Count(storage._cdata) == 1 and sys.getrefcount(storage) <= 3
            tensor = torch.empty(0, dtype=torch.float32, device="cpu").set_(storage, 0, (count,), (1,))
            _kept[place] = storage
            if is_idle:
                return tensor
    # Those that have gone longest without a look make room.
    for place in list(_kept):
        if size + sum(map(UntypedStorage.nbytes, list(_kept.values()))) > _MOST_BYTES_KEPT:
            _kept.pop(place, None)
    tensor = torch.empty(count, dtype=torch.float32, device="cpu")
    _kept[tensor.untyped_storage()._cdata] = tensor.untyped_storage()
    return tensor
