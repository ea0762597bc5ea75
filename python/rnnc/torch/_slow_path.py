"""What the compiled programs cannot do is done by an equivalent graph of PyTorch's ops."""

import contextlib
import sys
import warnings
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch._C import _functorch
from torch.autograd import forward_ad

from rnnc._core import Error
from rnnc.torch._equations import equations_of
from rnnc.torch._evaluation import Evaluation
from rnnc.torch._kernels import Tensors, first_input
from rnnc.torch._programs import Programs, programs_of


class SlowPathWarning(UserWarning):
    """A cell runs as a graph of PyTorch's ops, and not as compiled code."""


TRACING = "tracing and ONNX export"
_said: set[tuple[str, str]] = set()


def warn_once(cell: str, reason: str) -> None:
    if (cell, reason) not in _said:
        message = f"for {reason}, rnnc runs the cell '{cell}' as a graph of PyTorch ops, which is right but not fast"
        warnings.warn(message, SlowPathWarning, stacklevel=2)
        _said.add((cell, reason))


def is_exporting_onnx() -> bool:
    return "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export()


def reason_for(tensors: Tensors) -> str | None:
    """Why a compiled program cannot take these tensors here, if there is a reason."""
    if torch._C._is_tracing():
        return TRACING
    if torch._C._are_functorch_transforms_active():
        kinds = {interpreter.key() for interpreter in _functorch.get_interpreter_stack()}
        if _functorch.TransformType.Jvp in kinds:
            return "forward-mode derivatives"
        if _functorch.TransformType.Vmap in kinds:
            return "vmap and jacrev"
        if len(_functorch.get_interpreter_stack()) > 1 or kinds != {_functorch.TransformType.Grad}:
            return "second derivatives and nested transforms"
    if forward_ad._current_level >= 0 and any(
        tensor is not None and forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors
    ):
        return "forward-mode derivatives"
    return None


def reason_for_backward(seeds: Tensors) -> str | None:
    if any(seed is not None and _functorch.is_legacy_batchedtensor(seed) for seed in seeds):
        return "vmap and jacrev"
    return reason_for(seeds)


def has_values(tensor: Tensor) -> bool:
    """Whether Python may branch on them."""
    is_traced = torch._C._is_tracing() or torch.compiler.is_compiling()
    is_plain = type(tensor) in (Tensor, torch.nn.Parameter) and not _functorch.is_functorch_wrapped_tensor(tensor)
    return is_plain and not is_traced and not tensor.is_meta


def _check_shapes(programs: Programs, arguments: Tensors, lengths: Tensor | None, x: Tensor) -> None:
    leading = {"param": (), "input": x.shape[:2], "static": x.shape[1:2], "state": x.shape[1:2]}
    for spec, tensor in zip(programs.arguments, arguments, strict=True):
        needed = (*leading[spec.role], *spec.shape)
        if tensor is not None and tensor.shape != needed:
            raise Error(f"{spec.role} '{spec.name}' has shape {list(tensor.shape)}, but the model needs {list(needed)}")
    if lengths is not None and lengths.shape != x.shape[1:2]:
        raise Error(f"'lengths' has shape {list(lengths.shape)}, but the model needs {list(x.shape[1:2])}")


def _check_range(name: str, integers: Tensor, limit: int) -> None:
    if has_values(integers) and (wrong := ((integers < 0) | (integers >= limit)).nonzero().tolist()):
        raise Error(f"{name}{wrong[0]} is {int(integers[tuple(wrong[0])])}, but must be from 0 to {limit - 1}")


def _check_integers(cell: str, tensors: dict[str, Tensor], lengths: Tensor | None, steps: int) -> None:
    if lengths is not None:
        _check_range("lengths", lengths, steps + 1)
    for op in equations_of(cell).ops:
        if "limit" in op.attributes and (tokens := tensors.get(op.attributes["tensor"])) is not None:
            if lengths is not None and op.rate == "step":
                is_inside = torch.arange(steps, device=tokens.device)[:, None] < lengths.to(tokens.device)
                tokens = torch.where(is_inside, tokens, 0)
            _check_range(op.attributes["tensor"], tokens, op.attributes["limit"])


@contextlib.contextmanager
def plain_arithmetic(device: torch.device) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if device.type in ("cpu", "cuda") and torch.is_autocast_enabled(device.type):
            stack.enter_context(torch.autocast(device.type, enabled=False))
        if torch._C._is_tracing():
            # The one size that the graph depends on is T, and the trace refuses any other.
            stack.enter_context(warnings.catch_warnings())
            warnings.simplefilter("ignore", torch.jit._trace.TracerWarning)
        yield


def by_name(programs: Programs, arguments: Tensors) -> dict[str, Tensor]:
    return {spec.name: tensor for spec, tensor in zip(programs.arguments, arguments, strict=True) if tensor is not None}


def float_type(arguments: Tensors) -> torch.dtype:
    is_double = any(tensor is not None and tensor.dtype is torch.float64 for tensor in arguments)
    return torch.float64 if is_double else torch.float32


def run(cell: str, arguments: Tensors, lengths: Tensor | None, reason: str) -> list[Tensor]:
    """As _ops.run. No operand is rounded, whatever the precision."""
    programs = programs_of(cell)
    warn_once(programs.signature.cell, reason)
    tensors = by_name(programs, arguments)
    with plain_arithmetic(next(iter(tensors.values())).device):
        x = first_input(programs, arguments, lengths)
        _check_shapes(programs, arguments, lengths, x)
        steps, batch = x.shape[:2]
        _check_integers(cell, tensors, lengths, steps)
        if is_empty := bool(steps == 0):
            # One step of padding leaves every op something to work on.
            names = [spec.name for spec in programs.arguments if spec.role == "input"]
            tensors |= {n: torch.cat([tensors[n], tensors[n].new_zeros(1, *tensors[n].shape[1:])]) for n in names}
            x, lengths = tensors[names[0]], torch.zeros(batch, dtype=torch.int64, device=x.device)
        vectors = Evaluation(equations_of(cell), tensors, x, lengths, float_type(arguments)).run()
        results = []
        for spec in programs.results:
            value = vectors[spec.name][:0] if is_empty and spec.per_step else vectors[spec.name]
            value = value.reshape([*value.shape[:-1], *spec.shape])
            # A result must not share its memory with an argument, or with another result.
            results.append(value.long() if spec.is_token else value.clone(memory_format=torch.contiguous_format))
    return results


def replaced(tensors: Tensors, places: Sequence[int], new: Tensors) -> list[Tensor | None]:
    return list((dict(enumerate(tensors)) | dict(zip(places, new, strict=True))).values())


def gradients(
    cell: str, arguments: Tensors, lengths: Tensor | None, wanted: Sequence[int], seeds: Tensors, reason: str
) -> tuple[Tensor, ...]:
    """As _kernels.backward, but they can be differentiated and batched."""

    def used_results(*chosen: Tensor) -> list[Tensor]:
        results = run(cell, replaced(arguments, wanted, chosen), lengths, reason)
        return [result for result, seed in zip(results, seeds, strict=True) if seed is not None]

    pull_back = torch.func.vjp(used_results, *[arguments[i] for i in wanted])[1]
    return tuple(pull_back([seed for seed in seeds if seed is not None]))
