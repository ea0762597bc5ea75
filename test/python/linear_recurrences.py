"""Seeded linear recurrences of a matrix, each of which can be spelt in many ways."""

from dataclasses import dataclass
from random import Random

FUNCTIONS = """fn unit(v) = v * rsqrt(sum(v * v) + 1e-3)
fn edges(g) = where(g > 0.8, 0, where(g > 0.6, 1e-12, where(g < -0.7, 1, tanh(3 * g))))
fn scaled(S, d) = d * S
"""


@dataclass(frozen=True)
class Recurrence:
    heads: int
    keys: int
    values: int
    # Each is a kind of statement and its variant.
    steps: tuple[tuple[str, str], ...]
    reverse: bool

    @staticmethod
    def draw(random: Random) -> "Recurrence":
        steps = [("add", random.choice(["plain", "plain", "delta", "correct", "shared"]))]
        steps += [("add", random.choice(["plain", "delta", "correct"]))] * (random.random() < 0.3)
        steps += [("decay", random.choice(["head", "channel", "param", "number"])) for _ in range(random.randint(0, 2))]
        steps += [("reset", random.choice(["times", "where"]))] * (random.random() < 0.4)
        steps += [("read", "")] * random.choice([1, 1, 2])
        random.shuffle(steps)
        sizes = random.choice([1, 2, 3]), random.choice([2, 3, 8]), random.choice([2, 5, 8])
        return Recurrence(*sizes, tuple(steps), random.random() < 0.25)

    def spell(self, random: Random) -> str:
        return Spelling(self, random).source()


class Spelling:
    def __init__(self, recurrence: Recurrence, random: Random) -> None:
        self.recurrence, self.pick = recurrence, random.choice
        self.keys_first, self.under_each = self.pick([False, True]), self.pick([False, True])
        self.lead = "" if self.under_each else "H, "
        self.inputs: dict[str, str] = {}
        self.params: list[str] = []

    def given(self, size: str) -> str:
        name = f"x{len(self.inputs)}"
        self.inputs[name] = size
        return name

    def on_keys(self, vector: str) -> str:
        return f"({vector})[..., :, None]" if self.keys_first else f"({vector})[..., None, :]"

    def on_values(self, vector: str) -> str:
        return f"({vector})[..., None, :]" if self.keys_first else f"({vector})[..., :, None]"

    def outer(self, key: str, value: str) -> str:
        first, second = (key, value) if self.keys_first else (value, key)
        return self.pick(
            [
                f"outer({first}, {second})",
                f"transpose(outer({second}, {first}))",
                f"{self.on_keys(key)} * {self.on_values(value)}",
                f"matmul(({first})[..., :, None], ({second})[..., None, :])",
            ]
        )

    def read(self, matrix: str, query: str) -> str:
        rows, axis = (f"transpose({matrix})", -2) if self.keys_first else (matrix, -1)
        columns = matrix if self.keys_first else f"transpose({matrix})"
        forms = [
            f"{rows} @ ({query})",
            f"sum({matrix} * {self.on_keys(query)}, axis = {axis})",
            f"matmul(({query})[..., None, :], {columns})",
        ]
        return f"reshape({self.pick(forms)}, {self.lead}V)"

    def scale(self, matrix: str, factor: str) -> str:
        return self.pick([f"{factor} * {matrix}", f"{matrix} * {factor}", f"scaled({matrix}, {factor})"])

    def add(self, matrix: str, variant: str, number: int) -> list[str]:
        key, gain = f"k{number}", f"sigmoid({self.given('1')})"
        lines = [f"{key} = unit({self.given('K')})"]
        value = self.given("V")
        if variant == "shared":
            key = f"P{number}" + ("" if self.under_each else "[None]")
            self.params.append(f"param P{number}: [K]")
        if variant == "correct":
            erased = self.outer(f"{key} * sigmoid({self.given('K')})", self.read(matrix, key))
            return [*lines, f"{matrix} - 0.5 * {erased} + {self.outer(key, f'{gain} * {value}')}"]
        if variant == "delta":
            recalled = self.read(matrix, key)
            apart = f"{matrix} - {self.outer(f'{gain} * {key}', recalled)} + {self.outer(key, f'{gain} * {value}')}"
            return [*lines, self.pick([apart, f"{matrix} + {self.outer(key, f'{gain} * ({value} - {recalled})')}"])]
        terms = [self.outer(key, f"{gain} * {value}"), f"{gain}[..., None] * {self.outer(key, value)}"]
        return [*lines, self.pick([f"{matrix} + {self.pick(terms)}", f"{self.pick(terms)} + {matrix}"])]

    def decay(self, variant: str, number: int) -> str:
        if variant == "param":
            self.params.append(f"param D{number}: [K]")
            return self.on_keys(f"tanh(D{number})")
        if variant == "number":
            return "0.9"
        return (
            self.on_keys(f"edges({self.given('K')})")
            if variant == "channel"
            else f"edges({self.given('1')})[..., None]"
        )

    def reset(self, matrix: str, variant: str) -> str:
        gate = f"{self.given('1')}[..., None]"
        if variant == "times":
            return self.scale(matrix, f"({gate} < 0.5)")
        return self.pick([f"where({gate} < 0.5, {matrix}, 0)", f"where({gate} >= 0.5, 0, {matrix})"])

    def source(self) -> str:
        recurrence, lines, outputs, matrix = self.recurrence, [], [], "S"
        for number, (kind, variant) in enumerate(recurrence.steps):
            if kind == "read":
                outputs.append(f"y{number}")
                lines.append(f"output y{number} = {self.read(matrix, self.given('K'))}")
                continue
            if kind == "add":
                *before, value = self.add(matrix, variant, number)
                lines += before
            else:
                value = (
                    self.reset(matrix, variant) if kind == "reset" else self.scale(matrix, self.decay(variant, number))
                )
            matrix = f"S{number}"
            lines.append(f"{matrix} = {value}")
        body = [f"input {name}: [{self.lead}{size}]" for name, size in self.inputs.items()]
        body += [
            *self.params,
            f"state S: [{self.lead}{'K, V' if self.keys_first else 'V, K'}]",
            *lines,
            f"S' = {matrix}",
        ]
        modifiers = "each(H) " * self.under_each + "reverse " * recurrence.reverse
        entry = [f"input {name}: [H, {size}]" for name, size in self.inputs.items()]
        entry += [f"layer l = {modifiers}Step(H, K, V)", f"output {', '.join(outputs)} = l({', '.join(self.inputs)})"]
        sizes = f"H = {recurrence.heads}, K = {recurrence.keys}, V = {recurrence.values}"
        return "\n".join([FUNCTIONS, "cell Step(H, K, V) {", *body, "}", f"cell Model({sizes}) {{", *entry, "}\n"])
