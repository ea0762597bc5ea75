"""Under anomaly mode, follows a NaN in a call's results back through the equations to where it arose."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from rnnc.torch._equations import Equations, Op, equations_of, gradient_equations_of
from rnnc.torch._evaluation import Evaluation
from rnnc.torch._kernels import Tensors
from rnnc.torch._programs import Programs, programs_of
from rnnc.torch._slow_path import by_name, float_type, has_values, plain_arithmetic

_SINKS = ("output", "final", "add_vector", "add_entry", "add_outer")


def is_wanted() -> bool:
    return torch.is_anomaly_enabled() and torch.is_anomaly_check_nan_enabled()


class _Row(NamedTuple):
    """One value of the sequence in question. The step is 0 unless it has one for each."""

    op: Op
    step: int


def _is_per_step(op: Op) -> bool:
    return any(each.rate == "step" for each in ([op, *op.operands] if op.kind in _SINKS else [op]))


class _Search(Evaluation):
    """Keeps every value. An addition to a gradient has one too, which holds NaN if its terms do."""

    sequence = 0

    def _is_kept(self, op: Op, loop: set[Op]) -> bool:
        return True

    def _gradient(self, op: Op) -> Tensor:
        return torch.zeros(1, device=self.device)

    def _add_vector(self, op: Op, gradient: Tensor, value: Tensor, *token: Tensor) -> Tensor:
        return value

    _add_entry = _add_vector

    def _add_outer(self, op: Op, gradient: Tensor, left: Tensor, right: Tensor) -> Tensor:
        def least_with_most(a: Tensor, b: Tensor) -> Tensor:
            return a.abs().amin(-1, keepdim=True) * b.abs().amax(-1, keepdim=True)

        return least_with_most(left, right) + least_with_most(right, left)

    def _length(self) -> int:
        return self.lengths if isinstance(self.lengths, int) else int(self.lengths[self.sequence])

    def _numbers(self, row: _Row) -> Tensor:
        value = self.values[row.op]
        if len(row.op.shape) == 3 or value.ndim == 1:
            return value.reshape(-1)
        return value[self.sequence] if value.ndim == 2 else value[row.step, self.sequence]

    def _sources(self, row: _Row) -> list[_Row]:
        op, step = row
        sources = op.operands
        if op.kind in ("state", "next"):
            state = op if op.kind == "state" else op.operands[0]
            initial, value = state.operands[0], self.equations.next_of[state].operands[1]
            is_forward = state.attributes["direction"] == "forward"
            if state.attributes["depth"] == 0 and op is state:
                step += -1 if is_forward else 1
            elif state.attributes["depth"] == 0:
                step = self._length() - 1 if is_forward else 0
            sources = [value if state.attributes["depth"] or 0 <= step < self._length() else initial]
        elif op.kind == "pick":
            step = 0 if op.attributes["end"] == "first" else self._length() - 1
        return [_Row(source, step if source.rate == "step" else 0) for source in sources]

    def _spoilt_sources(self, row: _Row) -> list[_Row]:
        sources = self._sources(row)
        nans = [self._numbers(source).isnan() for source in sources]
        if row.op.attributes.get("function") == "where":
            is_chosen = self._numbers(sources[0]) != 0
            sources, nans = sources[1:], [nans[1] & is_chosen, nans[2] & ~is_chosen]
        return [source for source, nan in zip(sources, nans, strict=True) if nan.any()]

    def _fresh_nans(self, row: _Row) -> Iterator[list[float]]:
        """The operands at each element where a function makes NaN of numbers."""
        if row.op.kind == "apply":
            result, *operands = torch.broadcast_tensors(*map(self._numbers, [row, *self._sources(row)]))
            given = torch.stack(operands, 1)
            yield from given[result.isnan() & ~given.isnan().any(1)].tolist()

    def _first_spoilt_result(self) -> _Row | None:
        found = []
        for op in self.equations.ops:
            if op.kind in _SINKS:
                is_spoilt = self.values[op].isnan().any(-1, keepdim=True)
                is_spoilt = is_spoilt & self._active if _is_per_step(op) else self._in_batch(is_spoilt)[None]
                found += [(step, sequence, op) for step, sequence, _ in is_spoilt.nonzero()[:1].tolist()]
        if not found:
            return None
        step, self.sequence, op = min(found, key=lambda place: (not _is_per_step(place[2]), *place[:2]))
        return _Row(op, step)

    def origin(self) -> _Row | None:
        self.run()
        start = self._first_spoilt_result()
        if start is None:
            return None
        pending, seen = [start], {start: None}
        while pending:
            sources = self._spoilt_sources(row := pending.pop())
            if not sources:
                return row
            pending += [source for source in sources if source not in seen]
            seen |= dict.fromkeys(sources)
        # On the cycle of an `along`, the later parts of every operand are spoilt too.
        return next((row for row in seen if next(self._fresh_nans(row), None)), next(reversed(seen)))

    def describe(self, row: _Row, programs: Programs, is_backward: bool) -> str:
        op = row.op
        place = f" at step {row.step} of sequence {self.sequence}" if _is_per_step(op) else ""
        if not place and any(each.rate == "seq" for each in (op, *op.operands)):
            place = f" in sequence {self.sequence}"
        if op.kind in ("input", "param", "initial"):
            prefix, _, name = op.attributes["tensor"].rpartition(":")
            roles = {spec.name: spec.role.replace("state", "initial state") for spec in programs.arguments}
            what = f"the {'gradient by' if prefix in ('seed', 'grad') else roles[name]} '{name}' holds NaN{place}"
        else:
            subject = f"'{op.label}'" if op.label else "a value"
            what = f"{'the gradient through ' if is_backward else ''}{subject} becomes NaN{place}"
            if operands := next(self._fresh_nans(row), None):
                what += f", as {op.attributes['function']}({', '.join(f'{number:g}' for number in operands)})"
            elif any(self._numbers(source).isinf().any() for source in self._sources(row)):
                what += ", from an operand that is infinite"
        return f"{what}\n{programs.definition.name}:{op.line}: {self.equations.lines[op.line - 1].strip()}"


def _locate(
    programs: Programs, equations: Equations, tensors: dict[str, Tensor], lengths: Tensor | None, is_backward: bool
) -> str | None:
    x = tensors[programs.arguments[programs.first_input].name]
    if x.shape[0] == 0:
        return None
    with torch.no_grad(), plain_arithmetic(x.device):
        search = _Search(equations, tensors, x, lengths, float_type(list(tensors.values())))
        origin = search.origin()
        return origin and search.describe(origin, programs, is_backward)


def _first_with_nan(names: Sequence[str], tensors: Sequence[Tensor]) -> str | None:
    if not all(map(has_values, tensors)):
        return None
    return next((name for name, tensor in zip(names, tensors, strict=True) if tensor.isnan().any()), None)


def _error(programs: Programs, which: str, spoilt: str, cause: str | None) -> RuntimeError:
    cause = cause or f"{spoilt} holds NaN, which no single step gives in full precision: a sum or a product overflowed"
    return RuntimeError(f"in the {which} pass of the cell '{programs.signature.cell}', {cause}")


def check_results(cell: str, arguments: Tensors, lengths: Tensor | None, results: Sequence[Tensor]) -> None:
    programs = programs_of(cell)
    if name := _first_with_nan([spec.name for spec in programs.results], results):
        cause = _locate(programs, equations_of(cell), by_name(programs, arguments), lengths, is_backward=False)
        raise _error(programs, "forward", f"'{name}'", cause)


def check_gradients(
    cell: str,
    arguments: Tensors,
    lengths: Tensor | None,
    wanted: Sequence[int],
    seeds: Tensors,
    gradients: Sequence[Tensor],
) -> None:
    programs = programs_of(cell)
    if not (name := _first_with_nan([programs.arguments[i].name for i in wanted], gradients)):
        return
    tensors = by_name(programs, arguments)
    x = tensors[programs.arguments[programs.first_input].name]
    for spec in programs.signature.states:
        initial = tensors.get(spec.name, torch.full((x.shape[1], *spec.shape), spec.fill, device=x.device))
        tensors[f"saved:{spec.name}"] = initial.float()
    used = [i for i, seed in enumerate(seeds) if seed is not None]
    for spec, seed in zip(programs.results, seeds, strict=True):
        if seed is not None:
            tensors[f"{'grad' if spec.role == 'state' else 'seed'}:{spec.name}"] = seed
    cause = _locate(programs, gradient_equations_of(cell, wanted, used), tensors, lengths, is_backward=True)
    raise _error(programs, "backward", f"the gradient by '{name}'", cause)
