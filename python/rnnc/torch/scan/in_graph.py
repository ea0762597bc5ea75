"""A Scan within a graph of torch.compile. Dynamo never sees the step: it gets the plan's ops, and a guard."""

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor, nn
from torch._dynamo.comptime import ComptimeContext, comptime
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import AttrSource, GlobalSource
from torch._dynamo.variables import NumpyNdarrayVariable, VariableTracker

from rnnc.torch._ops import keep_sign
from rnnc.torch.scan import trees
from rnnc.torch.scan.arguments import Call
from rnnc.torch.scan.loop import reason_to_loop
from rnnc.torch.scan.plan import Plan
from rnnc.torch.scan.trees import Structure
from rnnc.torch.scan.watch import Watch

if TYPE_CHECKING:
    from rnnc.torch.scan.module import Scan

# A step that keeps changing stays outside, or it would use up all the compilations that Dynamo allows its caller.
_MOST_VERSIONS = 4


class _Graphed(NamedTuple):
    run: Callable[..., list[Tensor]]
    # Among the watched tensors, those that `run` takes.
    places: tuple[int, ...]
    results: Structure


def run(scan: "Scan", call: Call) -> tuple[Any, Any] | None:
    """Dynamo traces this, and `_set_graphed` reads its variables. None if the call must run outside the graph."""
    given: list[Tensor] = []
    structure = trees.flatten(((call.x, call.reset), (call.state, call.initial)), given, "")  # noqa: F841
    is_single = call.steps is None  # noqa: F841
    graphed: Any = None
    comptime(_set_graphed)
    if graphed is None:
        return None
    watched = [keep_sign(scan._plans.tensors[place]) for place in graphed.places]
    # The graph cannot pass None.
    options: dict[str, Any] = {} if call.steps is None else {"steps": call.steps}
    if call.lengths is not None:
        options["lengths"] = keep_sign(torch.as_tensor(call.lengths))
    results = graphed.run(watched, [keep_sign(tensor) for tensor in given], **options)
    pair: tuple[Any, Any] = trees.unflatten(graphed.results, iter(results))
    return pair


def _call_of(structure: Structure, tensors: list[Tensor], lengths: Tensor | None, steps: int | None) -> Call:
    (x, reset), (state, initial) = trees.unflatten(structure, iter(tensors))
    call = Call(x, state, steps)
    call.lengths, call.reset, call.initial = lengths, reset, initial
    return call


def _example(structure: Structure, fakes: list[Tensor], is_single: bool) -> Call:
    """One step on real tensors. Only T stays open: `int` makes Dynamo guard any other size."""
    timed = 0 if is_single else sum(path[0] == 0 for path in trees.paths_of(structure))
    generator, made = torch.Generator(), []
    for place, fake in enumerate(fakes):
        shape = [1, *map(int, fake.shape[1:])] if place < timed else list(map(int, fake.shape))
        made.append(torch.rand(shape, generator=generator, device="cpu").to(fake.device, fake.dtype))
    return _call_of(structure, made, None, None if is_single else 1)


def _has_unseen_changes(translator: Any, scan: "Scan", watch: Watch) -> bool:
    """Dynamo puts off assignments until the graph has run, so the watch would find the old values."""
    # It turns a write to an array into an op on an input of the graph.
    inputs = translator.output.input_source_to_var.values()
    if watch.reads_arrays and any(isinstance(each, NumpyNdarrayVariable) for each in inputs):
        return True
    # The Scan itself may have been given another step.
    watched = watch.identities() | {id(scan), id(vars(scan)), id(scan._modules)}
    effects = translator.output.side_effects
    for thing in effects.keepalive:
        variable = effects.id_to_variable.get(id(thing))
        is_changed = variable is not None and variable.source and effects.is_modified(variable)
        if is_changed and (id(thing) in watched or not isinstance(thing, nn.Module | list | dict)):
            return True
    return False


def _guard_for(scan: "Scan", plan: Plan, watch: Watch) -> Callable[[Any, Any], None]:
    """It holds for any Scan whose step would give the same trace, and points `Plans.tensors` at that one's tensors."""
    facts, options = watch.facts, (scan._precision, scan._chunk)

    def holds(other: "Scan") -> bool:
        nonlocal facts
        plans = getattr(other, "_plans", None)
        if plans is None or (other._precision, other._chunk) != options:
            return False
        now = plans.watch(other.module)
        if now.facts is not facts and now.facts != facts:
            return False
        facts, plans.last = now.facts, (plan, now)
        return True

    def guard_step(builder: Any, guard: Any) -> None:
        builder.get_guard_manager(guard).add_lambda_guard(holds, ["the step of a Scan reads what it read before"])

    return guard_step


def _graphed(plan: Plan, structure: Structure) -> _Graphed:
    def run_plan(watched: list[Tensor], given: list[Tensor], lengths: Any = None, steps: Any = None) -> list[Tensor]:
        call = _call_of(structure, given, lengths, steps)
        tensors: Any = dict(zip(plan.places, watched, strict=True))
        results: list[Tensor] = []
        with torch.autocast(call.device.type, enabled=False):
            trees.flatten(plan.copied().run(tensors, call), results, "", as_reals=True)
        return results

    return _Graphed(torch._dynamo.nonstrict_trace(run_plan), plan.places, (tuple, None, plan.structures))


def _set_graphed(context: ComptimeContext) -> None:
    translator: Any = context._i_will_not_complain_if_bc_breaks_InstructionTranslator()
    variables = translator.symbolic_locals
    owner, structure, is_single = (variables[name].realize() for name in ("scan", "structure", "is_single"))
    if not owner.source or not structure.is_python_constant() or reason_to_loop():
        return
    scan, structure = owner.value, structure.as_python_constant()
    fakes = [each.as_proxy().node.meta["example_value"] for each in variables["given"].unpack_var_sequence(translator)]
    plan = None
    # Outside the graph the step meets its real arguments, and an error reaches the caller as it is.
    with contextlib.suppress(Exception):
        plan, watch = scan._plan_for(_example(structure, fakes, is_single.as_python_constant()), for_graph=True)
    if plan is None or not plan.is_reusable or plan.reads_values or _has_unseen_changes(translator, scan, watch):
        return
    versions = scan._plans.versions_in_graphs
    if watch.facts not in versions and len(versions) == _MOST_VERSIONS:
        return
    versions.add(watch.facts)
    install_guard(owner.source.make_guard(_guard_for(scan, plan, watch)))
    # Dynamo skips all guards of a module whose dicts are as before, unless one of them is on a plain object.
    install_guard(AttrSource(owner.source, "_plans").make_guard(GuardBuilder.TYPE_MATCH))
    graphed = _graphed(plan, structure)
    name = translator.output.install_global_by_id("__rnnc_scan", graphed)
    variables["graphed"] = VariableTracker.build(translator, graphed, GlobalSource(name))
