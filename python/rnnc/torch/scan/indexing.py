"""Rewrites of the ops that read, write or find places, into `gather`, `index_select`, `argmax` and comparisons."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from rnnc.torch.scan.graph import Kind

if TYPE_CHECKING:
    from rnnc.torch.scan.recorder import Recorder


def _places(x: Tensor, axis: int) -> Tensor:
    return torch.arange(x.shape[axis], device=x.device)


def _embedding(_: Any, table: Tensor, index: Tensor, padding: int = -1, by_frequency: bool = False, *__: Any) -> Any:
    if by_frequency:
        return NotImplemented
    if padding >= 0:
        table = torch.where(_places(table, 0)[:, None] == padding, table.detach(), table)
    return table.index_select(0, index.reshape(-1)).view(*index.shape, -1)


def _cropped(x: Tensor, shape: Sequence[int], spared: int | None = None) -> Tensor:
    for axis, length in enumerate(shape):
        if axis != spared and length != x.shape[axis]:
            x = x.narrow(axis, 0, length)
    return x


def _gather(_: Any, x: Tensor, axis: int, index: Tensor, **__: Any) -> Any:
    cropped = _cropped(x, index.shape, axis % x.ndim)
    return NotImplemented if cropped is x else cropped.gather(axis, index)


def _scatter(_: Any, x: Tensor, axis: int, index: Tensor, source: Any, reduce: str | None = None) -> Any:
    if reduce not in (None, "add") or _cropped(x, index.shape, axis % x.ndim) is not x:
        return NotImplemented
    if isinstance(source, Tensor):
        source = _cropped(source, index.shape).movedim(axis, -1)
    x, index = x.movedim(axis, -1), index.movedim(axis, -1)
    hits = index.unsqueeze(-2) == _places(x, -1)[:, None]
    if reduce:
        result = x + torch.where(hits, source.unsqueeze(-2) if isinstance(source, Tensor) else source, 0).sum(-1)
    elif index.shape[-1] == 1 or not isinstance(source, Tensor):
        result = torch.where(hits.any(-1), source, x)
    else:
        last = (hits * _places(index, -1)).amax(-1)
        result = torch.where(hits.any(-1), source.gather(-1, last), x)
    return result.to(x.dtype).movedim(-1, axis).contiguous()


def _scatter_reduce(
    _: Any, x: Tensor, axis: int, index: Tensor, source: Tensor, how: str, include_self: bool = True
) -> Any:
    if not x.is_floating_point() or _cropped(x, index.shape, axis % x.ndim) is not x:
        return NotImplemented
    source, x, index = (each.movedim(axis, -1) for each in (_cropped(source, index.shape), x, index))
    hits = index.unsqueeze(-2) == _places(x, -1)[:, None]
    neutral = {"prod": 1, "amax": -math.inf, "amin": math.inf}.get(how, 0)
    terms = torch.where(hits, source.unsqueeze(-2), neutral)
    own = x if include_self else torch.where(hits.any(-1), neutral, x)
    result = getattr(torch, "sum" if how == "mean" else how)(torch.cat([own.unsqueeze(-1), terms], -1), -1)
    if how == "mean":
        result = result / (hits.sum(-1) + include_self).clamp(min=1)
    return result.movedim(-1, axis).contiguous()


def _spread(index: Tensor, axis: int, shape: Sequence[int]) -> Tensor:
    lengths, shape = [1] * len(shape), list(shape)
    lengths[axis] = shape[axis] = index.numel()
    return index.view(lengths).expand(shape)


def _index_add(_: Any, x: Tensor, axis: int, index: Tensor, source: Tensor, alpha: float = 1) -> Any:
    return _scatter(_, x, axis, _spread(index, axis, x.shape), source if alpha == 1 else source * alpha, "add")


def _index_copy(_: Any, x: Tensor, axis: int, index: Tensor, source: Any) -> Any:
    index = _spread(index, axis, x.shape)
    return _scatter(_, x, axis, index, source.expand(index.shape) if isinstance(source, Tensor) else source)


class _Indexed:
    """`x[indices]` as a choice along one axis.

    An index that only counts along its axis, as in `x[torch.arange(B), choice]`, chooses nothing. Such axes come first
    in `table`. Then come the chosen axes as one, and the others.
    """

    def __init__(self, recorder: "Recorder", x: Tensor, given: Sequence[Tensor | None]) -> None:
        expanded: list[Tensor | None] = []
        for index in given:
            if index is not None and index.dtype in (torch.bool, torch.uint8):
                expanded += index.nonzero().unbind(1)
            else:
                expanded.append(index)
        indices = {axis: index for axis, index in enumerate(expanded) if index is not None}
        given_shape = list(torch.broadcast_tensors(*indices.values())[0].shape)
        indices = self._in_rows(recorder, x, indices)
        shape = list(torch.broadcast_tensors(*indices.values())[0].shape)
        counted: dict[int, int] = {}
        for axis, index in indices.items():
            place = self._counts_along(recorder, index, x.shape[axis], len(shape))
            if place is not None and place not in counted:
                counted[place] = axis
        chosen = [axis for axis in indices if axis not in counted.values()]
        others = [axis for axis in range(x.ndim) if axis not in indices]

        self._order = [*counted.values(), *chosen, *others]
        self._permuted = x.permute(self._order)
        self.axis = len(counted)
        lead, rest = [shape[place] for place in counted], [x.shape[axis] for axis in others]
        self.table = self._permuted.reshape(*lead, -1, *rest)

        place_order = [*counted, *(place for place in range(len(shape)) if place not in counted)]
        flat = x.new_zeros((), dtype=torch.int64)
        for axis in chosen:
            index = torch.where(indices[axis] < 0, indices[axis] + x.shape[axis], indices[axis])
            flat = index if axis == chosen[0] else flat * x.shape[axis] + index
        self.index = flat.expand(shape).permute(place_order).reshape(*lead, -1)

        # The indices' axes stay in place if they are neighbours, and else come first.
        first = min(indices) if max(indices) - min(indices) < len(indices) else 0
        self.result_shape = [*rest[:first], *shape, *rest[first:]]
        self._given_shape = [*rest[:first], *given_shape, *rest[first:]]
        tail = [*range(first), *range(first + len(shape), len(self.result_shape))]
        self._result_order = [first + place for place in place_order] + tail
        self._picked_shape = [*self.index.shape, *rest]

    @staticmethod
    def _in_rows(recorder: "Recorder", x: Tensor, indices: dict[int, Tensor]) -> dict[int, Tensor]:
        """With `torch.arange(B).repeat_interleave(k)` among them, flat indices stand for [B, k]."""
        if len(indices) == 1 or len({index.shape for index in indices.values()}) > 1:
            return indices
        for axis, index in indices.items():
            length = x.shape[axis]
            if index.ndim > 1 or index.numel() <= length or length < 2 or recorder.kind_of(index) > Kind.FIXED:
                continue
            with _disable_current_modes():
                repeats = index.tolist() == [place for place in range(length) for _ in range(len(index) // length)]
            if repeats:
                recorder.learn("an index", Tensor.tolist, [index], {})
                return {key: each.reshape(length, -1) for key, each in indices.items()} | {
                    axis: _places(x, axis)[:, None]
                }
        return indices

    @staticmethod
    def _counts_along(recorder: "Recorder", index: Tensor, length: int, rank: int) -> int | None:
        if length == 1 or length not in index.shape or index.numel() != length or recorder.kind_of(index) > Kind.FIXED:
            return None
        with _disable_current_modes():
            counts = index.flatten().tolist() == list(range(length))
        if not counts:
            return None
        recorder.learn("an index", Tensor.tolist, [index], {})
        return rank - index.ndim + index.shape.index(length)

    def spread_index(self) -> Tensor:
        return self.index.view(*self.index.shape, *[1] * (self.table.ndim - self.index.ndim)).expand(self._picked_shape)

    def as_result(self, picked: Tensor) -> Tensor:
        shaped = picked.reshape([self.result_shape[axis] for axis in self._result_order])
        return shaped.permute(_inverse(self._result_order)).contiguous().view(self._given_shape)

    def as_picked(self, values: Tensor) -> Tensor:
        values = values.expand(self._given_shape).reshape(self.result_shape)
        return values.permute(self._result_order).reshape(self._picked_shape)

    def as_whole(self, table: Tensor) -> Tensor:
        return table.reshape(self._permuted.shape).permute(_inverse(self._order)).contiguous()


def _inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def _index(recorder: "Recorder", x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    indexed = _Indexed(recorder, x, indices)
    if indexed.axis == 0:
        return indexed.as_result(indexed.table.index_select(0, indexed.index))
    return indexed.as_result(indexed.table.gather(indexed.axis, indexed.spread_index()))


def _index_put(recorder: "Recorder", x: Tensor, indices: Any, values: Tensor, accumulate: bool = False, *_: Any) -> Any:
    *skipped, mask = indices
    if mask.dtype is torch.bool and all(index is None for index in skipped):
        rest = x.ndim - len(skipped) - mask.ndim
        if math.prod(values.shape[: max(values.ndim - rest, 0)]) == 1:
            values = values.reshape(values.shape[max(values.ndim - rest, 0) :])
            return torch.where(mask.view(*mask.shape, *[1] * rest), x + values if accumulate else values, x)
    indexed = _Indexed(recorder, x, indices)
    reduce = "add" if accumulate else None
    table = _scatter(recorder, indexed.table, indexed.axis, indexed.spread_index(), indexed.as_picked(values), reduce)
    return indexed.as_whole(table)


def _extreme(find: Callable[..., Tensor], fold: Callable[..., Tensor]) -> Callable[..., Any]:
    """With an axis, all of the gradient goes to the place that is returned."""

    def rewrite(_: Any, x: Tensor, axis: int | None = None, keepdim: bool = False) -> Any:
        if axis is None:
            return fold(x)
        index = find(x if x.dtype is not torch.bool else x.long(), axis, keepdim=True)
        found = x.gather(axis, index), index
        return found if keepdim else tuple(each.squeeze(axis) for each in found)

    return rewrite


def _prefixes(x: Tensor, axis: int, filler: float) -> Tensor:
    """For each place of the axis, a row of the elements up to it. These are the last two axes."""
    places = _places(x, axis)
    return torch.where(places <= places[:, None], x.movedim(axis, -1).unsqueeze(-2), filler)


def _running_extreme(sign: int) -> Callable[..., Any]:
    def rewrite(_: Any, x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
        # The last of equal elements counts.
        from_end = _prefixes(sign * x, axis, -math.inf).flip(-1).argmax(-1).movedim(-1, axis)
        index = torch.minimum(x.shape[axis] - 1 - from_end, _spread(_places(x, axis), axis, x.shape))
        return x.gather(axis, index), index

    return rewrite


def _search(_: Any, row: Tensor, x: Any, out_int32: bool = False, right: bool = False, **options: Any) -> Any:
    if options.get("sorter") is not None or not isinstance(x, Tensor):
        return NotImplemented
    row, x = row.unsqueeze(-2) if row.ndim > 1 else row, x.unsqueeze(-1)
    is_past = row > x if right or options.get("side") == "right" else row >= x
    return (~is_past).sum(-1).to(torch.int32 if out_int32 else torch.int64)


def _top(_: Any, x: Tensor, count: int, axis: int = -1, largest: bool = True, *__: Any) -> tuple[Tensor, Tensor]:
    """Each element's rank is the number of those that beat it, so the work is the square of the axis."""
    x = x.movedim(axis, -1)
    key = torch.where(x.isnan(), math.inf, x.detach())
    own, other, places = key.unsqueeze(-1), key.unsqueeze(-2), _places(x, -1)
    beats = torch.where(own == other, places < places[:, None], other > own if largest else other < own)
    has_rank = beats.sum(-1).unsqueeze(-2) == torch.arange(count, device=x.device)[:, None]
    index = (has_rank * places).sum(-1)
    return x.gather(-1, index).movedim(-1, axis).contiguous(), index.movedim(-1, axis).contiguous()


