"""The GPU kit's verdicts, with a shell script in rnnc's place."""

import json
import os
import sys
import tarfile
import threading
import time
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from bench import tensors
from bench.contest import Score, SideFailed
from bench.rnnc_side import Hung, Rnnc
from bench.worker import Worker
from devtool.kit import archive_members
from gpukit import __main__ as kit
from gpukit import cases, layer_sides, layers, nvidia_tools, schedules, timing, trials
from gpukit.agenda import Agenda
from gpukit.budget import CLOSING_SECONDS, Budget
from gpukit.contests import Venue
from gpukit.device import Gpu
from gpukit.jobs import FAILED, NOT_APPLICABLE, NOT_RUN, PASSED, SKIPPED, UNCHECKED, Job, Result
from gpukit.peer import Peer
from gpukit.results import Results, plain_table
from gpukit.workbench import Workbench

# Copies the file that -i names to the one that -o names.
ECHO = 'while [ $# -gt 0 ]; do case $1 in -i) i=$2;; -o) cp "$i" "$2";; esac; shift; done'
REFUSE = "echo \"error: the schedule 'x' cannot be used\" >&2; exit 1"
DRIVER_ERROR = "echo 'schedule/model.rnn: error: cannot launch it' >&2; exit 1"
HANG = "exec sleep 60"
BENCH = """echo '{"median_ms": 2, "schedule": "grid", "backward_schedule": "block"}'"""


def workbench(folder, script, timeout=None, arch=90, seconds=60):
    rnnc = Rnnc(["sh", "-c", script, "rnnc"], timeout)
    return Workbench(rnnc, Gpu("a GPU", arch, 132), Budget(seconds), folder, folder, folder)


def records_of(bench, jobs, is_parallel=False, width=1):
    results = Results(bench.out, {"gpu": "a GPU", "build": "1"}, {"part": plain_table})
    agenda = Agenda(results, bench.budget, width)
    agenda.work(agenda.plan("part", jobs, is_parallel), 1)
    results.write()
    return json.loads((bench.out / "results.json").read_text())["results"]


def statuses_of(*arguments, **options):
    return [record["status"] for record in records_of(*arguments, **options)]


def make_case(folder, gives=1.0, gradient=1.0):
    folder.mkdir(parents=True)
    (folder / "model.rnn").touch()
    (folder / "output_grads.safetensors").touch()
    tensors.save(folder / "expected.safetensors", {"y": np.ones(1), "grad.x": np.ones(1)})
    tensors.save(folder / "inputs.safetensors", {"y": np.float32([gives]), "grad.x": np.float32([gradient])})


@pytest.mark.parametrize(
    ("script", "name", "gives", "precision", "schedule", "arch", "status"),
    [
        (ECHO, "sru", 1, "f32", "default", 90, PASSED),
        (ECHO, "sru", 1.01, "bf16", "default", 90, PASSED),
        (ECHO, "sru", 1.01, "f16", "default", 90, FAILED),
        (ECHO, "spiking", 1, "bf16", "default", 90, SKIPPED),
        (REFUSE, "sru", 1, "f32", "block", 90, NOT_APPLICABLE),
        (REFUSE, "sru", 1, "f32", "lane", 90, FAILED),
        (REFUSE, "lstm", 1, "f32", "cluster", 90, FAILED),
        (REFUSE, "lstm", 1, "f32", "cluster", 89, NOT_APPLICABLE),
        (REFUSE, "sru", 1, "f32", "default", 90, FAILED),
        (REFUSE, "sru", 1, "f32", "stepwise", 90, FAILED),
        (DRIVER_ERROR, "sru", 1, "f32", "block", 90, FAILED),
        ("exit 0", "sru", 1, "f32", "block", 90, FAILED),
    ],
    ids=lambda value: {ECHO: "echo", REFUSE: "refuse", DRIVER_ERROR: "error"}.get(value),
)
def test_verdict(tmp_path, script, name, gives, precision, schedule, arch, status):
    make_case(tmp_path / name, gives)
    bench = workbench(tmp_path, script, arch=arch)
    assert statuses_of(bench, cases.jobs(bench, [name], [precision], [schedule])) == [status] * 2


