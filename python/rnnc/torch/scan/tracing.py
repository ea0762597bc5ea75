"""Runs a step once under the recorder, and makes sure that this one run stands for every step."""

import contextlib
import gc
import random
import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy
import torch
from torch import Tensor, UntypedStorage
from torch.distributions import Distribution
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.parameter import is_lazy

from rnnc.torch.scan import trees
from rnnc.torch.scan.calls import Calls
from rnnc.torch.scan.complexes import without_complexes
from rnnc.torch.scan.functions import tracing_functions
from rnnc.torch.scan.graph import Kind, Node, TraceError, with_lines
from rnnc.torch.scan.recorder import Recorder
from rnnc.torch.scan.trees import Path, Structure
from rnnc.torch.scan.watch import Watch

Step = Callable[[Any, Any], Any]
# A first run may fill a cache, and another thread may draw a random number during the second.
_RUNS = 3


@dataclass
class Trace:
    batch: int
    inputs: dict[Path, Node]
    states: dict[Path, Node]
    outputs: dict[Path, Node]
    next_states: dict[Path, Node]
    output_structure: Structure
    state_structure: Structure
    leaves: dict[Node, int]
    guards: dict[Node, Any]
    # Whether the watch would see every tensor of the step being replaced.
    is_watched: bool
    curved_function: str | None


def results_of(step: Step, x: Any, state: Any) -> tuple[Any, Any]:
    results = step(x, state)
    if not isinstance(results, tuple | list) or len(results) != 2:
        found = f"{len(results)} values" if isinstance(results, tuple | list) else f"a {type(results).__name__}"
        raise TypeError(f"the step must return a pair (y, state), but returns {found}")
    return results[0], results[1]


@contextlib.contextmanager
def _in_plain_ops() -> Iterator[None]:
    """Nothing is fused, and neither distributions nor autograd branch on values to check them."""
    validates = Distribution._validate_args
    Distribution.set_default_validate_args(False)
    try:
        with (
            sdpa_kernel(SDPBackend.MATH),
            torch.autograd.set_detect_anomaly(False),
            torch.jit.optimized_execution(False),  # type: ignore[attr-defined]
        ):
            yield
    finally:
        Distribution.set_default_validate_args(validates)


def _record(step: Step, recorder: Recorder, watch: Watch, x: Any, state: Any, batch: int) -> Trace:
    arguments, given = [], []
    for tree in x, state:
        tensors: list[Tensor] = []
        structure = trees.flatten(tree, tensors, "", as_reals=True)
        # The step may change its arguments in place, or differentiate by them.
        tensors = [each.detach().clone().requires_grad_(each.is_floating_point()).clone() for each in tensors]
        arguments.append((structure, iter(tensors)))
        nodes = [recorder.given(each, Kind.BATCHED) for each in tensors]
        given.append(dict(zip(trees.paths_of(structure), nodes, strict=True)))
    outputs: list[Tensor] = []
    states: list[Tensor] = []
    with tracing_functions(), _in_plain_ops(), Calls(recorder), recorder.running(sys._getframe()):
        y, state = results_of(step, *[trees.unflatten(*argument) for argument in arguments])
        output_structure = trees.flatten(y, outputs, "the step's y", as_reals=True)
        state_structure = trees.flatten(state, states, "the step's new state", as_reals=True)
    real = without_complexes(list(map(recorder.node_of, outputs + states)))

    def nodes_of(structure: Structure, tensors: list[Tensor]) -> dict[Path, Node]:
        return dict(zip(trees.paths_of(structure), map(real, map(recorder.node_of, tensors)), strict=True))

    return Trace(
        batch=batch,
        inputs=given[0],
        states=given[1],
        outputs=nodes_of(output_structure, outputs),
        next_states=nodes_of(state_structure, states),
        output_structure=output_structure,
        state_structure=state_structure,
        leaves=recorder.leaves,
        guards=recorder.guards,
        is_watched=watch.is_complete and not recorder.reads_unwatched,
        curved_function=recorder.curved_function,
    )


