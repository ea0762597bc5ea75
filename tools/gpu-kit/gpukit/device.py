"""What the driver says of the first GPU, which is the one that rnnc uses."""

import ctypes
from dataclasses import dataclass

from bench.contest import SideFailed

# From cuda.h.
MULTIPROCESSOR_COUNT, CAPABILITY_MAJOR, CAPABILITY_MINOR = 16, 75, 76


@dataclass(frozen=True)
class Gpu:
    description: str
    # 90 for sm_90.
    arch: int
    multiprocessors: int


def find_gpu() -> Gpu:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise SideFailed("there is no NVIDIA driver (libcuda.so.1)") from None

    def call(function: str, *arguments: object) -> None:
        if error := getattr(driver, function)(*arguments):
            raise SideFailed(f"there is no usable GPU: {function} gave CUDA error {error}")

    def query(function: str, *arguments: object) -> int:
        value = ctypes.c_int()
        call(function, ctypes.byref(value), *arguments)
        return value.value

    call("cuInit", 0)
    device, name = query("cuDeviceGet", 0), ctypes.create_string_buffer(256)
    call("cuDeviceGetName", name, len(name), device)
    count, major, minor = (
        query("cuDeviceGetAttribute", which, device)
        for which in (MULTIPROCESSOR_COUNT, CAPABILITY_MAJOR, CAPABILITY_MINOR)
    )
    version = query("cuDriverGetVersion")
    cuda = f"{version // 1000}.{version % 1000 // 10}"
    description = f"{name.value.decode()}, sm_{major}{minor}, {count} SMs, a driver for CUDA {cuda}"
    return Gpu(description, 10 * major + minor, count)
