"""Fits the cost model's constants to the GPU kit's results, and says where the model chose a slower schedule."""

import argparse
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from bench import command, report
from bench.contest import SideFailed
from gpukit import results, schedules
from gpukit.jobs import Record

COST = re.compile(r'(RNNC_COST\(\w+, "(\w+)", )([\d.e+]+)\)')
# Errors are logarithms of ratios. One beyond this counts only linearly, so that a disturbed timing decides nothing.
LARGE_ERROR = 0.1
# Holds a constant in place if no measurement bears on it.
PRIOR_WEIGHT = 0.01
CLEAR_LOSS = 1.1

Constants = Mapping[str, float]


def microseconds(measurement: Record, constants: Constants) -> float:
    return float(sum(count * constants[name] for name, count in measurement["terms"].items())) / 1000


def fit(measurements: Sequence[Record], start: Constants) -> dict[str, float]:
    """Gauss-Newton on the constants' logarithms, which keeps them positive."""
    counts = np.array([[one["terms"].get(name, 0) for name in start] for one in measurements], float)
    measured = np.log([1000 * one["microseconds"] for one in measurements])
    prior = np.log(list(start.values()))
    logs = prior.copy()
    for _ in range(200):
        parts = counts * np.exp(logs)
        totals = parts.sum(axis=1)
        errors = measured - np.log(totals)
        weights = np.sqrt(LARGE_ERROR / np.maximum(np.abs(errors), LARGE_ERROR))
        slopes = np.vstack([parts * (weights / totals)[:, None], PRIOR_WEIGHT * np.eye(len(start))])
        step = np.linalg.lstsq(slopes, np.concatenate([errors * weights, PRIOR_WEIGHT * (prior - logs)]), rcond=None)[0]
        logs += step / max(2, 2 * np.abs(step).max())
    return dict(zip(start, np.exp(logs).tolist(), strict=True))


def spread(measurements: Sequence[Record], constants: Constants) -> str:
    ratios = np.array([microseconds(one, constants) / one["microseconds"] for one in measurements])
    factors = np.maximum(ratios, 1 / ratios)
    return f"{np.median(factors):.2f}x in the median and {factors.max():.2f}x at worst"


def wrong_choices(records: Sequence[Record], fitted: Constants) -> str:
    lines, judged = [], 0
    for key, found in schedules.by_scan(records).items():
        if "default" not in found or len(found) < 2:
            continue
        judged += 1
        chosen, fastest = found["default"], min(found.values(), key=lambda one: one["microseconds"])
        refitted = min(found.values(), key=lambda one: microseconds(one, fitted))
        if max(chosen["microseconds"], refitted["microseconds"]) > CLEAR_LOSS * fastest["microseconds"]:
            picks = chosen, fastest, refitted
            lines.append([*key, *(f"{schedules.schedules_in(one)}, {one['microseconds']:.2f} µs" for one in picks)])
    summary = f"A choice loses over {CLEAR_LOSS - 1:.0%}, before or after the fit, in {len(lines)} of {judged} scans."
    table = report.table(("Shape", "Scan", "Chosen", "Fastest", "Chosen after the fit"), lines)
    return f"{summary}\n\n{table}" if lines else summary


def timed_on_one_gpu(path: Path) -> list[Record]:
    setting, records = results.read(path)
    timed = [record for record in records if "measurements" in record]
    if not timed:
        raise SideFailed(f"{path} has no timing from the parts 'micro' and 'schedules'")
    [(gpu, count)] = Counter(record["gpu"] for record in timed).most_common(1)
    print(f"Fitting {count} of {len(timed)} timings, those from {gpu}.")
    if "rehearsal" in setting:
        print("They come from a rehearsal, and mean nothing.")
    return [record for record in timed if record["gpu"] == gpu]


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/dev gpu-fit", description=__doc__)
    parser.add_argument("results", type=Path, help="the kit's results.json")
    parser.add_argument("--write", action="store_true", help="put the fitted constants into the compiler's source")
    parser.add_argument("--costs", type=Path, required=True, help=argparse.SUPPRESS)
    args = parser.parse_args()
    source = args.costs.read_text("utf-8")
    current = {name: float(value) for _, name, value in COST.findall(source)}
    records = timed_on_one_gpu(args.results)
    measurements = [one for record in records for one in record["measurements"] if one["microseconds"] > 0]
    if unknown := {name for one in measurements for name in one["terms"]} - current.keys():
        raise SideFailed(f"the results count constants that the cost model lacks: {', '.join(sorted(unknown))}")

    fitted = fit(measurements, current)
    uses = Counter(name for one in measurements for name, count in one["terms"].items() if count)
    lines = [[name, f"{current[name]:.4g}", f"{fitted[name]:.4g}", str(uses[name])] for name in current]
    print(f"\n{report.table(('Constant', 'Now, ns', 'Fitted, ns', 'Timings'), lines)}\n")
    print(f"Estimates are off by {spread(measurements, current)}; after the fit, by {spread(measurements, fitted)}.")
    print(wrong_choices([record for record in records if record["part"] == "schedules"], fitted))
    if not args.write:
        return
    if "rehearsal" in results.read(args.results)[0]:
        raise SideFailed("the constants of a rehearsal are not written")
    args.costs.write_text(COST.sub(lambda cost: f"{cost[1]}{fitted[cost[2]]:.4g})", source), "utf-8")
    print(f"\nWrote {args.costs}.")


if __name__ == "__main__":
    command.run("tools/dev gpu-fit", main)
