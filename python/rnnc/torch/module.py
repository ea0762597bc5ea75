"""Any cell as a torch.nn.Module."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from rnnc._source import PathOrText
from rnnc.signature import TensorSpec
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


class Module(nn.Module):
    """A cell with its params: `outputs, state = module(*inputs, lengths=None, state=None)`.

    Each layer of the cell is a submodule, and the keys of `state_dict` are the names in the source.

    Args:
        source: The path of a `.rnn` file, or source text.
        precision: "f32", "tf32", "bf16", "f16", or for inference "int8". By default autocast's type, and without
            autocast the params'.
        cell: The entry cell. By default, the last in the source.
        time_slices: As for `rnnc.compile`.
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
        sizes: Mapping[str, float] | None = None,
        device: torch.device | str | int | None = None,
        dtype: torch.dtype | None = None,
        **more_sizes: float,
    ) -> None:
        super().__init__()
        self._cell = Cell(source, {**(sizes or {}), **more_sizes}, precision, cell, time_slices)
        self._input_names = tuple(spec.name for spec in self._cell.signature.inputs)
        # The attributes that lead to each param.
        self._paths: dict[str, tuple[str, ...]] = {}
        specs = self._cell.signature.params
        self._add_params(self, (), {spec.name: spec for spec in specs}, {"device": device, "dtype": dtype})
        self._paths = {spec.name: self._paths[spec.name] for spec in specs}
        if any(name != ".".join(path) for name, path in self._paths.items()):
            self.register_state_dict_post_hook(_restore_names)
            self.register_load_state_dict_pre_hook(_escape_names)
        self.reset_parameters()

    def _add_params(
        self, holder: nn.Module, path: tuple[str, ...], specs: dict[str, TensorSpec], options: dict[str, Any]
    ) -> None:
        """`specs` go by their names within `holder`."""
        groups: dict[str, dict[str, TensorSpec]] = {}
        for name, spec in specs.items():
            word, _, rest = name.partition(".")
            groups.setdefault(word, {})[rest] = spec
        for word, group in groups.items():
            attribute = _attribute_for(word, holder, groups)
            if "" in group:
                holder.register_parameter(attribute, nn.Parameter(torch.empty(group[""].shape, **options)))
                self._paths[group[""].name] = (*path, attribute)
            else:
                is_stack = all(rest[0].isdigit() for rest in group)
                holder.add_module(attribute, layer := nn.ModuleList() if is_stack else nn.Module())
                self._add_params(layer, (*path, attribute), group, options)

    def _prepare_layers(self) -> None:
        """Each layer once, and after the one that holds it."""
        layers: dict[tuple[str, ...], nn.Module] = {(): self}
        for param, path in self._paths.items():
            if path[:-1] in layers:
                continue
            for depth in range(1, len(path)):
                if path[:depth] not in layers:
                    layer = layers[path[:depth]] = getattr(layers[path[: depth - 1]], path[depth - 1])
                    name = ".".join(param.split(".")[:depth])
                    stand_in_for_call(name, layer, self._cell.equivalents.get(name))

    def _params(self) -> dict[str, Tensor]:
        # By attribute and at each call, since parametrize and functional_call replace them.
        params = {}
        for name, path in self._paths.items():
            found: Any = self
            for attribute in path:
                found = getattr(found, attribute)
            params[name] = found
        return params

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
        if len(inputs) > len(self._input_names):
            raise TypeError(
                f"'{self._cell.signature.cell}' takes {len(self._input_names)} inputs and statics, but {len(inputs)} "
                "were given; 'lengths' and 'state' go by keyword"
            )
        given = dict(zip(self._input_names, inputs, strict=False))
        for name, tensor in named_inputs.items():
            if name in given:
                raise TypeError(f"'{name}' is given twice")
            given[name] = tensor
        self._prepare_layers()
        outputs, final = self._cell(self._params(), given, lengths, state)
        values = list(outputs.values())
        return values[0] if len(values) == 1 else self._cell.outputs_type(*values), final
