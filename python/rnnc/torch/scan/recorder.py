"""Notes the ops of a running step as a graph, in which nothing is changed in place."""

import contextlib
import operator
import sys
import threading
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch import Tensor, UntypedStorage
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from rnnc.torch.scan import graph
from rnnc.torch.scan.complexes import SPLIT_OPS
from rnnc.torch.scan.factories import FACTORIES, RANDOM_FILLS
from rnnc.torch.scan.graph import Kind, Line, Node, TraceError, found_in, name_of, replaced
from rnnc.torch.scan.noise import draw
from rnnc.torch.scan.rewrites import REWRITES
from rnnc.torch.scan.rules import RULES
from rnnc.torch.scan.views import VIEWS, Alias
from rnnc.torch.scan.watch import Watch

aten = torch.ops.aten
_LIBRARY_FOLDERS = tuple(f"{folder}/" for folder in (Path(torch.__file__).parent, Path(__file__).parents[2]))
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_running = threading.local()


def running_recorder() -> "Recorder | None":
    return getattr(_running, "recorder", None)


def _key(argument: Any) -> Any:
    if isinstance(argument, list | tuple):
        return tuple(map(_key, argument))
    return id(argument) if isinstance(argument, Node | Tensor) else repr(argument)


def _memory_of(tensor: Tensor) -> int:
    has_storage = tensor.layout is torch.strided and not torch.nn.parameter.is_lazy(tensor)
    return tensor.untyped_storage()._cdata if has_storage else id(tensor)