def test_a_schedule_that_keeps_hanging_fails_and_is_given_up(tmp_path):
    make_case(tmp_path / "sru")
    bench = workbench(tmp_path, HANG, 0.05)
    records = records_of(bench, cases.jobs(bench, ["sru"], ["f32", "f16"], ["grid"]), True, width=3)
    assert sorted(record["status"] for record in records) == [FAILED] * 2 + [NOT_RUN] * 2
    assert all("still running" in record["note"] for record in records if record["status"] == FAILED)


def test_a_cold_start_bans_no_schedule(tmp_path):
    together, cold = threading.Barrier(3), set("012")

    def run(name):
        if name not in cold:
            return Result(PASSED)
        cold.remove(name)
        together.wait()
        raise Hung("it was still running")

    jobs = [Job(name, partial(run, name), family="grid") for name in "012345"]
    assert statuses_of(workbench(tmp_path, ECHO), jobs, True, width=3) == [PASSED] * 6


def test_the_end_of_the_budget_stops_a_run_without_failing_it(tmp_path):
    make_case(tmp_path / "sru")
    bench = workbench(tmp_path, HANG, 60, seconds=CLOSING_SECONDS + 0.3)
    assert statuses_of(bench, cases.jobs(bench, ["sru"], ["f32"], ["grid"]), True) == [NOT_RUN] * 2


def test_a_fault_of_the_kit_costs_one_result(tmp_path):
    jobs = [Job("bad", partial(int, "x")), Job("good", partial(Result, PASSED))]
    assert statuses_of(workbench(tmp_path, ECHO), jobs) == [FAILED, PASSED]


@pytest.fixture
def run_kit(tmp_path, monkeypatch, capsys):
    """Returns the exit status, the last line, and how many times rnnc ran a case."""
    make_case(tmp_path / "cases/right")
    make_case(tmp_path / "cases/wrong", gradient=2)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(kit, "KIT", tmp_path)
    monkeypatch.setattr(kit, "find_gpu", lambda: Gpu("a GPU", 90, 132))
    log, archive = tmp_path / "log", tmp_path / "rnnc.tar.xz"

    def run(*options, new_build=False):
        if new_build or not archive.exists():
            program = tmp_path / "rnnc"
            program.write_text(f"#!/bin/sh\n# {new_build}\necho $1 >> {log}\n{ECHO}")
            program.chmod(0o755)
            with tarfile.open(archive, "w:xz") as packed:
                packed.add(program, "bin/rnnc")
        log.write_text("")
        monkeypatch.setattr(sys, "argv", ["run", "--only", "cases", "--precision", "f32", *options])
        status = kit.main(tmp_path / "scratch")
        return status, capsys.readouterr().out.splitlines()[-1], log.read_text().count("run")

    return run


def test_a_run_writes_its_results_and_fails_on_a_wrong_case(tmp_path, run_kit):
    assert run_kit() == (1, "18 passed, 6 failed, 0 skipped", 24)
    written = json.loads((tmp_path / "gpu-results/results.json").read_text())["results"]
    assert {(run["case"], run["gradients"]) for run in written if run["status"] == FAILED} == {("wrong", True)}
    assert "grad.x is off by" in (tmp_path / "gpu-results/results.md").read_text()


def test_a_run_goes_on_from_earlier_ones(run_kit):
    assert run_kit("--budget", "1") == (1, "0 passed, 0 failed, 0 skipped", 0)
    assert run_kit("--case", "right") == (0, "12 passed, 0 failed, 0 skipped", 12)
    elsewhere = "--resume", "gpu-results/results.json", "--out", "second"
    assert run_kit(*elsewhere) == (1, "18 passed, 6 failed, 0 skipped", 12)
    assert run_kit(*elsewhere) == (1, "18 passed, 6 failed, 0 skipped", 0)
    assert run_kit(*elsewhere, new_build=True) == (1, "18 passed, 6 failed, 0 skipped", 6)
    with pytest.raises(SideFailed, match="a rehearsal and a real run"):
        run_kit("--rehearse")


