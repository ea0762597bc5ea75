"""The slow paths of a call, for arrays that the extension cannot use as they are."""

import sys
from typing import Any

import numpy as np

from rnnc._core import Error

DLPACK_HOST = 1


def is_torch_tensor(array: object) -> bool:
    return "torch" in sys.modules and isinstance(array, sys.modules["torch"].Tensor)


def dense_copy(array: Any, name: str) -> Any:
    """`array` in row-major order, as f32 if it holds floats and as i64 if it holds integers."""
    if is_torch_tensor(array):
        torch = sys.modules["torch"]
        if array.is_complex() or array.is_quantized or array.dtype == torch.bool:
            raise Error(f"'{name}' holds {array.dtype}, but must hold floats or integers")
        if array.is_meta:
            raise Error(f"'{name}' is a meta tensor, which has no values")
        dtype = torch.float32 if array.is_floating_point() else torch.int64
        # Only a copy is sure to hold its values in memory: a view can be negated lazily, and zeros can have none.
        return array.detach().to_dense().to(dtype, copy=True, memory_format=torch.contiguous_format)

    if hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] != DLPACK_HOST:
        raise Error(f"'{name}' is not in the host's memory, so it must be a contiguous CUDA array of float32 or int64")
    if isinstance(array, np.ma.MaskedArray) and np.ma.is_masked(array):
        raise Error(f"'{name}' has masked elements, which have no values; fill them with its method 'filled'")
    try:
        only_dlpack = hasattr(array, "__dlpack__") and not hasattr(array, "__array__")
        values = np.from_dlpack(array) if only_dlpack else np.asarray(array)
    except (ValueError, TypeError, RuntimeError, BufferError) as error:
        raise Error(f"'{name}' cannot be read as an array: {error}") from error
    # NumPy takes an empty list for floats, but only lengths and tokens can have one axis and no elements.
    if values.dtype.kind in "iu" or values.shape == (0,):
        return np.array(values, np.int64, order="C")
    if values.dtype.kind != "b" and np.can_cast(values.dtype, np.longdouble):
        return np.array(values, np.float32, order="C")
    if values.ndim == 0 and values.dtype.kind in "OU":
        raise TypeError(f"'{name}' must be an array, not {type(array).__name__}")
    raise Error(f"'{name}' holds {values.dtype}, but must hold floats or integers")


def without_bools(array: Any) -> Any:
    return array * 1 if isinstance(array, bool) or "bool" in str(getattr(array, "dtype", "")) else array


def adopt(result: Any, like: object) -> Any:
    """`result`, without a copy, as an array of the library that made `like`, if that library can import one."""
    if isinstance(like, np.ndarray):
        return result
    if isinstance(result, list):
        return [adopt(item, like) for item in result]
    if is_torch_tensor(like):
        return sys.modules["torch"].from_dlpack(result)
    if hasattr(like, "__array_namespace__"):
        return like.__array_namespace__().from_dlpack(result)
    library = sys.modules.get(type(like).__module__.partition(".")[0])
    return getattr(library, "from_dlpack", lambda same: same)(result)
