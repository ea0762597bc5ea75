"""Calls that are caught before they become ops, since they read values without one, or differ between devices."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from rnnc.torch.scan.graph import Kind, found_in
from rnnc.torch.scan.recorder import Recorder
from rnnc.torch.scan.selections import Selection, is_mask


def _lstm_cell(x: Tensor, state: Sequence[Tensor], W: Tensor, R: Tensor, b: Any = None, d: Any = None) -> Any:
    i, f, g, o = (functional.linear(x, W, b) + functional.linear(state[0], R, d)).chunk(4, -1)
    c = f.sigmoid() * state[1] + i.sigmoid() * g.tanh()
    return o.sigmoid() * c.tanh(), c


def _gru_cell(x: Tensor, h: Tensor, W: Tensor, R: Tensor, b: Any = None, d: Any = None) -> Tensor:
    (xr, xz, xn), (hr, hz, hn) = functional.linear(x, W, b).chunk(3, -1), functional.linear(h, R, d).chunk(3, -1)
    candidate = (xn + (xr + hr).sigmoid() * hn).tanh()
    return candidate + (xz + hz).sigmoid() * (h - candidate)


def _layers(whole: Any, cell: Callable[..., Any], x: Tensor, initial: Any, *args: Any) -> Any:
    """torch.nn's LSTM, GRU and RNN over the few steps of an axis within the step."""
    if isinstance(args[0], Tensor) or not isinstance(args[1], bool):
        return whole(x, initial, *args)  # It is packed.
    weights, has_bias, layers, dropout, is_training, is_bidirectional, batch_first = args
    directions, is_lstm = 1 + is_bidirectional, cell is _lstm_cell
    count, used = len(weights) // (layers * directions), 4 if has_bias else 2
    steps, finals = list(x.unbind(int(batch_first))), []
    for layer in range(layers):
        if layer:
            steps = [functional.dropout(step, dropout, is_training) for step in steps]
        outputs: list[list[Tensor]] = [[] for _ in steps]
        for index in range(layer * directions, (layer + 1) * directions):
            own = weights[index * count : (index + 1) * count]
            state = [part[index] for part in (initial if is_lstm else [initial])]
            for t in range(len(steps))[:: -1 if index % directions else 1]:
                state = list(cell(steps[t], state, *own[:used])) if is_lstm else [cell(steps[t], *state, *own)]
                if count > used:
                    state[0] = functional.linear(state[0], own[-1])
                outputs[t].append(state[0])
            finals.append(state)
        steps = [torch.cat(parts, -1) for parts in outputs]
    return torch.stack(steps, int(batch_first)), *map(torch.stack, zip(*finals, strict=True))


_CELLS: dict[Any, Callable[..., Any]] = {
    torch.lstm: _lstm_cell,
    torch.gru: _gru_cell,
    torch.rnn_tanh: torch.rnn_tanh_cell,
    torch.rnn_relu: torch.rnn_relu_cell,
}
_FORMULAS: dict[Any, Callable[..., Any]] = {
    torch.lstm_cell: _lstm_cell,
    torch.gru_cell: _gru_cell,
    **{whole: functools.partial(_layers, whole, cell) for whole, cell in _CELLS.items()},
}
_READERS = Tensor.tolist, Tensor.numpy, Tensor.__array__, Tensor.__dlpack__, Tensor.data_ptr
_BUILDERS = torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor
_REFUSED: dict[Any, str] = {
    Tensor.register_hook: "a hook on a value within the step would never be called",
    Tensor.backward: "'backward' within the step cannot be compiled; torch.autograd.grad can",
    torch.autograd.backward: "'backward' within the step cannot be compiled; torch.autograd.grad can",
}


class Calls(TorchFunctionMode):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        recorder, kwargs = self._recorder, kwargs or {}
        if function is Tensor.__getitem__ and is_mask(recorder, args[1]):
            return Selection(recorder, *args)
        if function is Tensor.__setitem__ and isinstance(args[2], Selection):
            return args[2].assign(*args[:2])
        if function in _FORMULAS and not kwargs:
            return _FORMULAS[function](*args)
        if function in _REFUSED:
            raise recorder.refuse(_REFUSED[function])
        is_users_grad = function is torch.autograd.grad and recorder.carriers is None
        if is_users_grad and kwargs.get("create_graph") and recorder.curved_function:
            raise recorder.refuse(f"a second derivative through {recorder.curved_function} cannot be compiled")
        if function is Tensor.fill_diagonal_ and len(args) == 2 and not kwargs and args[0].ndim == 2:
            args[0].diagonal().fill_(args[1])
            return args[0]
        if function is functional.one_hot:
            return self._one_hot(*args, **kwargs)
        if function in _READERS:
            recorder.learn(f"what '{function.__name__}' gives", Tensor.tolist, args[:1], {})
        elif function in _BUILDERS:
            for tensor in found_in([each for each in args if not isinstance(each, Tensor)], Tensor):
                recorder.learn("a tensor that is built from a list", Tensor.tolist, [tensor], {})
        elif getattr(function, "__self__", None) is Tensor.data:
            if function.__name__ == "__get__":
                return args[0].detach()
            args[0].detach().copy_(args[1])
            return None
        return function(*args, **kwargs)

    def _one_hot(self, input: Tensor, num_classes: int = -1) -> Tensor:
        if num_classes < 0 and self._recorder.kind_of(input) > Kind.FIXED:
            raise self._recorder.refuse("'one_hot' needs its num_classes, since the shapes of a cell are fixed")
        classes = torch.arange(num_classes if num_classes >= 0 else int(input.max()) + 1, device=input.device)
        return (input.unsqueeze(-1) == classes).long()
