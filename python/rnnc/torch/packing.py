"""Moves the rows of a PackedSequence to a padded batch and back."""

from typing import cast

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from rnnc.torch._upload import upload

_SIZES = "the batch sizes of a PackedSequence"


class Packing:
    """The padded batch is in the caller's order, not the sorted one, so that states need no permuting.

    torch.compile can trace all of this, which it cannot do for pad_packed_sequence.
    """

    def __init__(self, packed: PackedSequence) -> None:
        data, batch_sizes, sorted_indices, unsorted_indices = packed
        self._steps = batch_sizes.shape[0]
        self.batch = cast(int, batch_sizes[0].item()) if sorted_indices is None else sorted_indices.shape[0]
        # batch_sizes is always on the host.
        rows = torch.arange(data.shape[0], device="cpu")
        step = torch.repeat_interleave(batch_sizes, output_size=data.shape[0])
        sequence = rows - (batch_sizes.cumsum(0) - batch_sizes)[step]
        self.lengths = (batch_sizes[:, None] > torch.arange(self.batch, device="cpu")).sum(0)

        step, sequence = upload(step, data.device, _SIZES), upload(sequence, data.device, _SIZES)
        if sorted_indices is not None:
            sequence = sorted_indices[sequence]
            self.lengths = upload(self.lengths, data.device, _SIZES)[unsorted_indices]
        self._places = step * self.batch + sequence

    def pad(self, rows: Tensor) -> Tensor:
        width = rows.shape[1]
        padded = rows.new_zeros(self._steps * self.batch, width).index_put_((self._places,), rows)
        return padded.view(self._steps, self.batch, width)

    def pack(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1).index_select(0, self._places)
