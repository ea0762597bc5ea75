"""The text of one layer of torch.nn's RNN, GRU or LSTM."""

DIRECTIONS = ("ahead", "back")
GATES = {"RNN_TANH": 1, "RNN_RELU": 1, "GRU": 3, "LSTM": 4}


def _step(mode: str, bias: bool, projects: bool, h: str, c: str) -> list[str]:
    """`h` and `c` name the states as the step finds them."""
    from_input = "weight_ih @ x + bias_ih" if bias else "weight_ih @ x"
    from_state = f"weight_hh @ {h} + bias_hh" if bias else f"weight_hh @ {h}"
    if mode == "GRU":
        return [
            f"xr, xz, xn = split({from_input}, 3)",
            f"hr, hz, hn = split({from_state}, 3)",
            f"h' = mix(sigmoid(xz + hz), {h}, tanh(xn + sigmoid(xr + hr) * hn))",
        ]
    if mode == "LSTM":
        hidden = "sigmoid(o) * tanh(c')"
        return [
            f"i, f, g, o = split({from_input} + {from_state}, 4)",
            f"c' = sigmoid(f) * {c} + sigmoid(i) * tanh(g)",
            f"h' = weight_hr @ ({hidden})" if projects else f"h' = {hidden}",
        ]
    return [f"h' = {'relu' if mode == 'RNN_RELU' else 'tanh'}({from_input} + {from_state})"]


def _cell(name: str, sizes: str, lines: list[str]) -> str:
    return "\n  ".join([f"cell {name}({sizes}) {{", "input x: [I]", *lines]) + "\n}\n"


def _reset_arguments(prefix: str, states: dict[str, str]) -> list[str]:
    return [f"input {prefix}reset: [1]", *[f"static {prefix}initial_{name}: [{n}]" for name, n in states.items()]]


def layer_source(mode: str, *, bias: bool, bidirectional: bool, projects: bool, resets: bool = False) -> str:
    """Its sizes are I, H and, if it projects, P. Params and states have torch.nn's names, under those of DIRECTIONS.

    If it resets, each direction has arguments such as `ahead_reset` and `ahead_initial_h`.
    """
    sizes, width = ("I, H, P", "P") if projects else ("I, H", "H")
    rows = f"{GATES[mode]}*H"
    states = {"h": width, "c": "H"} if mode == "LSTM" else {"h": width}
    step = _reset_arguments("", states) if resets else []
    step += [f"param weight_ih: [{rows}, I]", f"param weight_hh: [{rows}, {width}]"]
    if bias:
        step += [f"param bias_ih: [{rows}]", f"param bias_hh: [{rows}]"]
    if projects:
        step.append("param weight_hr: [P, H]")
    step += [f"state {name}: [{n}]" for name, n in states.items()]
    if resets:
        step += [f"old_{name} = where(reset, initial_{name}, {name})" for name in states]
    step += [*_step(mode, bias, projects, *(("old_h", "old_c") if resets else ("h", "c"))), "output y = h'"]

    layer, calls = [], []
    for direction, modifier in zip(DIRECTIONS[: 2 if bidirectional else 1], ("", "reverse "), strict=False):
        arguments = ["x"]
        if resets:
            layer += _reset_arguments(f"{direction}_", states)
            arguments += [f"{direction}_reset", *[f"{direction}_initial_{name}" for name in states]]
        layer.append(f"layer {direction} = {modifier}Step({sizes})")
        calls.append(f"{direction}({', '.join(arguments)})")
    layer.append(f"output y = concat({', '.join(calls)})" if bidirectional else f"output y = {calls[0]}")
    return _cell("Step", sizes, step) + "\n" + _cell("Layer", sizes, layer)
