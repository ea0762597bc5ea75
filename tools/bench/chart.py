"""Draws the table's ratios against their targets, from the JSON of a run."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from bench.contest import SideFailed

ON_TARGET, SHORT = "#2b7bba", "#e08a2e"
MOST_IN_A_COLUMN = 30


class BadResults(SideFailed):
    """A file does not hold the results of a table."""


@dataclass(frozen=True)
class Bar:
    name: str
    ratio: float
    target: float
    on_target: bool
    label: str


def read_bars(path: Path) -> tuple[str, list[Bar]]:
    """The processor, and the rows that were timed."""
    try:
        results, bars = json.loads(path.read_text()), []
        below_f32 = [each for row in results["rows"] for each in row.get("precisions", [])]
        for row in (*results["rows"], *below_f32):
            if "ratio" in row:
                ratio, target = float(row["ratio"]), float(row["target"])
                by_limit = row["on_target"] and ratio < target and "share_of_limit" in row
                label = f"{ratio:.2f}" + (f", {row['share_of_limit']:.0%} of {row['limit']}" if by_limit else "")
                bars.append(
                    Bar(
                        row["name"] + " (peer in f32)" * row.get("stand_in", False),
                        ratio,
                        target,
                        row["on_target"],
                        label,
                    )
                )
        processor = str(results["cpu"])
    except OSError as error:
        raise BadResults(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError):
        raise BadResults(f"{path} is not the JSON of a benchmark's table") from None
    if not bars:
        raise BadResults(f"{path} has no row that was timed beside its peers")
    return processor, bars


def draw_bars(axes: Axes, bars: Sequence[Bar], places: int) -> None:
    colours = [ON_TARGET if bar.on_target else SHORT for bar in bars]
    axes.barh(range(len(bars)), [bar.ratio - 1 for bar in bars], height=0.6, left=1, color=colours)
    axes.plot([bar.target for bar in bars], range(len(bars)), "k|", markersize=12, mew=1.5)
    for place, bar in enumerate(bars):
        end = max(bar.ratio, bar.target), place
        axes.annotate(bar.label, end, xytext=(5, 0), textcoords="offset points", va="center")
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set_xscale("log")
    ticks = [0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100]
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.minorticks_off()
    axes.set_xlim(0.9 * min(1, *(bar.ratio for bar in bars)), 2 * max(max(bar.ratio, bar.target) for bar in bars))
    axes.set_yticks(range(len(bars)), [bar.name for bar in bars])
    axes.set_ylim(places - 0.4, -0.6)
    axes.set_xlabel("Times as fast as the fastest peer")
    axes.spines[["top", "right"]].set_visible(False)


def draw(results: Path, chart: Path) -> None:
    processor, bars = read_bars(results)
    columns = math.ceil(len(bars) / MOST_IN_A_COLUMN)
    places = math.ceil(len(bars) / columns)
    # Text stays text, and the same results give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "rnnc", "font.size": 9}):
        figure = Figure(figsize=(2.5 + 4 * columns, 1.3 + 0.24 * places), layout="constrained")
        for column, axes in enumerate(figure.subplots(1, columns, squeeze=False)[0]):
            draw_bars(axes, bars[column * places : (column + 1) * places], places)
        figure.suptitle(processor, fontsize=9)
        keys = [
            Patch(color=ON_TARGET),
            Patch(color=SHORT),
            Line2D([], [], color="k", marker="|", ms=12, mew=1.5, ls=""),
        ]
        figure.legend(keys, ["on target", "short of it", "target"], loc="outside lower center", ncols=3, frameon=False)
        figure.savefig(chart, metadata={"Date": None})
