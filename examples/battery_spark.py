"""Trains battery.py's forecaster through Spark's TorchDistributor, and then forecasts every battery as a Spark job."""

from collections.abc import Iterator
from functools import partial

import pandas as pd
import torch
from pyspark import cloudpickle
from pyspark.ml.torch.distributor import TorchDistributor
from pyspark.sql import DataFrame, SparkSession, functions
from torch import Tensor, distributed

import battery
import harness
from battery import FURTHEST, Forecaster, draw, load, report, train
from harness import Options, join_process_group, positive, progress

# The batteries of one call of the cell, whose output grows with this times the longest life.
BATTERIES_A_CALL = 32

Weights = dict[str, Tensor]


def train_on_worker(parts: dict[str, list[Tensor]], epochs: int, seed: int) -> tuple[Weights, dict[int, float]]:
    join_process_group("gloo")
    rank = distributed.get_rank()
    print(f"process {rank + 1} of {distributed.get_world_size()} has joined", flush=True)
    torch.manual_seed(seed)
    model = Forecaster()
    errors = train(model, parts, epochs, lambda line: None if rank else print(line, flush=True))
    distributed.destroy_process_group()
    return model.state_dict(), errors


def forecast_on_worker(weights: Weights, frames: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    model = Forecaster().requires_grad_(False)
    model.load_state_dict(weights)
    for frame in frames:
        for first in range(0, len(frame), BATTERIES_A_CALL):
            rows = frame.iloc[first : first + BATTERIES_A_CALL]
            for row in rows.itertuples():
                if list(row.cycles) != list(range(row.cycles[0], row.cycles[0] + len(row.cycles))):
                    raise ValueError(f"the cycles of {row.cell} have a gap or a repeat")
                if pd.isna(row.capacities).any():
                    raise ValueError(f"a reading of {row.cell} has no capacity")
            curves = [torch.tensor(1000 * capacities, dtype=torch.float32) for capacities in rows.capacities]
            forecasts = model(curves)
            for index, row in enumerate(rows.itertuples()):
                cycles = range(row.cycles[-1] + 1, row.cycles[-1] + 1 + FURTHEST)
                capacities = forecasts[len(row.capacities) - 1, index].double().numpy() / 1000
                yield pd.DataFrame({"cell": row.cell, "cycle": cycles, "capacity_ah": capacities})


def forecast(readings: DataFrame, weights: Weights, partitions: int) -> DataFrame:
    """The next cycles of each battery. Both tables have the columns cell, cycle and capacity_ah, in any row order."""
    cycle = functions.col("cycle").cast("long").alias("cycle")
    capacity = functions.col("capacity_ah").cast("double").alias("capacity")
    in_order = functions.sort_array(functions.collect_list(functions.struct(cycle, capacity)))
    batteries = readings.repartition(partitions, "cell").groupBy("cell")
    curves = batteries.agg(in_order["capacity"].alias("capacities"), in_order["cycle"].alias("cycles"))
    return curves.mapInPandas(partial(forecast_on_worker, weights), "cell string, cycle long, capacity_ah double")


def main() -> None:
    options = Options(__doc__, ("capacity.csv", "cells.csv"), plot="battery.png", epochs=100)
    options.add_argument("--workers", type=positive, default=2, help="processes that train, each in a Spark task")
    options.add_argument("--readings", help="the CSV files to forecast from, if not the data's capacity.csv")
    options.add_argument("--forecasts", default="forecasts", help="a new folder for the forecasts, as Spark names it")
    args = options.apply()
    if args.device != "cpu":
        options.error("on Spark this example runs on CPUs")
    parts = load(args.data, "cpu")

    # What the workers call by name then travels to them, so they need no copy of the example. Were they to say
    # `battery.train`, the whole module would travel, and they would need its imports.
    cloudpickle.register_pickle_by_value(battery)
    cloudpickle.register_pickle_by_value(harness)
    with SparkSession.builder.appName("rnnc battery").getOrCreate() as spark:
        readings = spark.read.csv(args.readings or str((args.data / "capacity.csv").resolve()), header=True)
        distributor = TorchDistributor(num_processes=args.workers, local_mode=False, use_gpu=False)
        weights, errors = distributor.run(train_on_worker, parts, args.epochs, args.seed)
        model = Forecaster()
        model.load_state_dict(weights)
        report(model, parts)
        draw(args.plot, model, parts, errors)
        forecast(readings, weights, spark.sparkContext.defaultParallelism).write.csv(args.forecasts, header=True)
        progress(f"The forecasts are in {args.forecasts}")


if __name__ == "__main__":
    main()
