"""Trains battery.py's forecaster through Spark's TorchDistributor, and then forecasts every battery as a Spark job."""

import operator
import os
import re
import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any

import torch
from pyspark import RDD, cloudpickle
from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession
from torch import Tensor, distributed

from battery import FURTHEST, Forecaster, Reading, curve_of, draw, in_order, load, readings_in, report, train
from harness import Options, positive, progress
from processes import host_store, join_process_group
from reading import decode
from spark_cluster import distribute, start_spark

# The batteries of one call of the cell, whose output grows with this times the longest life.
BATTERIES_A_CALL = 32

Weights = dict[str, Tensor]


def train_on_worker(parts: dict[str, list[Tensor]], epochs: int, seed: int) -> tuple[Weights, dict[int, float]]:
    rank = int(os.environ["RANK"])
    # The group shares a store that its first process already has at that port.
    _store = None if rank else host_store(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
    join_process_group("gloo")
    print(f"process {rank + 1} of {distributed.get_world_size()} has joined", flush=True)
    torch.manual_seed(seed)
    model = Forecaster()
    errors = train(model, parts, epochs, lambda line: None if rank else print(line, flush=True))
    distributed.destroy_process_group()
    return model.state_dict(), errors


def map_or_exit(pairs: RDD, function: Callable[[Any, Any], Any]) -> RDD:
    """Maps the pairs now. If `function` exits on a worker, the driver exits with its message."""

    def attempt(pair: tuple[Any, Any]) -> tuple[Any, str]:
        try:
            return function(*pair), ""
        except SystemExit as refusal:
            return None, str(refusal)

    results = pairs.map(attempt).cache()
    if refusal := results.values().fold("", max):
        sys.exit(refusal)
    return results.keys()


def read_batteries(spark: SparkSession, pattern: str) -> RDD:
    """Each battery's name and its readings in order, from any number of files."""
    # Spark's CSV reader would take the columns of every file from the header of one.
    files = spark.read.format("binaryFile").load(pattern).select("path", "content").rdd
    tables = map_or_exit(files, lambda name, content: readings_in(name, decode(name, bytes(content))))
    batteries = tables.flatMap(dict.items).reduceByKey(operator.add, spark.sparkContext.defaultParallelism)
    if batteries.isEmpty():
        sys.exit(f"{pattern} has no readings")
    return map_or_exit(batteries, lambda cell, readings: (cell, in_order(cell, readings)))


def forecast_on_worker(
    weights: Weights, batteries: Iterator[tuple[str, list[Reading]]]
) -> Iterator[tuple[str, int, float]]:
    model = Forecaster().requires_grad_(False)
    model.load_state_dict(weights)
    while batch := list(islice(batteries, BATTERIES_A_CALL)):
        forecasts = model([curve_of(readings, "cpu") for _, readings in batch])
        for index, (cell, readings) in enumerate(batch):
            last_cycle, _ = readings[-1]
            for ahead, capacity in enumerate(forecasts[len(readings) - 1, index].tolist(), 1):
                yield cell, last_cycle + ahead, capacity / 1000


def main() -> None:
    options = Options(__doc__, ("capacity.csv", "cells.csv"), plot="battery.png", epochs=100)
    options.add_argument("--workers", type=positive, default=2, help="processes that train, each in a Spark task")
    options.add_argument("--readings", help="the CSV files to forecast from, if not the data's capacity.csv")
    options.add_argument("--forecasts", default="forecasts", help="a new folder for the forecasts, as Spark names it")
    args = options.apply()
    if args.device != "cpu":
        options.error("on Spark this example runs on CPUs")
    parts = load(args.data, "cpu")
    # To Spark every path is a pattern.
    pattern = args.readings or re.sub(r"[][{}*?\\]", r"\\\g<0>", str((args.data / "capacity.csv").resolve()))

    # What the workers call by name then travels to them, so they need no copy of the example. Were they to say
    # `battery.train`, the whole module would travel, and they would need its imports.
    for module in ("battery", "processes", "reading", "spark_cluster"):
        cloudpickle.register_pickle_by_value(sys.modules[module])
    with start_spark("rnnc battery") as spark:
        batteries = read_batteries(spark, pattern)
        weights, errors = distribute(args.workers, train_on_worker, parts, args.epochs, args.seed)
        model = Forecaster()
        model.load_state_dict(weights)
        report(model, parts)
        if args.plot:
            draw(args.plot, model, parts, errors)
        forecasts = batteries.mapPartitions(partial(forecast_on_worker, weights))
        forecasts.toDF("cell string, cycle long, capacity_ah double").write.csv(args.forecasts, header=True)
        progress(f"The forecasts of the next {FURTHEST} cycles are in {args.forecasts}")


if __name__ == "__main__":
    try:
        main()
    except AnalysisException as error:
        sys.exit(error.getMessage())
