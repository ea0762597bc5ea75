"""`rnnc tune`, its file, and `--trace`."""

import json
import os
import pty
import re
import subprocess
from collections import defaultdict
from decimal import Decimal
from pathlib import Path
from xml.etree import ElementTree

import pytest

from bench import timeline
from command_line import command
from devtool.shell import RNNC

INPUTS = Path(__file__).parents[1] / "tasks" / "Inputs"
MODEL, STORED = INPUTS / "pair.rnn", INPUTS / "tuning_1.json"
CALL = ("--steps", 40, "--batch", 3, "--threads", 2)


@pytest.mark.parametrize(
    ("steps", "batch", "threads", "tiles", "chunks"),
    [(40, 3, 2, 2, 4), (80, 3, 2, 2, 8), (81, 3, 2, 1, 1), (19, 3, 2, 1, 1), (40, 4, 2, 1, 1), (40, 3, 1, 1, 1)],
)
def test_a_stored_tuning_applies_to_calls_like_its_own(tmp_path, steps, batch, threads, tiles, chunks):
    call = ("--steps", steps, "--batch", batch, "--threads", threads)
    command("bench", MODEL, "--tuning", STORED, *call, "--repeats", 1, "--trace", tmp_path / "trace.json")
    assert len(timeline.typical_call(tmp_path / "trace.json")) == 4 * tiles * chunks


def test_a_trace_has_the_compilation_and_every_task(tmp_path):
    path = tmp_path / "trace.json"
    command("bench", MODEL, "--tuning", STORED, *CALL, "--repeats", 1, "--trace", path)
    events = json.loads(path.read_text(), parse_float=Decimal)["traceEvents"]
    named = {(event["pid"], event["tid"]) for event in events if event["name"] == "thread_name"}
    tracks = defaultdict(list)
    for event in events:
        if event["ph"] != "M":
            assert event["ph"] == "X" and event["ts"] >= 0 and event["dur"] >= 0
            tracks[event["pid"], event["tid"]].append((event["ts"], event["ts"] + event["dur"]))
    assert set(tracks) == named
    for spans in tracks.values():
        assert not any(a < c < b < d for a, b in spans for c, d in spans), "events of a track must nest"
    assert {"front end", "batch-time", "lower-cpu", "LLVM", "pack weights"} <= {event["name"] for event in events}

    tasks = timeline.typical_call(path)
    assert {task.name for task in tasks} >= {"scan low.h", "scan high.h"}
    picture = ElementTree.fromstring(timeline.draw(tasks))
    assert sum(shape.get("d", "").count("z") for shape in picture) == 2 * len(tasks)


def test_overlap_counts_scans_of_different_layers():
    tasks = [("scan a", 1, 0, 0, 4), ("scan b", 3, 1, 3, 6), ("map c", 4, 0, 4, 10)]
    assert timeline.overlap([timeline.Task(*task) for task in tasks]) == 0.1


@pytest.mark.parametrize("options", [("--mode", "static"), ("--mode", "dynamic"), ("--grad",)])
def test_what_tune_writes_can_be_used(tmp_path, options):
    path, grad = tmp_path / "tuning.json", [option for option in options if option == "--grad"]
    done = command("tune", MODEL, *CALL, *options, "--budget", 0.2, "-o", path)
    assert "default: 1 team of 1 thread" in done.stderr
    assert [program["steps"] for program in json.loads(path.read_text())["programs"]] == [40] * (1 + len(grad))
    command("bench", MODEL, *CALL, *grad, "--tuning", path, "--repeats", 1)


def test_an_output_that_cannot_be_written_is_refused_before_the_work(tmp_path):
    for option in ("-o", "--trace"):
        done = command("tune", MODEL, "--budget", 1000, option, tmp_path / "no/a.json", status=1)
        assert "cannot write" in done.stderr


def test_a_terminal_gets_a_progress_bar():
    screen, terminal = pty.openpty()
    words = [RNNC, "tune", MODEL, "--mode", "static", "--budget", "0"]
    done = subprocess.run(words, stdout=subprocess.PIPE, stderr=terminal, check=True)
    assert re.match(rb"\rtuning \[#{40}\]", os.read(screen, 4096))
    assert json.loads(done.stdout)["programs"][0]["placement"] is None
    os.close(screen)
    os.close(terminal)


def test_placements_are_compared_for_more_workers_than_there_are():
    text = command("tune", MODEL, "--steps", 24, "--batch", 4, "--threads", 16, "--compare").stdout
    assert text.startswith("16 teams")
    assert [float(time) > 0 for time in re.findall(r": (\S+) ms", text)] == [True] * 4


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"Pair"', '"Other"', "was tuned for another model ('Other', 'H' = 8, in 'f32', without gradients)"),
        ('"H":8', '"H":9', "was tuned for another model"),
        ('"f32"', '"bf16"', "was tuned for another model"),
        ('"high.h"', '"top.h"', "was tuned for other jobs"),
        ('"version": 1', '"version": 3', "it has version 3, and this rnnc reads 1 to 2"),
        ("rnnc-tuning", "other", "'rnnc tune' did not write it"),
        ("]\n}", "", "it is not valid JSON"),
        ('"teams":2', '"teams":3', '"teams" must be an integer from 1 to 2'),
        ('"members":1', '"members":2', '"teams" must be an integer from 1 to 1'),
        ('"tiles":2', '"tiles":4', '"tiles" must be an integer from 1 to 3'),
        ('"chunk":10', '"chunk":0', '"chunk" must be an integer from 1'),
        ('"depth":2', '"depth":1000000', '"depth" must be an integer from 1 to 32'),
        ('"homes":[0', '"homes":[2', '"homes" must be an integer from 0 to 1'),
        ('"homes":[0,', '"homes":[', '"homes" has 7 teams'),
    ],
)
def test_a_wrong_tuning_is_refused(tmp_path, old, new, message):
    path = tmp_path / "tuning.json"
    path.write_text(STORED.read_text().replace(old, new))
    error = command("explain", MODEL, "--tuning", path, status=1).stderr
    assert message in error and str(path) in error


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("tune", "--device", "cuda"), "tune is for the CPU"),
        (("tune", "--batch", 0), "nothing to tune"),
        (("tune", "--tuning", STORED), "--tuning does not apply"),
        (("tune", "--compare", "--grad"), "--compare only prints"),
        (("explain", "--device", "cuda", "--tuning", STORED), "a tuning is for the CPU"),
    ],
)
def test_misuse_is_refused(words, message):
    assert message in command(words[0], MODEL, *words[1:], status=2).stderr
