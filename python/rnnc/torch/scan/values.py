"""The value of one sequence, whose reshapes and broadcasts are put off until an op needs them."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rnnc.torch.scan.graph import Shape
from rnnc.torch.scan.text import Expr, call, expr, sizes


def squeezed(shape: Sequence[int]) -> Shape:
    return tuple(length for length in shape if length != 1) or (1,)


@dataclass(frozen=True)
class Value:
    expr: Expr
    # The shape that the expression has in the language.
    form: Shape
    # The shape in PyTorch of the same elements.
    held: Shape
    # What `held` is broadcast to.
    shape: Shape
    # If it is a transposition, of what and in which order, so that another one can undo it.
    origin: tuple[Expr, Shape] | None = None

    @staticmethod
    def of(expression: Expr, form: Sequence[int], shape: Shape) -> "Value":
        return Value(expression, tuple(form) or (1,), shape, shape)

    @staticmethod
    def number(number: Expr | float, shape: Shape = ()) -> "Value":
        return Value(expr(number), (1,), (1,) * len(shape), shape)

    def formed(self, form: Sequence[int]) -> Expr:
        """The elements that it holds, in that shape."""
        form = tuple(form) or (1,)
        if form == self.form:
            return self.expr
        if 1 not in self.form and squeezed(form) == self.form:
            index = ", ".join("None" if length == 1 else ":" for length in form)
            return self.expr[index[: index.rindex("None") + 4]]
        return call("reshape", self.expr, sizes(*form))

    def dense(self, spared: Collection[int] = ()) -> "Value":
        """Holds all of its elements, but along the spared axes."""
        held = tuple(self.held[axis] if axis in spared else length for axis, length in enumerate(self.shape))
        if held == self.held:
            return self
        lengths = [old for old, new in zip(self.held, held, strict=True) if new > 1]
        return Value(
            call("broadcast_to", self.formed(lengths), sizes(*squeezed(held))), squeezed(held), held, self.shape
        )

    def whole(self, form: Sequence[int]) -> Expr:
        return self.dense().formed(form)

    def expanded(self, shape: Shape) -> "Value":
        return replace(self, held=(1,) * (len(shape) - len(self.held)) + self.held, shape=shape)

    def reshaped(self, shape: Shape) -> "Value":
        if math.prod(self.held) == 1:
            return replace(self, held=(1,) * len(shape), shape=shape)
        if squeezed(shape) != squeezed(self.shape):
            return replace(self.dense(), held=shape, shape=shape)
        lengths = iter([held for held, length in zip(self.held, self.shape, strict=True) if length != 1])
        return replace(self, held=tuple(1 if length == 1 else next(lengths) for length in shape), shape=shape)

    def permuted(self, axes: Sequence[int]) -> "Value":
        held, shape = (tuple(lengths[axis] for axis in axes) for lengths in (self.held, self.shape))
        long_axes = [axis for axis, length in enumerate(self.held) if length != 1]
        order = tuple(long_axes.index(axis) for axis in axes if axis in long_axes)
        if list(order) == sorted(order):
            return replace(self, held=held, shape=shape)
        base = self.formed(squeezed(self.held))
        if self.origin and self.form == squeezed(self.held):
            base, order = self.origin[0], tuple(self.origin[1][axis] for axis in order)
        if list(order) == sorted(order):
            return Value(base, squeezed(held), held, shape)
        text = call("transpose", base) if order == (1, 0) else call("transpose", base, sizes(*order))
        return Value(text, squeezed(held), held, shape, (base, order))


def elementwise(formula: Callable[..., Expr], values: Sequence[Value], shape: Shape) -> Value:
    values = [value.expanded(shape) for value in values]
    held = tuple(map(max, zip((1,) * len(shape), *[value.held for value in values], strict=True)))
    layouts = {(value.held, value.form) for value in values if value.form != (1,)}
    if len(layouts) == 1:
        return Value(formula(*[value.expr for value in values]), layouts.pop()[1], held, shape)
    operands = []
    for value in values:
        form = [own for own, length in zip(value.held, held, strict=True) if length != 1]
        while form and form[0] == 1 and tuple(form) != value.form:
            del form[0]
        operands.append(value.formed(form))
    return Value(formula(*operands), squeezed(held), held, shape)


class Along:
    """The axes of a result that the language needs to see: those that an op works along, and the others if long."""

    def __init__(self, shape: Shape, axes: Sequence[int]) -> None:
        self._shape = shape
        self._kept = [axis for axis, length in enumerate(shape) if length != 1 or axis in axes]
        self.axes = [self._kept.index(axis) for axis in axes]

    def form(self, shape: Shape) -> list[int]:
        return [shape[axis] for axis in self._kept]

    def operand(self, value: Value) -> Expr:
        return value.whole(self.form(value.shape))

    def call(self, function: str, *operands: Expr, **named: Any) -> Expr:
        if self.axes != [len(self._kept) - 1] or function.startswith("arg"):
            named["axis"] = self.axes[0] if len(self.axes) == 1 else self.axes
        return call(function, *operands, **named)

    def result(self, expression: Expr) -> Value:
        return Value.of(expression, self.form(self._shape), self._shape)
