"""Keeps a daemon thread that is in a call from aborting the process at its exit.

Python ends such a thread by unwinding its stack, which C++ frames do not survive, and the process then destroys what a
running compiler uses. So the exit first waits until each thread in rnnc has left it, or has frozen at a safe point.
"""

import atexit
import sys
import threading
import time
import traceback

from rnnc import _core

# A thread may never get there, if it waits in the user's own code that rnnc has called.
_MOST_SECONDS = 10
# One that is between two calls may be in PyTorch, which does not survive the exit either. It gets time to come back.
_LEAST_SECONDS = 0.1


def _running_others() -> set[int]:
    return sys._current_frames().keys() - {threading.get_ident(), *_core.frozen_threads()}


def _threads_in_rnnc() -> set[int]:
    threads = set(_core.threads_in_frameless_calls())
    for thread, top in sys._current_frames().items():
        if any(str(frame.f_globals.get("__name__")).startswith("rnnc.") for frame, _ in traceback.walk_stack(top)):
            threads.add(thread)
    return threads


class _LastAtExit:
    """Any exit handler may still need a daemon thread's results. `atexit` drops its handlers after all have run."""

    is_exiting = False

    def __call__(self) -> None:
        self.is_exiting = True

    def __del__(self) -> None:
        if not self.is_exiting:
            return
        _core.freeze_other_threads()
        start = time.monotonic()
        while others := _running_others():
            if time.monotonic() - start > (_MOST_SECONDS if others & _threads_in_rnnc() else _LEAST_SECONDS):
                break
            time.sleep(0.001)


def guard_exit() -> None:
    atexit.register(_LastAtExit())
