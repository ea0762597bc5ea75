"""Expressions of the language, and the source that they make up."""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from rnnc.torch.scan.graph import Line

_COMPARISON, _SUM, _PRODUCT, _NEGATION, _MATMUL, _POWER, _ATOM = range(7)
_LEVELS = {"+": _SUM, "-": _SUM, "*": _PRODUCT, "/": _PRODUCT, "@": _MATMUL, "**": _POWER}
# Until the source is finished, a number of the step stands between two of these, since it may yet become a param.
_MARK = "\0"

# What the language's own functions would get wrong at a kink or a bound, or lack.
_FUNCTIONS = {
    "at_least": "fn at_least(v, low) = where(v < low, low, v)",
    "at_most": "fn at_most(v, high) = where(v > high, high, v)",
    "floor_divide": "fn floor_divide(a, b) = round((a - remainder(a, b)) / b)",
    "threshold": "fn threshold(v, limit, other) = where(v <= limit, other, v)",
    "sharp_softplus": "fn sharp_softplus(v, beta, limit) = where(v * beta > limit, v, softplus(v * beta) / beta)",
    "signbit": "fn signbit(v) = max(v < 0, 1 / v < 0)",
    "lerp": "fn lerp(a, b, weight) = a + weight * (b - a)",
}
# A name of the cell would hide a function, so it is none of those that the rules can write.
_WORDS = """
    cell fn input static param const state output layer int lengths None axis abs acos acosh amax amin arange argmax
    argmin asin asinh atan atan2 atanh avg_pool broadcast_to ceil celu concat conv conv_transpose cos cosh cumprod
    cumsum elu erf exp exp2 expm1 fft flip floor fmod gelu gelu_tanh hardsigmoid hardswish hardtanh hypot ifft irfft
    isinf isnan layer_norm leaky_relu log log10 log1p log2 log_sigmoid log_softmax logaddexp logsumexp matmul max
    max_pool mean min mish outer pad prod relu remainder reshape rfft round rsqrt sigmoid sign silu sin sinh softmax
    softplus sqrt stop_grad sum surrogate take take_along_axis tan tanh transpose trunc where
"""


@dataclass(frozen=True, eq=False)
class Expr:
    text: str
    level: int = _ATOM
    # How many operations it holds.
    size: int = 0

    def within(self, level: int) -> str:
        return self.text if self.level >= level else f"({self.text})"

    def __getitem__(self, index: str) -> "Expr":
        return Expr(f"{self.within(_ATOM)}[{index}]", _ATOM, self.size + 1)

    def __neg__(self) -> "Expr":
        return Expr(f"-{self.within(_MATMUL)}", _NEGATION, self.size + 1)

    def __add__(self, other: Any) -> "Expr":
        return infix(self, "+", other)

    def __sub__(self, other: Any) -> "Expr":
        return infix(self, "-", other)

    def __mul__(self, other: Any) -> "Expr":
        return infix(self, "*", other)

    def __truediv__(self, other: Any) -> "Expr":
        return infix(self, "/", other)


def expr(value: Expr | float) -> Expr:
    return value if isinstance(value, Expr) else Expr(f"{_MARK}{float(value)!r}{_MARK}", _NEGATION)


def infix(left: Expr | float, sign: str, right: Expr | float) -> Expr:
    a, b, level = expr(left), expr(right), _LEVELS.get(sign, _COMPARISON)
    text = f"{a.within(level if level in (_SUM, _PRODUCT) else level + 1)} {sign} "
    text += b.text if sign == "**" and not b.size else b.within(level + 1)
    return Expr(text, level, a.size + b.size + 1)


def call(function: str, *values: Expr | float, **named: object) -> Expr:
    parts = list(map(expr, values))
    arguments = [part.text for part in parts] + [f"{name} = {value}" for name, value in named.items()]
    return Expr(f"{function}({', '.join(arguments)})", _ATOM, sum(part.size for part in parts) + 1)


