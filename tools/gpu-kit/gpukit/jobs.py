"""One thing that the kit tries, and what came of it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

PASSED, FAILED, NOT_APPLICABLE, SKIPPED, NOT_RUN = "passed", "FAILED", "n/a", "skipped", "not run"
UNCHECKED = "timed, but not compared"

# An entry of results.json.
Record = dict[str, Any]


@dataclass(frozen=True)
class Result:
    status: str
    note: str = ""
    figures: Record = field(default_factory=dict)


@dataclass(frozen=True)
class Job:
    # Unique within its part, and the same in every run.
    name: str
    # A SideFailed that it raises is a failure.
    run: Callable[[], Result]
    # What it tries, for the tables.
    subject: Record = field(default_factory=dict)
    # Fills the cache of compiled code. It may run beside others, since nothing is timed then.
    warm: Callable[[], object] | None = None
    # Jobs of one family are given up once some have hung.
    family: str = ""


def is_refusal(message: str) -> bool:
    """Whether rnnc said that a forced schedule cannot be used. The driver's errors say "cannot" too, but name none."""
    reason = message.partition("\n")[0].rpartition("error: ")[2]
    return message.startswith("rnnc exited with 1:") and "cannot" in reason and "schedule" in reason
