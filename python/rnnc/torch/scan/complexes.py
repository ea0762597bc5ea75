"""Rewrites a graph so that the cell sees no complex numbers, but their real and imaginary parts."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from rnnc.torch.scan.graph import Kind, Node, ancestors, filled, replaced, spectrum

aten = torch.ops.aten
# A node, or a number that stands for one.
Part = Any
Pair = tuple[Part, Part]
# These have no rule, but are not to be decomposed.
SPLIT_OPS = {"complex", "polar", "angle", "conj_physical", "_conj_physical", "_fft_r2c", "_fft_c2r", "_fft_c2c"}
# These do the same to both parts.
_PARTWISE = {
    "view",
    "permute",
    "expand",
    "slice",
    "slice_scatter",
    "cat",
    "clone",
    "detach",
    "neg",
    "where",
    "flip",
} | {*("sum", "mean", "cumsum", "index_select", "gather", "diagonal", "unfold", "_to_copy", "surrogate")}


class _Splitting:
    """The parts of one node."""

    def __init__(self, node: Node, known: dict[Node, Any]) -> None:
        self._node, self._known = node, known
        self._dtype = node.dtype.to_real()

    def make(self, op: Any, *args: Any, shape: Sequence[int] | None = None, kwargs: Any = None) -> Node:
        if shape is None:
            shape = torch.broadcast_shapes(*[arg.shape for arg in args if isinstance(arg, Node)])
        made = Node(op, args, kwargs or {}, shape, self._dtype)
        made.lines, made.called = self._node.lines, self._node.called
        return made

    def whole(self, part: Part, shape: Sequence[int]) -> Node:
        if not isinstance(part, Node):
            return self.make(filled, tuple(shape), part, self._dtype, "cpu", shape=shape)
        return part if part.shape == tuple(shape) else self.make(aten.expand.default, part, shape, shape=shape)

    def parts(self, value: Any) -> Pair:
        if not isinstance(value, Node):
            return complex(value).real, complex(value).imag
        if value.dtype.is_complex and value not in self._known:
            self._known[value] = self.make(torch.real, value), self.make(torch.imag, value)
        pair: Pair = self._known[value] if value.dtype.is_complex else (self._known.get(value, value), 0.0)
        return pair

    def add(self, a: Part, b: Part, sign: int = 1) -> Part:
        if not isinstance(b, Node) and b == 0:
            return a
        if not isinstance(a, Node) and a == 0:
            return b if sign > 0 else self.times(b, -1)
        return self.make(aten.add.Tensor if sign > 0 else aten.sub.Tensor, self.whole(a, getattr(a, "shape", ())), b)

    def times(self, a: Part, b: Part, op: Any = aten.mul.Tensor) -> Part:
        if not isinstance(a, Node):
            return self.times(b, a) if isinstance(b, Node) else a * b
        if not isinstance(b, Node) and b in (0, 1):
            return a if b else 0.0
        return self.make(op, a, b, shape=self._node.shape if op is aten.bmm.default else None)

    def product(self, x: Pair, y: Pair, op: Any = aten.mul.Tensor) -> Pair:
        (a, b), (c, d) = x, y
        real = self.add(self.times(a, c, op), self.times(b, d, op), -1)
        return real, self.add(self.times(a, d, op), self.times(b, c, op))

    def quotient(self, x: Pair, y: Pair) -> Pair:
        divisor = y[0]
        if isinstance(y[1], Node) or y[1]:
            x, divisor = self.product(x, (y[0], self.times(y[1], -1))), self.add(*[self.times(p, p) for p in y])
        inverse = self.make(aten.reciprocal.default, divisor) if isinstance(divisor, Node) else 1 / divisor
        return self.times(x[0], inverse), self.times(x[1], inverse)

    def polar(self, length: Part, angle: Node) -> Pair:
        cosine, sine = (self.make(op, angle) for op in (aten.cos.default, aten.sin.default))
        return self.times(length, cosine), self.times(length, sine)

    def partwise(self) -> Pair:
        node = self._node
        kwargs = {name: value for name, value in node.kwargs.items() if name != "dtype"}
        # The first argument of `where` and the last of `gather` are not among the values.
        values = {"where": slice(1, 3), "slice_scatter": slice(2), "surrogate": slice(2)}.get(node.op_name, slice(1))

        def side(index: int) -> Node:
            args = replaced(node.args, Node, lambda each: self._known.get(each, each))
            args[values] = replaced(node.args[values], Node, lambda x: self.whole(self.parts(x)[index], x.shape))
            return self.make(node.op, *args, shape=node.shape, kwargs=kwargs)

        return side(0), side(1)

    def fourier(self) -> Any:
        x, axes, scaling, *options = self._node.args
        name, shape = self._node.op_name, self._node.shape
        is_forward = name == "_fft_r2c" or (name == "_fft_c2c" and options[0])
        parts, count = [self.whole(part, x.shape) for part in self.parts(x)], 1
        for axis in axes[::-1] if is_forward else axes:
            length = shape[axis] if name == "_fft_c2r" else x.shape[axis]
            function = "fft" if is_forward else "ifft"
            if axis == axes[-1] and (name == "_fft_c2r" or x.shape[axis] != shape[axis]):
                function = "rfft" if is_forward else "irfft"
            now = [*parts[0].shape[:axis], shape[axis], *parts[0].shape[axis + 1 :]]
            parts = [self.make(spectrum, *parts, function, axis, length, index, shape=now) for index in (0, 1)]
            count *= length
        # ATen divides by 1, by the root of the length or by the length; the language's inverses by the length.
        scale = (1 if is_forward else count) / (1, math.sqrt(count), count)[scaling]
        return self.times(parts[0], scale) if name == "_fft_c2r" else [self.times(part, scale) for part in parts]

    def split(self) -> Any:
        """A pair if the node is complex, and else a node."""
        node = self._node
        name, args = node.op_name, node.args
        if name in _PARTWISE and node.dtype.is_complex:
            return self.partwise()
        if name.startswith("_fft_"):
            return self.fourier()
        x = self.parts(args[0])
        match name:
            case "add" | "sub" | "rsub":
                x, y = (self.parts(arg) for arg in args[:2][:: -1 if name == "rsub" else 1])
                y = self.product(y, self.parts(node.kwargs.get("alpha", args[2] if len(args) > 2 else 1)))
                return [self.add(a, b, 1 if name == "add" else -1) for a, b in zip(x, y, strict=True)]
            case "mul" | "bmm":
                return self.product(x, self.parts(args[1]), aten.mul.Tensor if name == "mul" else node.op)
            case "div":
                return self.quotient(x, self.parts(args[1]))
            case "reciprocal":
                return self.quotient((1.0, 0.0), x)
            case "pow" if args[1] == 2:
                return self.product(x, x)
            case "_conj" | "conj_physical" | "_conj_physical":
                return x[0], self.times(x[1], -1)
            case "exp":
                return self.polar(self.make(aten.exp.default, x[0]), x[1])
            case "polar":
                return self.polar(x[0], self.parts(args[1])[0])
            case "complex":
                return x[0], self.parts(args[1])[0]
            case "abs":
                return self.make(aten.hypot.default, *x)
            case "angle":
                return self.make(aten.atan2.default, x[1], x[0])
            case "sgn":
                length = self.make(aten.clamp_min.default, self.make(aten.hypot.default, *x), 1e-37)
                return self.quotient(x, (length, 0.0))
            case "_to_copy" if node.dtype.is_floating_point:
                return x[0]
            case "view_as_real":
                columns = [self.make(aten.view.default, part, (*part.shape, 1), shape=(*part.shape, 1)) for part in x]
                return self.make(aten.cat.default, columns, -1, shape=node.shape)
            case "view_as_complex":
                columns = [self.make(aten.slice.Tensor, x[0], -1, i, i + 1, shape=(*node.shape, 1)) for i in (0, 1)]
                return [self.make(aten.view.default, each, node.shape, shape=node.shape) for each in columns]
        raise node.refuse(f"'{node.called}' of complex numbers cannot be compiled")


def _picked(node: Node, operand: Node) -> Node | None:
    """`real` and `imag` take a column of `view_as_real`, which is then not built."""
    if node.op_name != "slice" or node.operands[0].op_name != "view_as_real" or node.shape[-1] != 1:
        return None
    column: Node = operand.args[0][range(2)[slice(*node.args[2:4])][0]]
    return column


def without_complexes(results: Sequence[Node]) -> Callable[[Node], Node]:
    """For each of these real nodes, one with the same value that needs no complex ones within the step."""
    known: dict[Node, Any] = {}
    for node in ancestors(results):
        if node.kind is not Kind.BATCHED or node.op is None:
            continue
        splitting = _Splitting(node, known)
        if any(each.dtype.is_complex for each in (node, *node.operands)):
            made = splitting.split()
            is_pair = node.dtype.is_complex
            known[node] = tuple(splitting.whole(part, node.shape) for part in made) if is_pair else made
            for part, suffix in zip(known[node], ("_re", "_im"), strict=True) if is_pair and node.name else ():
                part.name = part.name or node.name + suffix
        elif any(operand in known for operand in node.operands):
            args, kwargs = replaced((node.args, node.kwargs), Node, lambda each: known.get(each, each))
            made = known[node] = _picked(node, args[0]) or Node(node.op, args, kwargs, node.shape, node.dtype)
            made.lines, made.called, made.name = node.lines, node.called, node.name
    return lambda node: known.get(node, node)