class Recorder(TorchDispatchMode):
    """The step runs on real tensors, but draws no random numbers and changes none of the user's tensors."""

    def __init__(self, watch: Watch, leftovers: Sequence[UntypedStorage]) -> None:
        """`leftovers` hold the values that an earlier run left behind."""
        super().__init__()
        self._leftovers = {storage._cdata for storage in leftovers}
        self._watch = watch
        self._watched = {id(tensor): index for index, tensor in enumerate(watch.tensors)}
        # The node of each watched tensor that was read, and its index.
        self.leaves: dict[Node, int] = {}
        self.reads_unwatched = False
        # What Python learned from fixed tensors. The trace holds while these nodes have these values.
        self.guards: dict[Node, Any] = {}
        self.differentiates = torch.is_grad_enabled()
        # While it is set, gradients flow through these nodes alone.
        self.carriers: set[Node] | None = None
        # An autograd.Function whose slope varies. Its surrogate has the right first derivative only.
        self.curved_function: str | None = None
        self._aliases: dict[int, tuple[Tensor, Alias]] = {}
        self._nodes: dict[Any, Node] = {}
        self._ops: list[Any] = []
        self._frames: dict[FrameType, int] = {}
        self._root: FrameType | None = None

    @contextlib.contextmanager
    def running(self, root: FrameType) -> Iterator[None]:
        """The frames below `root` are the step's."""
        saved: list[Tensor] = []

        def pack(tensor: Tensor) -> int:
            saved.append(tensor)
            return len(saved) - 1

        self._root, _running.recorder = root, self
        try:
            with contextlib.ExitStack() as stack, self:
                # With hooks of its own, a trace is hidden from a checkpoint around the call.
                if torch._C._autograd._top_saved_tensors_default_hooks(False):
                    stack.enter_context(torch.autograd.graph.saved_tensors_hooks(pack, saved.__getitem__))
                yield
            for frame in self._frames:
                self._take_names(frame)
        finally:
            self._root = _running.recorder = None
            self._frames.clear()
            saved.clear()

    def release(self) -> list[tuple["weakref.ref[UntypedStorage]", Node]]:
        """Lets go of all tensors, and returns the memory of those whose values change from step to step."""
        aliases, self._aliases = self._aliases.values(), {}
        return [
            (weakref.ref(tensor.untyped_storage()), alias.node)
            for tensor, alias in aliases
            if alias.node.kind > Kind.FIXED and tensor.layout is torch.strided
        ]

    def lines(self) -> list[Line]:
        lines = []
        frame: FrameType | None = sys._getframe(1)
        while frame and frame is not self._root:
            if not frame.f_code.co_filename.startswith(_LIBRARY_FOLDERS):
                lines.append(Line(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name))
                if self._frames.get(frame) != frame.f_lineno:
                    self._frames[frame] = frame.f_lineno
                    self._take_names(frame)
            frame = frame.f_back
        return lines[::-1]

    def _take_names(self, frame: FrameType) -> None:
        for name, value in frame.f_locals.items():
            if (known := self._aliases.get(id(value))) and not known[1].node.name and name != "_":
                known[1].node.name = name

    def refuse(self, message: str) -> TraceError:
        return TraceError(graph.with_lines(message, self.lines()))

    def bind(self, tensor: Tensor, alias: Alias) -> Tensor:
        self._aliases[id(tensor)] = tensor, alias
        return tensor

    def given(self, tensor: Tensor, kind: Kind) -> Node:
        """A node without an op."""
        node = Node(None, (), {}, tensor.shape, tensor.dtype)
        node.kind, node.has_gradient = kind, graph.is_inexact(tensor.dtype)
        self.bind(tensor, Alias(node))
        return node

    def node(self, op: Any, args: Sequence[Any], like: Tensor | Node, kwargs: dict[str, Any] | None = None) -> Node:
        """The same op of the same operands gives the same node, so that a Python loop derives its weights once."""
        kwargs = kwargs or {}
        key = op, _key(args), _key(list(kwargs.items()))
        if op is draw or key not in self._nodes:
            node = self._nodes[key] = Node(op, args, kwargs, like.shape, like.dtype)
            node.lines = self.lines()
            node.called = name_of(self._ops[0]) if self._ops else node.called
        node = self._nodes[key]
        if self.carriers and node.has_gradient and not self.carriers.isdisjoint(node.operands):
            self.carriers.add(node)
        return node

    def node_of(self, tensor: Tensor) -> Node:
        alias = self._alias_of(tensor)
        alias.read(self.node)
        # Autograd detaches what it saves, and later gives the copy its history back.
        while tensor.grad_fn and alias.base and alias.node.op is aten.detach.default:
            alias = alias.base
        return alias.node

    def detached(self, node: Node) -> Node:
        return self.node(aten.detach.default, [node], node) if node.has_gradient else node

    def _alias_of(self, tensor: Tensor) -> Alias:
        if known := self._aliases.get(id(tensor)):
            return known[1]
        index = self._watched.get(id(tensor))
        if _memory_of(tensor) in self._leftovers:
            name = "a cache" if index is None else f"'{self._watch.tensor_paths[index]}'"
            raise self.refuse(
                f"the step both reads and changes {name}, which keeps a value of its x, state or noise for a later "
                "step; make that part of the state, or compute it before the call"
            )
        if index is not None:
            node = self.given(tensor, Kind.FIXED)
            self.leaves[node] = index
            node.name = self._watch.tensor_paths[index]
        elif twin := self._twin_of(tensor):
            base = self._alias_of(twin[0])
            self.bind(tensor, Alias(self.node(aten.detach.default, [base.read(self.node)], tensor), base))
        else:
            self.reads_unwatched = True
            node = self.given(tensor, Kind.FIXED)
            node.op, node.name = (lambda: tensor), "tensor"
        return self._aliases[id(tensor)][1]

    def _twin_of(self, tensor: Tensor) -> list[Tensor]:
        """`.data` and the like make a tensor without an op."""
        known = [other for other, _ in self._aliases.values()] + self._watch.tensors
        sharing = [other for other in known if _memory_of(other) == _memory_of(tensor)]
        layout = operator.attrgetter("shape", "dtype")
        twins = [
            other
            for other in sharing
            if layout(other) == layout(tensor)
            and (other.stride(), other.storage_offset()) == (tensor.stride(), tensor.storage_offset())
        ]
        if not twins and any(self._alias_of(other).node.kind > Kind.FIXED for other in sharing):
            raise self.refuse("this tensor shares the memory of another, but no PyTorch op made it")
        return twins[:1]

    def kind_of(self, *arguments: Any) -> Kind:
        return max((self.node_of(tensor).kind for tensor in found_in(arguments, Tensor)), default=Kind.CONSTANT)

    def learn(self, what: str, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Gives Python something of a tensor's values."""
        if self.kind_of(args) > Kind.FIXED:
            raise self.refuse(
                f"{what} depends on the values of a step, which Python does not see once the step is compiled; "
                "to choose between two results, use torch.where"
            )
        with _disable_current_modes():
            value = op(*args, **kwargs)
        if (node := self._untyped(op, args, kwargs)).kind is Kind.FIXED:
            self.guards[node] = value
        return value

    def _untyped(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Node:
        """A node whose value is no tensor."""
        args, kwargs = replaced((args, kwargs), Tensor, self._operand)
        return self.node(op, args, Node(None, (), {}, (), torch.float32), kwargs)

    def _operand(self, tensor: Tensor) -> Node:
        node = self.node_of(tensor)
        return node if self._passes_gradient(node) else self.detached(node)

    def _passes_gradient(self, node: Node) -> bool:
        if self.carriers is not None:
            return node in self.carriers
        return torch.is_grad_enabled() or not self.differentiates

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._ops.append(op)
        try:
            return self._dispatch(op, args, kwargs or {})
        finally:
            self._ops.pop()

    def _dispatch(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name = name_of(op)
        kind = self.kind_of(args, *kwargs.values()) if name != "lift_fresh" else Kind.CONSTANT
        if op.namespace == "prims":
            with self:
                return op.impl_aten(*args, **kwargs)
        if name not in RULES and torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), _COMPOSITE):
            with self:
                return op._op_dk(_COMPOSITE, *args, **kwargs)
        if op._schema.is_mutable:
            return self._mutate(op, args, kwargs)
        if name == "lift_fresh":
            return self.bind(args[0], Alias(self.node(aten.clone.default, [args[0].clone()], args[0])))
        if any(tensor.layout is not torch.strided for tensor in found_in(args, Tensor)):
            if kind <= Kind.FIXED:
                return self._record(op, args, kwargs)
            with self:
                return op(*replaced(args, Tensor, Tensor.to_dense), **kwargs)
        for rewrite in VIEWS.get(name), FACTORIES.get(name), REWRITES.get(name) if kind > Kind.FIXED else None:
            if rewrite:
                with self:
                    if (result := rewrite(self, *args, **kwargs)) is not NotImplemented:
                        return result
        if torch.Tag.data_dependent_output in op.tags:
            # A distribution with `validate_args=True` checks its arguments like this.
            is_check = self.node_of(args[0]).op_name == "_is_all_true" and kind > Kind.FIXED
            return is_check or self.learn("a number or a condition here", op, args, kwargs)
        is_random = torch.Tag.nondeterministic_seeded in op.tags
        is_unknown = is_random or (kind > Kind.FIXED and name not in RULES and name not in SPLIT_OPS and not op.is_view)
        if is_unknown and op in decomposition_table and self._ops.count(op) == 1:
            with self:
                if (result := decomposition_table[op](*args, **kwargs)) is not NotImplemented:
                    return result
        if is_random:
            raise self.refuse(f"the random op '{name_of(self._ops[0])}' cannot be compiled")
        return self._record(op, args, kwargs)

    def opaque(self, op: Any, *args: Any) -> Any:
        """Records the op as it is. It is an error only if a result of the step depends on it."""
        with _disable_current_modes():
            return self._record(op, args, {})

    def _record(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        result = op(*args, **kwargs)
        if isinstance(result, Tensor):
            operand = self._operand if graph.is_inexact(result.dtype) else self.node_of
            nodes, named = replaced((args, kwargs), Tensor, operand)
            base = self._alias_of(args[0]) if op.is_view else None
            self.bind(result, Alias(self.node(op, nodes, result, named), base))
        elif isinstance(result, list | tuple):
            whole = self._untyped(op, args, kwargs)
            for index, part in enumerate(result):
                if isinstance(part, Tensor):
                    self.bind(part, Alias(self.node(operator.getitem, [whole, index], part)))
        if torch.Tag.dynamic_output_shape in op.tags:
            for part in found_in(result, Tensor):
                self.learn(f"the shape that '{name_of(self._ops[0])}' gives", graph.shape_of, [part], {})
        return result

    def _mutate(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Tensor:
        name, written = name_of(op), [each for each in op._schema.arguments if each.is_write]
        if len(written) != 1 or not (written[0].kwarg_only or name.endswith("_")):
            raise self.refuse(f"'{name}' changes its arguments in place, and cannot be compiled")
        kwargs = dict(kwargs)
        target: Tensor = kwargs.pop(written[0].name) if written[0].kwarg_only else args[0]
        alias = self._alias_of(target)
        if (root := alias.root().node).kind is Kind.FIXED and not root.operands:
            hint = "what changes from step to step must be part of the state"
            if root.name.endswith("num_batches_tracked"):
                hint = "in training mode a batch norm mixes the sequences of the batch"
            raise self.refuse(f"the step changes '{root.name}' in place; {hint}")
        with self:
            if name in RANDOM_FILLS:
                new = RANDOM_FILLS[name](self, *args, **kwargs)
            elif name == "copy_":
                new = args[1].to(target.device)
            elif functional := getattr(aten, name.removesuffix("_"), None):
                new = functional(*args, **kwargs)
            else:
                raise self.refuse(f"'{name}' cannot be compiled")
        if torch.Tag.inplace_view in op.tags:
            return self.bind(op(*args, **kwargs), self._alias_of(new))
        if written[0].kwarg_only and target.shape != new.shape:
            alias = self._alias_of(self.bind(target.resize_(new.shape), Alias(self.node_of(new))))
        with self:
            new = new.to(target.dtype).broadcast_to(target.shape)
        alias.write(self._operand(new), self.node, is_unseen=self.differentiates and not torch.is_grad_enabled())
        return target.copy_(new.clone())
