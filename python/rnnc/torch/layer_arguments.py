"""The states and resets of a call of a drop-in: their checks, and the form in which its layers take them."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from rnnc.torch._ops import keep_sign
from rnnc.torch.packing import Packing


class Batch(NamedTuple):
    """What a padded batch has besides its input. Each state is [layers * directions, B, width]."""

    lengths: Tensor | None
    states: Sequence[Tensor]
    reset: Tensor | None
    initial: Sequence[Tensor]

    def resets_by_direction(self, count: int, dtype: torch.dtype) -> list[Tensor]:
        """Going back, an episode begins at the step before a reset."""
        if self.reset is None:
            return []
        resets = [self.reset]
        if count == 2:
            later = torch.cat([self.reset[1:], torch.zeros_like(self.reset[:1])])
            if self.lengths is not None:
                steps = torch.arange(1, later.shape[0] + 1, device=later.device)
                later = later & (steps[:, None] < self.lengths.to(later.device))
            resets.append(later)
        return [reset[..., None].to(dtype) for reset in resets]

    def parts(self, packing: Packing) -> list["Batch"]:
        starts, restarts = ([packing.split(state) for state in each] for each in (self.states, self.initial))
        resets = None if self.reset is None else packing.split(self.reset)
        return [
            Batch(
                packing.lengths[i],
                [parts[i] for parts in starts],
                None if resets is None else resets[i][:steps],
                [parts[i] for parts in restarts],
            )
            for i, (steps, _) in enumerate(packing.shapes)
        ]


class States(NamedTuple):
    """A drop-in has `depth` states of each width: one for each direction of each layer."""

    depth: int
    widths: Sequence[int]

    def _batched_states(self, states: Sequence[Tensor], batch: int, is_batched: bool) -> Sequence[Tensor]:
        """Checks the caller's states, in torch.nn's words. Each comes back as [layers * directions, batch, width]."""
        is_pair, rank = len(self.widths) == 2, 3 if is_batched else 2
        if any(state.dim() != rank for state in states):
            ranks = ", ".join([f"{state.dim()}-D" for state in states])
            names, found = ("hx and cx", f"({ranks}) tensors") if is_pair else ("hx", f"{ranks} tensor")
            kind = "batched" if is_batched else "unbatched"
            raise RuntimeError(f"For {kind} {rank}-D input, {names} should also be {rank}-D but got {found}")
        if not is_batched:
            states = [state.unsqueeze(1) for state in states]
        for index, width in enumerate(self.widths):
            expected = self.depth, batch, width
            if states[index].shape != expected:
                name = f"hidden[{index}]" if is_pair else "hidden"
                raise RuntimeError(f"Expected {name} size {expected}, got {list(states[index].shape)}")
        return states

    def _initial_states(
        self, initial: Sequence[Tensor] | None, x: Tensor, batch: int, is_batched: bool
    ) -> list[Tensor]:
        """What a reset goes back to, in the form of the batched states."""
        states = []
        for index, width in enumerate(self.widths):
            shape = [self.depth, batch, width]
            given = x.new_zeros(()) if initial is None else keep_sign(initial[index])
            placed = given.unsqueeze(1) if not is_batched and given.dim() == 2 else given
            if placed.dim() > 3 or any(
                n != 1 and n != m for n, m in zip(placed.shape[::-1], shape[::-1], strict=False)
            ):
                needed = shape if is_batched else shape[::2]
                raise RuntimeError(f"initial has size {list(given.shape)}, which does not broadcast to hx's {needed}")
            states.append(placed.expand(shape))
        return states

    def batch(
        self,
        x: Tensor,
        size: int,
        is_batched: bool,
        states: Sequence[Tensor] | None,
        reset: Tensor | None,
        initial: Sequence[Tensor] | None,
    ) -> Batch:
        restarts = [] if reset is None and initial is None else self._initial_states(initial, x, size, is_batched)
        if states is not None:
            return Batch(None, self._batched_states(states, size, is_batched), reset, restarts)
        return Batch(None, () if initial is None else restarts, reset, restarts)


def checked_reset(reset: Tensor, x: Tensor, shape: Sequence[int], batch_first: bool) -> Tensor:
    """`shape` is [T, B] or [T]. It comes back as [T, B]."""
    if not isinstance(reset, Tensor) or reset.dtype is not torch.bool:
        raise TypeError(f"reset must be a tensor of bools, not {getattr(reset, 'dtype', type(reset).__name__)}")
    is_turned = batch_first and len(shape) == 2
    needed = list(shape[::-1] if is_turned else shape)
    if list(reset.shape) != needed:
        axes = "[B, T], since batch_first is set" if is_turned else "[T, B]" if len(shape) == 2 else "[T]"
        raise RuntimeError(f"reset has size {list(reset.shape)}, but must be {needed}: {axes}")
    return (reset.t() if is_turned else reset if len(shape) == 2 else reset[:, None]).to(x.device)
