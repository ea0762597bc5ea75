"""Rewrites of the solvers, for the small matrices of filters. Each is written out, column by column."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_LARGEST = 32
_TAYLOR_TERMS, _MOST_SQUARINGS = 8, 12


def _eliminate(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Gauss and Jordan's method, with row swaps. Gives the solution, the pivots, and the sign of the swaps."""
    size = a.shape[-1]
    lead = torch.broadcast_tensors(a[..., :1], b[..., :1])[0].shape[:-1]
    rest = torch.cat([a.expand(*lead, -1), b.expand(*lead, -1)], -1)
    rows = torch.arange(size, device=a.device)[:, None]
    pivots, sign = [], rest.new_ones(*lead[:-1], 1, 1)
    for column in range(size):
        chosen = rest[..., column:, :1].abs().argmax(-2, keepdim=True) + column
        row = torch.where(rows == chosen, rest, 0).sum(-2, keepdim=True)
        rest = torch.where(rows == chosen, rest[..., column : column + 1, :], rest)
        sign = torch.where(chosen == column, sign, -sign)
        pivots.append(row[..., 0, :1])
        row = row[..., 1:] / row[..., :1]
        rest = torch.where(rows == column, row, rest[..., 1:] - rest[..., :1] * row)
    return rest, torch.cat(pivots, -1), sign[..., 0, 0]


def _solved(a: Tensor, b: Tensor, left: bool = True) -> Tensor:
    return _eliminate(a, b)[0] if left else _eliminate(a.mT, b.mT)[0].mT


def _no_fault(a: Tensor) -> Tensor:
    """A matrix that is singular gives infinities or NaNs."""
    return a.new_zeros(a.shape[:-2], dtype=torch.int32)


def _solve(recorder: Any, a: Tensor, b: Tensor, left: bool = True, **_: Any) -> tuple[Tensor, ...]:
    is_vector = b.ndim == 1 or b.shape == a.shape[:-1]
    solution = _solved(a, b[..., None])[..., 0] if is_vector else _solved(a, b, left)
    return solution.clone(), *recorder.opaque(torch.ops.aten.linalg_lu_factor_ex.default, a)[:2], _no_fault(a)


def _solve_triangular(_: Any, a: Tensor, b: Tensor, upper: bool, left: bool = True, unitriangular: bool = False) -> Any:
    a = a.triu(int(unitriangular)) if upper else a.tril(-int(unitriangular))
    return _solved(a + _identity(a) if unitriangular else a, b, left).clone()


def _identity(a: Tensor) -> Tensor:
    return torch.eye(a.shape[-1], dtype=a.dtype, device=a.device)


def _cholesky(_: Any, a: Tensor, upper: bool = False, **__: Any) -> tuple[Tensor, Tensor]:
    # PyTorch reads one triangle, but gives the gradient of a symmetric matrix.
    a = a.mT if upper else a
    even = (a + a.mT) / 2
    rest = (a.tril() + a.tril(-1).mT - even).detach() + even
    columns = []
    for done in range(a.shape[-1]):
        column = rest[..., :1] * rest[..., :1, :1].rsqrt()
        columns.append(torch.nn.functional.pad(column, (0, 0, done, 0)))
        rest = rest[..., 1:, 1:] - column[..., 1:, :] * column[..., 1:, :].mT
    lower = torch.cat(columns, -1)
    return lower.mT.clone() if upper else lower, _no_fault(a)


def _cholesky_solve(_: Any, b: Tensor, factor: Tensor, upper: bool = False) -> Tensor:
    lower = factor.triu().mT if upper else factor.tril()
    return _solved(lower.mT, _solved(lower, b)).clone()


def _determinant(is_logarithm: bool) -> Callable[..., Any]:
    def rewrite(recorder: Any, a: Tensor) -> tuple[Tensor, ...]:
        _, pivots, sign = _eliminate(a, a[..., :1])
        factors = recorder.opaque(torch.ops.aten.linalg_lu_factor_ex.default, a)[:2]
        if is_logarithm:
            return sign * pivots.sign().prod(-1), pivots.abs().log().sum(-1), *factors
        return sign * pivots.prod(-1), *factors

    return rewrite


def _exponential(_: Any, a: Tensor) -> Tensor:
    """Scaling and squaring. The identity is added last, so that small terms keep their bits."""
    norm = a.detach().abs().sum(-2, keepdim=True).amax(-1, keepdim=True)
    squarings = (2 * norm).clamp(min=1).log2().ceil()
    rest = scaled = a * torch.where(squarings > _MOST_SQUARINGS, math.nan, (-squarings).exp2())
    for order in range(_TAYLOR_TERMS, 1, -1):
        rest = scaled + scaled @ rest / order
    for count in range(_MOST_SQUARINGS):
        rest = torch.where(squarings > count, 2 * rest + rest @ rest, rest)
    return rest + _identity(a)


def _if_small(rewrite: Callable[..., Any], place: int = 0) -> Callable[..., Any]:
    def limited(recorder: Any, *args: Any, **kwargs: Any) -> Any:
        if args[place].shape[-1] > _LARGEST or args[place].is_complex():
            raise recorder.refuse(
                f"a step can solve with, or exponentiate, only real matrices of up to {_LARGEST} rows"
            )
        return rewrite(recorder, *args, **kwargs)

    return limited


LINEAR_ALGEBRA: dict[str, Callable[..., Any]] = {
    "_linalg_solve_ex": _if_small(_solve),
    "linalg_inv_ex": _if_small(lambda _, a, **__: (_solved(a, _identity(a)).clone(), _no_fault(a))),
    "linalg_solve_triangular": _if_small(_solve_triangular),
    "linalg_cholesky_ex": _if_small(_cholesky),
    "cholesky_solve": _if_small(_cholesky_solve, 1),
    "linalg_matrix_exp": _if_small(_exponential),
    "_linalg_det": _if_small(_determinant(is_logarithm=False)),
    "_linalg_slogdet": _if_small(_determinant(is_logarithm=True)),
    "_linalg_check_errors": lambda *_, **__: None,
}
