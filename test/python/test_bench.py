"""The benchmark's method, with stand-ins for the timings."""

import json
import math
import multiprocessing
import subprocess
import sys
import time
from contextlib import closing
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import torch

from bench import (
    ablation,
    chart,
    field,
    flat,
    limits,
    machine,
    openvino_peer,
    precisions,
    sweep,
    sweep_sides,
    tensors,
    torch_peer,
)
from bench.axes import rows as axes_rows
from bench.axes import sides as axes_sides
from bench.contest import Entry, Score, SideFailed, best_of_each, compete
from bench.isolation import IsolatedSide
from bench.machine import thread_counts
from bench.onnx_peer import OnnxSide
from bench.rnnc_inference import InferenceSide
from bench.rnnc_side import Rnnc, side_of
from bench.rnnc_training import rnnc_forward
from bench.rows import ROWS, Row
from bench.sweep_shapes import Shape, draw_shapes, problem_of
from devtool.shell import RNNC, ROOT
from pinned_transformers import import_transformers


def result(*values, shape=(2, 1, 2)):
    return {"y": np.array(values, np.float32).reshape(shape)}


EXPECTED = result(3, 4, 0, 0)


class Scripted:
    def __init__(self, times=(1.0,), outputs=EXPECTED, turns=None):
        self._times, self._outputs, self._turns = iter(times), outputs, [] if turns is None else turns

    def outputs(self):
        return self._outputs

    def median_ms(self):
        self._turns.append(self)
        return next(self._times)


def test_tensors_come_back_from_a_file(tmp_path):
    tensors.save(tmp_path / "file", EXPECTED)
    np.testing.assert_equal(tensors.load(tmp_path / "file"), EXPECTED)


def test_the_error_is_relative_in_the_2_norm():
    assert tensors.compare(result(3, 4.5, 0, 0), EXPECTED, 0.11) == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("got", "message"),
    [
        ({}, "missing"),
        (result(3, 4, 0, 0, shape=(1, 2, 2)), "shape"),
        (result(3, 4.001, 0, 0), "off by 2.0e-04"),
        (result(3, math.nan, 0, 0), "off by nan"),
        (result(3, 4, 1e-20, 0), "padding"),
    ],
)
def test_a_wrong_result_is_a_mismatch(got, message):
    with pytest.raises(tensors.Mismatch, match=message):
        tensors.compare(got, EXPECTED, 2e-5)


def test_sides_take_turns_and_count_at_their_best_median():
    turns = []
    one, two = Scripted([1, 5, 6], turns=turns), Scripted([4, 3, 9], turns=turns)
    best = best_of_each(compete([Entry("a", one, 0, threads=1), Entry("a", two, 0, threads=2)], EXPECTED, rounds=3))
    assert turns == [one, two, two, one, one, two]
    assert (best["a"].threads, best["a"].ms, best["a"].spread) == (2, 4, 0.75)


def test_nothing_is_timed_if_a_side_is_wrong():
    turns = []
    entries = [Entry("a", Scripted(turns=turns), 1e-3), Entry("b", Scripted(outputs=result(4, 3, 0, 0)), 1e-3)]
    with pytest.raises(SideFailed, match="b is wrong"):
        compete(entries, EXPECTED, rounds=1)
    assert turns == []


def test_a_peer_is_stopped_between_its_turns_and_its_errors_come_back():
    others = set(multiprocessing.active_children())
    with closing(IsolatedSide(Scripted)) as side:
        np.testing.assert_equal(side.outputs(), EXPECTED)
        (process,) = set(multiprocessing.active_children()) - others
        deadline = time.monotonic() + 30
        while "State:\tT" not in Path(f"/proc/{process.pid}/status").read_text():
            assert time.monotonic() < deadline
            time.sleep(0.01)
        assert side.median_ms() == 1
        with pytest.raises(SideFailed, match="StopIteration"):
            side.median_ms()


