"""Compiles a model with its weights, for inference."""

import functools
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rnnc import _core
from rnnc._source import PathOrText, checked_chunk, checked_sizes, is_onnx, read_source, settle_chunk, whole_number
from rnnc._terms import in_python_terms
from rnnc.signature import Signature, outputs_type, signature_of


class Model(_core.Runner):
    """What `compile` returns: `outputs, state = model(*inputs, lengths=None, state=None)`.

    It has its own copy of the weights, and keeps no state between calls. Any number of threads may call it at once.
    """

    # Compiles it again, from its params.
    _recipe: Callable[[dict[str, Any]], "Model"]

    def __init__(self, program: _core.Program, weights: dict[str, Any], precision: str, threads: int) -> None:
        self._signature = signature_of(program)
        self.device = program.device
        self.precision = precision
        outputs = outputs_type(tuple(spec.name for spec in self.signature.outputs))
        self._compiled = _core.CompiledCell(program, weights, threads, outputs)
        super().__init__(self._compiled)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._recipe, (self._compiled.params(),)

    @property
    def signature(self) -> Signature:
        return self._signature

    def __repr__(self) -> str:
        sizes = "".join(f", {name}={value}" for name, value in self.signature.sizes.items())
        return f"rnnc.Model({self.signature.cell}{sizes}, device={self.device!r}, precision={self.precision!r})"


class OnnxModel(Model):
    """A model whose inputs and outputs have the names, the order and the shapes of an ONNX graph's.

    If the graph needs a cell for each shape of its inputs, the properties describe that of the last call.
    """

    def __init__(self, graph: _core.CompiledGraph, device: str, precision: str) -> None:
        _core.Runner.__init__(self, graph)
        self._graph = graph
        self.device, self.precision = device, precision
        self.input_names, self.output_names = graph.input_names, graph.output_names

    def __reduce__(self) -> tuple[Any, ...]:
        return self._recipe, (self._graph.weights(),)

    @property
    def signature(self) -> Signature:
        return signature_of(self._graph.program)

    @property
    def source(self) -> str:
        """The cell, as `rnnc import` would write it."""
        return self._graph.source

    @property
    def fallback(self) -> str | None:
        """Why each call runs as one step, and no state can be carried. None if the graph streams."""
        return self._graph.fallback_cause or None

    @property
    def period(self) -> int:
        """How many of the graph's steps make one step of the cell. Strides along time make it more than 1."""
        return self._graph.period

    @property
    def latency(self) -> int:
        """The steps of the inputs by which the outputs of a stream lag behind them, at most."""
        return self._graph.latency * self.period

    def flush(self, state: Mapping[str, Any], /, **inputs: Any) -> Any:
        """Ends a stream, and returns the outputs that were still due. It needs the inputs that have no time axis."""
        return self._graph.flush(inputs, state=state)[0]

    def __repr__(self) -> str:
        inputs, outputs = ", ".join(self.input_names), ", ".join(self.output_names)
        return f"rnnc.Model({inputs} -> {outputs}, device={self.device!r}, precision={self.precision!r})"


def _fixed_numbers(name: str, value: Any) -> list[float]:
    numbers = np.asarray(value)
    if numbers.dtype.kind not in "biuf":
        raise TypeError(f"fix must give {name!r} a number or an array, not {value!r}")
    return [float(number) for number in numbers.flat]


def _compile_graph(
    path: PathOrText,
    weights: dict[str, Any],
    sizes: Mapping[str, Any],
    feed: Mapping[str, str],
    fix: Mapping[str, Any],
    stream: bool | str,
    threads: int,
    options: dict[str, Any],
) -> OnnxModel:
    def compile_cell(text: bytes) -> _core.Program:
        return _core.compile("<the cell of an ONNX model>", text, sizes={}, **options)

    if not hasattr(feed, "items") or not all(isinstance(name, str) for pair in feed.items() for name in pair):
        raise TypeError("feed must be a dict from the names of outputs to those of inputs")
    if not hasattr(fix, "items"):
        raise TypeError("fix must be a dict from the names of inputs to their values")
    fixed = {name: _fixed_numbers(name, value) for name, value in fix.items()}
    graph = _core.CompiledGraph(
        path,
        weights,
        feed=list(feed.items()),
        fix=fixed,
        sizes={name: whole_number(name, size) for name, size in sizes.items()},
        stream=stream if isinstance(stream, str) else "" if stream else None,
        compile=compile_cell,
        threads=threads,
        outputs_type=outputs_type,
    )
    if graph.cell_count:
        device = graph.program.device
    else:
        # The options and the device are checked now, although the graph's cell must wait for a call.
        trial = compile_cell(b"cell Model() { input x: [1]; output y = x }")
        device = Model(trial, {}, options["precision"], threads).device
    model = OnnxModel(graph, device, options["precision"])
    # The files may be gone, or on another machine, when the model is unpickled.
    name = Path(path).name
    files = {location: Path(file).read_bytes() for location, file in {**graph.data_files, name: path}.items()}
    model._recipe = functools.partial(
        _compile_files,
        files,
        name,
        sizes=dict(sizes),
        feed=dict(feed),
        fix=fixed,
        stream=stream,
        threads=threads,
        options=options,
    )
    return model


