"""The calibration of the cost model: its measurements on the simulator, and the fit on made-up times."""

import json
import subprocess
import sys

import numpy as np
import pytest

from bench.rnnc_side import Rnnc
from bench.rows import Row
from devtool.shell import GPUSIM, RNNC, ROOT
from gpukit import fit, micro, schedules
from gpukit.budget import Budget
from gpukit.device import Gpu
from gpukit.workbench import Workbench

COSTS = ROOT / "passes/schedule/gpu/costs.def"
MICROS = micro.all_micros(132, 1, 1, 1024)


def constants_in(path):
    return {name: float(value) for _, name, value in fit.COST.findall(path.read_text())}


CURRENT = constants_in(COSTS)


def simulated(folder, sms):
    rnnc = Rnnc([GPUSIM, "--arch", "sm_90", "--sms", str(sms), RNNC])
    return Workbench(rnnc, Gpu("gpusim", 90, sms), Budget(600), folder, folder, folder, rehearses=True)


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    """The records of a small LSTM's training step on each schedule."""
    bench, row = simulated(tmp_path_factory.mktemp("scans"), 132), Row("", "lstm", 16, 2, 4, 32, 1, trains=True)
    return [
        {"part": "schedules", "name": name, "shape": "lstm", "schedule": name}
        | schedules.measure(bench, schedules.Probe(row, "bf16", name)).figures
        for name in ("default", "cluster", "grid", "stepwise")
    ]


def test_each_constant_has_a_micro_benchmark_of_its_name():
    assert {one.name for one in MICROS if one.name in one.terms} == CURRENT.keys()


def test_the_micro_benchmarks_run_without_a_fault(tmp_path):
    """In one model.cu, so that NVRTC runs once."""
    steps = [step for one in micro.all_micros(8, 1, 1, 64) for step in one.steps]
    model = tmp_path / "all.cu"
    model.write_text(micro.model_of(micro.Micro("all", steps, {}), 2, micro.REHEARSED_MEMORY_BYTES))
    assert simulated(tmp_path, 8).rnnc.bench(model, "--steps", "1", "--batch", "1", "--repeats", "1")["repeats"] == 1


def test_the_terms_of_an_estimate_add_up_to_it(scans):
    for record in scans:
        assert [one["scan"] for one in record["measurements"]] == ["training", "backward"]
        for one in record["measurements"]:
            [scan] = one["scans"]
            assert record["schedule"] in ("default", scan["schedule"])
            assert fit.microseconds(one, CURRENT | {"start_task": 0}) == pytest.approx(scan["microseconds"])


def made_up(records, truth, random, noise):
    def timed(one):
        return one | {"microseconds": fit.microseconds(one, truth) * random.lognormal(0, noise)}

    benchmarks = [{"part": "micro", "name": one.name, "measurements": [{"terms": one.terms}]} for one in MICROS]
    return [
        record | {"status": "timed", "gpu": "a GPU", "measurements": [timed(one) for one in record["measurements"]]}
        for record in (*benchmarks, *records)
    ]


def run_fit(folder, records, *options, **setting):
    (results := folder / "results.json").write_text(json.dumps({"setting": setting, "results": records}))
    (costs := folder / "costs.def").write_text(COSTS.read_text())
    command = [sys.executable, "-m", "gpukit.fit", results, "--costs", costs, *options]
    done = subprocess.run(
        command, capture_output=True, text=True, env={"PYTHONPATH": f"{ROOT}/tools:{ROOT}/tools/gpu-kit"}
    )
    return done, constants_in(costs)


@pytest.mark.parametrize("seed", range(3))
def test_the_fit_recovers_known_constants_from_noisy_times(tmp_path, scans, seed):
    random = np.random.default_rng(seed)
    truth = {name: value * 2 ** random.uniform(-1.5, 1.5) for name, value in CURRENT.items()}
    done, written = run_fit(tmp_path, made_up(scans, truth, random, 0.01), "--write")
    assert done.returncode == 0, done.stderr
    assert written == pytest.approx(truth, rel=0.2)
    assert np.median([abs(written[name] / truth[name] - 1) for name in truth]) < 0.02


def test_a_disturbed_timing_decides_nothing_and_an_unmeasured_constant_stays():
    times = [{"terms": {"a": 1000}, "microseconds": value} for value in (2, 2, 2, 2, 2, 2, 50)]
    assert fit.fit(times, {"a": 1, "b": 7}) == pytest.approx({"a": 2, "b": 7}, rel=0.03)


def test_a_wrong_choice_is_reported_with_the_faster_one(tmp_path, scans):
    random = np.random.default_rng(0)
    done, written = run_fit(tmp_path, made_up(scans, CURRENT, random, 0))
    assert "in 0 of 2 scans" in done.stdout
    slow_blocks = CURRENT | {"block_barrier": 1e5, "cluster_trip": 1e6}
    done, written = run_fit(tmp_path, made_up(scans, slow_blocks, random, 0))
    [line] = (line for line in done.stdout.splitlines() if "| backward" in line)
    assert [cell.split(",")[0].strip() for cell in line.split("|")[3:6]] in (
        ["block", "grid", "grid"],
        ["block", "stepwise", "stepwise"],
    )
    assert written == CURRENT


def test_a_rehearsal_is_never_written(tmp_path, scans):
    records = made_up(scans, dict.fromkeys(CURRENT, 1), np.random.default_rng(0), 0)
    done, written = run_fit(tmp_path, records, "--write", rehearsal="yes")
    assert (done.returncode, written) == (1, CURRENT)