def sizes(*lengths: object) -> Expr:
    """Arguments that are no values."""
    return Expr(", ".join(map(str, lengths)))


def spelt(number: float) -> str:
    limits = torch.finfo(torch.float32)
    if math.isnan(number):
        return "(0 / 0)"
    if abs(number) > limits.max:
        return "(1 / 0)" if number > 0 else "(-1 / 0)"
    return repr(number).removesuffix(".0") if abs(number) >= limits.tiny else "0"


class Source:
    def __init__(self, cell: str) -> None:
        self._taken = {*_FUNCTIONS, *_WORDS.split()}
        self._cell = self.fresh_name(cell, "Step")
        self._declarations: dict[str, list[str]] = {role: [] for role in ("input", "static", "param", "state")}
        self._statements: list[str] = []
        self._pairs: dict[str, tuple[Expr, Expr]] = {}

    def fresh_name(self, wish: str, otherwise: str = "v") -> str:
        stem = "_".join(re.findall(r"[A-Za-z0-9]+", wish.removeprefix("self.")))[-60:].lstrip("_") or otherwise
        stem = f"{otherwise}_{stem}" if stem[0].isdigit() else stem
        name, count = stem, 1
        while name in self._taken:
            count += 1
            name = f"{stem}_{count}"
        self._taken.add(name)
        return name

    def declare(self, role: str, wish: str, shape: Sequence[int] | None) -> str:
        """Without a shape, it is an `int`."""
        name = self.fresh_name(wish, role)
        self._declarations[role].append(f"{role} {name}: {'int' if shape is None else list(shape)}")
        return name

    def has_input(self) -> bool:
        return bool(self._declarations["input"])

    def state(self, target: str, value: Expr, lines: Sequence[Line] = ()) -> None:
        file = re.sub(r"[^\w.<>-]", "_", Path(lines[-1].file).name) if lines else ""
        self._statements.append(f"{target} = {value.text}" + (f"    # {file}:{lines[-1].number}" if lines else ""))

    def bind(self, wish: str, value: Expr, lines: Sequence[Line] = ()) -> Expr:
        if not value.size:
            return value
        name = self.fresh_name(wish)
        self.state(name, value, lines)
        return Expr(name)

    def unpack(self, pair: Expr, lines: Sequence[Line]) -> tuple[Expr, Expr]:
        """Names the two results of a call, once."""
        if pair.text not in self._pairs:
            real, imaginary = self._pairs[pair.text] = Expr(self.fresh_name("re")), Expr(self.fresh_name("im"))
            self.state(f"{real.text}, {imaginary.text}", pair, lines)
        return self._pairs[pair.text]

    def _parts(self) -> list[str]:
        """Text and numbers by turns."""
        return "".join(f"  {statement}\n" for statement in self._statements).split(_MARK)

    def outline(self) -> tuple[str, ...]:
        """The statements without their numbers."""
        return tuple(self._parts()[::2])

    def numbers(self) -> list[str]:
        return self._parts()[1::2]

    def finish(self, varying: Collection[int] = ()) -> tuple[str, dict[str, float]]:
        """The text, in which the numbers at these places are params, and the values of those."""
        parts, params = self._parts(), {}
        for place, number in enumerate(map(float, self.numbers())):
            if place in varying:
                params[name := self.fresh_name("number")] = number
            parts[2 * place + 1] = name if place in varying else spelt(number)
        body = "".join(parts)
        functions = "".join(f"{text}\n" for name, text in _FUNCTIONS.items() if re.search(rf"\b{name}\(", body))
        # On the first line, so that a message's line is the same with and without them.
        header = f"cell {self._cell}() {{" + "".join(f" param {name}: [1];" for name in params)
        declarations = "".join(f"  {line}\n" for lines in self._declarations.values() for line in lines)
        return f"{functions}{functions and chr(10)}{header}\n{declarations}\n{body}}}\n", params
