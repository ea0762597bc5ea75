"""Times trials: each by rnnc's own command, and then beside PyTorch where that can use the GPU."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

from bench import report
from bench.contest import SideFailed
from bench.rnnc_side import Rnnc
from gpukit.jobs import FAILED, PASSED, UNCHECKED, Job, Result
from gpukit.peer import Peer
from gpukit.trials import Trial, fastest_peer, shape_options, shrunk
from gpukit.workbench import Workbench


def compare(peer: Peer, trial: Trial, command: Rnnc | None) -> Result:
    scores, note = peer(partial(peer.venue.hold, trial, command))
    if note:
        peer.close()  # It may have left a capture open.
    records = report.score_records(scores)
    fastest = fastest_peer(records)
    return Result(PASSED, note, {"scores": records, "ratio": fastest["median_ms"] / scores[0].ms if fastest else None})


def beside_peer(bench: Workbench, peer: Peer, trial: Trial) -> Result:
    if peer.lacks_package() or trial.disabled is not None:
        return compare(peer, trial, bench.rnnc)
    try:
        return compare(peer, trial, None)
    except SideFailed as failure:
        if bench.budget.left <= 0:
            raise
        note = f"rnnc.torch failed: {failure}"
    # The command shows whether the fault is the package's, and may still give the ratio.
    try:
        return Result(FAILED, note, compare(peer, trial, bench.rnnc).figures)
    except SideFailed as failure:
        return Result(FAILED, f"{note}; and with the command, {failure}")


def time_trial(bench: Workbench, peer: Peer, trial: Trial) -> Result:
    lacks_pytorch = peer.lacks_pytorch()  # This waits for PyTorch to start, so that nothing runs beside the timing.
    alone = {"command": bench.rnnc.bench(trial.row.model, *shape_options(trial.row), *trial.options)}
    if lacks_pytorch:
        return Result(UNCHECKED, figures=alone)
    try:
        result = beside_peer(bench, peer, trial)
    except SideFailed as failure:
        if bench.budget.left <= 0:
            raise
        result = Result(FAILED, str(failure))
    return replace(result, figures=alone | result.figures)


def warm_trial(bench: Workbench, trial: Trial) -> None:
    one_step = shape_options(replace(trial.row, steps=1))
    bench.rnnc.bench(trial.row.model, *one_step, *trial.options, "--repeats", "1")


def jobs(bench: Workbench, peer: Peer, trials: Iterable[Trial]) -> Iterator[Job]:
    for whole in trials:
        trial = replace(whole, row=shrunk(whole.row)) if bench.rehearses else whole
        run, warm = partial(time_trial, bench, peer, trial), partial(warm_trial, bench, trial)
        yield Job(str(trial), run, trial.subject(), warm)
