"""Writes a trace as a cell. Only what depends on the input or the state is in it: PyTorch computes the rest."""

import collections
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from rnnc.torch.scan import trees
from rnnc.torch.scan.batch_axis import BatchAxis, per_sequence
from rnnc.torch.scan.graph import Kind, Node, Shape, TraceError, ancestors
from rnnc.torch.scan.identities import Identities
from rnnc.torch.scan.rules import ELEMENTWISE, RULES
from rnnc.torch.scan.text import Expr, Source, call, infix, sizes
from rnnc.torch.scan.tracing import Trace
from rnnc.torch.scan.trees import Path
from rnnc.torch.scan.values import Value, squeezed

# For each axis of an operand, the axis of the result that it becomes, or None if the op works along it.
AxisMap = Sequence[int | None]
_MOST_AXES = 6
_LONGEST_EXPRESSION = 8
# How far the work on a tensor from outside is followed, before the rest is left to PyTorch.
_DEEPEST = 24


class Port(NamedTuple):
    """A tensor of the cell, and the node that it holds."""

    name: str
    role: str
    node: Node
    batch: BatchAxis | None
    # None for a token.
    form: Shape | None


def _form_of(shape: Shape) -> Shape:
    return next(form for form in (shape, squeezed(shape), (math.prod(shape),)) if len(form) <= _MOST_AXES) or (1,)


def _name_for(feed: Node) -> str:
    if feed.name or feed.kind is not Kind.FIXED:
        return feed.name or ("noise" if feed.kind is Kind.NOISE else "constant")
    return next(f"from_{node.name}" for node in ancestors([feed]) if node.kind is Kind.FIXED)


class Site:
    """The writing of one node. The first operands that a rule asks for settle where its batch lies."""

    def __init__(self, lowering: "Lowering", node: Node, batch: BatchAxis | None, depth: int = 0) -> None:
        self._lowering, self._depth = lowering, depth
        self.node, self.batch = node, batch

    @property
    def shape(self) -> Shape:
        return per_sequence(self.node.shape, self.batch)

    def mixes(self) -> TraceError:
        return self.node.refuse(f"'{self.node.called}' mixes the sequences of the batch, which a step must keep apart")

    def operand(self, node: Node, axes: AxisMap) -> Value:
        return self.operands((node, axes))[0]

    def operands(self, *operands: tuple[Node, AxisMap]) -> list[Value]:
        for node, axes in operands:
            if own := self._lowering.batch_axes.get(node):
                axis = axes[own.axis]
                if axis is None or self.batch not in (None, own.at(axis)):
                    raise self.mixes()
                self.batch = own.at(axis)
        return [self._lowering.value(node, self._batch_in(node, axes), self._depth + 1) for node, axes in operands]

    def _batch_in(self, node: Node, axes: AxisMap) -> BatchAxis | None:
        """A tensor from outside has a batch if it lines up with one, and is not broadcast over it."""
        if not self.batch or self.batch.axis not in axes:
            return None
        length = node.shape[axis := list(axes).index(self.batch.axis)]
        if length == 1 and self.node.op_name not in ("cat", "slice_scatter"):
            return None
        if length % self.batch.period:
            raise self.mixes()
        return self.batch.at(axis)

    def reshaped(self, node: Node) -> Value:
        own = self._lowering.batch_axes.get(node)
        if own:
            self.batch = own.reshaped(node.shape, self.node.shape)
            if not self.batch:
                raise self.mixes()
        elif self.batch:
            own = self.batch.reshaped(self.node.shape, node.shape)
        return self._lowering.value(node, own, self._depth + 1).reshaped(self.shape)

    def unpacked(self, pair: Expr) -> tuple[Expr, Expr]:
        return self._lowering.source.unpack(pair, self.node.lines)

    def is_token(self, value: Value) -> bool:
        return any(port.form is None and port.name == value.expr.text for port in self._lowering.inputs.values())


