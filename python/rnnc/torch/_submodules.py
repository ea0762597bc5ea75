"""The submodules of a Module only hold params: the compiled cell does their work, and never calls them.

So what PyTorch would do in such a call is done here, or else refused.
"""

from torch import nn
from torch.nn.modules import module as registry
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm
from torch.utils.module_tracker import ModuleTracker

# These hooks compute a weight, and do not look at the input.
_WEIGHT_HOOKS = (BasePruningMethod, SpectralNorm, WeightNorm)

# For each library cell, torch.nn's module that computes the same, with the settings under which it does.
_EQUIVALENTS: dict[str | None, tuple[type[nn.Module], dict[str, object]]] = {
    "Linear": (nn.Linear, {}),
    "Embedding": (nn.Embedding, {"padding_idx": None, "max_norm": None, "scale_grad_by_freq": False, "sparse": False}),
    "Rnn": (nn.RNNCell, {"nonlinearity": "tanh"}),
    "Gru": (nn.GRUCell, {}),
    "Lstm": (nn.LSTMCell, {}),
}

_NEVER_CALLED = "a layer is compiled into its cell and never called"
_HOOK_ADVICE = (
    "To see a layer's values, make them outputs of the cell; to change its weights, use torch.nn.utils.parametrize"
)


def _check_forward(name: str, layer: nn.Module, library_cell: str | None) -> None:
    kind, settings = _EQUIVALENTS.get(library_cell, (nn.Module, {}))
    forward = type(layer).forward
    if "forward" in layer.__dict__ or (forward is not nn.Module.forward and forward is not kind.forward):
        raise RuntimeError(
            f"the forward of layer '{name}' ({type(layer).__name__}) cannot run: {_NEVER_CALLED}. Write what it "
            "computes in the cell's source, or change its weights with torch.nn.utils.parametrize"
        )
    if forward is nn.Module.forward:
        return
    for setting, needed in settings.items():
        if getattr(layer, setting) != needed:
            raise RuntimeError(
                f"layer '{name}' has {setting}={getattr(layer, setting)!r}, but the cell's {library_cell} computes as "
                f"with {needed!r}"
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


def stand_in_for_call(name: str, layer: nn.Module, library_cell: str | None) -> None:
    """Brings the layer's weights up to date, or raises if a call of it would have done more."""
    if type(layer) is not nn.Module or "forward" in layer.__dict__:
        _check_forward(name, layer, library_cell)
    _check_global_hooks(name)
    if layer._forward_hooks:
        raise _refuse_hook("forward hook", name)
    if layer._backward_hooks or layer._backward_pre_hooks:
        raise _refuse_hook("backward hook", name)
    for hook in layer._forward_pre_hooks.values():
        if not isinstance(hook, _WEIGHT_HOOKS):
            raise _refuse_hook("forward pre-hook", name)
        hook(layer, ())