def test_an_entry_sits_out_while_it_is_far_behind_its_team():
    times = {"a": [10, 10, 10, 30, 30, 30, 30], "b": [14, 15, 14], "alone": [99] * 7}
    entries = [
        Entry(name, Scripted(each), 0, team=None if name == "alone" else "peers") for name, each in times.items()
    ]
    assert [score.rounds_ms for score in compete(entries, None, rounds=7)] == list(times.values())


def test_a_wrong_side_below_f32_is_left_out_and_one_in_f32_fails_the_row(monkeypatch):
    monkeypatch.setattr(field, "entries_of", lambda name, make, tolerance, *_: [Entry(name, make(), tolerance)])
    right, wrong = Scripted, partial(Scripted, outputs=result(4, 3, 0, 0))
    outcome = field.measure([("rnnc", right), ("rnnc int8", wrong), ("PyTorch", right)], EXPECTED, rounds=1)
    assert outcome.standing().ratio == 1 and not outcome.standing("int8") and not outcome.has_all_of_ours
    with pytest.raises(SideFailed, match="PyTorch is wrong"):
        field.measure([("rnnc", right), ("PyTorch", wrong)], EXPECTED, rounds=1)


def outcome_of(times):
    return field.Outcome([Score(name, 1, 0, [ms]) for name, ms in times.items()], {})


def test_a_lower_precision_meets_its_own_peers_or_else_those_in_f32():
    times = {"rnnc": 10, "PyTorch": 13, "OpenVINO": 20, "rnnc bf16": 10, "rnnc f16": 11, "rnnc int8": 5}
    outcome = outcome_of(times | {"PyTorch int8": 9, "ONNX Runtime int8": 7})
    bf16, f16, int8 = precisions.records_of(ROWS["imdb"], outcome, limits.Bound("FMA", 5))
    assert (bf16["ratio"], bf16["on_target"], bf16["line"][4]) == (1.3, True, "PyTorch in f32 13 ±0% (1)")
    assert not f16["on_target"] and "ratio" not in f16
    assert (int8["ratio"], int8["on_target"], int8["line"][4]) == (1.4, False, "ONNX Runtime int8 7 ±0% (1)")


def test_the_ablations_interval_is_of_the_pairs_and_ignores_a_few_disturbed_rounds():
    base = [1, 10] * 6
    ratios = [0.1, 1.1, 1.11, 1.12, 1.2, 1.2, 1.2, 1.2, 1.3, 1.31, 5, 9]
    slowdown = ablation.slowdown_of([ms * ratio for ms, ratio in zip(base, ratios, strict=True)], base)
    assert str(slowdown) == "1.20 [1.11, 1.31] *"
    unsure = ablation.slowdown_of([2] * 5, [1] * 5)
    assert (unsure.least, unsure.most) == (0, math.inf)
    assert list(ablation.findings([[slowdown, unsure, slowdown]])) == [
        "split-tasks shows no gain on any of these shapes."
    ]


def test_the_ablation_compares_and_times_every_setting(tmp_path):
    ablation.run(Rnnc([RNNC]), 1, tmp_path / "run.json", [Row("tiny", "lstm", 2, 1, 3, 4, 1, trains=True)])
    (record,) = json.loads((tmp_path / "run.json").read_text())["rows"]
    assert [len(rounds) for rounds in record["rounds_ms"]] == [1] * 5


def test_no_peer_reports_its_use(tmp_path):
    (tmp_path / "openvino_telemetry.py").write_text("raise SystemExit('it was imported')")
    script = "import os, bench.openvino_peer; print(os.environ['ORT_DISABLE_TELEMETRY'])"
    environment = {"PYTHONPATH": f"{tmp_path}:{ROOT / 'tools'}", "HOME": str(tmp_path)}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True) == "1\n"


def test_thread_counts_end_at_the_cores():
    assert [thread_counts(cores) for cores in (1, 2, 6, 8)] == [[1], [1, 2], [1, 2, 4, 6], [1, 2, 4, 8]]


