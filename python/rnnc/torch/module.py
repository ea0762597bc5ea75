"""Any cell as a torch.nn.Module."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from rnnc._source import PathOrText, read_source, settle_chunk
from rnnc.signature import TensorSpec
from rnnc.torch._lone_layer import LoneLayer
from rnnc.torch._submodules import stand_in_for_call
from rnnc.torch.cell import Cell, Lengths


@torch.no_grad()
def _initialize(param: Tensor, spec: TensorSpec) -> None:
    """Each block of a block-diagonal matrix is drawn as a matrix of its own. More axes are a convolution's window."""
    match spec.initializer:
        case "fill":
            param.fill_(spec.fill)
        case "uniform":
            param.uniform_(-spec.fill, spec.fill)
        case "normal":
            param.normal_(0, spec.fill)
        case "xavier":
            shape = spec.shape[1:] if len(spec.shape) == 3 else spec.shape
            bound = math.sqrt(6 / (sum(shape[:2]) * math.prod(shape[2:])))
            param.uniform_(-bound, bound)
        case "orthogonal":
            for block in param if param.ndim == 3 else [param]:
                block.copy_(nn.init.orthogonal_(torch.empty_like(block, dtype=torch.float32)))


def _attribute_for(word: str, holder: nn.Module, siblings: Collection[str]) -> str:
    """`word`, with underscores added if `holder` needs that attribute for itself."""
    attribute = word
    while (
        hasattr(holder, attribute) or attribute == "parametrizations" or (attribute != word and attribute in siblings)
    ):
        attribute += "_"
    return attribute


def _rename_keys(tensors: dict[str, Any], prefix: str, renames: Mapping[str, str]) -> None:
    """In place, and in the same order."""
    full = {prefix + old: prefix + new for old, new in renames.items()}
    items = [(full.get(key, key), value) for key, value in tensors.items()]
    tensors.clear()
    tensors.update(items)


def _restore_names(module: "Module", state_dict: dict[str, Any], prefix: str, _: object) -> None:
    _rename_keys(state_dict, prefix, {".".join(path): name for name, path in module._paths.items()})


def _escape_names(module: "Module", state_dict: dict[str, Any], prefix: str, *_: object) -> None:
    _rename_keys(state_dict, prefix, {name: ".".join(path) for name, path in module._paths.items()})


def _member(holder: nn.Module, attribute: str) -> Any:
    """As getattr, which takes several times as long for what a module has registered."""
    found: Any = holder._parameters.get(attribute)
    if found is None:
        found = holder._modules.get(attribute)
    return getattr(holder, attribute) if found is None else found


def _inputs_by_name(cell: Cell, inputs: Sequence[Tensor], named: Mapping[str, Tensor]) -> dict[str, Tensor]:
    if len(inputs) > len(cell.input_names):
        raise TypeError(
            f"'{cell.signature.cell}' takes {len(cell.input_names)} inputs and statics, but {len(inputs)} "
            "were given; 'lengths' and 'state' go by keyword"
        )
    given = dict(zip(cell.input_names, inputs, strict=False))
    for name, tensor in named.items():
        if name in given:
            raise TypeError(f"'{name}' is given twice")
        given[name] = tensor
    return given


def _one_or_several(cell: Cell, outputs: Mapping[str, Tensor]) -> Any:
    values = list(outputs.values())
    return values[0] if len(values) == 1 else cell.outputs_type(*values)


def _refuse_stray_doubles(params: Mapping[str, Tensor], inputs: Mapping[str, Tensor]) -> None:
    """Such as come from NumPy, and would make every call slow."""
    for name, x in inputs.items():
        is_double = getattr(x, "dtype", None) is torch.float64
        if is_double and params and all(param.dtype is not torch.float64 for param in params.values()):
            raise TypeError(
                f"'{name}' holds torch.float64, but the params do not: call .float() on it, or .double() on the module"
            )


class _Holder(nn.Module):
    """Has params of `_cell`. `_paths` gives the attributes that lead to each, by its name within this module."""

    _cell: Cell
    _paths: dict[str, tuple[str, ...]]

    def _prepare_layers(self, prefix: str = "") -> None:
        """Each layer once, and after the one that holds it."""
        layers: dict[tuple[str, ...], nn.Module] = {(): self}
        for param, path in self._paths.items():
            if path[:-1] in layers:
                continue
            for depth in range(1, len(path)):
                if path[:depth] not in layers:
                    layer = layers[path[:depth]] = _member(layers[path[: depth - 1]], path[depth - 1])
                    name = prefix + ".".join(param.split(".")[:depth])
                    stand_in_for_call(name, layer, self._cell.equivalents.get(name), Layer)

    def _params(self) -> dict[str, Tensor]:
        # By attribute and at each call, since parametrize and functional_call replace them.
        params = {}
        for name, path in self._paths.items():
            found: Any = self
            for attribute in path:
                found = _member(found, attribute)
            params[name] = found
        return params


