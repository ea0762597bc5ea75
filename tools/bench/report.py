"""Results as Markdown tables and as JSON."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from bench.contest import Score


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
