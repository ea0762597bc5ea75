"""The battery example on a local Spark with two workers. `tools/dev test --only spark` runs this."""

import csv
import json
import math
import os
import random
import re
import sys
from pathlib import Path

import pyspark
import pytest
import torch

import battery
import battery_spark
from listeners import run_on_loopback

EPOCHS = 10
# The cluster gets a network of its own, so that nobody can reach it even if it listens beyond loopback; and its own
# process numbers, so that none of it outlives the test.
ISOLATED = "unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"
# Left to itself, Spark would choose the second address.
NETWORK_UP = (
    "sh",
    "-c",
    'PATH=$PATH:/usr/sbin:/sbin; ip link set lo up && ip addr add 192.0.2.9 dev lo && exec "$@"',
    "sh",
)


def write_batteries(folder):
    """Five train, so an epoch's second batch leaves a process with none. The rest fill more than one call."""
    splits = ["train"] * 6 + ["test1", "test2"]
    rng, curves = random.Random(0), {}
    for n in range(80):
        slope, bend = rng.uniform(1e-4, 4e-4), rng.uniform(0, 2e-6)
        curves[f"b{n}"] = [1.1 - slope * t - bend * t * t + rng.gauss(0, 2e-4) for t in range(rng.randrange(155, 220))]
    (folder / "cells.csv").write_text("cell,split\n" + "".join(f"b{n},{split}\n" for n, split in enumerate(splits)))
    rows = [f"{cell},{t + 2},{value}\n" for cell, curve in curves.items() for t, value in enumerate(curve)]
    (folder / "capacity.csv").write_text("".join(["cell,cycle,capacity_ah\n", *rows]))
    rng.shuffle(rows)
    # Each file has its own order of columns.
    (folder / "readings").mkdir()
    (folder / "readings/plain.csv").write_text("".join(["cell,cycle,capacity_ah\n", *rows[::2]]))
    excel = ["Capacity_Ah;Cell;Cycle", *("{2};{0};{1}".format(*row.strip().split(",")) for row in rows[1::2])]
    (folder / "readings/excel.csv").write_text("\r\n".join(excel), "utf-8-sig")
    return curves


def submit(folder, master, *arguments, **variables):
    home = Path(pyspark.__file__).parent
    settings = {
        "spark.executor.memory": "512m",
        "spark.eventLog.enabled": "true",
        "spark.eventLog.compress": "false",
        "spark.eventLog.rolling.enabled": "false",
        "spark.eventLog.dir": folder / "events",
        "spark.scheduler.minRegisteredResourcesRatio": "1",
        "spark.scheduler.maxRegisteredResourcesWaitingTime": "600s",
        "spark.cores.max": "2",
    }
    (folder / "events").mkdir()
    # A worker keeps its files under SPARK_HOME.
    (folder / "spark").mkdir()
    for part in ("bin", "jars", "python"):
        (folder / "spark" / part).symlink_to(home / part)
    environment = os.environ | {
        "SPARK_HOME": str(folder / "spark"),
        "SPARK_SCALA_VERSION": "2.13",
        "PYSPARK_PYTHON": sys.executable,
        # These JVMs end before their optimising compiler would pay.
        "JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1",
        **variables,
    }
    options = [word for name, value in settings.items() for word in ("--conf", f"{name}={value}")]
    example = battery_spark.__file__
    command = home / "bin/spark-submit", "--master", master, *options, example, *arguments
    return run_on_loopback([*ISOLATED, *NETWORK_UP, *map(str, command)], 1800, cwd=folder, env=environment)


def executors_of_each_stage(folder):
    (log,) = (path for path in (folder / "events").iterdir() if not path.name.startswith("."))
    stages = {}
    for event in map(json.loads, log.read_text().splitlines()):
        if event["Event"] == "SparkListenerTaskEnd":
            stages.setdefault(event["Stage ID"], set()).add(event["Task Info"]["Executor ID"])
    return [stages[stage] for stage in sorted(stages)]


def test_two_workers_train_and_forecast_as_one_process_does(tmp_path):
    curves = write_batteries(tmp_path)
    arguments = tmp_path, "--epochs", EPOCHS, "--readings", tmp_path / "readings"
    # This kind of Spark starts a master and workers, which take their address from the environment alone.
    status, printed = submit(tmp_path, "local-cluster[2,1,1024]", *arguments, SPARK_LOCAL_IP="127.0.0.1")
    assert status == 0, printed
    assert sorted(re.findall(r"process (\d) of 2 has joined", printed)) == ["1", "2"]
    assert len(executors_of_each_stage(tmp_path)[-1]) == 2

    torch.manual_seed(0)
    model = battery.Forecaster()
    errors = battery.train(model, battery.load(tmp_path, "cpu"), EPOCHS, print)
    logged = {int(epoch): float(error) for epoch, error in re.findall(r"epoch (\d+): validation error (\S+)", printed)}
    assert logged == pytest.approx(errors, abs=0.011)
    assert errors[EPOCHS] < errors[1] / 2

    files = [path.read_text().splitlines() for path in (tmp_path / "forecasts").glob("*.csv")]
    rows = [row for lines in files for row in csv.DictReader(lines)]
    got = {(row["cell"], int(row["cycle"])): 1000 * float(row["capacity_ah"]) for row in rows}
    expected = {
        (cell, len(curve) + 2 + ahead): value
        for cell, curve in curves.items()
        for ahead, value in enumerate(model.method(torch.tensor([1000 * value for value in curve]))[-1].tolist())
    }
    assert len(rows) == len(expected) and all(map(math.isfinite, got.values()))
    assert got == pytest.approx(expected, abs=0.01)


def test_a_local_spark_listens_on_loopback_with_no_setting(tmp_path):
    (data := tmp_path / "data [2] é").mkdir()
    write_batteries(data)
    status, printed = submit(tmp_path, "local[2]", data, "--epochs", 1)
    assert status == 0, printed
    assert sum(len(path.read_text().splitlines()) - 1 for path in (tmp_path / "forecasts").glob("*.csv")) == 8000


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("b7,1,1.1\nb7,2,Infinity\n", "more.csv, line 3: capacity_ah is 'Infinity', which is not a number"),
        ("b7,2,1.1\n", "'b7' has two readings of cycle 2"),
        (None, "Path does not exist"),
    ],
)
def test_bad_readings_are_named_before_the_training(rows, message, tmp_path):
    write_batteries(tmp_path)
    if rows:
        (tmp_path / "readings/more.csv").write_text("cell,cycle,capacity_ah\n" + rows)
    status, printed = submit(tmp_path, "local[2]", tmp_path, "--readings", "readings" if rows else "absent")
    assert status == 1 and message in printed, printed
    assert "Traceback" not in printed and "has joined" not in printed
