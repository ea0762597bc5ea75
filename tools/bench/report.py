"""Results as Markdown tables and as JSON."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from bench.contest import Score, SideFailed

# A row's result, as the JSON holds it.
Record = dict[str, Any]


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def milliseconds(value: float) -> str:
    return f"{value:.3g}" if value < 1000 else f"{value:.0f}"


def timing(score: Score) -> str:
    threads = f" ({score.threads})" if score.threads else ""
    return f"{milliseconds(score.ms)} ±{score.spread:.0%}{threads}"


def score_records(scores: Sequence[Score]) -> list[dict[str, object]]:
    return [{**asdict(score), "median_ms": score.ms, "spread": score.spread} for score in scores]


def write_json(path: Path, content: object) -> None:
    """Replaces the file whole, so that a run that is cut short leaves its results so far."""
    partial = path.with_name(f"{path.name}.partial")
    partial.write_text(json.dumps(content, indent=1) + "\n")
    partial.replace(path)


def finished_rows(path: Path, processor: str) -> list[Record]:
    """Those that an earlier run timed. Its processor must be this one."""
    if not path.exists():
        return []
    try:
        results = json.loads(path.read_text())
        earlier, rows = results["cpu"], [row for row in results["rows"] if "line" in row]
    except (ValueError, KeyError, TypeError):
        raise SideFailed(f"{path} is not the JSON of a benchmark's table") from None
    if earlier != processor:
        raise SideFailed(f"{path} cannot be resumed here: it is from {earlier}")
    return rows