class Lowering:
    def __init__(self, trace: Trace, cell: str, resets: bool, initial: Sequence[Path], identities: Identities) -> None:
        """With `resets`, the states at the paths in `initial` are put back to statics, and the others to zero."""
        self.source = Source(cell)
        self.batch_axes: dict[Node, BatchAxis | None] = {}
        # What PyTorch computes.
        self.feeds: list[Port] = []
        self._size, self._identities = trace.batch, identities
        self._first = BatchAxis(0, trace.batch) if trace.batch > 1 else None
        self._values: dict[tuple[Node, BatchAxis | None], Value] = {}
        self._zero: Expr | None = None

        results = [*trace.outputs.values(), *trace.next_states.values()]
        nodes = ancestors(results)
        self._users: dict[Node, list[Node]] = collections.defaultdict(list)
        for node in nodes:
            for operand in node.operands:
                self._users[operand].append(node)
        self._results = collections.Counter(results)

        used = {path: node for path, node in trace.inputs.items() if node in self._users or node in self._results}
        self.inputs = {path: self._given("input", trees.spelt("x", path), node) for path, node in used.items()}
        self.states = {
            path: self._given("state", trees.spelt("state", path), node) for path, node in trace.states.items()
        }
        self.reset = self.source.declare("input", "reset", [1]) if resets and self.states else None
        self.initial = {path: self._reset(port, path in initial) for path, port in self.states.items() if self.reset}
        targets = {node: self.states[path] for path, node in trace.next_states.items()}
        for node in nodes:
            if node.kind is Kind.BATCHED and node.op is not None:
                site = Site(self, node, None)
                self._values[node, None] = self._write(site, targets.get(node))
                self.batch_axes[node] = site.batch
        for path, port in self.states.items():
            node = trace.next_states[path]
            value = self._result(trees.spelt("the new state", path), node)
            if value.expr.text != f"{port.name}'":
                self._set_next(port, value, node)
        self.outputs = [self._output(path, node) for path, node in trace.outputs.items()]
        if not self.outputs:
            self.source.state(f"output {self.source.fresh_name('nothing')}", self._zero_input())
        if not self.source.has_input():
            self._zero_input()

    @property
    def zero(self) -> str | None:
        """An input of zeros, which gives the number of steps if nothing else does."""
        return self._zero.text if self._zero else None

    def _zero_input(self) -> Expr:
        self._zero = self._zero or Expr(self.source.declare("input", "zero", [1]))
        return self._zero

    def _set_next(self, state: Port, value: Value, node: Node) -> Value:
        self.source.state(f"{state.name}'", value.whole(state.form or ()), node.lines)
        return Value.of(Expr(f"{state.name}'"), state.form or (), value.shape)

    def _is_token(self, node: Node) -> bool:
        """Whether it only names a row of tables. As an `int`, a bad one gets an error that gives its place."""
        if node.dtype.is_floating_point or math.prod(node.shape) != self._size or node in self._results:
            return False
        return all(
            self._is_token(user)
            if user.op_name == "view"
            else user.op_name == "index_select"
            and user.args[1:] == (0, node)
            and len(user.shape) > 1
            and user.args[0] is not node
            for user in self._users[node]
        )

    def _given(self, role: str, wish: str, node: Node) -> Port:
        self._check_type(node)
        form = None if role == "input" and self._is_token(node) else _form_of(node.shape[1:])
        port = Port(self.source.declare(role, node.name or wish, form), role, node, self._first, form)
        self.batch_axes[node] = self._first
        self._values[node, None] = Value.of(Expr(port.name), form or (), (1, *node.shape[1:]))
        return port

    def _reset(self, state: Port, is_given: bool) -> str | None:
        static = self.source.declare("static", f"{state.name}_initial", state.form) if is_given else None
        value = self._values[state.node, None]
        chosen = call("where", Expr(str(self.reset)), Expr(static or "0"), value.expr)
        self._values[state.node, None] = replace(value, expr=self.source.bind(f"{state.name}_now", chosen))
        return static

    def _result(self, what: str, node: Node) -> Value:
        if node.shape[:1] != (self._size,) or self.batch_axes.get(node, self._first) != self._first:
            raise node.refuse(f"{what} has shape {list(node.shape)}, but must have the batch as its first axis")
        return self.value(node, self._first)

    def _output(self, path: Path, node: Node) -> Port:
        form = _form_of(node.shape[1:])
        value = self._result(trees.spelt("y", path), node).whole(form)
        name = self.source.fresh_name(trees.spelt("y", path))
        is_per_step = node.kind > Kind.FIXED
        self.source.state(f"output {name}", value if is_per_step else value + self._zero_input(), node.lines)
        return Port(name, "output", node, self._first, form)

    def value(self, node: Node, batch: BatchAxis | None, depth: int = 0) -> Value:
        """`batch` is where the reader expects the batch in a node that has none of its own."""
        key = node, None if node.kind is Kind.BATCHED else batch
        if key not in self._values and node in self._identities and (not batch or batch.axis < len(node.shape) - 2):
            places = call("arange", sizes(node.shape[-1]))
            matrix = Value.of(infix(places[":, None"], "==", places), node.shape[-2:], node.shape[-2:])
            named = replace(matrix, expr=self.source.bind("identity", matrix.expr))
            self._values[key] = named.expanded(per_sequence(node.shape, batch))
        if key not in self._values:
            is_inside = depth < _DEEPEST and self._is_better_inside(node, batch)
            self._values[key] = self._write(Site(self, node, batch, depth)) if is_inside else self._feed(node, batch)
        return self._values[key]

    def _is_better_inside(self, node: Node, batch: BatchAxis | None) -> bool:
        """These cost the cell nothing, and may show that a tensor is the same for all sequences."""
        if any(operand.dtype.is_complex for operand in node.operands):
            return False
        match node.op_name:
            case "filled" | "permute" | "expand":
                return True
            case "view":
                (base,) = node.operands
                return base.dtype is node.dtype and (not batch or bool(batch.reshaped(node.shape, base.shape)))
            case "clone":
                return node.kind is Kind.NOISE or (bool(batch) and bool(node.operands))
            case "mul" if node.kind is not Kind.NOISE:
                matrices = [each for each in node.operands if len(each.shape) > 1 and min(each.shape[-2:]) > 1]
                return len(matrices) == 1 and matrices[0] in self._identities
            case "arange":
                return not batch and len(node.args) == 1 and isinstance(node.args[0], int)
        return node.kind is Kind.NOISE and node.op_name in ELEMENTWISE

    def _check_type(self, node: Node) -> None:
        if node.dtype.is_complex:
            raise node.refuse(f"'{node.called}' of complex numbers cannot be compiled")
        if not math.prod(node.shape):
            raise node.refuse(f"a cell cannot hold an empty value, and this one has shape {list(node.shape)}")

    def _feed(self, node: Node, batch: BatchAxis | None) -> Value:
        self._check_type(node)
        role = "input" if node.kind is Kind.NOISE else "static" if batch else "param"
        shape = per_sequence(node.shape, batch)
        form = _form_of(shape) if role == "param" else _form_of(squeezed(shape))
        self.feeds.append(Port(self.source.declare(role, _name_for(node), form), role, node, batch, form))
        return Value.of(Expr(self.feeds[-1].name), form, shape)

    def _write(self, site: Site, state: Port | None = None) -> Value:
        """`state` is one whose next value it is."""
        node = site.node
        if not math.prod(node.shape):
            return Value.number(0)  # Only a write of nothing reads it.
        self._check_type(node)
        if node.op_name not in RULES:
            part = f", since it needs '{node.op_name}'" if node.called != node.op_name else ""
            raise node.refuse(f"'{node.called}' cannot be compiled{part}")
        value = RULES[node.op_name](site, *node.args, **node.kwargs)
        if state and site.batch == self._first:
            return self._set_next(state, value, node)
        readers = len(self._users[node]) + self._results[node]
        # A param's transposition gets no name, since its product will undo it.
        is_view = value.origin is not None and not value.origin[0].size
        needs_name = value.expr.size > _LONGEST_EXPRESSION or ((readers > 1 or node.name) and not is_view)
        if needs_name and self._users[node]:
            return replace(value, expr=self.source.bind(node.name, value.expr, node.lines))
        return value
