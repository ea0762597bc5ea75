"""Each conformance case on each device, against the results of an independent evaluator."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import product

import pytest

from bench.conformance import AXES_CASES, BLOCK_CASES, LANE_CASES, Run, has_gradients
from bench.rnnc_side import Rnnc
from bench.rows import ABLATIONS
from bench.tensors import TOLERANCES
from devtool.shell import CASES, CORES, GPUSIM, RNNC, conformance_cases, has_gpu

ALL, HAS_GPU = conformance_cases(), has_gpu()


@dataclass(frozen=True)
class Check:
    run: Run
    device: str
    options: tuple[str, ...] = ()
    # The options of gpusim, if it stands in for the GPU.
    simulator: tuple[str, ...] | None = None

    def error(self):
        rnnc = Rnnc([RNNC] if self.simulator is None else [GPUSIM, *self.simulator, RNNC])
        return self.run.error_of(rnnc.run(*self.run.arguments(self.device), *self.options))

    def __str__(self):
        return " ".join([self.device if self.simulator is None else "gpusim", str(self.run), *self.options])


def runs(precision="f32", schedule="default", gradients=False, where=lambda name: True):
    cases = [case for case in ALL if where(case.name) and (has_gradients(case) or not gradients)]
    return [run for case in cases if (run := Run(case, precision, schedule, gradients)).is_comparable]


def host_checks():
    for device, gradients in product(("reference", "cpu"), (False, True)):
        yield from (Check(run, device) for run in runs(gradients=gradients))
    disabling = [("--disable", ",".join(passes)) for passes in ABLATIONS if passes]
    for options in disabling + [("--threads", threads) for threads in ("1", "2", "5")]:
        yield from (Check(run, "cpu", options) for run in runs())
    for precision in ("bf16", "f16", "int8"):
        yield from (Check(run, "cpu") for run in runs(precision))


def is_simulated(run):
    """The simulator is slow, so the cases with several axes get only the main precisions and schedules there."""
    is_main = run.precision in ("f32", "bf16") and run.schedule in ("default", "stepwise")
    return is_main or run.case.name not in AXES_CASES


def cuda_runs():
    for precision in TOLERANCES:
        yield from runs(precision, "block", where=lambda name: name in BLOCK_CASES)
        for schedule in ("default", "stepwise"):
            yield from runs(precision, schedule)
            if precision in ("f32", "bf16"):
                yield from runs(precision, schedule, gradients=True)


def schedule_checks():
    """The schedules that no case is large enough to get by default, each under another order of warps and blocks."""
    for seed, (schedule, precision) in enumerate(product(("lane", "cluster", "grid"), ("f32", "bf16"))):
        for run in runs(precision, schedule, gradients=True):
            if (run.case.name in LANE_CASES) == (schedule == "lane"):
                yield Check(run, "cuda", simulator=("--arch", "sm_90", "--seed", str(seed)))


SIMULATED = [*schedule_checks(), *(Check(run, "cuda", simulator=()) for run in cuda_runs())]
CHECKS = [*(check for check in SIMULATED if is_simulated(check.run)), *host_checks()]
CHECKS += [Check(run, "cuda") for run in cuda_runs() if HAS_GPU]
# So that the summary says what a machine without a GPU leaves out.
NO_GPU = [] if HAS_GPU else [pytest.param(None, id="on a real GPU", marks=pytest.mark.skip("there is none"))]
LOWER = [Run(CASES / "lstm", precision) for precision in TOLERANCES if precision != "f32"]
BELOW_F32 = [check for check in CHECKS if check.run in LOWER]


@pytest.fixture(scope="module")
def errors(request):
    """Starts the checks of all the tests that were selected, so that they run on every core."""
    selected = (getattr(item, "callspec", None) for item in request.session.items if item.module is request.module)
    pool = ThreadPoolExecutor(CORES)
    checks = dict.fromkeys(call.params["check"] for call in selected if call)
    yield {check: pool.submit(check.error) for check in checks if check}
    pool.shutdown(cancel_futures=True)


@pytest.mark.parametrize("check", CHECKS + NO_GPU, ids=str)
def test_case(check, errors):
    assert errors[check].result() <= TOLERANCES[check.run.precision]


@pytest.mark.parametrize("check", BELOW_F32, ids=str)
def test_a_lower_precision_is_really_used(check, errors):
    assert errors[check].result() > TOLERANCES["f32"]


def test_the_repository_has_its_cases():
    assert len([case for case in ALL if case.parent == CASES]) == 30 and BELOW_F32
