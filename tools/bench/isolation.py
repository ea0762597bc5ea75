"""Keeps a side in a process of its own, which is stopped except in its own turn.

Its idle threads then cannot spin while another side is timed, and yet it keeps the thread settings it is fastest with.
"""

import pickle
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import lru_cache, partial
from typing import Any, cast

from bench import machine
from bench.contest import Entry, Side
from bench.tensors import Tensors
from bench.worker import Worker


@lru_cache(maxsize=1)
def side_of(recipe: bytes) -> Side:
    return cast(Side, pickle.loads(recipe)())


def ask(recipe: bytes, method: str) -> Any:
    return getattr(side_of(recipe), method)()


class IsolatedSide:
    def __init__(self, make_side: Callable[[], Side]) -> None:
        # An orderly exit frees the semaphores that torch.compile makes.
        self._worker, self._recipe = Worker(seconds_to_exit=10), pickle.dumps(make_side)
        self._worker.start(partial(pickle.loads, self._recipe))  # That imports the side's libraries.

    def _call(self, method: str) -> Any:
        self._worker.send_signal(signal.SIGCONT)
        reply = self._worker(partial(ask, self._recipe, method))
        self._worker.send_signal(signal.SIGSTOP)
        return reply

    def become(self, make_side: Callable[[], Side]) -> None:
        """Drops the side for another, in the same process."""
        self._recipe = pickle.dumps(make_side)

    def outputs(self) -> Tensors:
        return cast(Tensors, self._call("outputs"))

    def median_ms(self) -> float:
        return float(self._call("median_ms"))

    def close(self) -> None:
        self._worker.send_signal(signal.SIGCONT)
        self._worker.close()


def entries_of(name: str, make: Callable[[int], Side], tolerance: float, processes: ExitStack) -> Iterator[Entry]:
    """One side at each thread count, each in a process of its own."""
    for threads in machine.thread_counts(machine.CORES):
        yield Entry(name, processes.enter_context(closing(IsolatedSide(partial(make, threads)))), tolerance, threads)