@pytest.mark.parametrize("case", ["silero_vad", "voice_activity"])
def test_it_begins_with_the_smoke_test_and_cudnn_at_its_best(tmp_path, monkeypatch, case):
    monkeypatch.setattr(sys, "argv", ["run", str(tmp_path)])
    make_case(tmp_path / case)
    jobs = kit.jobs_by_part(kit.parse_arguments(), workbench(tmp_path, ECHO), None)
    names = [job.name for part in kit.PARTS for job in jobs[part]]
    assert names[:5] == [f"{case} from a model.cu in f16", "long f16", "train-long f16", "large f16", "imdb f16"]


def test_the_worker_starts_again_after_an_error_a_crash_and_a_hang():
    with closing(Worker()) as worker:
        with pytest.raises(SideFailed, match="ValueError"):
            worker(partial(int, "x"), 60)
        with pytest.raises(SideFailed, match="died"):
            worker(partial(os._exit, 1), 60)
        with pytest.raises(Hung):
            worker(partial(time.sleep, 60), 0.05)
        assert worker(partial(int, "7"), 60) == 7


@dataclass
class SlowVenue:
    describe_peer: object
    try_package: object = str


@pytest.mark.parametrize("seconds", [60, CLOSING_SECONDS + 0.05])
def test_a_slow_import_does_not_drop_the_peer(seconds):
    setting = {}
    with closing(Peer(SlowVenue(partial(time.sleep, 0.5)), Budget(seconds), 0.01, setting)) as peer:
        if seconds == 60:
            assert (peer.lacks_package(), setting["beside the peer"]) == ("", "rnnc.torch")
        else:
            with pytest.raises(Hung):
                peer.lacks_pytorch()
            assert not setting


class PretendPeer:
    """Has PyTorch and rnnc's package, but only rnnc's command gives the right results."""

    venue = Venue("cuda", None, None, 1)

    def __init__(self, lacks=""):
        self.lacks_pytorch = self.lacks_package = lambda: lacks

    def __call__(self, work):
        if work.args[1] is None:
            raise SideFailed("y is off")
        times = {"rnnc bench": 2, "cuDNN, f16": 5, "cuDNN, bf16": 9}
        return [Score(name, None, 0, [ms]) for name, ms in times.items()], ""


def test_a_fault_in_the_package_fails_the_row_but_leaves_it_the_commands_ratio_to_the_faster_peer(tmp_path):
    bench = workbench(tmp_path, BENCH)
    [record] = records_of(bench, timing.jobs(bench, PretendPeer(), [trials.Trial(trials.ROWS["train-lstm"], "bf16")]))
    assert (record["status"], record["ratio"], record["note"]) == (FAILED, 2.5, "rnnc.torch failed: y is off")
    assert "| grid, block |" in trials.table([record]) and "| cuDNN, f16 |" in trials.table([record])


def test_a_row_in_16_bits_meets_both_of_the_peers_types(tmp_path, monkeypatch):
    monkeypatch.setattr("gpukit.contests.load_package", lambda _: None)
    trial = trials.Trial(trials.shrunk(trials.ROWS["train-lstm"]), "bf16")
    scores, note = Venue("cpu", tmp_path, tmp_path, rounds=0).hold(trial, None)
    assert [score.name.rpartition(" ")[2] for score in scores] == ["rnnc.torch", "f16", "bf16"], note


def simple_gla(*, q, k, v, g, scale=None, beta=None, use_qk_l2norm_in_kernel=False):
    """What flash-linear-attention says of its three functions, step by step."""
    assert q.shape == k.shape and q.dtype == k.dtype == v.dtype == torch.bfloat16
    q, k = (
        torch.nn.functional.normalize(one.float(), dim=3) if use_qk_l2norm_in_kernel else one.float() for one in (q, k)
    )
    state, ys = k.new_zeros(len(k), *k.shape[2:], v.shape[3]), []
    for t in range(q.shape[1]):
        state = g[:, t].exp().reshape(*state.shape[:2], -1, 1) * state
        key, value = k[:, t, :, None], v[:, t, :, None]
        state = state + key.mT * (value if beta is None else beta[:, t, :, None, None] * (value - key @ state))
        ys.append((q[:, t, :, None] @ state)[:, :, 0] * (scale or q.shape[3] ** -0.5))
    return torch.stack(ys, 1).to(v.dtype), None