def test_flops_count_both_products():
    assert ROWS["imdb"].flops == 200 * 64 * (2 * 512 * 300 + 2 * 512 * 128)


# 1000 bytes of L1 at 400 GB/s, 10,000 of L2 at 200, and memory at 10, which one core reads best.
LIMITS = limits.Limits(
    limits.Rate(500, 1000),
    [
        limits.Level("L1", 1000, limits.Rate(200, 400)),
        limits.Level("L2", 10_000, limits.Rate(100, 200)),
        limits.Level("Memory", None, limits.Rate(10, 8)),
    ],
)


@pytest.mark.parametrize(
    ("batch", "hidden", "trains", "name", "ns_a_step"),
    [
        (1, 10, False, "L1", 400 / 400),
        (1, 50, False, "L2", 1000 / 400 + 9000 / 200),
        (1, 100, False, "Memory", 1000 / 400 + 10_000 / 200 + 29_000 / 10),
        (1, 100, True, "Memory", 2 * (1000 / 400 + 10_000 / 200 + 29_000 / 10)),
        (64, 50, False, "FMA", 2 * 64 * 50 * 51 / 1000),
    ],
)
def test_the_longer_of_the_products_and_the_reads_binds(batch, hidden, trains, name, ns_a_step):
    bound = LIMITS.binding(Row("row", "rnn", 30, batch, 1, hidden, 2, trains=trains))
    assert (bound.name, bound.ms) == (name, pytest.approx(30 * ns_a_step / 1e6))


def test_only_the_fma_peak_binds_where_the_caches_are_unknown():
    assert limits.working_sets({}) == {}
    assert limits.Limits(LIMITS.gflops, []).binding(ROWS["wide"]).name == "FMA"


@pytest.mark.parametrize(
    ("ratio", "share", "verdict"), [(1.5, 0.1, True), (1.49, 0.84, False), (1.01, 0.85, True), (1, 0.99, False)]
)
def test_a_row_is_on_target_by_its_ratio_or_ahead_and_near_its_limit(ratio, share, verdict):
    assert limits.is_on_target(ROWS["imdb"], ratio, share) == verdict


def test_a_shared_cache_counts_once(tmp_path):
    for core in range(2):
        caches = ("Data", 1, core, "32K"), ("Instruction", 1, core, "64K"), ("Unified", 2, "0-1", "1024K")
        for index, fields in enumerate(caches):
            folder = tmp_path / f"cpu{core}/cache/index{index}"
            folder.mkdir(parents=True)
            for name, value in zip(("type", "level", "shared_cpu_list", "size"), fields, strict=True):
                (folder / name).write_text(f"{value}\n")
    assert limits.cache_capacities([0, 1], tmp_path) == {"L1": 64 << 10, "L2": 1 << 20}
    (folder / "size").unlink()
    assert limits.cache_capacities([0, 1], tmp_path) == {}


@pytest.mark.parametrize(
    "row",
    [
        Row("state", "lstm", 1, 2, 3, 8, 1, carries_state=True),
        Row("gru", "gru", 4, 2, 3, 8, 1),
        Row("custom", "norm_lstm", 4, 2, 3, 8, 1, trains=True),
    ],
    ids=lambda row: row.name,
)
def test_the_tables_sides_compute_one_model(row, tmp_path):
    workload = torch_peer.random_workload(row, tmp_path)
    sides = [side_of(Rnnc([RNNC]), workload, "--device", "cpu")]
    if row.trains:
        sides.append(torch_peer.TorchSide(workload, "cpu", torch.float32, rnnc_forward))
    else:
        sides += [OnnxSide(workload, 1), OnnxSide(workload, 1, engine=openvino_peer.engine), InferenceSide(workload, 1)]
    for side in sides:
        tensors.compare(side.outputs(), torch_peer.reference(workload), 2e-5)


