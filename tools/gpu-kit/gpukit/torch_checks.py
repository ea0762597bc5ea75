"""What only PyTorch on a real GPU can show. The reference is torch.nn in f64 on the CPU."""

import copy
import gc
import runpy
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence

import rnnc
import rnnc.torch
from bench import tensors
from bench.contest import SideFailed
from bench.rows import ROWS
from bench.tensors import TOLERANCES
from bench.torch_peer import to_tensor
from gpukit.jobs import NOT_APPLICABLE, PASSED, Result
from gpukit.pytorch import Context

KIT = Path(__file__).resolve().parents[1]
LSTM = ROWS["imdb"].model
STEPS, BATCH, INPUTS, HIDDEN = 20, 9, 24, 64
LENGTHS = [7, 20, 1, 13, 20, 2, 19, 5, 11]

Call = Callable[[Any, Tensor], Any]


def error_of(got: Sequence[Tensor], expected: Sequence[Tensor], precision: str = "f32") -> float:
    def named(values: Iterable[Tensor]) -> tensors.Tensors:
        return {f"result {number}": to_tensor(value) for number, value in enumerate(values)}

    return tensors.compare(named(got), named(expected), TOLERANCES[precision])


def passed(*errors: float) -> Result:
    return Result(PASSED, f"off by {max(errors):.0e}", {"error": max(errors)})


def flatten(results: Any) -> list[Tensor]:
    if isinstance(results, PackedSequence):
        return [results.data]
    if isinstance(results, Tensor):
        return [results]
    return [tensor for part in (results.values() if isinstance(results, dict) else results) for tensor in flatten(part)]


def call_plainly(layer: Any, x: Tensor) -> Any:
    return layer(x)


def with_gradients(layer: nn.Module, x: Tensor, call: Call = call_plainly) -> list[Tensor]:
    x = x.detach().requires_grad_()
    results = flatten(call(layer, x))
    loss = torch.stack([result.to(x.dtype).sin().sum() for result in results]).sum()
    return [*results, *torch.autograd.grad(loss, [x, *layer.parameters()])]


def layers(context: Context, kind: str = "LSTM", **options: Any) -> tuple[nn.Module, nn.Module, Tensor]:
    """A drop-in on the device, its reference, and an input for the drop-in."""
    theirs = getattr(nn, kind)(INPUTS, HIDDEN, **options)
    ours = getattr(rnnc.torch, kind)(INPUTS, HIDDEN, **options).to(context.device)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs.double(), torch.randn(STEPS, BATCH, INPUTS, device=context.device)


def in_f64(x: Tensor) -> Tensor:
    return x.to("cpu", torch.float64)


def module_like(theirs: Any, device: str, **options: Any) -> nn.Module:
    """A Module with the weights of a torch.nn.LSTM."""
    module = rnnc.torch.Module(LSTM, I=theirs.input_size, H=theirs.hidden_size, **options)
    module.load_state_dict({f"core.{name.removesuffix('_l0')}": value for name, value in theirs.state_dict().items()})
    return module.to(device)


def require_refusal(work: Callable[[], object], words: str) -> None:
    try:
        work()
    except (ValueError, RuntimeError) as error:
        if words in str(error):
            return
        raise
    raise SideFailed(f"there was no error that says {words!r}")


def drop_ins(context: Context) -> Result:
    errors = []
    for kind in ("LSTM", "GRU", "RNN"):
        ours, theirs, x = layers(context, kind, num_layers=2, bidirectional=kind == "LSTM", batch_first=kind == "GRU")
        errors.append(error_of(with_gradients(ours, x), with_gradients(theirs, in_f64(x))))
    return passed(*errors)


def autocast(context: Context) -> Result:
    ours, theirs, x = layers(context)
    errors = []
    for precision, dtype in (("f16", torch.float16), ("bf16", torch.bfloat16)):
        got = with_gradients(ours, x, torch.autocast(context.device, dtype)(call_plainly))
        if got[0].dtype != dtype:
            raise SideFailed(f"the output holds {got[0].dtype}, not {dtype}")
        errors.append(error_of(got, with_gradients(theirs, in_f64(x)), precision))
    return passed(*errors)


