"""The processor that a result comes from."""

import os
import platform
import re
import subprocess

CORES = len(os.sched_getaffinity(0))


def thread_counts(cores: int) -> list[int]:
    """The powers of two below the number of cores, and that number."""
    return [2**power for power in range(cores.bit_length()) if 2**power < cores] + [cores]


def description() -> dict[str, str]:
    listing = subprocess.check_output(["lscpu"], text=True, env={**os.environ, "LC_ALL": "C"})
    return dict(re.findall(r"^\s*([^:\n]+):[ \t]+(.+)$", listing, re.MULTILINE))


def multiplies_bf16() -> bool:
    """Without such instructions the peers widen bf16, or fall back to far slower code."""
    return bool({"amx_bf16", "avx512_bf16", "bf16"} & {*description().get("Flags", "").split()})


def processor() -> str:
    fields = description()
    flags = fields.get("Flags", "").split()
    vectors = [name for flag, name in (("avx512f", "AVX-512"), ("avx2", "AVX2"), ("asimd", "NEON")) if flag in flags]
    # A virtual machine's name for its processor often leaves the generation out.
    family = [f"family {fields['CPU family']} model {fields.get('Model')}"] if "CPU family" in fields else []
    return ", ".join([fields.get("Model name", platform.machine()), *family, *vectors[:1], f"{CORES} cores"])
