"""Times rnnc and its peers on one problem, in one or several precisions.

A side's name begins with "rnnc" if it is ours, and ends with its precision unless that is f32.
"""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass

from bench import machine
from bench.contest import Entry, Score, Side, SideFailed, best_of_each, compete, error_of
from bench.isolation import entries_of
from bench.tensors import TOLERANCES, Tensors

# Each makes its side for a number of threads.
Sides = Iterable[tuple[str, Callable[[int], Side]]]

# A peer's accuracy is not on trial. These only show that it computes the same model.
PEER_TOLERANCE, ROUNDED_PEER_TOLERANCE = 1e-3, 0.1


def named(library: str, precision: str) -> str:
    return library if precision == "f32" else f"{library} {precision}"


def precision_of(name: str) -> str:
    last = name.split()[-1]
    return last if last in TOLERANCES else "f32"


def is_ours(name: str) -> bool:
    return name.startswith("rnnc")


def tolerance_of(name: str) -> float:
    if is_ours(name):
        return TOLERANCES[precision_of(name)]
    return PEER_TOLERANCE if precision_of(name) == "f32" else ROUNDED_PEER_TOLERANCE


def may_be_left_out(name: str) -> bool:
    """These do not work on every machine or model, and the other sides' figures stand without them."""
    return name.startswith(("torch.compile", "OpenVINO")) or precision_of(name) != "f32"


@dataclass(frozen=True)
class Standing:
    """Of rnnc in one precision."""

    ours: Score
    # The fastest first.
    peers: list[Score]
    # Whether those are in f32, for want of any in that precision.
    stand_in: bool

    @property
    def ratio(self) -> float:
        return self.peers[0].ms / self.ours.ms


@dataclass(frozen=True)
class Outcome:
    scores: Sequence[Score]
    # Why, for each side that could not run or was wrong.
    left_out: dict[str, str]

    @property
    def has_all_of_ours(self) -> bool:
        return not any(map(is_ours, self.left_out))

    def standing(self, precision: str = "f32") -> Standing | None:
        best = best_of_each(self.scores)
        peers = sorted((score for score in best.values() if not is_ours(score.name)), key=lambda score: score.ms)
        equals, plain = ([peer for peer in peers if precision_of(peer.name) == kind] for kind in (precision, "f32"))
        ours = best.get(named("rnnc", precision))
        return Standing(ours, equals or plain, stand_in=not equals) if ours else None


def measure(sides: Sides, expected: Tensors, rounds: int) -> Outcome:
    """With no rounds, it only compares the results."""
    left_out: dict[str, str] = {}

    def works(entry: Entry) -> bool:
        try:
            error_of(entry, expected)
        except SideFailed as failure:
            if not may_be_left_out(entry.name):
                raise
            left_out[entry.name] = str(failure).strip().splitlines()[0]
            return False
        return True

    with ExitStack() as processes:
        entries: list[Entry] = []
        for name, make in sides:
            team = None if is_ours(name) else named("peers", precision_of(name))
            entries += entries_of(name, make, tolerance_of(name), processes, team)
        # The sides compile and make their first calls side by side.
        with ThreadPoolExecutor(machine.CORES) as pool:
            working = [entry for entry, is_right in zip(entries, pool.map(works, entries), strict=True) if is_right]
        for name, reason in left_out.items():
            print(f"{name} {'FAILED' if is_ours(name) else 'is left out'}: {reason}", flush=True)
        return Outcome(compete(working, expected, rounds), left_out)