def call_packed(layer: Any, x: Tensor) -> Any:
    return layer(pack_padded_sequence(x, torch.tensor(LENGTHS), enforce_sorted=False))


def packed_sequence(context: Context) -> Result:
    ours, theirs, x = layers(context, bidirectional=True)
    return passed(error_of(with_gradients(ours, x, call_packed), with_gradients(theirs, in_f64(x), call_packed)))


def side_stream(context: Context) -> Result:
    """The input arrives late on a side stream, so work on any other would read zeros."""
    ours, theirs, x = layers(context)
    late, stream = torch.zeros_like(x), torch.cuda.Stream()
    with_gradients(ours, late)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(200_000_000)
        got = [result.cpu() for result in with_gradients(ours, late.copy_(x))]
    return passed(error_of(got, with_gradients(theirs, in_f64(x))))


def capture(context: Context) -> Result:
    """A training step is replayed with other inputs, lengths and weights than it was captured with."""
    _, theirs, x = layers(context)
    module, lengths = module_like(theirs, context.device), torch.full((BATCH,), STEPS, device=context.device)

    def step(layer: nn.Module, x: Tensor, lengths: Tensor) -> list[Tensor]:
        return with_gradients(layer, x, lambda layer, x: layer(x, lengths=lengths))

    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        step(module, x, lengths)
    with torch.cuda.graph(graph, stream=stream):
        got = step(module, x, lengths)
    with torch.no_grad():
        x.normal_()
        lengths.copy_(torch.tensor(LENGTHS))
        for param in module.parameters():
            param.mul_(0.5)
    graph.replay()
    # torch.nn takes no lengths. rnnc on the CPU has its own tests.
    return passed(error_of(got, step(copy.deepcopy(module).cpu(), x.cpu(), lengths.cpu())))


@torch.no_grad()
def capture_of_host_lengths(context: Context) -> Result:
    ours, theirs, x = layers(context)
    module = module_like(theirs, context.device)
    packed = pack_padded_sequence(x, torch.tensor(LENGTHS), enforce_sorted=False)
    for call in (lambda: module(x, lengths=LENGTHS), lambda: ours(packed)):
        call()
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            x.add_(0)
            require_refusal(call, "CUDA graph")
    return Result(PASSED)


def freeing_in_a_capture(context: Context) -> Result:
    _, theirs, x = layers(context)
    model = rnnc.compile(LSTM, module_like(theirs, "cpu").state_dict(), device="cuda")
    y, state = model(x)
    error = error_of([y], theirs(in_f64(x))[:1])
    graph, expected = torch.cuda.CUDAGraph(), x + 1
    with torch.cuda.graph(graph):
        del model, y, state
        gc.collect()
        x += 1
    graph.replay()
    rnnc.empty_cache()
    return passed(error, error_of([x], [expected]))


def wrong_device(context: Context) -> Result:
    ours, theirs, x = layers(context)
    module, state = module_like(theirs, context.device), torch.zeros(BATCH, HIDDEN)
    require_refusal(lambda: ours(x.cpu()), "cpu")
    require_refusal(lambda: ours(x, (state[None], state[None])), "cpu")
    require_refusal(lambda: module(x, state={"core.h": state}), "cpu")
    require_refusal(lambda: module_like(theirs, "cpu")(x), "cpu")
    require_refusal(lambda: module_like(theirs, "cpu")(x.cpu(), lengths=torch.tensor(LENGTHS).cuda()), "lengths")
    return passed(error_of(flatten(ours(x)), flatten(theirs(in_f64(x)))))


@torch.no_grad()
def int8(context: Context) -> Result:
    _, theirs, x = layers(context)
    y, _ = module_like(theirs, context.device, precision="int8")(x)
    return passed(error_of([y], theirs(in_f64(x))[:1], "int8"))


