"""A cell as a function of tensors, for modules that hold the params themselves."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from rnnc._core import Error, UsageError
from rnnc._source import PathOrText, Source, checked_chunk, checked_sizes, read_source, whole_number
from rnnc.signature import outputs_type
from rnnc.torch import _direct, _ops
from rnnc.torch._programs import key_of, programs_of, with_defaults
from rnnc.torch._submodules import equivalents_of

PRECISIONS = ("f32", "tf32", "bf16", "f16", "int8")
_PRECISION_OF = {torch.float32: "f32", torch.bfloat16: "bf16", torch.float16: "f16"}

Lengths = Tensor | Sequence[int] | None


def _integers(name: str, tensor: Tensor) -> Tensor:
    tensor = _ops.keep_sign(tensor)
    if tensor.dtype is torch.int64:
        return tensor
    if tensor.dtype.is_floating_point or tensor.dtype.is_complex or tensor.dtype is torch.bool:
        raise TypeError(f"'{name}' holds {tensor.dtype}, but must hold integers")
    return tensor.long()


def _common_type(types: Iterable[torch.dtype]) -> torch.dtype:
    distinct = set(types)
    return distinct.pop() if len(distinct) == 1 else torch.float32


class Cell:
    """`outputs, state = cell(params, inputs, lengths=None, state=None)`, where all but `lengths` are dicts by name.

    The source is checked at once, and compiled when a call first needs it. A Cell holds no tensors.

    Args:
        source: The path of a `.rnn` file, or source text.
        sizes: Sizes and consts. Those left out take their defaults.
        precision: "f32", "tf32", "bf16", "f16", or for inference "int8". By default autocast's type, and without
            autocast the params'.
        cell: The entry cell. By default, the last in the source.
        time_slices: As for `rnnc.compile`.
        chunk: Runs each linear recurrence of a matrix in chunks of this many steps.
    """

    def __init__(
        self,
        source: PathOrText | Source,
        sizes: Mapping[str, float] | None = None,
        precision: str | None = None,
        cell: str | None = None,
        time_slices: int = 1,
        chunk: int | None = None,
    ) -> None:
        if precision is not None and precision not in PRECISIONS:
            raise UsageError(f"there is no precision {precision!r}: there are {', '.join(map(repr, PRECISIONS))}")
        options = whole_number("time_slices", time_slices), checked_chunk(chunk)
        self.__setstate__((*read_source(source), cell or "", checked_sizes(sizes), precision, *options))

    def __getstate__(self) -> tuple[Any, ...]:
        return (*self.definition, self.precision, self._time_slices, self.chunk)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        name, text, cell, sizes, precision, *options = state
        self._time_slices, self.chunk = with_defaults(options)
        self.definition = name, text, cell, sizes
        self.key = key_of(Source(name, text), cell, sizes, self._time_slices, self.chunk)
        self.precision: str | None = precision
        self.signature = signature = programs_of(self.key).signature
        self.equivalents = equivalents_of(programs_of(self.key).library_layers, signature)
        self.constants = {name: value for name, value in sizes.items() if name not in signature.sizes}
        self._params, self.input_names, self._states, self._outputs = (
            tuple(spec.name for spec in specs)
            for specs in (signature.params, signature.inputs, signature.states, signature.outputs)
        )
        self._state_set = frozenset(self._states)
        self._tokens = tuple(spec.name for spec in signature.inputs + signature.states if spec.is_token)
        self.outputs_type = outputs_type(self._outputs)

    def __call__(
        self,
        params: Mapping[str, Tensor],
        inputs: Mapping[str, Tensor],
        lengths: Lengths = None,
        state: Mapping[str, Tensor] | None = None,
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        results = self._run_directly(params, inputs, state) if lengths is None else None
        if results is None:
            results = self._run(params, inputs, lengths, state)
        return (
            dict(zip(self._outputs, results, strict=False)),
            dict(zip(self._states, results[len(self._outputs) :], strict=True)),
        )

    def _run_directly(
        self, params: Mapping[str, Tensor], inputs: Mapping[str, Tensor], state: Mapping[str, Tensor] | None
    ) -> list[Tensor] | None:
        state = {} if state is None else state
        if torch.compiler.is_compiling() or not (type(params) is type(inputs) is type(state) is dict):
            return None
        if (
            len(params) != len(self._params)
            or len(inputs) != len(self.input_names)
            or not self._state_set.issuperset(state)
        ):
            return None
        arguments = [*map(params.get, self._params), *map(inputs.get, self.input_names), *map(state.get, self._states)]
        return _direct.run(programs_of(self.key), self.precision or "f32", arguments)

    def _run(
        self,
        params: Mapping[str, Tensor],
        inputs: Mapping[str, Tensor],
        lengths: Lengths,
        state: Mapping[str, Tensor] | None,
    ) -> list[Tensor]:
        param_types: list[torch.dtype] = []
        input_types: list[torch.dtype] = []
        state_types: list[torch.dtype] = []
        arguments = self._gather("param", self._params, params, param_types)
        arguments += self._gather("input or static", self.input_names, inputs, input_types)
        arguments += self._gather("state", self._states, {} if state is None else state, state_types)
        if isinstance(lengths, Tensor):
            lengths = _integers("lengths", lengths)
        elif lengths is not None:
            dtype = None if len(lengths) else torch.int64
            lengths = _integers("lengths", torch.tensor(lengths, dtype=dtype, device="cpu"))

        if torch.float64 in param_types + input_types + state_types:
            doubles = [each.double() if each is not None and each.is_floating_point() else each for each in arguments]
            return _ops.run(self.key, "f64", doubles, lengths)
        device = inputs[self.input_names[0]].device.type
        if device in ("cpu", "cuda") and torch.is_autocast_enabled(device):
            operand_type = result_type = torch.get_autocast_dtype(device)
        else:
            operand_type, result_type = _common_type(param_types), _common_type(param_types + input_types)
        results = _ops.run(self.key, self.precision or _PRECISION_OF[operand_type], arguments, lengths)
        if result_type is not torch.float32:
            results = [result.to(result_type) if result.is_floating_point() else result for result in results]
        return results

    def _gather(
        self, role: str, names: Sequence[str], given: Mapping[str, Tensor], float_types: list[torch.dtype]
    ) -> list[Tensor | None]:
        """The tensors in the order of `names`, as f32, f64 or i64. Notes the types that the floats had."""
        if not hasattr(given, "keys"):
            raise TypeError(f"each {role} must be given in a dict by name, not in a {type(given).__name__}")
        for name in given:
            if name not in names:
                known = ", ".join([f"'{name}'" for name in names]) or "none"
                raise Error(f"'{self.signature.cell}' has no {role} named '{name}'; it has {known}")
        tensors: list[Tensor | None] = []
        is_traced = torch.compiler.is_compiling()
        for name in names:
            tensor = given.get(name)
            if tensor is None:
                if role != "state":
                    raise Error(f"{role} '{name}' is missing")
            elif not isinstance(tensor, Tensor):
                raise TypeError(f"'{name}' must be a tensor, not {type(tensor).__name__}")
            elif name in self._tokens:
                tensor = _integers(name, tensor)
            elif tensor.dtype not in _PRECISION_OF and tensor.dtype is not torch.float64:
                raise TypeError(f"'{name}' holds {tensor.dtype}, but must hold float32, bfloat16, float16 or float64")
            else:
                float_types.append(tensor.dtype)
                if is_traced:
                    tensor = _ops.keep_sign(tensor)
                # Here, and not in the op, so that forward and backward share one copy.
                if tensor.dtype.itemsize == 2:
                    tensor = tensor.to(torch.float32, memory_format=torch.contiguous_format)
                tensor = tensor.contiguous()
            tensors.append(tensor)
        return tensors