def _compile_files(files: Mapping[str, bytes], name: str, weights: dict[str, Any], **arguments: Any) -> OnnxModel:
    with tempfile.TemporaryDirectory() as folder:
        for location, content in files.items():
            Path(folder, location).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, location).write_bytes(content)
        return _compile_graph(Path(folder, name), weights, **arguments)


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
    chunk: int | None = None,
    feed: Mapping[str, str] | None = None,
    fix: Mapping[str, Any] | None = None,
    stream: bool | str = False,
    **more_sizes: float,
) -> Model:
    """Compiles a model and packs its weights.

    Args:
        model: The path of a `.rnn` or `.onnx` file, or source text.
        weights: The path of a safetensors or `.npz` file, or arrays by name. An ONNX model brings its own.
        sizes: Sizes and consts, which can be keywords too, as in `H=128` or `dt=0.05`. Sizes that are left out come
            from the shapes of the weights, and else from their defaults.
        device: "cpu", "cuda", "reference", or "auto" for the GPU if one can be used and else the CPU.
        precision: What the operands of matrix products are rounded to: "f32", "tf32", "bf16", "f16" or "int8".
        threads: The most CPU threads for one call. By default, as many as the process may use.
        cell: The entry cell. By default, the last in the source.
        schedule: Forces a GPU schedule.
        disable: Passes to leave out: "batch-time", "split-tasks", "tensor-layout", "chunk-scans".
        time_slices: Cuts each sequence into this many slices, which run side by side. See `Model.slice_report`.
        chunk: Runs each linear recurrence of a matrix in chunks of this many steps. If the cell has a size or const of
            this name that `sizes` leaves out, the keyword sets that instead.
        feed: Makes an ONNX graph one step of a stream: each of these outputs is that input of the next step.
        fix: Inputs of an ONNX graph that are constants, with their values.
        stream: An ONNX graph must stream, if need be with a latency. See `OnnxModel.flush`. A string, such as "x.2",
            also says which axis is time.
    """
    if isinstance(weights, str | os.PathLike):
        arrays = _core.load_weights(weights)
    elif weights is None or hasattr(weights, "keys"):
        arrays = {} if weights is None else dict(weights)
    else:
        raise TypeError(f"the weights must be a path or a dict of arrays, not {type(weights).__name__}")
    threads = 0 if threads is None else whole_number("threads", threads)
    numbers = {**(sizes or {}), **more_sizes}
    settings: dict[str, Any] = {
        "cell": cell or "",
        "device": str(device),
        "precision": str(precision),
        "schedule": schedule or "",
        "disable": disable.split(",") if isinstance(disable, str) else list(disable),
        "time_slices": whole_number("time_slices", time_slices),
    }
    if is_onnx(model):
        settings["chunk"] = checked_chunk(chunk)
        return _compile_graph(model, arrays, numbers, feed or {}, fix or {}, stream, threads, settings)
    source = read_source(model)
    if feed or fix or stream:
        raise _core.UsageError("feed, fix and stream are for an ONNX model")
    shapes = _core.shapes_of(arrays)
    numbers, chunk = settle_chunk(source, cell, numbers, chunk, shapes)
    program = _core.compile(
        *source, sizes=checked_sizes(numbers), shapes=shapes, chunk=checked_chunk(chunk), **settings
    )
    compiled = Model(program, arrays, precision, threads)
    compiled._recipe = functools.partial(
        compile,
        source,  # type: ignore[arg-type]
        sizes=numbers | compiled.signature.sizes,
        threads=threads,
        chunk=chunk,
        **settings,
    )
    return compiled
