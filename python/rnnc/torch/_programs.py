"""The programs of a cell, each compiled when a call first needs it."""

import contextlib
import functools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from rnnc import _core
from rnnc._source import Source
from rnnc._terms import in_python_terms
from rnnc.signature import signature_of

# torch.compile's caches on disk hold the size of what forward saves, which another build of rnnc may change.
_BUILD = f"{_core.version} {Path(str(_core.__file__)).stat().st_mtime_ns}"
# Up to this many rows, T times B, packing the weights would cost more than it saves. Below f32, each group of rows
# rounds them again.
_SHORT_CALL_ROWS = {"f32": 64, "tf32": 8, "bf16": 8, "f16": 8}
CPU = torch.device("cpu")


class Definition(NamedTuple):
    name: str
    text: bytes
    cell: str
    sizes: Mapping[str, float]


def key_of(source: Source, cell: str, sizes: Mapping[str, float], time_slices: int, chunk: int) -> str:
    """How the ops name a cell. It holds the whole source, so a traced graph also runs in another process."""
    text = source.text.decode("latin-1")
    return json.dumps([source.name, text, cell, dict(sorted(sizes.items())), _BUILD, time_slices, chunk])


def with_defaults(stored: Sequence[int]) -> tuple[int, ...]:
    """The time slices and the chunk, of which an older release's pickle or exported graph may lack either."""
    return *stored, *(1, 0)[len(stored) :]


class Programs:
    """`wanted` and `used` are indices in `arguments` and `results`: whose gradients are computed, and given.

    No lock is needed, or held at a fork: at worst, two threads compile the same program.
    """

    def __init__(self, key: str) -> None:
        name, text, cell, sizes, _, *options = json.loads(key)
        slices, chunk = with_defaults(options)
        self.definition = Definition(name, text.encode("latin-1"), cell, sizes)
        compile = functools.partial(_core.compile, *self.definition[:2], cell=cell, sizes=sizes)
        self._compile = functools.partial(compile, time_slices=slices, chunk=chunk)
        with in_python_terms():
            self.signature = signature_of(compile(device="reference"))
        self.arguments = self.signature.params + self.signature.inputs + self.signature.states
        self.results = self.signature.outputs + self.signature.states
        self.dtypes, self.result_dtypes = (
            [torch.int64 if spec.is_token else torch.float32 for spec in specs]
            for specs in (self.arguments, self.results)
        )
        self.first_input = [spec.role for spec in self.arguments].index("input")
        self.first_state = len(self.arguments) - len(self.signature.states)
        self._programs: dict[tuple[torch.device, str, tuple[int, ...], tuple[int, ...]], _core.RawProgram] = {}
        self._float_outputs = tuple(i for i, spec in enumerate(self.signature.outputs) if not spec.is_token)
        self._reached: dict[tuple[int, ...], frozenset[int]] = {}
        self.library_layers = _core.library_layers(*self.definition)
        self._has_short_calls = max(slices, chunk) == 1 and any(len(spec.shape) > 1 for spec in self.signature.params)
        self._for_short_calls: dict[str, _core.RawProgram] = {}

    def reached_by(self, used: tuple[int, ...]) -> frozenset[int]:
        """The arguments to which a gradient flows from these results."""
        if used not in self._reached:
            names = set(_core.tensors_reaching_loss(*self.definition, self.unused(used)))
            self._reached[used] = frozenset(i for i, spec in enumerate(self.arguments) if spec.name in names)
        return self._reached[used]

    def unused(self, used: Sequence[int]) -> list[str]:
        return [spec.name for i, spec in enumerate(self.results) if i not in used]

    def frozen(self, wanted: Sequence[int]) -> list[str]:
        return [spec.name for i, spec in enumerate(self.arguments) if i not in wanted and not spec.is_token]

    def inference(self, device: torch.device, precision: str, rows: int) -> _core.RawProgram:
        if rows > _SHORT_CALL_ROWS.get(precision, -1) or not self._has_short_calls or device != CPU:
            return self.backward(device, precision, (), ())
        if precision not in self._for_short_calls:
            program = self._compile(device="cpu", precision=precision, short_calls=True)
            self._for_short_calls[precision] = _core.RawProgram(program)
        return self._for_short_calls[precision]

    def forward(self, device: torch.device, precision: str, wanted: Sequence[int]) -> _core.RawProgram:
        """It saves the same whatever results are used, so this takes the likeliest."""
        return self.backward(device, precision, wanted, self._float_outputs)

    def backward(
        self, device: torch.device, precision: str, wanted: Sequence[int], used: Sequence[int]
    ) -> _core.RawProgram:
        key = device, precision, tuple(wanted), tuple(used)
        return self._programs.get(key) or self._programs.setdefault(key, self._build(*key))

    def _build(
        self, device: torch.device, precision: str, wanted: Sequence[int], used: Sequence[int]
    ) -> _core.RawProgram:
        if device.type not in ("cpu", "cuda", "meta"):
            raise _core.Error(f"rnnc runs on the CPU and on CUDA, but the tensors are on {device}")
        if wanted and precision == "int8":
            raise _core.UsageError("int8 is for inference, and has no gradients: call the cell under torch.no_grad()")
        # The weights may change between any two calls.
        compile = functools.partial(self._compile, unpacked=True) if device.type == "cuda" else self._compile
        with torch.cuda.device(device) if device.type == "cuda" else contextlib.nullcontext():
            program = compile(
                device="reference" if device.type == "meta" else device.type,
                precision=precision,
                grad=bool(wanted),
                frozen=self.frozen(wanted) if wanted else (),
                unused=self.unused(used) if wanted else (),
            )
        return _core.RawProgram(program)


programs_of = functools.cache(Programs)