@torch.no_grad()
def wavefront(context: Context) -> Result:
    """The option is the command's, so PyTorch only gives the weights and the reference."""
    steps, source = 2000 if context.device == "cuda" else 600, LSTM.with_stem("lstm_stack")
    module, x = rnnc.torch.Module(source, I=INPUTS, H=HIDDEN), torch.randn(steps, 2, INPUTS)
    weights, inputs = context.scratch / "stack.safetensors", context.scratch / "stack-inputs.safetensors"
    tensors.save(weights, {name: to_tensor(value) for name, value in module.state_dict().items()})
    tensors.save(inputs, {"x": to_tensor(x)})
    arguments: list[str | Path] = [source, "-w", weights, "-i", inputs, "--device", "cuda", "--precision", "bf16"]
    if "streams overlap" not in (said := context.command("explain", *arguments, "--wavefront")) or "so not in" in said:
        return Result(NOT_APPLICABLE, "the compiler expects no gain from it")
    got = context.command.run(*arguments, "--wavefront")
    error = tensors.compare(got, {"y": to_tensor(module(x)[0])}, TOLERANCES["bf16"])
    serial, waved = (context.command.bench(*arguments, *more)["median_ms"] for more in ([], ["--wavefront"]))
    figures = {"error": error, "serial_ms": serial, "wavefront_ms": waved}
    return Result(PASSED, f"off by {error:.0e}; {waved:.3g} ms against {serial:.3g} without", figures)


def over_2_31_elements(context: Context) -> Result:
    """The input and the output each have that many. Sequences are independent, so the outermost are compared."""
    steps, batch = (2049, 16_384) if context.device == "cuda" else (9, 50)
    if context.device == "cuda" and torch.cuda.mem_get_info()[0] < 24 << 30:
        return Result(NOT_APPLICABLE, "it needs 24 GiB")
    theirs, ends = nn.LSTM(HIDDEN, HIDDEN).double(), [0, batch - 1]
    x = torch.randn(steps, batch, HIDDEN, device=context.device)
    with torch.no_grad():
        y, _ = module_like(theirs, context.device)(x)
        expected, _ = theirs(in_f64(x[:, ends]))
    errors = error_of([y[:, ends]], [expected]), error_of([y[-1, ends]], [expected[-1]])
    del x, y
    torch.cuda.empty_cache()
    return passed(*errors)


def imdb_example(context: Context) -> Result:
    """Twenty steps on real reviews must have the losses of torch.nn.LSTM."""
    if not (KIT / "imdb").is_dir():
        return Result(NOT_APPLICABLE, "the kit has no reviews")
    example, losses = KIT / "examples/imdb.py", {}
    for lstm in ("rnnc", "torch"):
        file = context.scratch / f"losses-{lstm}.txt"
        words = example, KIT / "imdb", "--lstm", lstm, "--device", context.device, "--steps", 20, "--losses", file
        with (
            patch.object(sys, "argv", [*map(str, words), "--plot", str(file.with_suffix(".png"))]),
            patch.object(sys, "path", [str(example.parent), *sys.path]),
            redirect_stdout(StringIO()),
        ):
            runpy.run_path(str(example), run_name="__main__")
        losses[lstm] = {"the loss": np.loadtxt(file)}
    return passed(tensors.compare(losses["rnnc"], losses["torch"], 1e-3))


def torch_compile(context: Context) -> Result:
    ours, theirs, x = layers(context)
    errors = []
    for mode in ("default", "reduce-overhead"):
        torch.compiler.reset()
        compiled = torch.compile(call_plainly, fullgraph=True, mode=mode)
        # A CUDA graph is recorded at the second call, and replayed at the third.
        for _ in range(3):
            torch.compiler.cudagraph_mark_step_begin()
            x = torch.randn_like(x)
            errors.append(error_of(with_gradients(ours, x, compiled), with_gradients(theirs, in_f64(x))))
    return passed(*errors)