@pytest.mark.parametrize("name", ["gla", "delta", "train-ssd", "mlstm"])
def test_the_peer_of_a_chunked_layer_is_asked_for_the_same_function(name, monkeypatch):
    ops = SimpleNamespace(chunk_gla=simple_gla, chunk_simple_gla=simple_gla, chunk_gated_delta_rule=simple_gla)
    monkeypatch.setitem(sys.modules, "fla.ops", ops)
    monkeypatch.setattr(layer_sides, "FORMS", {"rnnc": 1})
    scores, note = layer_sides.hold(layers.shrunk(layers.ROWS[name]), "cpu", rounds=0)
    assert [score.name for score in scores] == ["rnnc", layers.PEER], note
    assert scores[1].error < 0.03


def test_a_chunked_layer_is_level_with_its_peer_or_not():
    def record(**times):
        scores = [{"name": layers.PEER if name == "peer" else name, "median_ms": ms} for name, ms in times.items()]
        return {"name": "gla", "status": PASSED, "note": "", "scores": scores}

    lines = layers.table([record(rnnc=2, peer=3), record(rnnc=4, peer=3), record(rnnc=2)]).splitlines()[2:]
    verdicts = [[cell.strip() for cell in line.split("|")[-3:-1]] for line in lines]
    assert verdicts == [["1.50", "yes"], ["0.75", "no"], ["", ""]]


def test_without_pytorch_no_timing_counts_as_passed(tmp_path):
    bench = workbench(tmp_path, BENCH)
    assert set(statuses_of(bench, timing.jobs(bench, PretendPeer("no torch"), trials.ablation()))) == {UNCHECKED}


@pytest.mark.parametrize(
    ("says", "status"), [("", PASSED), ("Invalid __shared__ read", FAILED), ("Device not supported", NOT_APPLICABLE)]
)
def test_the_sanitizers_verdict(tmp_path, monkeypatch, says, status):
    tool = tmp_path / "compute-sanitizer"
    complain = f'echo {says} > "$2"; exit 70' if says else 'shift 2; exec "$@"'
    tool.write_text(f'#!/bin/sh\nwhile [ "$1" != --log-file ]; do shift; done; {complain}')
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    make_case(tmp_path / "sru")
    bench = workbench(tmp_path, ECHO)
    records = records_of(bench, nvidia_tools.sanitizer_jobs(bench))
    assert [(record["status"], says in record["note"]) for record in records] == [(status, True)] * 3


def test_a_trace_gives_each_directions_recurrences_alone():
    def call(scale):
        launches = [("map_x", 50), ("scan_grid_h", 10), ("step_backward_h_arguments", 1), ("graph", 7), ("graph", 8)]
        for name, microseconds in launches:
            yield {
                "ph": "X",
                "name": name,
                "dur": scale * microseconds,
                "args": {} if name == "graph" else {"blocks": 1},
            }

    events = [{"ph": "M"}, *(event for scale in (100, 1, 2, 9) for event in call(scale))]
    assert [schedules.scan_microseconds(events, backward, 3) for backward in (False, True)] == [20, 30]


def test_glibc_is_packed_apart_from_the_other_libraries():
    members = archive_members(
        """linux-vdso.so.1 (0x1)
        libfmt.so.9 => /usr/my libs/libfmt.so.9 (0x2)
        libc.so.6 => /lib/libc.so.6 (0x3)
        /lib64/ld-linux-x86-64.so.2 (0x4)"""
    )
    assert {name: str(path) for name, path in members.items() if name.startswith("lib/")} == {
        "lib/libfmt.so.9": "/usr/my libs/libfmt.so.9"
    }
    assert {"glibc/libc.so.6", "glibc/ld-linux-x86-64.so.2", "glibc/libdl.so.2"} <= members.keys()
