"""An rnn.contract in PyTorch's ops: each operand is laid out on the contraction's axes, and those are folded."""

import math
import string
from typing import Any, NamedTuple

import torch
from torch import Tensor

# The last two letters stand for time and the batch.
_LETTERS = string.ascii_lowercase[:-2] + string.ascii_uppercase
_LEAD = "yz"
# On a maximum whose gradient goes to the first of tied elements, as that of any with windows does.
FIRST_WINS = "rnn.first_wins"


class _Reading(NamedTuple):
    """An operand on the `axes` that move it. Unless it lies so already, `places` has the element for each."""

    axes: list[int]
    places: Tensor | None = None
    exists: Tensor | None = None


def _reading_of(access: list[Any], lengths: list[int], device: torch.device) -> _Reading:
    access = [
        (size, [(axis, step) for axis, step in steps if step and lengths[axis] > 1], offset, divisor)
        for size, steps, offset, divisor in access
    ]
    axes = list(dict.fromkeys(axis for _, steps, _, _ in access for axis, _ in steps))
    if [each for each in access if each != (1, [], 0, 1)] == [(lengths[axis], [(axis, 1)], 0, 1) for axis in axes]:
        return _Reading(axes)
    places = torch.zeros([lengths[axis] for axis in axes], dtype=torch.int64, device=device)
    exists = None
    for size, steps, offset, divisor in access:
        whole = torch.full((), offset, device=device)
        for axis, step in steps:
            shape = [-1 if each == axis else 1 for each in axes]
            whole = whole + step * torch.arange(lengths[axis], device=device).view(shape)
        reaches = [step * (lengths[axis] - 1) for axis, step in steps]
        least, most = (offset + sum(end(reach, 0) for reach in reaches) for end in (min, max))
        if least < 0 or most >= size or divisor > 1:
            at = whole.clamp(0, size * divisor - 1) // divisor
            exists = at * divisor == whole if exists is None else exists & (at * divisor == whole)
            whole = at
        places = places * size + whole
    return _Reading(axes, places.reshape(-1), None if exists is None else exists.expand(places.shape))


class Contraction:
    def __init__(self, attributes: dict[str, Any], device: torch.device) -> None:
        self._lengths: list[int] = attributes["axes"]
        self._kept: int = attributes["kept"]
        self._sums: bool = attributes["fold"] == "sum"
        self._readings = [_reading_of(access, self._lengths, device) for access in attributes["accesses"]]
        self._first_wins = FIRST_WINS in attributes or self._readings[0].places is not None
        self._moving = sorted({axis for reading in self._readings for axis in reading.axes})

    def __call__(self, *operands: Tensor) -> Tensor:
        laid_out = []
        for operand, (axes, places, _) in zip(operands, self._readings, strict=True):
            elements = operand if places is None else operand.index_select(operand.ndim - 1, places)
            laid_out.append(elements.reshape([*operand.shape[:-1], *[self._lengths[axis] for axis in axes]]))
        ranks = [operand.ndim - 1 for operand in operands]
        result = self._sum(laid_out, ranks) if self._sums else self._max(laid_out)
        lead, kept = list(result.shape[: max(ranks)]), self._lengths[: self._kept]
        if any(length > 1 and axis not in self._moving for axis, length in enumerate(kept)):
            narrow = [length if axis in self._moving else 1 for axis, length in enumerate(kept)]
            result = result.reshape(lead + narrow).expand(lead + kept)
        return result.reshape([*lead, math.prod(kept)])

    def _sum(self, operands: list[Tensor], ranks: list[int]) -> Tensor:
        def spell(rank: int, axes: list[int]) -> str:
            return _LEAD[2 - rank :] + "".join(_LETTERS[self._moving.index(axis)] for axis in axes)

        factors = [
            operand if reading.exists is None else torch.where(reading.exists, operand, 0.0)
            for operand, reading in zip(operands, self._readings, strict=True)
        ]
        given = [spell(rank, reading.axes) for rank, reading in zip(ranks, self._readings, strict=True)]
        wanted = spell(max(ranks), [axis for axis in self._moving if axis < self._kept])
        result = factors[0] if given == [wanted] else torch.einsum(f"{','.join(given)}->{wanted}", *factors)
        repeats = math.prod(
            n for axis, n in enumerate(self._lengths) if axis >= self._kept and axis not in self._moving
        )
        return result if repeats == 1 else result * repeats

    def _on_all_axes(self, tensor: Tensor, axes: list[int]) -> Tensor:
        rank = tensor.ndim - len(axes)
        ordered = tensor.permute([*range(rank), *[rank + axes.index(axis) for axis in sorted(axes)]])
        return ordered.reshape([*tensor.shape[:rank], *[self._lengths[a] if a in axes else 1 for a in self._moving]])

    def _max(self, operands: list[Tensor]) -> Tensor:
        first, *rest = map(self._on_all_axes, operands, [reading.axes for reading in self._readings])
        terms = first * rest[0] if rest else first
        for axes, _, exists in self._readings:
            if exists is not None:
                terms = torch.where(self._on_all_axes(exists, axes), terms, -math.inf)
        folded = [place - len(self._moving) for place, axis in enumerate(self._moving) if axis >= self._kept]
        if not folded:
            return terms
        return terms.flatten(folded[0]).max(-1).values if self._first_wins else terms.amax(folded)
