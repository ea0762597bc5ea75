"""`each`, `along`, `stack` and `reverse` in combination, and Conv1d, against PyTorch: values and gradients."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
import torch
from torch.nn import functional

from torch_oracle import Int, Model, Shapes, Values, check, stepwise

pytestmark = pytest.mark.parametrize("device", ["reference", "cpu"])

Shape = tuple[int, ...]
Tensor = torch.Tensor

INNER = """cell Inner(N) {
  input x: [N]
  static s: [N]
  input t: int
  param W: [N, N]
  param E: [4, N]
  state h: [N] = 0.25
  h' = tanh(W @ h + x * s + E[t] + 0.5 * first(x))
  output y = h' - 0.5 * last(h)
}
"""


@dataclass(frozen=True)
class Place:
    """Where one copy of Inner finds its tensors. Inside `along`, `index` is None."""

    values: Values
    finals: dict[tuple[str, Shape], Tensor]
    prefix: str = "l."
    index: Shape | None = ()


def inner(at: Place, x: Tensor, s: Tensor, t: Tensor) -> Tensor:
    w, table = at.values[at.prefix + "W"], at.values[at.prefix + "E"]
    hs = [torch.full_like(s, 0.25) if at.index is None else at.values[at.prefix + "h"][at.index]]
    for row, token in zip(x, t, strict=True):
        hs.append((w @ hs[-1] + row * s + table[token] + 0.5 * x[0]).tanh())
    if at.index is not None:
        at.finals[at.prefix + "h", at.index] = hs[-1]
    return torch.stack(hs[1:]) - 0.5 * hs[-2]


def through(modifiers: list[tuple[str, int]], at: Place, x: Tensor, s: Tensor, t: Tensor) -> Tensor:
    """The first axis of `x` and `t` is the one that the cell takes as time."""
    if not modifiers:
        return inner(at, x, s, t)
    (word, count), rest = modifiers[0], modifiers[1:]
    if word == "reverse":
        return through(rest, at, x.flip(0), s, t.flip(0)).flip(0)
    if word == "stack":
        for i in range(count):
            x = through(rest, replace(at, prefix=f"{at.prefix}{i}."), x, s, t)
        return x
    if word == "each":
        places = [replace(at, index=None if at.index is None else (*at.index, i)) for i in range(count)]
        return torch.stack([through(rest, place, x[:, i], s[i], t) for i, place in enumerate(places)], 1)
    at = replace(at, index=None)
    return torch.stack([through(rest, at, parts, s, token.expand(count)) for parts, token in zip(x, t, strict=True)])


@pytest.mark.parametrize(
    "text",
    [
        *("each(2)", "each(1)", "along(4)", "along(1)", "stack(2)", "along(3) reverse", "reverse each(2)"),
        *("each(2) each(3)", "each(2) along(3)", "along(3) each(2) reverse", "along(2) along(3)", "stack(2) stack(2)"),
        *("stack(2) each(3) reverse", "each(3) stack(2)", "along(2) stack(2) reverse", "stack(2) along(2)"),
        *("reverse stack(2) reverse", "each(2) along(2) each(1) along(2) reverse"),
    ],
)
def test_modifiers(text: str, device: str, tmp_path: Path) -> None:
    modifiers = [(word, int(n.rstrip(")") or 0)) for word, _, n in (each.partition("(") for each in text.split())]
    copies = tuple(n for word, n in modifiers if word == "each")
    x, s = (*(n for word, n in modifiers if word in ("each", "along")), 3), (*copies, 3)
    prefixes = ["l."]
    for count in (n for word, n in modifiers if word == "stack"):
        prefixes = [f"{prefix}{i}." for prefix in prefixes for i in range(count)]
    params = {prefix + name: shape for prefix in prefixes for name, shape in (("W", (3, 3)), ("E", (4, 3)))}
    states = {} if "along" in text else {prefix + "h": s for prefix in prefixes}
    # The weights fix N, and the number of copies in the first stack.
    source = f"""{INNER}cell C(N, L{"" if "stack" in text else " = 1"}) {{
      input x: [{"".join(f"{n}, " for n in x[:-1])}N]
      static s: {list(s)}
      input t: int
      layer l = {text.replace("stack(2)", "stack(L)", 1)} Inner(N = N)
      output y = l(x, s, t)
    }}"""

    def oracle(v: Values) -> Values:
        at = Place(v, {})
        y = through(modifiers, at, v["x"], v["s"], v["t"])
        ends = {name: [h for (owner, _), h in at.finals.items() if owner == name] for name in states}
        return {"y": y} | {name: torch.stack(hs).reshape(s) for name, hs in ends.items()}

    check(Model(source, oracle, {"x": x, "t": Int(4)}, {"s": s}, params, states), device, tmp_path)


def check_steps(source: str, step: Callable[[Values], Values], device: str, folder: Path, **tensors: Shapes) -> None:
    check(Model(source, stepwise(step, tensors["inputs"]), slow=(), **tensors), device, folder)


def test_along_inside_a_recurrence_with_a_static_that_changes_at_every_step(device: str, tmp_path: Path) -> None:
    source = """cell Part {
      input x: [2]
      static s: [2]
      state sum: [2] = 1
      state held: [2]
      sum' = 0.5 * sum + x * s
      held' = s
      output running = sum'
      output total = tanh(last(sum'))
      output start = first(sum')
      output copies = held'
      output before = held
      output same = 2 * s
    }
    cell C {
      input x: [3, 2]
      layer l = along(3) reverse Part
      state h: [2]
      output running, total, start, copies, before, same = l(x + h, h)
      h' = total
    }"""

    def step(v: Values) -> Values:
        h, sums = v["h"], [torch.ones(2, dtype=torch.float64)]
        for x in (v["x"] + h).flip(0):
            sums.append(0.5 * sums[-1] + x * h)
        ends = {"h": sums[-1].tanh(), "total": sums[-1].tanh(), "start": sums[1]}
        held = {"copies": h.expand(3, 2), "before": torch.stack([h, h, 0 * h]), "same": 2 * h.expand(3, 2)}
        return ends | held | {"running": torch.stack(sums[1:]).flip(0)}

    check_steps(source, step, device, tmp_path, inputs={"x": (3, 2)}, states={"h": (2,)})


def test_along_inside_a_recurrence_with_a_state_that_is_the_same_at_every_step(device: str, tmp_path: Path) -> None:
    source = """cell Part {
      input x: [2]
      static start: [2]
      state v: [2]
      state begun: [1]
      begun' = 1
      v' = tanh(x + where(begun, v, start))
      output y = v'
    }
    cell C {
      input x: [3, 2]
      layer l = along(3) Part
      state h: [2]
      output y = l(x, h)
      h' = y[2]
    }"""

    def step(v: Values) -> Values:
        rows = [v["h"]]
        for x in v["x"]:
            rows.append((x + rows[-1]).tanh())
        return {"h": rows[-1], "y": torch.stack(rows[1:])}

    check_steps(source, step, device, tmp_path, inputs={"x": (3, 2)}, states={"h": (2,)})


@pytest.mark.parametrize("modifier", ["each", "along"])
def test_a_product_with_a_concatenation_of_every_rate(modifier: str, device: str, tmp_path: Path) -> None:
    source = f"""cell Part {{
      input x: [2]
      static s: [1]
      param b: [3]
      param W: [4, 10]
      state h: [4]
      h' = tanh(W @ concat(x, s, b, h))
      output y = h' + last(h)
    }}
    cell C {{
      input x: [3, 2]
      static s: {[3, 1] if modifier == "each" else [1]}
      layer l = {modifier}(3) Part
      output y = l(x, s)
    }}"""

    def part(v: Values, xs: Tensor, s: Tensor, h: Tensor) -> Tensor:
        return torch.stack([h, *(h := (v["l.W"] @ torch.cat([x, s, v["l.b"], h])).tanh() for x in xs)])

    def oracle(v: Values) -> Values:
        if modifier == "along":
            hs = torch.stack([part(v, xs, v["s"], xs.new_zeros(4)) for xs in v["x"]])
            return {"y": hs[:, 1:] + hs[:, -2:-1]}
        hs = torch.stack([part(v, v["x"][:, i], v["s"][i], v["l.h"][i]) for i in range(3)], 1)
        return {"y": hs[1:] + hs[-2], "l.h": hs[-1]}

    statics: Shapes = {"s": (3, 1) if modifier == "each" else (1,)}
    states: Shapes = {"l.h": (3, 4)} if modifier == "each" else {}
    check(Model(source, oracle, {"x": (3, 2)}, statics, {"l.b": (3,), "l.W": (4, 10)}, states), device, tmp_path)


def test_a_long_along(device: str, tmp_path: Path) -> None:
    source = """cell Part { input x: [2]; param W: [6, 8]; state h: [6]; h' = tanh(W @ concat(x, h) / 4); output y = h }
    cell C { input x: [1000, 2]; layer l = along(1000) reverse Part; output y = l(x) }"""

    def step(v: Values) -> Values:
        hs = [v["x"].new_zeros(6)]
        for x in v["x"].flip(0)[:-1]:
            hs.append((v["l.W"] / 4 @ torch.cat([x, hs[-1]])).tanh())
        return {"y": torch.stack(hs).flip(0)}

    check_steps(source, step, device, tmp_path, inputs={"x": (1000, 2)}, params={"l.W": (6, 8)})


@pytest.mark.parametrize("kind", ["input", "static", "param"])
@pytest.mark.parametrize("copies", [(), (2,)])
def test_along_inside_the_recurrence_of_another(kind: str, copies: Shape, device: str, tmp_path: Path) -> None:
    """The result has the rate of what it is made from."""
    shape = (*copies, 3, 3, 2)
    source = f"""cell Inner {{
      input x: [2]
      param W: [2, 4]
      state h: [2]
      h' = tanh(W @ concat(x, h))
      output y = h'
    }}
    cell Outer {{
      input x: [3, 2]
      layer inner = along(3) reverse Inner
      state g: [3, 2] = 0.5
      g' = inner(x + g)
      output y = g'
    }}
    cell C {{
      input z: [1]
      {kind} x: {list(shape)}
      layer l = {"each(2)" * len(copies)} along(3) Outer
      output y = l(x)
      output scaled = y * z
    }}"""

    def outer(w: Tensor, xs: Tensor) -> Tensor:
        def inner(parts: Tensor) -> Tensor:
            h = w.new_zeros(2)
            return torch.stack([h := (w @ torch.cat([x, h])).tanh() for x in parts.flip(0)]).flip(0)

        g = w.new_full((3, 2), 0.5)
        return torch.stack([g := inner(x + g) for x in xs])

    def step(v: Values) -> Values:
        y = torch.stack([outer(v["l.inner.W"], xs) for xs in v["x"].reshape(-1, 3, 3, 2)]).reshape(shape)
        return {"y": y, "scaled": y * v["z"]}

    shapes: dict[str, dict[str, Shape]] = {"input": {"z": (1,)}, "static": {}, "param": {"l.inner.W": (2, 4)}}
    shapes[kind]["x"] = shape
    slow = () if kind == "input" else ("y",)
    oracle = stepwise(step, shapes["input"], slow)
    check(Model(source, oracle, shapes["input"], shapes["static"], shapes["param"], slow=slow), device, tmp_path)


@pytest.mark.parametrize("fed_back", [False, True])
def test_along_with_a_matrix_for_each_part(fed_back: bool, device: str, tmp_path: Path) -> None:
    source = f"""cell Part {{
      input x: [4]
      input M: [4, 4]
      state h: [4]
      h' = tanh(M @ h + x)
      output y = h'
    }}
    cell C {{
      input x: [3, 4]
      param P: [3, 4, 4]
      layer l = along(3) Part
      state s: [3, 4]
      s' = l({"x + s" if fed_back else "x"}, P)
      output y = s' + s
    }}"""

    def step(v: Values) -> Values:
        h, xs = v["x"].new_zeros(4), v["x"] + v["s"] * fed_back
        s = torch.stack([h := (m @ h + x).tanh() for m, x in zip(v["P"], xs, strict=True)])
        return {"s": s, "y": s + v["s"]}

    check_steps(source, step, device, tmp_path, inputs={"x": (3, 4)}, params={"P": (3, 4, 4)}, states={"s": (3, 4)})


def test_convolutions_inside_along(device: str, tmp_path: Path) -> None:
    source = """cell Part {
      input x: [2]
      param W: [4, 4, 3]
      layer c = Conv1d(2, 4, 3)
      state h: [4, 5]
      h' = tanh(conv(h, W, padding = 1) + c(x)[:, None])
      output y = h'
    }
    cell C { input x: [6, 2]; layer l = along(6) Part; output y = l(x) }"""

    def step(v: Values) -> Values:
        rows = functional.conv1d(functional.pad(v["x"].T, (2, 0)), v["l.c.weight"], v["l.c.bias"]).T
        h = rows.new_zeros(4, 5)
        return {"y": torch.stack([h := (functional.conv1d(h, v["l.W"], padding=1) + r[:, None]).tanh() for r in rows])}

    params = {"l.W": (4, 4, 3), "l.c.weight": (4, 2, 3), "l.c.bias": (4,)}
    check_steps(source, step, device, tmp_path, inputs={"x": (6, 2)}, params=params)


def test_time_slices_take_along_for_no_recurrence(device: str, tmp_path: Path) -> None:
    source = """cell Part { input x: [2]; state h: [2]; h' = tanh(h + x); output y = h' }
    cell C {
      input x: [3, 2]
      param P: [3, 2]
      layer l = along(3) reverse Part
      state s: [3, 2]
      s' = l(P) * s + l(x)
      output y = l(s' * l(P))
    }"""

    def scan(xs: Tensor) -> Tensor:
        h = xs.new_zeros(2)
        return torch.stack([h := (h + x).tanh() for x in xs.flip(0)]).flip(0)

    def step(v: Values) -> Values:
        s = scan(v["P"]) * v["s"] + scan(v["x"])
        return {"s": s, "y": scan(s * scan(v["P"]))}

    inputs = {"x": (3, 2)}
    model = Model(source, stepwise(step, inputs), inputs, params={"P": (3, 2)}, states={"s": (3, 2)})
    check(model, device, tmp_path, "--time-slices", "2")


def test_an_enclosing_reverse_does_not_turn_along(device: str, tmp_path: Path) -> None:
    source = """cell Sum { input x: [2]; state s: [2]; s' = 0.5 * s + x; output y = s' }
    cell Both { input x: [3, 2]; layer parts = along(3) Sum; layer steps = each(3) Sum; output y = steps(parts(x)) }
    cell C { input x: [3, 2]; layer l = reverse Both; output y = l(x) }"""

    def sums(s: Tensor, xs: Tensor) -> Tensor:
        return torch.stack([s := 0.5 * s + x for x in xs])

    def oracle(v: Values) -> Values:
        y = sums(v["l.steps.s"], torch.stack([sums(torch.zeros(2), x) for x in v["x"].flip(0)]))
        return {"y": y.flip(0), "l.steps.s": y[-1]}

    check(Model(source, oracle, {"x": (3, 2)}, states={"l.steps.s": (3, 2)}), device, tmp_path)


def test_modifiers_take_params_and_statics_and_spread_what_is_shared(device: str, tmp_path: Path) -> None:
    source = """cell Part {
      input x: [2]
      static M: [2, 2]
      param b: [2]
      state h: [2]
      h' = tanh(M @ h + x + b)
      output y = h'
    }
    cell Shared { input x: [2]; param b: [2]; output bias = b; output number = 2; output joined = concat(b, x) }
    cell C {
      input x: [2]
      static s: [3, 2]
      param P: [3, 2]
      param M: [2, 2]
      layer l = along(3) Part
      layer e = each(3) Shared
      bias, number, joined = e(P)
      output y = concat(l(P, M) * x, l(s, M), bias, number, joined)
    }"""

    def step(v: Values) -> Values:
        def scan(xs: Tensor) -> Tensor:
            h = torch.zeros_like(v["x"])
            return torch.stack([h := (v["M"] @ h + x + v["l.b"]).tanh() for x in xs])

        bias = v["e.b"].expand(3, 2)
        return {"y": torch.cat([scan(v["P"]) * v["x"], scan(v["s"]), bias, torch.full((3, 1), 2), bias, v["P"]], 1)}

    params = {"P": (3, 2), "M": (2, 2), "l.b": (2,), "e.b": (2,)}
    check_steps(source, step, device, tmp_path, inputs={"x": (2,)}, statics={"s": (3, 2)}, params=params)


@pytest.mark.parametrize("modifier", ["each", "along"])
def test_ints_inside_a_modifier(modifier: str, device: str, tmp_path: Path) -> None:
    source = f"""cell Sample {{
      input noise: [4]
      param E: [4, 4]
      state token: int = 2
      output logits = E[token]
      token' = argmax(logits + noise)
      output sample = token'
    }}
    cell C {{ input noise: [3, 4]; layer l = {modifier}(3) Sample; output logits, samples = l(noise) }}"""
    states = {"l.token": Int(4, (3,))} if modifier == "each" else {}

    def step(v: Values) -> Values:
        rows, tokens = [], [torch.tensor(2)]
        for i, noise in enumerate(v["noise"]):
            rows.append(v["l.E"][v["l.token"][i] if states else tokens[-1]])
            tokens.append((rows[-1] + noise).argmax())
        return {"logits": torch.stack(rows)} | dict.fromkeys(["samples", *states], torch.stack(tokens[1:]))

    check_steps(source, step, device, tmp_path, inputs={"noise": (3, 4)}, params={"l.E": (4, 4)}, states=states)


def test_a_stack_replaces_as_many_arguments_as_its_cell_has_outputs(device: str, tmp_path: Path) -> None:
    source = """cell Block {
      input a: [2]
      input b: [2]
      input c: [2]
      param w: [2]
      output p = b * w
      output q = tanh(a + c)
    }
    cell C { input x: [2]; input z: [2]; layer l = stack(3) Block; output p, q = l(x, z, x * z) }"""

    def step(v: Values) -> Values:
        a, b = v["x"], v["z"]
        for i in range(3):
            a, b = b * v[f"l.{i}.w"], (a + v["x"] * v["z"]).tanh()
        return {"p": a, "q": b}

    check_steps(
        source, step, device, tmp_path, inputs={"x": (2,), "z": (2,)}, params={f"l.{i}.w": (2,) for i in range(3)}
    )


@pytest.mark.parametrize("copies", [(), (2,)])
@pytest.mark.parametrize("sizes", [(2, 3, 3, 1, 1), (4, 6, 2, 3, 2), (3, 3, 4, 1, 3), (4, 2, 1, 2, 2), (1, 1, 2, 1, 1)])
def test_conv1d(sizes: Shape, copies: Shape, device: str, tmp_path: Path) -> None:
    i, o, k, d, g = sizes
    past = (k - 1) * d
    source = f"""cell C(O, K) {{
      input x: {[*copies, i]}
      layer l = {"each(2)" * len(copies)} Conv1d({i}, O, K, G = {g}, D = {d})
      output y = l(x)
    }}"""
    states = {"l.past": (*copies, i, past)} if past else {}

    def oracle(v: Values) -> Values:
        signal = torch.cat([*(v[name] for name in states), v["x"].movedim(0, -1)], -1)
        y = functional.conv1d(signal, v["l.weight"], v["l.bias"], dilation=d, groups=g)
        return {"y": y.movedim(-1, 0)} | dict.fromkeys(states, signal[..., -past:])

    params = {"l.weight": (o, i // g, k), "l.bias": (o,)}
    check(Model(source, oracle, {"x": (*copies, i)}, params=params, states=states), device, tmp_path)
