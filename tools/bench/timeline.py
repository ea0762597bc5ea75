"""Reads the tasks of one call from a trace, and draws them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from xml.sax.saxutils import escape

# Each pair is a layer's map and its scan.
COLOURS = ("#a9cde8", "#2b7bba", "#f3cfa4", "#e08a2e", "#b1dcb4", "#3d9a47", "#d5bfe6", "#8a56b8")
LEFT, WIDTH, LANE = 170, 620, 16


@dataclass(frozen=True)
class Task:
    name: str
    job: int
    worker: int
    # Milliseconds from the start of the call.
    begin: float
    end: float


def typical_call(trace: Path) -> list[Task]:
    """The call of median length."""
    events = [event for event in json.loads(trace.read_text())["traceEvents"] if event["ph"] == "X"]
    calls = sorted((event for event in events if event["name"] == "call"), key=lambda event: event["dur"])
    call = calls[len(calls) // 2]
    return [
        Task(event["name"], event["args"]["job"], event["tid"], begin / 1000, (begin + event["dur"]) / 1000)
        for event in events
        if "job" in event["args"] and 0 <= (begin := event["ts"] - call["ts"]) <= call["dur"]
    ]


def overlap(tasks: Sequence[Task]) -> float:
    """The share of the call in which the scans of two layers run at once."""
    scans = [task for task in tasks if task.name.startswith("scan ")]
    times = sorted({time for task in scans for time in (task.begin, task.end)})
    together = sum(
        end - begin
        for begin, end in pairwise(times)
        if len({task.job for task in scans if task.begin <= begin < task.end}) > 1
    )
    return together / max(task.end for task in tasks)


def draw(tasks: Sequence[Task]) -> str:
    """An SVG that has each task twice: in its job's lane, and in its worker's."""
    jobs = dict(sorted({task.job: task.name for task in tasks}.items()))
    workers = sorted({task.worker for task in tasks})
    lanes = [*jobs.values(), "", *(f"worker {worker}" for worker in workers)]
    scale, bottom = WIDTH / max(task.end for task in tasks), LANE * (len(lanes) + 1)

    def text(x: float, y: float, anchor: str, words: str) -> str:
        return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>'

    parts = [text(LEFT - 8, LANE * (lane + 1.2), "end", name) for lane, name in enumerate(lanes) if name]
    for lane, job in enumerate(jobs):
        boxes = "".join(
            f"M{LEFT + scale * task.begin:.1f} {LANE * (row + 0.5):g}h{scale * (task.end - task.begin):.1f}"
            f"v{LANE - 2}H{LEFT + scale * task.begin:.1f}z"
            for task in tasks
            if task.job == job
            for row in (lane, len(jobs) + 1 + workers.index(task.worker))
        )
        parts.append(f'<path fill="{COLOURS[lane % len(COLOURS)]}" stroke="white" stroke-width="0.4" d="{boxes}"/>')
    tick = next(step * 10.0**power for power in range(-3, 9) for step in (1, 2, 5) if scale * step * 10**power >= 70)
    for number in range(int(WIDTH / scale / tick) + 1):
        x = LEFT + scale * tick * number
        parts += [
            f'<path stroke="grey" d="M{x:.1f} {bottom - 6}v5"/>',
            text(x, bottom + 11, "middle", f"{tick * number:g} ms"),
        ]
    size = f'width="{LEFT + WIDTH + 20}" height="{bottom + 20}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="11">'
    return "\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])
