"""ATen's element-wise ops in the language. Each takes ATen's arguments, with expressions for the tensors.

Truth values and integers are floats in a cell.
"""

import functools
from collections.abc import Callable
from typing import Any

from rnnc.torch.scan.text import Expr, call, expr, infix

Formula = Callable[..., Expr]
_ZERO, _ONE = Expr("0"), Expr("1")


def _scaled(value: Any, factor: float) -> Expr:
    if factor == 1:
        return expr(value)
    return infix(factor, "*", value) if isinstance(value, Expr) else expr(factor * value)


def _divide(a: Any, b: Any, rounding_mode: str | None = None) -> Expr:
    if rounding_mode == "floor":
        return call("floor_divide", a, b)
    return call("trunc", infix(a, "/", b)) if rounding_mode else infix(a, "/", b)


def _clamp(v: Expr, low: Any = None, high: Any = None) -> Expr:
    v = v if low is None else call("at_least", v, low)
    return v if high is None else call("at_most", v, high)


def _elu(v: Expr, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Expr:
    if input_scale == 1:
        return _scaled(call("elu", v, alpha), scale)
    return call("where", infix(v, ">", _ZERO), v, call("elu", _clamp(v, None, 0) * input_scale, alpha)) * scale


def _softplus(v: Expr, beta: float = 1, threshold: float = 20) -> Expr:
    # Past 20 the two sides are the same f32.
    return call("softplus", v) if beta == 1 and threshold >= 20 else call("sharp_softplus", v, beta, threshold)


def _round(v: Expr, decimals: int = 0) -> Expr:
    return call("round", v * 10.0**decimals) / 10.0**decimals if decimals else call("round", v)


def is_true(v: Any) -> Expr:
    return infix(v, "!=", _ZERO)


def _operator(sign: str) -> Formula:
    return lambda a, b: infix(a, sign, b)


_SAME_NAME = """abs acos acosh asin asinh atan atan2 atanh ceil cos cosh erf exp exp2 expm1 floor fmod hardsigmoid
    hardswish hypot isinf isnan log log10 log1p log2 log_sigmoid logaddexp mish relu remainder rsqrt sigmoid sign silu
    sin sinh sqrt tan tanh trunc where floor_divide threshold lerp signbit surrogate"""
_OTHER_NAME = {"maximum": "max", "minimum": "min", "detach": "stop_grad", "sgn": "sign"}
_SIGNS = {"mul": "*", "pow": "**", "eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}

FORMULAS: dict[str, Formula] = {
    **{name: functools.partial(call, name) for name in _SAME_NAME.split()},
    **{name: functools.partial(call, other) for name, other in _OTHER_NAME.items()},
    **{name: _operator(sign) for name, sign in _SIGNS.items()},
    "add": lambda a, b, alpha=1: expr(a) + _scaled(b, alpha),
    "sub": lambda a, b, alpha=1: expr(a) - _scaled(b, alpha),
    "rsub": lambda a, b, alpha=1: expr(b) - _scaled(a, alpha),
    "div": _divide,
    "neg": lambda v: -v,
    "_neg_view": lambda v: -v,
    "reciprocal": lambda v: _ONE / v,
    "addcmul": lambda a, b, c, value=1: a + _scaled(b, value) * c,
    "addcdiv": lambda a, b, c, value=1: a + _scaled(b, value) / c,
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda v, high: _clamp(v, None, high),
    "hardtanh": lambda v, low=-1, high=1: call("hardtanh", v, low, high),
    "leaky_relu": lambda v, slope=0.01: call("leaky_relu", v, slope),
    "elu": _elu,
    "celu": lambda v, alpha=1: call("celu", v, alpha),
    "gelu": lambda v, approximate="none": call("gelu" if approximate == "none" else "gelu_tanh", v),
    "softplus": _softplus,
    "round": _round,
    "erfc": lambda v: _ONE - call("erf", v),
    "logical_not": lambda v: infix(v, "==", _ZERO),
    "logical_and": lambda a, b: is_true(a) * is_true(b),
    "logical_or": lambda a, b: call("max", is_true(a), is_true(b)),
    "logical_xor": lambda a, b: infix(is_true(a), "!=", is_true(b)),
}

# These hold where the result is a truth value, and before the others.
TRUTH_FORMULAS: dict[str, Formula] = {
    "add": lambda a, b, alpha=1: call("max", a, b),
    "bitwise_or": functools.partial(call, "max"),
    "bitwise_and": _operator("*"),
    "bitwise_xor": _operator("!="),
    "bitwise_not": lambda v: _ONE - v,
}
