"""How each op is written in the language, and which of its axes may hold the batch."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch

from rnnc.torch.scan.formulas import FORMULAS, TRUTH_FORMULAS, Formula, is_true
from rnnc.torch.scan.graph import LARGEST_INTEGER, Node, replaced
from rnnc.torch.scan.text import Expr, call, expr, infix, sizes, spelt
from rnnc.torch.scan.values import Along, Value, elementwise, squeezed

if TYPE_CHECKING:
    from rnnc.torch.scan.lowering import Site

Rule = Callable[..., Value]


def _but(x: Node, *axes: int) -> tuple[Node, list[int | None]]:
    """An operand whose axes are those of the result, and which may have its batch on any but these."""
    return x, [None if axis in axes else axis for axis in range(len(x.shape))]


def _broadcast(x: Node, rank: int) -> tuple[Node, range]:
    return x, range(rank - len(x.shape), rank)


def _axes(x: Node, axes: int | Sequence[int] | None) -> list[int]:
    rank = len(x.shape)
    return sorted(axis % rank for axis in ([axes] if isinstance(axes, int) else axes or range(rank)))


def product(a: Value, b: Value, shape: tuple[int, ...]) -> Value:
    a, b = a.expanded(shape), b.expanded(shape)
    long_axes = [axis for axis in range(len(shape)) if max(a.held[axis], b.held[axis]) > 1]
    for rows, columns in (a, b), (b, a):
        left, right = ([value.held[axis] for axis in long_axes] for value in (rows, columns))
        if len(long_axes) > 1 and left[-1] == 1 == right[-2] and left[-2] > 1 and right[-1] > 1:
            outer = call("outer", rows.formed(left[:-1]), columns.formed(right[:-2] + right[-1:]))
            held = tuple(map(max, a.held, b.held))
            return Value(outer, squeezed(held), held, shape)
    return elementwise(Expr.__mul__, [a, b], shape)


def _apply(site: "Site", formula: Formula, args: Any, kwargs: Any) -> Value:
    nodes = list(dict.fromkeys(site.node.operands))
    values = site.operands(*[_broadcast(node, len(site.node.shape)) for node in nodes])
    if site.node.op_name == "mul" and len(values) == 2:
        return product(values[0], values[1], site.shape)

    def write(*operands: Expr) -> Expr:
        given, named = replaced((args, kwargs), Node, dict(zip(nodes, operands, strict=True)).__getitem__)
        return formula(*given, **named)

    return elementwise(write, values, site.shape)


def _elementwise(site: "Site", *args: Any, **kwargs: Any) -> Value:
    node = site.node
    formula = (node.dtype is torch.bool and TRUTH_FORMULAS.get(node.op_name)) or FORMULAS.get(node.op_name)
    if not formula:
        raise node.refuse(f"'{node.called}' of integers cannot be compiled")
    if not node.dtype.is_floating_point and any(isinstance(arg, int) and abs(arg) > LARGEST_INTEGER for arg in args):
        raise node.refuse("a cell's integers are exact only up to 2**24")
    return _apply(site, formula, args, kwargs)


def _convert(site: "Site", x: Node, **_: Any) -> Value:
    """A cell has only f32, so nothing is rounded to a shorter float."""
    dtype = site.node.dtype
    if dtype is torch.bool and x.dtype is not torch.bool:
        return _apply(site, is_true, [x], {})
    if x.dtype.is_floating_point and not dtype.is_floating_point:
        return _apply(site, FORMULAS["trunc"], [x], {})
    return site.operand(*_but(x))


def _view(site: "Site", x: Node, shape: Any) -> Value:
    if x.dtype is not site.node.dtype:
        raise site.node.refuse("a view as another type cannot be compiled")
    return site.reshaped(x)


def _permute(site: "Site", x: Node, order: Sequence[int]) -> Value:
    order = [axis % len(order) for axis in order]
    return site.operand(x, [order.index(axis) for axis in range(len(order))]).permuted(order)


def _expand(site: "Site", x: Node, *_: Any, **__: Any) -> Value:
    return site.operand(*_broadcast(x, len(site.node.shape))).expanded(site.shape)


def _range(site: "Site", x: Node, axis: int, bounds: slice) -> range:
    """Along the batch's axis it must take whole batches, as `chunk` does from a `cat`."""
    places = range(x.shape[axis])[bounds]
    if not site.batch or site.batch.axis != axis:
        return places
    if places.step != 1 or places.start % site.batch.period or places.stop % site.batch.period:
        raise site.mixes()
    return range(places.start // site.batch.size, places.stop // site.batch.size)


def cut(value: Value, axis: int, places: range) -> Value:
    if len(places) == value.shape[axis]:
        return value
    shape = (*value.shape[:axis], len(places), *value.shape[axis + 1 :])
    along = Along(shape, [axis])
    index = f"{places.start}:{places[-1] + 1}" + (f":{places.step}" if places.step > 1 else "")
    return along.result(along.operand(value)[":, " * along.axes[0] + index])


def _slice(site: "Site", x: Node, axis: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Value:
    axis %= len(x.shape)
    return cut(site.operand(*_but(x)), axis, _range(site, x, axis, slice(start, end, step)))


def _joined(values: Sequence[Value], axis: int) -> Value:
    if len(values) == 1:
        return values[0]
    shape = list(values[0].shape)
    shape[axis] = sum(value.shape[axis] for value in values)
    along = Along(tuple(shape), [axis])
    return along.result(along.call("concat", *map(along.operand, values)))


def _cat(site: "Site", parts: Sequence[Node], axis: int = 0) -> Value:
    return _joined(site.operands(*map(_but, parts)), axis % len(site.node.shape))


def _taken(value: Value, axis: int, places: Sequence[int]) -> Value:
    along = Along((*value.shape[:axis], len(places), *value.shape[axis + 1 :]), [axis])
    return along.result(along.call("take", along.operand(value), sizes(list(places))))


def _slice_scatter(
    site: "Site", x: Node, part: Node, axis: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Value:
    axis %= len(x.shape)
    if not math.prod(part.shape):
        return site.operand(*_but(x))
    old, new = site.operands(_but(x), _but(part))
    return _overwritten(old, new, axis, _range(site, x, axis, slice(start, end, step)))


def _overwritten(old: Value, new: Value, axis: int, places: range) -> Value:
    length = old.shape[axis]
    if places.step > 1:
        order = [length + places.index(place) if place in places else place for place in range(length)]
        return _taken(_joined([old, new], axis), axis, order)
    sides = range(places.start), range(places.stop, length)
    before, after = ([cut(old, axis, side)] if side else [] for side in sides)
    return _joined([*before, new, *after], axis)


def _index_select(site: "Site", x: Node, axis: int, index: Node) -> Value:
    axis %= len(x.shape)
    table, places = site.operands(_but(x, axis), (index, [axis] * len(index.shape)))
    along = Along(site.shape, [axis])
    if site.is_token(places):
        return Value.of(along.operand(table)[places.expr.text], along.form(site.shape)[1:], site.shape)
    return along.result(along.call("take", along.operand(table), places.whole([site.shape[axis]])))


def _gather(site: "Site", x: Node, axis: int, index: Node, **_: Any) -> Value:
    axis %= len(x.shape)
    table, places = site.operands(_but(x, axis), _but(index))
    along = Along(site.shape, [axis])
    places = places.dense([each for each in range(len(x.shape)) if each != axis])
    return along.result(along.call("take_along_axis", along.operand(table), places.formed(along.form(places.held))))


class _Diagonal:
    """The matrices of a tensor as rows, in which a diagonal is a range."""

    def __init__(self, x: Node, offset: int = 0, first: int = 0, second: int = 1) -> None:
        pair = [first % len(x.shape), second % len(x.shape)]
        self.others = [axis for axis in range(len(x.shape)) if axis not in pair]
        self.order = self.others + pair
        rows, columns = (x.shape[axis] for axis in pair)
        count = min(rows, columns - offset) if offset >= 0 else min(rows + offset, columns)
        self.places = range(offset if offset >= 0 else -offset * columns, rows * columns, columns + 1)[:count]

    def flat(self, value: Value) -> Value:
        value = value.permuted(self.order)
        return value.reshaped((*value.shape[:-2], math.prod(value.shape[-2:])))


def _diagonal(site: "Site", x: Node, *options: int) -> Value:
    line = _Diagonal(x, *options)
    value = site.operand(x, [line.others.index(axis) if axis in line.others else None for axis in range(len(x.shape))])
    return cut(line.flat(value), len(line.others), line.places)


def _diagonal_scatter(site: "Site", x: Node, part: Node, *options: int) -> Value:
    line = _Diagonal(x, *options)
    old, new = site.operands(_but(x, *line.order[-2:]), (part, [*line.others, None]))
    whole = _overwritten(line.flat(old), new, len(line.others), line.places).reshaped(old.permuted(line.order).shape)
    return whole.permuted([line.order.index(axis) for axis in range(len(x.shape))])


def _unfold(site: "Site", x: Node, axis: int, size: int, step: int) -> Value:
    axis %= len(x.shape)
    value, count = site.operand(*_but(x, axis)), site.node.shape[axis]
    windows = _taken(value, axis, [window * step + place for window in range(count) for place in range(size)])
    windows = windows.reshaped((*value.shape[:axis], count, size, *value.shape[axis + 1 :]))
    return windows.permuted([*(each for each in range(len(x.shape) + 1) if each != axis + 1), axis + 1])


def _along(function: str) -> Callable[..., Value]:
    def rule(site: "Site", x: Node, axes: Any, *_: Any, dtype: Any = None, **named: Any) -> Value:
        axes = _axes(x, axes)
        value = site.operand(*_but(x, *axes))
        along = Along(site.shape, axes)
        return along.result(along.call(function, along.operand(value), **named))

    return rule


def _layer_norm(
    site: "Site", x: Node, shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5, *_: Any
) -> Value:
    return _along("layer_norm")(site, x, -1, **({} if eps == 1e-5 else {"eps": spelt(eps)}))


def _fold(function: str) -> Rule:
    def rule(site: "Site", x: Node, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Value:
        axes = _axes(x, dim) if x.shape else []
        kept = [axis for axis in range(len(x.shape)) if keepdim or axis not in axes]
        value = site.operand(x, [None if axis in axes else kept.index(axis) for axis in range(len(x.shape))])
        if function.startswith("arg") and len(axes) != 1:
            value, axes = value.reshaped((math.prod(value.shape),)), [0]
        if not (axes := [axis for axis in axes if value.shape[axis] > 1]):
            return Value.number(0, site.shape) if function.startswith("arg") else value.reshaped(site.shape)
        along = Along(tuple(1 if axis in axes else length for axis, length in enumerate(value.shape)), axes)
        return along.result(along.call(function, along.operand(value))).reshaped(site.shape)

    return rule


def matrix_product(a: Value, b: Value) -> Value:
    """[G, M, K] times [G, K, N]."""
    (groups, rows, inner), columns = a.shape, b.shape[2]
    shape = groups, rows, columns
    if inner == 1:
        return product(a, b, shape)
    a, b = a.dense([0]), b.dense([0])
    held = max(a.held[0], b.held[0]), rows, columns
    matrix, vector = (b.permuted([0, 2, 1]), a) if rows == 1 else (a, b)
    if rows > 1 and columns > 1:
        lead = int(held[0] == 1)
        return Value(call("matmul", a.formed(a.held[lead:]), b.formed(b.held[lead:])), held[lead:], held, shape)
    if held[0] == 1:
        return Value(infix(matrix.formed(matrix.held[1:]), "@", vector.formed([inner])), (rows * columns,), held, shape)
    vectors = vector.formed([vector.held[0], inner])
    if matrix.held[0] > 1:
        text = infix(matrix.formed(matrix.held), "@", vectors)
    else:
        text = call("matmul", vectors, matrix.permuted([0, 2, 1]).formed([inner, rows * columns]))
    return Value(text, (held[0], rows * columns), held, shape)


def _bmm(site: "Site", a: Node, b: Node) -> Value:
    return matrix_product(*site.operands((a, [0, 1, None]), (b, [0, None, 2])))


def _window(rank: int, **options: Any) -> dict[str, Any]:
    """The options that are not at their defaults, each as one number or one for each axis."""
    named = {}
    for name, (given, default) in options.items():
        lengths = [given] * rank if isinstance(given, int) else list(given) * (rank // max(len(given), 1))
        if any(length != default for length in lengths):
            named[name] = int(lengths[0]) if len(set(lengths)) == 1 else lengths
    return named


def _convolution(site: "Site", x: Node, weight: Node, _: None, *options: Any) -> Value:
    stride, padding, dilation, is_transposed, extra, groups = options
    image, kernel = site.operands(_but(x, *range(1, len(x.shape))), (weight, [None] * len(weight.shape)))
    named = _window(
        len(x.shape) - 2, stride=(stride, 1), padding=(padding, 0), dilation=(dilation, 1), groups=(groups, 1)
    )
    if is_transposed:
        named |= _window(len(x.shape) - 2, output_padding=(extra, 0))
    lead = int(image.shape[0] == 1)
    operands = image.whole(image.shape[lead:]), kernel.whole(kernel.shape)
    return Value.of(
        call("conv_transpose" if is_transposed else "conv", *operands, **named), site.shape[lead:], site.shape
    )


def _pool(site: "Site", function: str, x: Node, window: Sequence[int], stride: Any, **options: Any) -> Value:
    rank = int(site.node.op_name[-2])
    axes = range(len(x.shape) - rank, len(x.shape))
    value = site.operand(*_but(x, *axes))
    along = Along(site.shape, axes)
    lengths = sizes(list(window) * (rank // len(window)))
    return along.result(call(function, along.operand(value), lengths, **_window(rank, stride=(stride, 0), **options)))


def _max_pool(
    site: "Site", x: Node, window: Any, stride: Any = (), padding: Any = 0, dilation: Any = 1, ceil: bool = False
) -> Value:
    return _pool(site, "max_pool", x, window, stride, padding=(padding, 0), dilation=(dilation, 1), ceil_mode=(ceil, 0))


def _avg_pool(site: "Site", x: Node, window: Any, stride: Any = (), padding: Any = 0, *options: Any) -> Value:
    ceil, counts_padding, divisor = [*options, *(False, True, None)[len(options) :]][:3]
    if divisor is not None:
        raise site.node.refuse("'divisor_override' cannot be compiled")
    named = {"padding": (padding, 0), "ceil_mode": (ceil, 0), "count_include_pad": (counts_padding, 1)}
    return _pool(site, "avg_pool", x, window, stride, **named)


def _pad(mode: str | None) -> Rule:
    def rule(site: "Site", x: Node, widths: Sequence[int], number: float = 0) -> Value:
        pairs = {len(x.shape) - 1 - i: widths[2 * i : 2 * i + 2] for i in range(len(widths) // 2)}
        pairs = {axis: pair for axis, pair in pairs.items() if any(pair)}
        value = site.operand(*_but(x, *pairs))
        named = {"mode": f'"{mode}"'} if mode else {"value": expr(number).text} if number else {}
        for axis, pair in pairs.items():
            before, after = (max(width, 0) for width in pair)
            length = before + value.shape[axis] + after
            along = Along((*value.shape[:axis], length, *value.shape[axis + 1 :]), [axis])
            value = along.result(along.call("pad", along.operand(value), sizes(before, after), **named))
            value = cut(value, axis, range(before - pair[0], length - after + pair[1]))
        return value

    return rule


def _spectrum(site: "Site", re: Node, im: Node, function: str, axis: int, length: int, part: int) -> Value:
    values = site.operands(_but(re, axis), _but(im, axis))
    along = Along(site.shape, [axis])
    transform = along.call(function, *map(along.operand, values[: 1 if function == "rfft" else 2]), n=length)
    return along.result(transform if function == "irfft" else site.unpacked(transform)[part])


def _arange(site: "Site", length: int, **_: Any) -> Value:
    return Value.of(call("arange", sizes(length)), site.shape, site.shape)


ELEMENTWISE = {*FORMULAS, *TRUTH_FORMULAS, "_to_copy", "clone"}

RULES: dict[str, Rule] = {
    **dict.fromkeys(ELEMENTWISE, _elementwise),
    **{name: _fold(name) for name in ("sum", "mean", "amax", "amin", "prod", "logsumexp", "argmax", "argmin")},
    **{name: _along(name.lstrip("_")) for name in ("_softmax", "_log_softmax", "cumsum", "cumprod", "flip")},
    **{f"max_pool{rank}d": _max_pool for rank in (1, 2, 3)},
    **{f"avg_pool{rank}d": _avg_pool for rank in (2, 3)},
    **{f"reflection_pad{rank}d": _pad("reflect") for rank in (1, 2, 3)},
    **{f"replication_pad{rank}d": _pad("replicate") for rank in (1, 2, 3)},
    "constant_pad_nd": _pad(None),
    "_to_copy": _convert,
    "clone": _convert,
    "view": _view,
    "permute": _permute,
    "expand": _expand,
    "slice": _slice,
    "slice_scatter": _slice_scatter,
    "cat": _cat,
    "index_select": _index_select,
    "gather": _gather,
    "diagonal": _diagonal,
    "diagonal_scatter": _diagonal_scatter,
    "unfold": _unfold,
    "layer_norm": _layer_norm,
    "bmm": _bmm,
    "convolution": _convolution,
    "arange": _arange,
    "spectrum": _spectrum,
    "filled": lambda site, shape, number, *_: Value.number(number, site.shape),
}
