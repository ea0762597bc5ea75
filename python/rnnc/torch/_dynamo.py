"""Lets torch.compile trace subclasses of torch.nn's RNN, GRU and LSTM that have a forward of their own."""

import functools
from typing import Any

import torch


@functools.cache
def allow_tracing(kind: type[torch.nn.Module]) -> None:
    """Dynamo refuses them by `isinstance`. Its switch, `allow_rnn`, would also change how torch.nn's own compile."""
    # Not at the top, since importing Dynamo takes a second.
    from torch._dynamo import config
    from torch._dynamo.variables.builder import VariableBuilder

    wrap_module = VariableBuilder.wrap_module

    @functools.wraps(wrap_module)
    def wrap_allowing_kind(builder: VariableBuilder, value: torch.nn.Module) -> Any:
        if not isinstance(value, kind):
            return wrap_module(builder, value)
        with config.patch(allow_rnn=True):
            return wrap_module(builder, value)

    VariableBuilder.wrap_module = wrap_allowing_kind  # type: ignore[method-assign,assignment]
