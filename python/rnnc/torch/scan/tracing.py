"""Runs a step once under the recorder, and makes sure that this one run stands for every step."""

import random
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy
from torch.nn.attention import SDPBackend, sdpa_kernel

from rnnc.torch.scan import trees
from rnnc.torch.scan.calls import Calls
from rnnc.torch.scan.functions import tracing_functions
from rnnc.torch.scan.graph import Kind, Node, TraceError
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


def results_of(step: Step, x: Any, state: Any) -> tuple[Any, Any]:
    results = step(x, state)
    if not isinstance(results, tuple | list) or len(results) != 2:
        found = f"{len(results)} values" if isinstance(results, tuple | list) else f"a {type(results).__name__}"
        raise TypeError(f"the step must return a pair (y, state), but returns {found}")
    return results[0], results[1]


def _record(step: Step, watch: Watch, x: Any, state: Any, batch: int) -> Trace:
    recorder = Recorder(watch)
    given: list[dict[Path, Node]] = []
    arguments = []
    for tree in x, state:
        # The step may change its arguments in place, or differentiate by them.
        tree = trees.mapped(lambda _, t: t.detach().clone().requires_grad_(t.is_floating_point()).clone(), tree, "")
        given.append({path: recorder.given(each, Kind.BATCHED) for path, each in trees.by_path(tree, "").items()})
        arguments.append(tree)
    with tracing_functions(), sdpa_kernel(SDPBackend.MATH), Calls(recorder), recorder.running(sys._getframe()):
        results = results_of(step, *arguments)
    made, structures = [], []
    for tree, what in zip(results, ("the step's y", "the step's new state"), strict=True):
        structures.append(trees.flatten(tree, [], what))
        made.append({path: recorder.node_of(each) for path, each in trees.by_path(tree, what).items()})
    watched = not recorder.reads_unwatched
    return Trace(batch, given[0], given[1], made[0], made[1], *structures, recorder.leaves, recorder.guards, watched)  # type: ignore[call-arg]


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
    after = Watch(watched)
    for _ in range(_RUNS):
        before, drawn = after, _generator_states(after)
        made = _record(step, before, x, state, batch)
        after = Watch(watched)
        if generator := next((name for name, now in _generator_states(before).items() if now != drawn[name]), None):
            problem = f"draws from '{generator}', so every step would get the same numbers; draw them with torch"
        elif changed := _side_effect(before, after, made):
            problem = f"both reads and changes '{changed}'; what changes from step to step must be part of the state"
        else:
            _check_shapes(made)
            return made, after
    raise TraceError(f"the step {problem}")