class Layer(_Holder):
    """A layer of a Module. One that knows no time is a function of tensors; any other is called as a Module is."""

    def __init__(self, cell: Cell, name: str) -> None:
        super().__init__()
        self._cell, self._name, self._paths = cell, name, {}
        self._alone: LoneLayer | None = None

    def forward(
        self, /, *inputs: Any, lengths: Lengths = None, state: Mapping[str, Tensor] | None = None, **named_inputs: Any
    ) -> Any:
        self._prepare_layers(f"{self._name}.")
        params, equivalent = self._params(), self._cell.equivalents.get(self._name)
        kind = equivalent.kind if equivalent and inputs and lengths is None and state is None else None
        if kind is nn.Linear and len(inputs) == 1 and not named_inputs:
            return functional.linear(inputs[0], params["weight"], params["bias"])
        alone = self._alone = self._alone or LoneLayer(self._cell, self._name)
        if kind in (nn.RNNCell, nn.GRUCell, nn.LSTMCell) and alone.knows_time and inputs[0].ndim <= 2:
            return alone.step(params, *inputs, **named_inputs)
        given = _inputs_by_name(alone.cell, inputs, named_inputs)
        if alone.knows_time:
            outputs, final = alone.run(params, given, lengths, state)
            return _one_or_several(alone.cell, outputs), final
        if lengths is not None or state is not None:
            raise TypeError(f"layer '{self._name}' knows no time, so it takes neither 'lengths' nor 'state'")
        return _one_or_several(alone.cell, alone.apply(params, given))


class Module(_Holder):
    """A cell with its params: `outputs, state = module(*inputs, lengths=None, state=None)`.

    Each layer of the cell is a submodule, and the keys of `state_dict` are the names in the source.

    Args:
        source: The path of a `.rnn` file, or source text.
        precision: "f32", "tf32", "bf16", "f16", or for inference "int8". By default autocast's type, and without
            autocast the params'.
        cell: The entry cell. By default, the last in the source.
        time_slices: As for `rnnc.compile`.
        chunk: As for `rnnc.compile`.
        sizes: For sizes and consts whose names are taken by these arguments, or have a dot. The others can be
            keywords, as in `H=128` or `dt=0.05`.
        device: Of the params.
        dtype: Of the params.
    """

    def __init__(
        self,
        source: PathOrText,
        /,
        *,
        precision: str | None = None,
        cell: str | None = None,
        time_slices: int = 1,
        chunk: int | None = None,
        sizes: Mapping[str, float] | None = None,
        device: torch.device | str | int | None = None,
        dtype: torch.dtype | None = None,
        **more_sizes: float,
    ) -> None:
        super().__init__()
        read = read_source(source)
        numbers, chunk = settle_chunk(read, cell, {**(sizes or {}), **more_sizes}, chunk, {})
        self._cell = Cell(read, numbers, precision, cell, time_slices, chunk)
        self._paths = {}
        specs = self._cell.signature.params
        options = {"device": device, "dtype": dtype}
        paths = self._add_params(self, "", {spec.name: spec for spec in specs}, options)
        self._paths = {spec.name: paths[spec.name] for spec in specs}
        if any(name != ".".join(path) for name, path in self._paths.items()):
            self.register_state_dict_post_hook(_restore_names)
            self.register_load_state_dict_pre_hook(_escape_names)
        self.reset_parameters()

    def _add_params(
        self, holder: nn.Module, prefix: str, specs: dict[str, TensorSpec], options: dict[str, Any]
    ) -> dict[str, tuple[str, ...]]:
        """`specs`, and the paths that it returns, go by their names within `holder`."""
        paths: dict[str, tuple[str, ...]] = {}
        groups: dict[str, dict[str, TensorSpec]] = {}
        for name, spec in specs.items():
            word, _, rest = name.partition(".")
            groups.setdefault(word, {})[rest] = spec
        for word, group in groups.items():
            attribute = _attribute_for(word, holder, groups)
            if "" in group:
                holder.register_parameter(attribute, nn.Parameter(torch.empty(group[""].shape, **options)))
                paths[word] = (attribute,)
            else:
                is_stack = all(rest[0].isdigit() for rest in group)
                holder.add_module(attribute, layer := nn.ModuleList() if is_stack else Layer(self._cell, prefix + word))
                within = self._add_params(layer, f"{prefix}{word}.", group, options)
                if isinstance(layer, Layer):
                    layer._paths = within
                paths |= {f"{word}.{name}": (attribute, *path) for name, path in within.items()}
        return paths

    def reset_parameters(self) -> None:
        """Draws every param as the source says."""
        for spec, param in zip(self._cell.signature.params, self._params().values(), strict=True):
            _initialize(param, spec)

    def extra_repr(self) -> str:
        signature, precision = self._cell.signature, self._cell.precision
        sizes = "".join(f", {name}={value}" for name, value in (signature.sizes | self._cell.constants).items())
        return signature.cell + sizes + (f", precision={precision!r}" if precision else "")

    def forward(
        self,
        /,
        *inputs: Tensor,
        lengths: Lengths = None,
        state: Mapping[str, Tensor] | None = None,
        **named_inputs: Tensor,
    ) -> tuple[Any, dict[str, Tensor]]:
        if "state" in self._cell.input_names and isinstance(state, Tensor):
            named_inputs["state"], state = state, None
        given = _inputs_by_name(self._cell, inputs, named_inputs)
        self._prepare_layers()
        params = self._params()
        _refuse_stray_doubles(params, given)
        outputs, final = self._cell(params, given, lengths, state)
        return _one_or_several(self._cell, outputs), final
