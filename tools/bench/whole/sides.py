"""The sides of a whole model, each on one thread. A timed call of any of them takes all the frames."""

import ctypes
import os
import re
import subprocess
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import rnnc
from bench.axes.onnx_peers import bind
from bench.contest import time_round
from bench.onnx_peer import session_of
from bench.rnnc_side import Rnnc
from bench.tensors import Tensors
from bench.whole.graphs import Graph

# Each call's outputs, in the graph's order.
Results = Sequence[Sequence[np.ndarray]]


class FramesSide:
    """`call` starts a stream and takes the frames. `rows` gives its outputs their names and a row for each frame."""

    def __init__(self, call: Callable[[], Any], rows: Callable[[Any], Tensors]) -> None:
        self._call, self._rows = call, rows

    def outputs(self) -> Tensors:
        return self._rows(self._call())

    def median_ms(self) -> float:
        return time_round(self._call)


def each_frame(frames: Tensors) -> list[dict[str, np.ndarray]]:
    return [dict(zip(frames, values, strict=True)) for values in zip(*frames.values(), strict=True)]


def stacked(graph: Graph, results: Results) -> Tensors:
    return {name: np.stack([each[place].ravel() for each in results]) for place, name in enumerate(graph.outputs)}


def streaming(graph: Graph, stream: Callable[[], Iterable[Any]], split: Callable[[Any], Any] = list) -> FramesSide:
    """While it is timed each frame's outputs are dropped, as a live stream drops them."""
    return FramesSide(lambda: deque(stream(), maxlen=0), lambda _: stacked(graph, [*map(split, stream())]))


def onnx_loop(graph: Graph, frames: Tensors) -> FramesSide:
    """If the graph has no states to feed back, the outputs are not those of a stream."""
    session, names = session_of(onnx.load(graph.path), 1), [*graph.outputs, *graph.feed]
    given, zeros = [frame | graph.fixed for frame in each_frame(frames)], list(graph.zero_states().values())
    fed, first = list(graph.feed.values()), len(graph.outputs)

    def stream() -> Iterator[Any]:
        states = zeros
        for frame in given:
            frame.update(zip(fed, states, strict=True))
            results = session.run(names, frame)
            states = results[first:]
            yield results

    return streaming(graph, stream)


def onnx_bound_loop(graph: Graph, frames: Tensors) -> FramesSide:
    """Each frame's tensors are bound beforehand, so no call allocates a result."""
    session, given = session_of(onnx.load(graph.path), 1), each_frame(frames)
    states = graph.zero_states(), graph.zero_states()
    example = session.run(graph.outputs, given[0] | graph.fixed | states[0])
    results = [[np.empty_like(value) for value in example] for _ in given]
    bindings = []
    for step, frame in enumerate(given):
        made = dict(zip(graph.outputs, results[step], strict=True))
        made |= {output: states[1 - step % 2][state] for output, state in graph.feed.items()}
        bindings.append(bind(session, frame | graph.fixed | states[step % 2] | made))

    def call() -> Results:
        for state in states[0].values():
            state.fill(0)
        for binding in bindings:
            session.run_with_iobinding(binding)
        return results

    return FramesSide(call, lambda results: stacked(graph, results))


def onnx_sequence(graph: Graph, frames: Tensors) -> FramesSide:
    session, given = session_of(onnx.load(graph.path), 1), {**graph.joined(frames), **graph.fixed}
    return FramesSide(
        lambda: session.run(graph.outputs, given),
        lambda results: graph.rows(dict(zip(graph.outputs, results, strict=True))),
    )


def reference(graph: Graph, frames: Tensors) -> Tensors:
    return (onnx_loop if graph.feed else onnx_sequence)(graph, frames).outputs()


def compile_model(graph: Graph) -> rnnc.Model:
    return rnnc.compile(graph.path, graph.fixed or None, device="cpu", threads=1, feed=graph.feed or None)


def listed(graph: Graph, outputs: Any) -> Sequence[np.ndarray]:
    return list(outputs) if graph.outputs[1:] else [outputs]


def rnnc_loop(graph: Graph, model: rnnc.Model, frames: Tensors) -> FramesSide:
    given = [tuple(graph.joined({n: v[None] for n, v in frame.items()}).values()) for frame in each_frame(frames)]

    def stream() -> Iterator[Any]:
        state = None
        for frame in given:
            outputs, state = model(*frame, state=state)
            yield outputs

    return streaming(graph, stream, lambda outputs: listed(graph, outputs))


def rnnc_sequence(graph: Graph, model: rnnc.Model, frames: Tensors) -> FramesSide:
    given = graph.joined(frames).values()
    return FramesSide(
        lambda: model(*given)[0],
        lambda outputs: graph.rows(dict(zip(graph.outputs, listed(graph, outputs), strict=True))),
    )


class ObjectLoop(FramesSide):
    """A loop in C that calls the object's step for each frame."""

    def __init__(self, graph: Graph, frames: Tensors, command: Rnnc, folder: Path, *options: str) -> None:
        folder.mkdir()
        start = time.perf_counter()
        command(graph.path, *graph.options(folder), "-o", folder / "m.o", *options)
        self.compile_seconds = time.perf_counter() - start
        widths = [int(width) for width in re.findall(r"_WIDTH (\d+)", (folder / "m.h").read_text())]
        arguments = ", ".join(f"arrays[{place}] + t * {width}" for place, width in enumerate(widths))
        (folder / "loop.c").write_text(
            '#include "m.h"\nvoid loop(long count, float** arrays) {\n  static m_state state;\n  m_reset(&state);\n'
            f"  for (long t = 0; t < count; ++t) m_step(&state, {arguments});\n}}\n"
        )
        link = [os.environ.get("CC", "cc"), "-O2", "-shared", "-fPIC", "loop.c", "m.o", "-o", "loop.so"]
        subprocess.run(link, check=True, cwd=folder)
        loop, count = ctypes.CDLL(str(folder / "loop.so")).loop, len(frames[graph.inputs[0]])
        made = [np.empty((count, width), np.float32) for width in widths[len(frames) :]]
        self._arrays = [*frames.values(), *made]
        pointers = (ctypes.c_void_p * len(widths))(*(array.ctypes.data for array in self._arrays))
        super().__init__(
            lambda: loop(ctypes.c_long(count), pointers), lambda _: dict(zip(graph.outputs, made, strict=True))
        )
