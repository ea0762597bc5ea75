"""Keeps PyTorch in a process of its own, so that a crash, a hang or a spoilt CUDA context costs only one figure."""

import importlib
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
    return f"{error!r} at {Path(place.filename).name}:{place.lineno}"


def serve(connection: Connection, *modules: str) -> None:
    os.setpgrp()  # So that an rnnc which it started, and which may be holding the GPU, ends with it.
    for module in modules:
        with suppress(Exception):  # The work that needs it will say why.
            importlib.import_module(module)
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

    def __init__(self) -> None:
        self._running: tuple[BaseProcess, Connection] | None = None

    def start(self, *modules: str) -> Connection:
        """It imports these at once."""
        if not self._running:
            context = multiprocessing.get_context("spawn")
            ours, theirs = context.Pipe()
            self._running = context.Process(target=serve, args=(theirs, *modules)), ours
            self._running[0].start()
            theirs.close()
        return self._running[1]

    def __call__(self, work: Callable[[], Reply], timeout: float) -> Reply:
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

    def close(self) -> None:
        if self._running:
            process, connection = self._running
            with suppress(ProcessLookupError):
                os.killpg(cast(int, process.pid), signal.SIGKILL)
            process.kill()
            process.join()
            connection.close()
        self._running = None
