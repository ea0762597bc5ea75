"""The time that the kit may take."""

import time
from dataclasses import dataclass, field

# Left over for ending processes and writing the results.
CLOSING_SECONDS = 5


@dataclass(frozen=True)
class Budget:
    seconds: float
    start: float = field(default_factory=time.monotonic)

    @property
    def spent(self) -> float:
        return time.monotonic() - self.start

    @property
    def left(self) -> float:
        return self.seconds - CLOSING_SECONDS - self.spent

    def allows(self, share: float) -> bool:
        """Whether work that may go on until this share of the time is spent can still start."""
        return self.left > (1 - share) * self.seconds

    def limit(self, seconds: float | None) -> float:
        return max(0, min(self.left, seconds or self.left))
