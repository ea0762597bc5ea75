"""A model's file, with what models.json beside it says: its shapes, its fixed inputs and its states."""

import json
from pathlib import Path

import numpy as np
import onnx

from bench.tensors import Tensors


class Graph:
    """A step graph feeds outputs back to inputs. Any other takes a whole sequence along its one open axis."""

    def __init__(self, folder: Path, name: str) -> None:
        self.path = folder / f"{name}.onnx"
        facts = json.loads((folder / "models.json").read_text())[name]
        self.feed: dict[str, str] = facts.get("feed", {})
        self.fixed = {name: np.array(value) for name, value in facts.get("fixed", {}).items()}
        graph = onnx.load(self.path).graph
        axes = {
            port.name: [axis.dim_value or axis.dim_param for axis in port.type.tensor_type.shape.dim]
            for port in (*graph.input, *graph.output)
        }
        constants = {*self.fixed, *(weight.name for weight in graph.initializer)}
        given = [port.name for port in graph.input if port.name not in constants]
        self.inputs = [name for name in given if name not in self.feed.values()]
        self.outputs = [port.name for port in graph.output if port.name not in self.feed]
        self._time_axes: dict[str, int] = {}
        if not self.feed:
            (time,) = (axis for axis in axes[given[0]] if isinstance(axis, str))
            self._time_axes = {name: axes[name].index(time) for name in (*self.inputs, *self.outputs)}
        self._shapes = {name: facts.get("shapes", {}).get(name, axes[name]) for name in given}
        for name in self._time_axes.keys() & self._shapes:
            self._shapes[name][self._time_axes[name]] = 1

    def frames(self, count: int) -> dict[str, np.ndarray]:
        """Seeded inputs, as [count, *the shape of one frame]."""
        draw = np.random.default_rng(0).standard_normal
        return {name: 0.3 * draw((count, *self._shapes[name]), np.float32) for name in self.inputs}

    def zero_states(self) -> dict[str, np.ndarray]:
        return {name: np.zeros(self._shapes[name], np.float32) for name in self.feed.values()}

    def joined(self, frames: Tensors) -> Tensors:
        """As one call takes them."""
        if self.feed:
            return frames
        return {name: np.concatenate(list(values), self._time_axes[name]) for name, values in frames.items()}

    def rows(self, outputs: Tensors) -> dict[str, np.ndarray]:
        """Those of one call, with a row for each frame."""
        turned = {name: np.moveaxis(values, self._time_axes.get(name, 0), 0) for name, values in outputs.items()}
        return {name: values.reshape(len(values), -1) for name, values in turned.items()}

    def options(self, folder: Path) -> list[str]:
        """For the command. A file of inputs, which it writes in `folder`, settles the open sizes."""
        np.savez(folder / "frames.npz", allow_pickle=False, **self.joined(self.frames(2)))
        return [
            *(f"--feed={output}={state}" for output, state in self.feed.items()),
            *(f"--fix={name}={value}" for name, value in self.fixed.items()),
            *([f"--inputs={folder / 'frames.npz'}"] if self.feed else []),
        ]
