"""The submodules of a Module hold its params, but the compiled cell does their work, and never calls them.

So what PyTorch would do in such a call is done here, or else refused.
"""

from collections.abc import Mapping
from typing import NamedTuple

from torch import nn
from torch.nn.modules import module as registry
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm
from torch.utils.module_tracker import ModuleTracker

from rnnc.signature import Signature

# These hooks compute a weight, and do not look at the input.
_WEIGHT_HOOKS = (BasePruningMethod, SpectralNorm, WeightNorm)


class Equivalent(NamedTuple):
    """The module of torch.nn that computes what a library cell does, with the values that its settings may have."""

    cell: str
    kind: type[nn.Module]
    settings: dict[str, tuple[object, ...]]


_EMBEDDING: dict[str, tuple[object, ...]] = {
    "padding_idx": (None,),
    "max_norm": (None,),
    "scale_grad_by_freq": (False,),
    "sparse": (False,),
}
_EQUIVALENTS = {
    equivalent.cell: equivalent
    for equivalent in (
        Equivalent("Linear", nn.Linear, {}),
        Equivalent("Embedding", nn.Embedding, _EMBEDDING),
        Equivalent("Rnn", nn.RNNCell, {"nonlinearity": ("tanh",)}),
        Equivalent("Gru", nn.GRUCell, {}),
        Equivalent("Lstm", nn.LSTMCell, {}),
    )
}

_NEVER_CALLED = "a layer is compiled into its cell, which never calls it"
_HOOK_ADVICE = (
    "To see a layer's values, make them outputs of the cell; to change its weights, use torch.nn.utils.parametrize"
)


def _convolution(name: str, shapes: Mapping[str, tuple[int, ...]]) -> Equivalent | None:
    """Only its state shows its dilation and its groups, and inside `along` that is no tensor."""
    _, group_width, taps = shapes[f"{name}.weight"]
    settings: dict[str, tuple[object, ...]] = {
        "stride": ((1,),),
        "padding_mode": ("zeros",),
        "padding": ((0,), "valid"),
    }
    if taps == 1:
        return Equivalent("Conv1d", nn.Conv1d, settings)
    if f"{name}.past" not in shapes:
        return None
    width, past = shapes[f"{name}.past"][-2:]
    # Causal code either pads the input itself, or cuts the end off the output.
    settings["padding"] += ((past,),)
    settings |= {"dilation": ((past // (taps - 1),),), "groups": (width // group_width,)}
    return Equivalent("Conv1d", nn.Conv1d, settings)


def equivalents_of(library_layers: Mapping[str, str], signature: Signature) -> dict[str, Equivalent | None]:
    shapes = {spec.name: spec.shape for spec in signature.params + signature.states}
    return {
        name: _convolution(name, shapes) if cell == "Conv1d" else _EQUIVALENTS.get(cell)
        for name, cell in library_layers.items()
    }


def _check_forward(name: str, layer: nn.Module, equivalent: Equivalent | None, own: type[nn.Module]) -> None:
    library_cell, kind, settings = equivalent or ("", nn.Module, {})
    forward = type(layer).forward
    only_holds = forward is nn.Module.forward or forward is own.forward
    if "forward" in layer.__dict__ or not (only_holds or forward is kind.forward):
        raise RuntimeError(
            f"the forward of layer '{name}' ({type(layer).__name__}) cannot run: {_NEVER_CALLED}. Write what it "
            "computes in the cell's source, or change its weights with torch.nn.utils.parametrize"
        )
    if only_holds:
        return
    for setting, allowed in settings.items():
        if getattr(layer, setting) not in allowed:
            raise RuntimeError(
                f"layer '{name}' has {setting}={getattr(layer, setting)!r}, but the cell's {library_cell} computes as "
                f"with {allowed[0]!r}"
            )


def _refuse_hook(kind: str, name: str) -> RuntimeError:
    return RuntimeError(f"a {kind} cannot run on layer '{name}': {_NEVER_CALLED}. {_HOOK_ADVICE}")


def _check_global_hooks(name: str) -> None:
    for hooks in (
        registry._global_forward_pre_hooks,
        registry._global_forward_hooks,
        registry._global_backward_pre_hooks,
        registry._global_backward_hooks,
    ):
        # A tracker, as FlopCounterMode has, only notes which module is running.
        if hooks and not all(isinstance(getattr(hook, "__self__", None), ModuleTracker) for hook in hooks.values()):
            raise _refuse_hook("global hook", name)


def stand_in_for_call(name: str, layer: nn.Module, equivalent: Equivalent | None, own: type[nn.Module]) -> None:
    """Brings the layer's weights up to date, or raises if a call of it would have done more. Ours are of type `own`."""
    if type(layer) is not own or "forward" in layer.__dict__:
        _check_forward(name, layer, equivalent, own)
    _check_global_hooks(name)
    if layer._forward_hooks:
        raise _refuse_hook("forward hook", name)
    if layer._backward_hooks or layer._backward_pre_hooks:
        raise _refuse_hook("backward hook", name)
    for hook in layer._forward_pre_hooks.values():
        if not isinstance(hook, _WEIGHT_HOOKS):
            raise _refuse_hook("forward pre-hook", name)
        hook(layer, ())
