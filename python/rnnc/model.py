"""Compiles a model with its weights, for inference."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rnnc import _core
from rnnc._arrays import adopt
from rnnc._source import PathOrText, Source, checked_sizes, is_onnx, read_source, whole_number
from rnnc._terms import in_python_terms
from rnnc.signature import outputs_type, signature_of


class Model(_core.Runner):
    """What `compile` returns: `outputs, state = model(*inputs, lengths=None, state=None)`.

    It has its own copy of the weights, and keeps no state between calls. Any number of threads may call it at once.
    """

    # Compiles it again, from its params.
    _recipe: Callable[[dict[str, Any]], "Model"] | None = None

    def __init__(self, program: _core.Program, weights: dict[str, Any], precision: str, threads: int) -> None:
        self.signature = signature_of(program)
        self.device = program.device
        self.precision = precision
        outputs = outputs_type(tuple(spec.name for spec in self.signature.outputs))
        self._compiled = _core.CompiledCell(program, weights, threads, outputs)
        super().__init__(self._compiled)

    def __reduce__(self) -> tuple[Any, ...]:
        if self._recipe is None:
            raise TypeError("a model from an ONNX file cannot be pickled: pass its path, and compile it there")
        return self._recipe, (self._compiled.params(),)

    def __repr__(self) -> str:
        sizes = "".join(f", {name}={value}" for name, value in self.signature.sizes.items())
        return f"rnnc.Model({self.signature.cell}{sizes}, device={self.device!r}, precision={self.precision!r})"


class OnnxModel(Model):
    """A model whose inputs and outputs have the names, the order and the shapes of an ONNX graph's."""

    def __init__(
        self, graph: _core.OnnxImport, program: _core.Program, weights: dict[str, Any], precision: str, threads: int
    ) -> None:
        super().__init__(program, weights, precision, threads)
        self._graph = graph
        self._states_of_one_call = frozenset(graph.states_of_one_call)
        self.source = graph.source
        self.input_names, self.output_names = tuple(graph.input_names), tuple(graph.output_names)

    def __call__(self, /, *inputs: Any, lengths: Any = None, state: Any = None, **named: Any) -> tuple[Any, Any]:
        if len(inputs) > len(self.input_names):
            raise TypeError(f"the graph has {len(self.input_names)} inputs, but {len(inputs)} were given")
        for_cell = {"lengths": lengths, "state": state}
        named |= {name: for_cell.pop(name) for name in self.input_names if for_cell.get(name) is not None}
        given = dict(zip(self.input_names, inputs, strict=False))
        if twice := given.keys() & named.keys():
            raise TypeError(f"input {twice.pop()!r} is given twice")
        given = {name: value for name, value in (given | named).items() if value is not None}
        numbers = {name: x * 1 if "bool" in str(getattr(x, "dtype", "")) else x for name, x in given.items()}
        arguments = self._graph.to_cell(numbers)
        for_cell = {name: value for name, value in for_cell.items() if value is not None}
        if hasattr(for_cell.get("state"), "keys"):
            self._graph.check_state([str(name) for name, value in dict(state).items() if value is not None])
        outputs, final = super().__call__(**arguments.arrays(), **for_cell)

        names = [spec.name for spec in self.signature.outputs]
        results = dict(zip(names, outputs if len(names) > 1 else [outputs], strict=True))
        graph_outputs = self._graph.to_graph(arguments, results | final)
        like = next(iter(given.values()), None)
        arrays = [adopt(graph_outputs[name], like) for name in self.output_names]
        final = {name: adopt(array, like) for name, array in final.items() if name not in self._states_of_one_call}
        return (arrays[0] if len(arrays) == 1 else outputs_type(self.output_names)(*arrays)), final


@in_python_terms()
def compile(
    model: PathOrText,
    weights: PathOrText | Mapping[str, Any] | None = None,
    sizes: Mapping[str, float] | None = None,
    device: str = "auto",
    precision: str = "f32",
    threads: int | None = None,
    *,
    cell: str | None = None,
    schedule: str | None = None,
    disable: Sequence[str] = (),
    time_slices: int = 1,
    **more_sizes: float,
) -> Model:
    """Compiles a model and packs its weights.

    Args:
        model: The path of a `.rnn` or `.onnx` file, or source text.
        weights: The path of a safetensors or `.npz` file, or arrays by name. An ONNX model brings its own.
        sizes: Sizes and consts, which can be keywords too, as in `H=128` or `dt=0.05`. Sizes that are left out come
            from the shapes of the weights, and else from their defaults.
        device: "cpu", "cuda", "reference", or "auto" for the GPU if one can be used and else the CPU.
        precision: What the operands of matrix products are rounded to: "f32", "tf32", "bf16" or "f16".
        threads: The most CPU threads for one call. By default, as many as the process may use.
        cell: The entry cell. By default, the last in the source.
        schedule: Forces a GPU schedule.
        disable: Passes to leave out: "batch-time", "split-tasks", "tensor-layout".
        time_slices: Cuts each sequence into this many slices, which run side by side. See `Model.slice_report`.
    """
    if isinstance(weights, str | os.PathLike):
        arrays = _core.load_weights(weights)
    elif weights is None or hasattr(weights, "keys"):
        arrays = {} if weights is None else dict(weights)
    else:
        raise TypeError(f"the weights must be a path or a dict of arrays, not {type(weights).__name__}")
    graph = _core.import_onnx(model, arrays) if is_onnx(model) else None
    source = Source("<the cell of an ONNX model>", graph.source.encode()) if graph else read_source(model)
    arrays = graph.take_weights() if graph else arrays
    threads = 0 if threads is None else whole_number("threads", threads)
    program = _core.compile(
        *source,
        cell=cell or "",
        sizes=checked_sizes({**(sizes or {}), **more_sizes}),
        shapes=_core.shapes_of(arrays),
        device=str(device),
        precision=str(precision),
        schedule=schedule or "",
        disable=disable.split(",") if isinstance(disable, str) else list(disable),
        time_slices=whole_number("time_slices", time_slices),
    )
    if graph:
        return OnnxModel(graph, program, arrays, precision, threads)
    compiled = Model(program, arrays, precision, threads)
    compiled._recipe = functools.partial(
        compile,
        source,  # type: ignore[arg-type]
        sizes={**(sizes or {}), **more_sizes, **compiled.signature.sizes},
        device=device,
        precision=precision,
        threads=threads,
        cell=cell,
        schedule=schedule,
        disable=disable,
        time_slices=time_slices,
    )
    return compiled
