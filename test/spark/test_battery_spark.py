"""The battery example on a local Spark with two workers. `tools/dev test --only spark` runs this."""

import csv
import json
import math
import os
import random
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyspark
import pytest
import torch

import battery
import battery_spark

EPOCHS = 10
# TorchDistributor and torchrun listen on every interface, whatever they are told. So the cluster gets a network of its
# own, which has only loopback; and its own process numbers, so that none of it outlives the test.
ISOLATED = "unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"
LOOPBACK_UP = "sh", "-c", 'PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@"', "sh"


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
    (folder / "shuffled.csv").write_text("".join(["cell,cycle,capacity_ah\n", *rows]))
    return curves


def submit(folder, *arguments):
    home = Path(pyspark.__file__).parent
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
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
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_SCALA_VERSION": "2.13",
        "PYSPARK_PYTHON": sys.executable,
        "GLOO_SOCKET_IFNAME": "lo",
        # These JVMs end before their optimising compiler would pay.
        "JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1",
    }
    options = [word for name, value in settings.items() for word in ("--conf", f"{name}={value}")]
    example = battery_spark.__file__
    command = home / "bin/spark-submit", "--master", "local-cluster[2,1,1024]", *options, example, *arguments
    done = subprocess.run(
        [*ISOLATED, *LOOPBACK_UP, *map(str, command)],
        cwd=folder,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=1800,
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


def executors_of_each_stage(folder):
    (log,) = (path for path in (folder / "events").iterdir() if not path.name.startswith("."))
    stages = {}
    for event in map(json.loads, log.read_text().splitlines()):
        if event["Event"] == "SparkListenerTaskEnd":
            stages.setdefault(event["Stage ID"], set()).add(event["Task Info"]["Executor ID"])
    return [stages[stage] for stage in sorted(stages)]


def test_two_workers_train_and_forecast_as_one_process_does(tmp_path):
    curves = write_batteries(tmp_path)
    printed = submit(tmp_path, tmp_path, "--epochs", EPOCHS, "--readings", tmp_path / "shuffled.csv")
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


@pytest.mark.parametrize(
    ("cycles", "capacities", "message"),
    [
        ([1, 2, 4], [1.1, 1.1, 1.1], "cycles of b7 have a gap or a repeat"),
        ([1, 1, 3], [1.1, 1.1, 1.1], "cycles of b7 have a gap or a repeat"),
        ([1, 2, 3], [1.1, math.nan, 1.1], "reading of b7 has no capacity"),
    ],
)
def test_bad_readings_are_named(cycles, capacities, message):
    frame = pd.DataFrame({"cell": ["b7"], "cycles": [np.array(cycles)], "capacities": [np.array(capacities)]})
    with pytest.raises(ValueError, match=message):
        list(battery_spark.forecast_on_worker(battery.Forecaster().state_dict(), [frame]))
