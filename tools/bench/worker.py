"""A process that does work on request, so that a crash, a hang or a spoilt CUDA context costs only one figure."""

import multiprocessing
import os
import signal
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import TypeVar, cast

from bench.contest import SideFailed
from bench.rnnc_side import Hung

Reply = TypeVar("Reply")


def describe(error: Exception) -> str:
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} at {Path(place.filename).name}:{place.lineno}: {error}"


def serve(connection: Connection, prepare: Callable[[], object]) -> None:
    # What it starts ends with its group. The kernel also hangs up on a stopped group that is orphaned.
    os.setpgrp()
    with suppress(Exception):  # The work that needs it will say why.
        prepare()
    while True:
        try:
            work = connection.recv()
        except EOFError:
            return
        try:
            connection.send(work())
        except Exception as error:
            connection.send(SideFailed(str(error) if isinstance(error, SideFailed) else describe(error)))


class Worker:
    """Starts when it is first needed, and again after each failure."""

    def __init__(self, seconds_to_exit: float = 0, forks: bool = False) -> None:
        """If it `forks`, its process is a copy of one that has done only the imports of `isolation.preload`."""
        self._seconds_to_exit, self._forks = seconds_to_exit, forks
        self._running: tuple[BaseProcess, Connection] | None = None

    def start(self, prepare: Callable[[], object] = tuple) -> Connection:
        """A new process calls `prepare` at once, while this one goes on."""
        if not self._running:
            context = multiprocessing.get_context("forkserver") if self._forks else multiprocessing.get_context("spawn")
            ours, theirs = context.Pipe()
            self._running = context.Process(target=serve, args=(theirs, prepare)), ours
            self._running[0].start()
            theirs.close()
        return self._running[1]

    def __call__(self, work: Callable[[], Reply], timeout: float | None = None) -> Reply:
        connection = self.start()
        try:
            connection.send(work)
            reply = (
                connection.recv() if connection.poll(timeout) else Hung(f"it was still running after {timeout:.0f} s")
            )
        except (EOFError, ConnectionError):
            reply = SideFailed("its process died")
        if isinstance(reply, SideFailed):
            self.close()
            raise reply
        return cast(Reply, reply)

    def send_signal(self, number: signal.Signals) -> None:
        if self._running:
            with suppress(ProcessLookupError):
                os.killpg(cast(int, self._running[0].pid), number)

    def close(self) -> None:
        if self._running:
            process, connection = self._running
            connection.close()
            process.join(self._seconds_to_exit)
            self.send_signal(signal.SIGKILL)
            process.kill()
            process.join()
        self._running = None
