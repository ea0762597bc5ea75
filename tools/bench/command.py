"""What the commands of the benchmark and of the GPU kit have in common."""

import argparse
import sys
from collections.abc import Callable
from typing import NoReturn

from bench.contest import SideFailed


def count(text: str) -> int:
    """The type of an option that counts something."""
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def run(name: str, main: Callable[[], int | None]) -> NoReturn:
    try:
        sys.exit(main())
    except (SideFailed, OSError) as failure:
        sys.exit(f"{name}: error: {failure}")
    except KeyboardInterrupt:
        sys.exit(130)