def _leftovers(recorder: Recorder) -> list[tuple[UntypedStorage, Node]]:
    """The values of one step that something still holds after the step has run."""
    values = recorder.release()
    if any(reference() is not None for reference, _ in values):
        gc.collect()
    return [(memory, node) for reference, node in values if (memory := reference()) is not None]


def _generator_states(watch: Watch) -> dict[str, str]:
    def state_of(generator: Any) -> Any:
        if isinstance(generator, numpy.random.Generator):
            return generator.bit_generator.state
        if hasattr(generator, "getstate"):
            return hash(generator.getstate())
        return [numpy.asarray(part).tobytes() for part in generator.get_state()]

    return {
        name: repr(state_of(each))
        for name, each in [("random", random), ("numpy.random", numpy.random), *watch.generators]
    }


def _side_effect(before: Watch, after: Watch, made: Trace) -> str | None:
    if before.facts != after.facts:
        known = set(before.facts)
        return next((path for path, fact in after.facts if (path, fact) not in known), "its own attributes")
    replaced = [index for index in made.leaves.values() if before.tensors[index] is not after.tensors[index]]
    return before.tensor_paths[replaced[0]] if replaced else None


def _check_shapes(made: Trace) -> None:
    if made.states.keys() != made.next_states.keys():
        old, new = (", ".join(trees.spelt("state", path) for path in each) for each in (made.states, made.next_states))
        raise TraceError(f"the step is given {old or 'no state'}, but returns {new or 'none'}")
    for path, old_node in made.states.items():
        node = made.next_states[path]
        is_alike = node.dtype is old_node.dtype or (node.dtype.is_floating_point and old_node.dtype.is_floating_point)
        if node.shape != old_node.shape or not is_alike:
            raise node.refuse(
                f"{trees.spelt('state', path)} is given as {old_node.dtype} of shape {list(old_node.shape)}, but the "
                f"step returns {node.dtype} of shape {list(node.shape)}"
            )


def trace(step: Step, watched: object, x: Any, state: Any, batch: int) -> tuple[Trace, Watch]:
    """`x` is one step. The watch is of `watched` as the step left it."""
    watch = Watch(watched)
    if any(map(is_lazy, watch.tensors)):
        with torch.no_grad():
            step(*[trees.mapped(lambda _, tensor: tensor.clone(), tree, "") for tree in (x, state)])
        watch = Watch(watched)
    try:
        return _settled_trace(step, watch, x, state, batch)
    except BaseException:
        # Or the user's objects would keep values of the trace, whose noise is only a stand-in.
        watch.snapshot.restore()
        raise


def _settled_trace(step: Step, after: Watch, x: Any, state: Any, batch: int) -> tuple[Trace, Watch]:
    kept: list[UntypedStorage] = []
    for run in range(_RUNS):
        before, drawn, recorder = after, _generator_states(after), Recorder(after, kept)
        made = _record(step, recorder, before, x, state, batch)
        leftovers = _leftovers(recorder)
        kept += [memory for memory, _ in leftovers]
        after = Watch(before.step)
        if generator := next((name for name, now in _generator_states(before).items() if now != drawn[name]), None):
            problem = f"draws from '{generator}', so every step would get the same numbers; draw them with torch"
        elif changed := _side_effect(before, after, made):
            problem = f"both reads and changes '{changed}'; what changes from step to step must be part of the state"
        elif run or not leftovers:  # Only another run shows whether the step reads what it has kept.
            _check_shapes(made)
            if leftovers:
                message = (
                    "the step keeps a value, as in an attribute or a hook's list, but its Python runs only when it is "
                    "traced, so what is kept there is not that of any call; return the value in y"
                )
                warnings.warn(with_lines(message, leftovers[-1][1].lines), stacklevel=1)
            return made, after
    raise TraceError(f"the step {problem}")
