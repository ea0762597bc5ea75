"""Rewrites of special functions that the language lacks, as accurate as f32 needs."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

# Stirling's series holds from this far to the right of 1/2.
_SHIFT = 4
# erfinv(x) / x as a polynomial in log((4 - log(1 - x**2)) / 9): a least-squares fit, within 3e-7 for every f32.
_ERFINV = (
    *(2.07981284, 1.92333156, 0.373221398, -0.173055733, 0.225510362, 0.0668726938, -0.248443068),
    *(0.0311937315, 0.204516589, -0.0498325058, -0.11611687, 0.0200705144, 0.03259067),
)


def _polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    total = x * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        total = (total + coefficient) * x
    return total + coefficients[0]


def _reflected(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Whether x is left of 1/2; x or 1 - x; and pi x within a right angle, where that is needed."""
    is_left = x < 0.5
    return is_left, torch.where(is_left, 1 - x, x), math.pi * torch.where(is_left, x - x.detach().round(), 0.25)


def _lgamma(_: Any, x: Tensor) -> Tensor:
    is_left, z, angle = _reflected(x)
    is_small = z < _SHIFT + 1
    small, far = torch.where(is_small, z, 1), torch.where(is_small, z + _SHIFT, z)
    series = _polynomial(far.square().reciprocal(), (1 / 12, -1 / 360, 1 / 1260)) / far
    right = (far - 0.5) * (far.log() - 1) + (math.log(math.tau) - 1) / 2 + series
    steps = math.prod([small + count for count in range(1, _SHIFT)], start=small)
    right = right - torch.where(is_small, steps.log(), 0)
    return torch.where(is_left, math.log(math.pi) - angle.sin().abs().log() - right, right)


def _digamma(_: Any, x: Tensor) -> Tensor:
    is_left, z, angle = _reflected(x)
    inverse = (z + _SHIFT).reciprocal()
    right = (z + _SHIFT).log() - inverse * (0.5 + inverse * _polynomial(inverse.square(), (1 / 12, -1 / 120, 1 / 252)))
    for count in range(_SHIFT):
        right = right - (z + count).reciprocal()
    return torch.where(is_left, right - math.pi / angle.tan(), right)


def _erfinv(_: Any, x: Tensor) -> Tensor:
    return x * _polynomial(((4 - ((1 - x) * (1 + x)).log()) / 9).log(), _ERFINV)


SPECIAL: dict[str, Callable[..., Any]] = {"lgamma": _lgamma, "digamma": _digamma, "erfinv": _erfinv}
