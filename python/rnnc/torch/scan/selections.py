"""`v[fired] += jump[fired]`. No shape in a cell can depend on such a mask, so all the elements are computed."""

import copy
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

import torch
from torch import Tensor

from rnnc.torch.scan.graph import Kind, found_in, replaced

if TYPE_CHECKING:
    from rnnc.torch.scan.recorder import Recorder

_ARITHMETIC = "add", "sub", "mul", "truediv", "pow"
_FUNCTIONS = "add sub mul div pow neg abs square sqrt exp log tanh sigmoid relu clamp clone detach __neg__"
_ONE_BY_ONE = {*_FUNCTIONS.split(), *(f"__{side}{name}__" for name in _ARITHMETIC for side in ("", "r"))}


def is_mask(recorder: "Recorder", index: Any) -> bool:
    return isinstance(index, Tensor) and index.dtype is torch.bool and recorder.kind_of(index) > Kind.FIXED


def _chosen(mask: Tensor, new: Tensor, old: Tensor) -> Tensor:
    return torch.where(mask.view(*mask.shape, *[1] * (old.ndim - mask.ndim)), new, old)


def _gated(mask: Tensor, tensor: Tensor) -> Tensor:
    """A NaN in the gradient of an element that is left out goes no further."""
    return _chosen(mask, tensor, tensor.detach()) if tensor.is_floating_point() else tensor.clone()


class Selection:
    """Stands for `tensor[mask]`. It can only be worked on element by element, and be assigned under the same mask."""

    def __init__(self, recorder: "Recorder", tensor: Tensor, mask: Tensor) -> None:
        if tensor.shape[: mask.ndim] != mask.shape:
            raise IndexError(f"a mask of shape {list(mask.shape)} cannot index a tensor of shape {list(tensor.shape)}")
        self._recorder, self._mask_node, self._mask = recorder, recorder.node_of(mask), mask.clone()
        self._whole = _gated(mask, tensor)

    def _refuse(self, *_: Any) -> NoReturn:
        raise self._recorder.refuse(
            "the shape that 'index' gives depends on the values of a step, so those elements can only be changed one "
            "by one and assigned under the same mask; use torch.where"
        )

    __len__ = __bool__ = __getitem__ = __setitem__ = __lt__ = __le__ = __gt__ = __ge__ = __matmul__ = _refuse
    __eq__ = __ne__ = _refuse
    __hash__ = object.__hash__

    def assign(self, target: Tensor, mask: Any) -> None:
        is_same = isinstance(mask, Tensor) and self._recorder.node_of(mask) is self._mask_node
        if not is_same or target.shape != self._whole.shape:
            self._refuse()
        target.copy_(_chosen(mask, self._whole, target))

    def _operand(self, given: "Selection | Tensor") -> Tensor:
        if isinstance(given, Tensor):
            if given.numel() != 1:
                self._refuse()
            return _gated(self._mask, given.reshape(()).expand(self._whole.shape))
        if given._mask_node is not self._mask_node or given._whole.ndim != self._whole.ndim:
            self._refuse()
        return given._whole

    def _apply(self, function: Callable[..., Tensor], args: Any, kwargs: Any) -> "Selection":
        args, kwargs = replaced((args, kwargs), (Selection, Tensor), self._operand)
        result = copy.copy(self)
        result._whole = function(*args, **kwargs)
        return result

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        first: Selection = next(found_in([args, list(kwargs.values())], Selection))
        if function.__name__ not in _ONE_BY_ONE:
            first._refuse()
        return first._apply(function, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse()


def _method(name: str) -> Callable[..., Selection]:
    def method(self: Selection, *args: Any, **kwargs: Any) -> Selection:
        return self._apply(getattr(Tensor, name), (self, *args), kwargs)

    return method


def _in_place(name: str) -> Callable[[Selection, Any], Selection]:
    def method(self: Selection, other: Any) -> Selection:
        self._whole = getattr(self, name)(other)._whole
        return self

    return method


for _name in _ONE_BY_ONE:
    setattr(Selection, _name, _method(_name))
for _name in _ARITHMETIC:
    setattr(Selection, f"__i{_name}__", _in_place(f"__{_name}__"))
