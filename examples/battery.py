"""Forecasts a battery's capacity over its next cycles from those so far, beside two baselines."""

import copy
import math
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path

import torch
from torch import Tensor, distributed, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

import rnnc.torch
from harness import Options, plot, progress
from reading import read_text, rows

SPLITS = "train", "test1", "test2"
HORIZONS = 10, 50, 100
FURTHEST = max(HORIZONS)
# A forecast counts once this many cycles have been seen.
HISTORY = 50
LINE_WINDOWS = 5, 10, 20, 30, 50, 100
LAGS = 1, 5, 20, 50
HIDDEN, BATCH, LEARNING_RATE = 32, 4, 5e-3
# As text, it travels to a cluster's workers with the code.
CELL = Path(__file__).with_suffix(".rnn").read_text("utf-8-sig")

# A curve is one battery's capacity in mAh at each cycle, [T]. A method gives the forecast of the next FURTHEST cycles
# that it makes after each cycle, [T, FURTHEST].
Method = Callable[[Tensor], Tensor]
# A cycle, and the capacity at it in Ah.
Reading = tuple[int, float]


def readings_in(name: str, text: str) -> dict[str, list[Reading]]:
    """Each battery's readings, in the order of the file."""
    batteries: dict[str, list[Reading]] = defaultdict(list)
    for row in rows(name, text, "cell", "capacity_ah"):
        readings, capacity = batteries[row.text("cell")], row.number("capacity_ah")
        # A table of just those two columns lists the cycles in order.
        cycle = float(len(readings) + 1) if len(row.fields) == 2 else row.number("cycle")
        if not cycle.is_integer():
            sys.exit(f"{row.place}: the cycle {cycle} is not a whole number")
        if capacity < 0:
            sys.exit(f"{row.place}: the capacity {capacity} is negative")
        readings.append((int(cycle), capacity))
    return dict(batteries)


def in_order(cell: str, readings: list[Reading]) -> list[Reading]:
    readings = sorted(readings)
    for (cycle, _), (following, _) in pairwise(readings):
        if following == cycle:
            sys.exit(f"{cell!r} has two readings of cycle {cycle}")
        if following != cycle + 1:
            sys.exit(f"{cell!r} has no reading of cycle {cycle + 1}")
    return readings


def curve_of(readings: list[Reading], device: str) -> Tensor:
    return torch.tensor([1000 * capacity for _, capacity in readings], device=device)


def splits_in(path: Path) -> dict[str, str]:
    splits = {}
    for row in rows(str(path), read_text(path), "cell", "split"):
        cell, split = row.text("cell"), row.text("split")
        if split.lower() not in SPLITS:
            sys.exit(f"{row.place}: the split is {split!r}, and must be one of {', '.join(SPLITS)}")
        if cell in splits:
            sys.exit(f"{row.place}: {cell!r} is listed twice")
        splits[cell] = split.lower()
    return splits


def load(folder: Path, device: str) -> dict[str, list[Tensor]]:
    """The curves of each part, by the batteries' names. Every fifth of `train` is set aside for validation."""
    path = folder / "capacity.csv"
    batteries = readings_in(str(path), read_text(path))
    parts = defaultdict(list)
    for cell, split in sorted(splits_in(folder / "cells.csv").items()):
        readings = in_order(cell, batteries.pop(cell, []))
        if len(readings) < HISTORY + FURTHEST:
            sys.exit(f"{path} has {len(readings)} cycles of {cell!r}, and at least {HISTORY + FURTHEST} are needed")
        parts[split].append(curve_of(readings, device))
    if batteries:
        progress(f"cells.csv gives no split to {len(batteries)} of the batteries, such as {min(batteries)!r}")
    parts["validation"] = parts["train"][2::5]
    del parts["train"][2::5]
    if empty := [name for name in ("train", "validation", "test1", "test2") if not parts[name]]:
        sys.exit(f"{folder} has too few batteries for the {empty[0]} part")
    return parts


def recent(curve: Tensor, window: int) -> Tensor:
    """Each cycle's last `window` readings, its own included. The first reading stands in for those before it."""
    return torch.cat([curve[:1].expand(window - 1), curve]).unfold(0, window, 1)


def future(curve: Tensor) -> Tensor:
    """What a perfect method would give, with NaN past the end of the curve."""
    return functional.pad(curve[1:], (0, FURTHEST), value=math.nan).unfold(0, FURTHEST, 1)


def last_value(curve: Tensor) -> Tensor:
    return curve[:, None].expand(-1, FURTHEST)


def straight_line(curve: Tensor, window: int) -> Tensor:
    """The least-squares line through the last `window` readings."""
    cycles = torch.arange(window + FURTHEST, device=curve.device) - (window - 1) / 2
    past, ahead, readings = cycles[:window], cycles[window:], recent(curve, window)
    level = readings.mean(1, keepdim=True)
    return level + ((readings - level) @ past / past.dot(past))[:, None] * ahead