@pytest.mark.parametrize(("precision", "trains", "count"), [("int8", False, 3), ("bf16", True, 2)])
def test_the_sides_below_f32_compute_one_model_and_round(precision, trains, count, tmp_path, monkeypatch, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    monkeypatch.setattr(machine, "multiplies_bf16", lambda: True)
    workload = torch_peer.random_workload(Row("row", "lstm", 4, 2, 16, 16, 1, trains=trains), tmp_path)
    sides = [*flat.our_side(workload, precision), *flat.peers(workload, precision)]
    assert len(sides) == count
    for name, make in sides:
        assert tensors.compare(make(1).outputs(), torch_peer.reference(workload), field.tolerance_of(name)) > 2e-5


SMALL_AXES_ROWS = [
    axes_rows.mamba(T=6, M=4, N=3, R=2).training(1),
    axes_rows.conv_lstm(T=3, B=2, inputs=2, C=3, side=4).training(1),
    axes_rows.wavenet(T=5, C=3),
    axes_rows.decoder(T=6, V=7, E=3, H=5, S=4, M=6),
    axes_rows.generate(T=9, V=7, E=3, H=5),
    axes_rows.gla(T=5, H=2, K=3, V=4),
    axes_rows.delta(T=5, H=2, K=3, V=4),
    axes_rows.ssd(T=5, H=2, P=3, N=4),
    axes_rows.gla(T=64, H=2, K=3, V=4).training(1),
    axes_rows.delta(T=5, H=2, K=3, V=4).training(1),
    axes_rows.ssd(T=5, H=2, P=3, N=4).training(1),
    axes_rows.mlstm(T=5, H=2, K=3, V=4).training(1),
]


@pytest.mark.parametrize("row", SMALL_AXES_ROWS, ids=lambda row: row.name)
def test_the_sides_of_a_row_with_several_axes_compute_one_model(row, tmp_path, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    files = axes_sides.random_files(row, tmp_path)
    expected = axes_sides.reference(files)
    leaves = {*tensors.load(files.inputs), *tensors.load(files.weights)} - {"output_gradient"}
    assert not row.trains or {f"grad.{name}" for name in leaves} <= expected.keys()
    for name, make in axes_sides.sides_of(files):
        if name == "transformers":
            import_transformers()
        # Compiling a step takes many seconds.
        if not name.startswith("torch.compile"):
            tensors.compare(make(1).outputs(), expected, 2e-5)


def test_a_stored_reference_follows_its_tensors(tmp_path):
    files, folder = axes_sides.random_files(axes_rows.wavenet(T=5, C=3), tmp_path), tmp_path / "stored"
    first = axes_sides.stored_reference(files, folder)
    tensors.save(files.inputs, {name: 2 * value for name, value in tensors.load(files.inputs).items()})
    np.testing.assert_equal(axes_sides.stored_reference(files, folder), axes_sides.reference(files))
    (stored,) = folder.iterdir()
    tensors.save(stored, first)
    np.testing.assert_equal(axes_sides.stored_reference(files, folder), first)


def test_the_streaming_peer_goes_on_from_its_own_caches(tmp_path):
    files = axes_sides.random_files(axes_rows.wavenet(T=5, C=3), tmp_path)
    peer = axes_sides.onnx_side(files, 1)
    states = {name: value for name, value in peer.outputs().items() if name != "y"}
    tensors.save(files.inputs, tensors.load(files.inputs) | states)
    tensors.compare(peer.outputs(), axes_sides.rnnc_side(files, 1).outputs(), 2e-5)


def test_the_sweep_is_seeded_and_has_every_kind_of_shape():
    shapes = draw_shapes(40)
    assert str(shapes[2]) == "rnn T=109 B=4 I=661 H=942, 2 layers, ragged"
    assert sum(shape.steps == 1 for shape in shapes) == 10
    assert draw_shapes(3) == shapes[:3]
    for cell in ("lstm", "gru", "rnn"):
        traits = [(s.layers > 1, s.bidirectional, s.ragged, s.hidden % 2) for s in shapes if s.cell == cell]
        assert all(map(any, zip(*traits, strict=True)))
    for shape in draw_shapes(2000):
        assert 8 <= shape.hidden <= 1024 and 1 <= shape.batch <= 256 and 1 <= shape.steps <= 2000
        assert shape.flops <= 50e9


@pytest.mark.parametrize(
    "shape",
    [
        Shape("lstm", 5, 4, 3, 9, layers=2, bidirectional=True, ragged=True),
        Shape("gru", 4, 3, 5, 8, layers=2, ragged=True),
        Shape("rnn", 3, 2, 4, 11, bidirectional=True),
        Shape("lstm", 1, 2, 4, 8),
    ],
    ids=str,
)
def test_the_sweeps_sides_compute_one_model(shape, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    expected = sweep_sides.reference(shape)
    assert not shape.ragged or problem_of(shape).lengths.min() < shape.steps
    for name, make in sweep_sides.sides_of(shape):
        tensors.compare(make(1).outputs(), expected, tensors.TOLERANCES[field.precision_of(name)])


def test_slow_shapes_are_measured_again_and_the_mean_keeps_the_first_ratios(tmp_path, capsys):
    shapes = draw_shapes(4)
    ratios = dict(zip(shapes, ([16], [0.5, 1.25], [0.125, 0.9], []), strict=True))

    def measure(shape):
        if not ratios[shape]:
            raise SideFailed("rnnc is wrong")
        return outcome_of({"rnnc": 1, "rnnc bf16": 0.5, "slower peer": 99, "faster peer": ratios[shape].pop(0)})

    assert not sweep.run(shapes, measure, tmp_path / "sweep.json")
    assert capsys.readouterr().out.splitlines()[-9:] == [
        "1 of 4 shapes FAILED.",
        "In f32:",
        "  Still below 1.0 when measured again: 1 (target 0)",
        "  Geometric mean of 3 shapes: 1.00 (target 2.0)",
        f"  Worst: 0.12, on {shapes[2]}",
        "In bf16, where the f32 peers stand in on 3 shapes, for want of any with bf16 here:",
        "  Still below 1.0 when measured again: 0 (target 0)",
        "  Geometric mean of 3 shapes: 2.00 (target 2.0)",
        f"  Worst: 0.25, on {shapes[2]}",
    ]
    assert json.loads((tmp_path / "sweep.json").read_text())["shapes"][1]["ratios"]["f32"] == [0.5, 1.25]


def test_the_chart_shows_the_rows_that_were_timed(tmp_path):
    rows = [
        {"name": "audio", "target": 2.5, "ratio": 0.75, "on_target": False},
        {"name": "imdb", "target": 1.4, "ratio": 1.2, "on_target": True, "limit": "FMA", "share_of_limit": 0.85},
        {"name": "wide", "target": 1.1, "failure": "it died"},
        *({"name": f"row {number}", "target": 2, "ratio": 3, "on_target": True} for number in range(40)),
    ]
    rows[1]["precisions"] = [{"name": "imdb bf16", "target": 1.2, "ratio": 1.1, "on_target": False, "stand_in": True}]
    (tmp_path / "run.json").write_text(json.dumps({"cpu": "A & B", "rows": rows}))
    chart.draw(tmp_path / "run.json", tmp_path / "chart.svg")
    texts = {element.text for element in ElementTree.parse(tmp_path / "chart.svg").findall(".//{*}text")}
    assert {
        "A & B",
        "audio",
        "0.75",
        "imdb",
        "1.20, 85% of FMA",
        "row 39",
        "imdb bf16 (peer in f32)",
    } <= texts and "wide" not in texts


@pytest.mark.parametrize(
    ("text", "message"), [("{", "not the JSON"), ("[]", "not the JSON"), ('{"cpu": "", "rows": []}', "no row")]
)
def test_a_chart_needs_timed_rows(tmp_path, text, message):
    (tmp_path / "run.json").write_text(text)
    with pytest.raises(chart.BadResults, match=message):
        chart.draw(tmp_path / "run.json", tmp_path / "chart.svg")
