"""Keeps a side in a process of its own, which is stopped except in its own turn.

Its idle threads then cannot spin while another side is timed, and yet it keeps the thread settings it is fastest with.
"""

import multiprocessing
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


def preload(*modules: str) -> None:
    """Has these imported once for all sides, since that takes longer than timing one. Call it before any starts."""
    multiprocessing.set_forkserver_preload([*modules, "bench.fork_server"])


@lru_cache(maxsize=1)
def side_of(recipe: bytes) -> Side:
    return cast(Side, pickle.loads(recipe)())


def ask(recipe: bytes, method: str) -> Any:
    return getattr(side_of(recipe), method)()


class IsolatedSide:
    def __init__(self, make_side: Callable[[], Side]) -> None:
        # An orderly exit frees the semaphores that torch.compile makes.
        self._worker, self._recipe = Worker(seconds_to_exit=10, forks=True), pickle.dumps(make_side)
        self._worker.start(partial(pickle.loads, self._recipe))  # That imports the side's libraries.
        self._outputs: Tensors | None = None

    def _call(self, method: str) -> Any:
        self._worker.send_signal(signal.SIGCONT)
        reply = self._worker(partial(ask, self._recipe, method))
        self._worker.send_signal(signal.SIGSTOP)
        return reply

    def outputs(self) -> Tensors:
        """Those of its first call."""
        if self._outputs is None:
            self._outputs = cast(Tensors, self._call("outputs"))
        return self._outputs

    def median_ms(self) -> float:
        return float(self._call("median_ms"))

    def close(self) -> None:
        self._worker.send_signal(signal.SIGCONT)
        self._worker.close()


def entries_of(
    name: str, make: Callable[[int], Side], tolerance: float, processes: ExitStack, team: str | None = None
) -> Iterator[Entry]:
    """One side at each thread count, each in a process of its own."""
    for threads in machine.thread_counts(machine.CORES):
        side = processes.enter_context(closing(IsolatedSide(partial(make, threads))))
        yield Entry(name, side, tolerance, threads, team)