class Forecaster(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.cell = rnnc.torch.Module(CELL, I=len(LAGS) + 2, H=HIDDEN, N=FURTHEST)

    def forward(self, curves: Sequence[Tensor]) -> Tensor:
        """[T, B, FURTHEST], for curves of any lengths."""
        # A lone low reading is a glitch, and the median of three passes over it.
        levels = [recent(curve, 3).median(1).values for curve in curves]
        features = pad_sequence([self.features(level) for level in levels])
        change, _ = self.cell(features, lengths=torch.tensor([len(curve) for curve in curves]))
        # The cell's unit is mAh a cycle, so that its outputs are alike in size at every distance.
        distance = torch.arange(1, FURTHEST + 1, device=features.device)
        forecast: Tensor = pad_sequence(levels)[..., None] + change * distance
        return forecast

    @staticmethod
    def features(level: Tensor) -> Tensor:
        # Slopes span three orders of magnitude in a battery's life.
        slopes = [torch.asinh(10 * (level - recent(level, lag + 1)[:, 0]) / lag) / 2 for lag in LAGS]
        return torch.stack([(level - 1000) / 50, (level - level.cummax(0).values) / 50, *slopes], dim=1)

    @torch.no_grad()
    def method(self, curve: Tensor) -> Tensor:
        return self.forward([curve])[:, 0]


def error(method: Method, curves: Sequence[Tensor], horizon: int) -> float:
    """The root mean square error over the next `horizon` cycles, from every cycle that has so many left."""
    misses = [(method(curve) - future(curve))[HISTORY - 1 : -horizon, :horizon] for curve in curves]
    return math.sqrt(torch.cat(misses).square().mean().item())


def share_of_loss(model: nn.Module, batch: Sequence[Tensor]) -> Tensor:
    """The loss of this process's batteries, scaled so that the mean over the processes is the whole batch's."""
    rank, processes = (distributed.get_rank(), distributed.get_world_size()) if distributed.is_initialized() else (0, 1)
    share = batch[rank::processes]
    # A process without a battery must still join the exchange of gradients.
    curves = share or batch[:1]
    forecast = model(curves)
    truth = pad_sequence([future(curve) for curve in curves], padding_value=math.nan)
    # Where there is no truth the forecast stands in for it, and adds no loss.
    loss = functional.smooth_l1_loss(forecast, torch.where(truth.isnan(), forecast.detach(), truth))
    return loss * (processes * len(share) * len(truth) / (len(batch) * max(map(len, batch))))


def train(
    model: Forecaster, parts: dict[str, list[Tensor]], epochs: int, log: Callable[[str], None]
) -> dict[int, float]:
    """Returns the validation error at the epochs where it was taken, and leaves the model at the best of them.

    In a process group, each process must have the same seed, so that all draw the same batches.
    """
    curves = parts["train"]
    trained = nn.parallel.DistributedDataParallel(model) if distributed.is_initialized() else model
    optimizer = torch.optim.Adam(model.parameters(), LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
    errors: dict[int, float] = {}
    for epoch in range(1, epochs + 1):
        for indices in torch.randperm(len(curves)).split(BATCH):
            optimizer.zero_grad()
            share_of_loss(trained, [curves[index] for index in indices]).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
        schedule.step()
        if epoch % 10 == 0 or epoch in (1, epochs):
            latest = error(model.method, parts["validation"], FURTHEST)
            log(f"epoch {epoch}: validation error {latest:.2f} mAh at N = {FURTHEST}")
            if not errors or latest < min(errors.values()):
                best = copy.deepcopy(model.state_dict())
            errors[epoch] = latest
    model.load_state_dict(best)
    return errors


def best_line(validation: Sequence[Tensor], horizon: int) -> tuple[Method, int]:
    """The baseline is tuned on the same batteries as the model."""
    window = min(LINE_WINDOWS, key=lambda window: error(partial(straight_line, window=window), validation, horizon))
    return partial(straight_line, window=window), window


def report(model: Forecaster, parts: dict[str, list[Tensor]]) -> None:
    print("Root mean square error over the next N cycles, in mAh:")
    print(f"{'part':<6}{'N':>4}{'model':>9}{'last value':>12}{'straight line':>15}  (its window)")
    lines = {horizon: best_line(parts["validation"], horizon) for horizon in HORIZONS}
    for name in ("test1", "test2"):
        for horizon, (line, window) in lines.items():
            ours, last, straight = (error(method, parts[name], horizon) for method in (model.method, last_value, line))
            print(f"{name:<6}{horizon:>4}{ours:>9.2f}{last:>12.2f}{straight:>15.2f}  ({window})")


def draw(path: Path, model: Forecaster, parts: dict[str, list[Tensor]], errors: dict[int, float]) -> None:
    line, _ = best_line(parts["validation"], FURTHEST)
    with plot(path, 2) as (left, right):
        left.semilogy(list(errors), list(errors.values()), label=f"validation, N = {FURTHEST}")
        left.set(xlabel="epoch", ylabel="error, mAh")
        curve = parts["test2"][0]
        right.plot(curve.tolist(), color="0.7", label="measured")
        for name, method, colour in (("straight line", line, "C1"), ("model", model.method, "C0")):
            forecasts = method(curve)
            for cycle in range(len(curve) - FURTHEST - 1, HISTORY - 2, -FURTHEST):
                (drawn,) = right.plot(range(cycle + 1, cycle + 1 + FURTHEST), forecasts[cycle].tolist(), colour)
            drawn.set_label(name)
        right.set(xlabel="cycle of the first battery in test2", ylabel="capacity, mAh")


def main() -> None:
    args = Options(__doc__, ("capacity.csv", "cells.csv"), plot="battery.png", epochs=100).apply()
    parts = load(args.data, args.device)
    progress(", ".join(f"{name}: {len(curves)} batteries" for name, curves in parts.items()))
    model = Forecaster().to(args.device)
    errors = train(model, parts, args.epochs, progress)
    report(model, parts)
    if args.plot:
        draw(args.plot, model, parts, errors)


if __name__ == "__main__":
    main()
