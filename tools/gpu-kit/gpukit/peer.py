"""PyTorch, and rnnc's package inside it, in the worker's process."""

from collections.abc import Callable
from functools import partial
from importlib import import_module

from bench.contest import SideFailed
from bench.rnnc_side import Hung
from bench.worker import Reply, Worker
from gpukit.budget import Budget
from gpukit.contests import Venue
from gpukit.jobs import Record


class Peer:
    def __init__(self, venue: Venue, budget: Budget, timeout: float, setting: Record) -> None:
        """What it finds out goes into `setting`."""
        self.venue, self._budget, self._timeout, self._setting = venue, budget, timeout, setting
        self._worker = Worker()
        self._why_no_pytorch = self._why_no_package = ""
        self._is_ready = False

    def start(self) -> None:
        """Imports PyTorch while the kit goes on."""
        self._worker.start(partial(import_module, "torch"))

    def close(self) -> None:
        self._worker.close()
        self._is_ready = False

    def _get_ready(self) -> None:
        """A first import can take minutes, so only the budget limits this. If that runs out, nothing is concluded."""
        if self._is_ready or self._why_no_pytorch:
            return
        try:
            self._setting["peer"] = self._worker(self.venue.describe_peer, self._budget.limit(None))
            self._why_no_package = self._worker(self.venue.try_package, self._budget.limit(None))
        except Hung:
            raise
        except SideFailed as failure:
            self._why_no_pytorch = str(failure)
            self._setting["peer"] = f"none: {failure}"
            return
        self._is_ready = True
        stand_in = f"rnnc bench, since rnnc.torch cannot be loaded: {self._why_no_package}"
        self._setting["beside the peer"] = stand_in if self._why_no_package else "rnnc.torch"

    def lacks_pytorch(self) -> str:
        """Returns why, or nothing."""
        self._get_ready()
        return self._why_no_pytorch

    def lacks_package(self) -> str:
        return self.lacks_pytorch() or self._why_no_package

    def __call__(self, work: Callable[[], Reply], patience: float = 1) -> Reply:
        """`patience` multiplies the timeout."""
        self._get_ready()
        try:
            return self._worker(work, self._budget.limit(patience * self._timeout))
        except SideFailed:
            self._is_ready = False
            raise
