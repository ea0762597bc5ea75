"""Where the batch lies in a tensor. It is followed through the ops, and never guessed from a length.

The value of one sequence has the tensor's shape with B divided out. So a batch of one needs no following at all.
"""

import math
from typing import NamedTuple

from rnnc.torch.scan.graph import Shape


class BatchAxis(NamedTuple):
    """After a reshape the axis may hold more than the batch: it has `outer * size * inner` places, in that order."""

    axis: int
    size: int
    inner: int = 1

    def at(self, axis: int) -> "BatchAxis":
        return self._replace(axis=axis)

    @property
    def period(self) -> int:
        return self.size * self.inner

    def reshaped(self, old: Shape, new: Shape) -> "BatchAxis | None":
        """None if the new shape divides the batch among several axes."""
        stride = self.inner * math.prod(old[self.axis + 1 :])
        for axis, length in enumerate(new):
            after = math.prod(new[axis + 1 :])
            if stride % after == 0 and (length * after) % (stride * self.size) == 0:
                return BatchAxis(axis, self.size, stride // after)
        return None


def per_sequence(shape: Shape, batch: BatchAxis | None) -> Shape:
    if batch is None:
        return shape
    return (*shape[: batch.axis], shape[batch.axis] // batch.size, *shape[batch.axis + 1 :])