def _sort(_: Any, x: Tensor, dim: int = -1, descending: bool = False, stable: Any = None) -> tuple[Tensor, Tensor]:
    return _top(_, x, x.shape[dim], dim, descending)


def _kth(_: Any, x: Tensor, k: int, axis: int = -1, keepdim: bool = False) -> tuple[Tensor, ...]:
    found = [each.narrow(axis, k - 1, 1) for each in _top(_, x, k, axis, False)]
    return tuple((each if keepdim else each.squeeze(axis)).clone() for each in found)


def _median(_: Any, x: Tensor, axis: int | None = None, keepdim: bool = False) -> Any:
    if axis is None:
        return NotImplemented
    value, index = _kth(_, x, (x.shape[axis] + 1) // 2, axis, keepdim)
    return torch.where(x.isnan().any(axis, keepdim), math.nan, value).to(x.dtype), index


INDEXING: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["index", "_unsafe_index"], _index),
    **dict.fromkeys(["index_put", "_unsafe_index_put", "_index_put_impl"], _index_put),
    **dict.fromkeys(["index_copy", "index_fill"], _index_copy),
    "embedding": _embedding,
    "gather": _gather,
    "scatter": _scatter,
    "scatter_add": lambda _, x, axis, index, source: _scatter(_, x, axis, index, source, "add"),
    "scatter_reduce": _scatter_reduce,
    "cummax": _running_extreme(1),
    "cummin": _running_extreme(-1),
    "logcumsumexp": lambda _, x, axis: _prefixes(x, axis, -math.inf).logsumexp(-1).movedim(-1, axis).contiguous(),
    "searchsorted": _search,
    "index_add": _index_add,
    "max": _extreme(torch.argmax, torch.amax),
    "min": _extreme(torch.argmin, torch.amin),
    "topk": _top,
    "sort": _sort,
    "kthvalue": _kth,
    "median": _median,
}
