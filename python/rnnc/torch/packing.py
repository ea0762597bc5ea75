"""Moves the rows of a PackedSequence to padded batches and back."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from rnnc.torch._upload import upload

_SIZES = "the batch sizes of a PackedSequence"
# One more batch costs about as much as this many rows.
_ROWS_OF_A_CALL = 512


def _batch_counts(lengths: Sequence[int]) -> list[int]:
    """Cuts lengths, the longest first, into the fewest runs in which the padding is no more than the rows."""
    counts: list[int] = []
    longest = spare = 0
    for length in lengths:
        spare += 2 * length - longest
        if counts and spare >= 0:
            counts[-1] += 1
        else:
            counts.append(1)
            longest, spare = length, length + _ROWS_OF_A_CALL
    return counts


class Packing:
    """Sequences of like length share a batch, so that memory and time follow the rows.

    A lone batch is in the caller's order, not the sorted one, so that states need no permuting. torch.compile gets one,
    since the lengths are data there, and so does anomaly mode, which names a sequence by its place in the batch.
    torch.compile can trace all of this, which it cannot do for pad_packed_sequence.
    """

    def __init__(self, packed: PackedSequence, is_lone: bool = False) -> None:
        data, batch_sizes, self._sorted, self._unsorted = packed
        self.steps = batch_sizes.shape[0]
        self.batch = cast(int, batch_sizes[0].item()) if self._sorted is None else self._sorted.shape[0]
        # batch_sizes is always on the host.
        step = torch.repeat_interleave(batch_sizes, output_size=data.shape[0])
        rank = torch.arange(data.shape[0], device="cpu") - (batch_sizes.cumsum(0) - batch_sizes)[step]
        lengths = torch.zeros(self.batch, dtype=torch.int64, device="cpu").index_add_(0, rank, torch.ones_like(rank))

        is_lone = is_lone or torch.compiler.is_compiling() or torch.is_anomaly_enabled()
        self._counts = [self.batch] if is_lone else _batch_counts(lengths.tolist())
        if len(self._counts) > 1:
            self.lengths = list(lengths.split(self._counts))
            self.shapes = [(int(each[0]), len(each)) for each in self.lengths]
            starts, before = [], 0
            for steps, count in self.shapes:
                starts.append(torch.arange(before, before + count, device="cpu"))
                before += steps * count
            counts = torch.tensor(self._counts, device="cpu")
            places = torch.cat(starts)[rank] + step * counts.repeat_interleave(counts)[rank]
            self._places = upload(places, data.device, _SIZES)
            return
        step, sequence = upload(step, data.device, _SIZES), upload(rank, data.device, _SIZES)
        if self._sorted is not None:
            sequence = self._sorted[sequence]
            lengths = upload(lengths, data.device, _SIZES)[self._unsorted]
        self.lengths, self.shapes = [lengths], [(self.steps, self.batch)]
        self._places = step * self.batch + sequence

    def pad(self, rows: Tensor) -> list[Tensor]:
        row, sizes = rows.shape[1:], [steps * count for steps, count in self.shapes]
        padded = rows.new_zeros(sum(sizes), *row).index_put_((self._places,), rows)
        parts = padded.split(sizes) if len(sizes) > 1 else [padded]
        return [part.view(*shape, *row) for part, shape in zip(parts, self.shapes, strict=True)]

    def pack(self, batches: Sequence[Tensor]) -> Tensor:
        parts = [batch.flatten(0, 1) for batch in batches]
        return (torch.cat(parts) if len(parts) > 1 else parts[0]).index_select(0, self._places)

    def split(self, tensor: Tensor) -> Sequence[Tensor]:
        """Each batch's part of a tensor whose second axis has the caller's sequences."""
        if len(self._counts) == 1:
            return [tensor]
        in_order = tensor if self._sorted is None else tensor.index_select(1, self._sorted)
        return in_order.split_with_sizes(self._counts, 1)

    def join(self, parts: Sequence[Tensor]) -> Tensor:
        if len(parts) == 1:
            return parts[0]
        whole = torch.cat(list(parts), 1)
        return whole if self._unsorted is None else whole.index_select(1, self._unsorted)
