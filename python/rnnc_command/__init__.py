"""The `rnnc` command of a wheel. Its code is in the extension's file, so that the wheel holds one copy of LLVM.

This is not a part of the package `rnnc`, whose import would start NumPy and its threads.
"""

import ctypes
import os
import signal
import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec


def main() -> int:
    package = find_spec("rnnc")
    extension = package and PathFinder.find_spec("_core", package.submodule_search_locations)
    if not extension:
        sys.exit("rnnc: error: the package's extension is missing; install rnnc again")
    # Python would put off an interrupt until the command returned, and it ignores a closed pipe.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    words = (ctypes.c_char_p * (len(sys.argv) + 1))(*map(os.fsencode, sys.argv))
    return int(ctypes.CDLL(extension.origin).rnnc_main(len(sys.argv), words))
