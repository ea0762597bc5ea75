"""The GPU's counts: reading machine code, the verdicts, and one real count."""

import re
from dataclasses import replace

import pytest

from bench import gpu_sass
from bench.gpu import GpuCounts, source_of
from bench.gpu_calls import LayerCounts, count_call, idle_bytes
from bench.gpu_counts import ScanCounts, count_scan
from bench.gpu_simulation import Simulation, Tools
from bench.rows import Row
from command_line import command
from devtool.shell import GPUSIM, RNNC

TOOLS = Tools(RNNC, GPUSIM, None)
# A loop over tiles that divides, around a time loop with a loop over K. A slow path lies out of line.
LISTING = """
//--------------------- .text.scan --------------------------
.text.scan:
        /*0000*/                   STL [R1], R2 ;
.L_tile:
        /*0010*/                   CALL.REL.NOINC `($divide) ;
        /*0020*/                   BAR.SYNC.DEFER_BLOCKING 0x0 ;
.L_time:
        /*0030*/                   FFMA R0, R1, R2, R0 ;
        /*0040*/               @P0 BRA `(.L_time_end) ;
.L_k:
        /*0050*/                   FFMA R0, R1, R2, R0 ;
        /*0060*/               @P1 BRA `(.L_k) ;
        /*0070*/                   BRA.DIV UR4, `(.L_slow) ;
.L_time_end:
        /*0080*/                   BAR.SYNC.DEFER_BLOCKING 0x0 ;
        /*0090*/              @!P2 BRA `(.L_time) ;
        /*00a0*/                   BRA P3, `(.L_tile) ;
        /*00b0*/                   EXIT ;
.L_slow:
        /*00c0*/                   SLOW ;
        /*00d0*/                   BRA `(.L_time_end) ;
$divide:
        /*00e0*/                   RET.REL.NODEC R4 `(scan) ;
//--------------------- .text.other --------------------------
.text.other:
        /*0000*/                   LDL R2, [R1] ;
        /*0010*/                   EXIT ;
"""


@pytest.mark.parametrize(
    ("slow_path", "calls"), [("NOP", 0), ("@P0 CALL.REL.NOINC `(.L_time_end)", 0), ("CALL.REL.NOINC `($divide)", 1)]
)
def test_only_calls_in_the_time_loop_count(slow_path, calls):
    code = gpu_sass.parse(LISTING.replace("SLOW", slow_path), "scan")
    assert (gpu_sass.in_time_loop(code, gpu_sass.CALLS), gpu_sass.spills(code)) == (calls, 1)


@pytest.mark.parametrize(
    ("instruction", "found"), [("MEMBAR.ALL.GPU", (1, 0)), ("REDG.E.ADD.64.STRONG.GPU", (0, 1)), ("REDUX.OR", (0, 0))]
)
def test_fences_and_atomics_are_found(instruction, found):
    code = gpu_sass.parse(LISTING.replace("SLOW", instruction), "scan")
    assert (gpu_sass.in_time_loop(code, gpu_sass.FENCES), gpu_sass.in_time_loop(code, gpu_sass.ATOMICS)) == found


def test_a_kernel_without_a_time_loop_is_not_taken_for_one_without_calls():
    assert gpu_sass.in_time_loop(gpu_sass.parse(LISTING, "other"), gpu_sass.CALLS) is None


ON_TARGET = ScanCounts("scan", "block", 1, 8, 64, 1, 0, 1.02, 0, 0, 0, 0, 0, 1, 1, 2, 3, 1, True, 64, 0, 0.9, 32)


@pytest.mark.parametrize(
    ("change", "miss"),
    [
        ({"launches": 2}, "launches"),
        ({"weight_reads": 2}, "weight reads"),
        ({"weight_reads": 0}, "weight reads"),
        ({"weight_bytes_a_step": 64}, "weight reads"),
        ({"spills": 1}, "spills"),
        ({"calls": None}, "calls"),
        ({"exchanges_a_step": 2}, "exchanges"),
        ({"fences": 1}, "fences"),
        ({"atomics": 1}, "atomics"),
        ({"trips_an_exchange": 2}, "trips"),
        ({"barriers_an_exchange": 3}, "barriers"),
        ({"passes": 2}, "passes"),
        ({"received": 65}, "received"),
        ({"bank_conflicts_a_step": 0.5}, "conflicts"),
        ({"coalescing": 0.89}, "coalescing"),
    ],
)
def test_each_target_can_be_missed(change, miss):
    assert (ON_TARGET.misses, replace(ON_TARGET, **change).misses) == ([], [miss])


@pytest.mark.parametrize(
    ("change", "miss"),
    [
        ({"spills": 1}, "spills"),
        ({"share_in_mma": 0.89}, "mma"),
        ({"launches_a_chunk": 1}, "launches"),
        ({"traffic": 4.1}, "traffic"),
    ],
)
def test_each_target_of_a_chunked_layer_can_be_missed(change, miss):
    layer = LayerCounts(3, 0, 0, 0.9, 0.8, 4, {})
    assert (layer.misses, replace(layer, **change).misses) == ([], [miss])


@pytest.mark.parametrize(
    ("words", "parts"),
    [
        ([], ["_scans", "_outside", "_layers", "_ablation"]),
        (["64", "bf16"], ["_scans"]),
        (["gla", "64"], ["_layers"]),
        (["gru", "train-long"], ["_scans", "_outside"]),
    ],
)
def test_the_words_pick_the_parts(words, parts, monkeypatch, tmp_path):
    ran = []
    for part in "_scans", "_outside", "_layers", "_ablation":
        monkeypatch.setattr(GpuCounts, part, lambda _, part=part: ran.append(part))
    GpuCounts(TOOLS, tmp_path / "counts.json", words).run()
    assert ran == parts


def test_the_simulators_report_gives_a_small_models_counts(tmp_path):
    row = Row("gru", "gru", steps=0, batch=8, inputs=16, hidden=32, target=1)
    simulation = Simulation(TOOLS, source_of(row, "bf16", "--schedule", "cluster"), tmp_path)
    runs = simulation.run(row.batch)
    simulation.machine_code = "".join(f"\n.text.{kernel}:\n" for kernel in runs.kernel_names)
    scan = count_scan(simulation, runs, row.batch, False, *simulation.explanations(row.batch))
    assert (scan.schedule, scan.misses) == ("cluster", ["calls", "fences", "atomics"])
    # Each mma takes 16 of the 96 rows, and 16 of the 32 columns.
    assert (count_call(runs)["launches"], count_call(runs)["mma"]) == (0, 6 * 2 * row.batch / min(scan.rows, 8))
    # An input is read in f32 and written in bf16.
    assert idle_bytes(runs, 1000)["map_core_weight_ih_product"] == 1000 * row.batch * row.inputs * 6


def scheduled(row: Row, precision: str, batch: int) -> list[str]:
    """What `rnnc explain` says of each part's scan."""
    explanation = command("explain", *source_of(row, precision), "--arch", "sm_90", "--batch", batch).stdout
    return [part.partition("\n\n")[0] for part in explanation.split("\nschedule\n")[1:]]


def test_a_variant_is_kept_to_spare_a_batch_its_second_pass() -> None:
    row = Row("lstm", "lstm", steps=0, batch=0, inputs=16, hidden=1024, target=1)
    assert ["passes over time" in scheduled(row, "bf16", batch)[0] for batch in (64, 128)] == [False, True]


def test_a_backward_block_receives_little_more_than_a_forward_one() -> None:
    row = Row("lstm", "lstm", steps=0, batch=0, inputs=16, hidden=256, target=1, trains=True)
    forward, backward = (int(re.findall(r"receives (\d+) bytes", part)[0]) for part in scheduled(row, "f32", 16))
    assert backward <= 2 * forward
