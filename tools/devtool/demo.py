"""`tools/dev demo`: compiles the example LSTM, shows what the passes did, and times it."""

from devtool.build import build
from devtool.shell import BUILD, RNNC, ROOT, Argument, has_gpu, quote, run, say

MODEL = ROOT / "examples/lstm.rnn"
SHAPE = ("--steps", "200", "--batch", "16")


def show(title: str, *arguments: Argument) -> None:
    print()
    say(f"{title}\n$ {quote(RNNC, *arguments)}")
    run(RNNC, *arguments)


def demo() -> None:
    build("bin/rnnc")
    folder = BUILD / "demo"
    folder.mkdir(exist_ok=True)
    in_f32, in_bf16 = folder / "model.cu", folder / "model_bf16.cu"
    bf16 = ("--precision", "bf16")

    print(f"\n{MODEL.read_text()}", end="")
    show("Compiling it to CUDA", MODEL, "-o", in_f32)
    show("What each pass did", "explain", MODEL, *SHAPE, "--device", "cuda")
    show("Compiling it in bf16, for the tensor cores", MODEL, "-o", in_bf16, *bf16)
    show("What each pass did in bf16", "explain", MODEL, *SHAPE, "--device", "cuda", *bf16)
    if has_gpu():
        show("Running it on the GPU", "bench", in_f32, *SHAPE, "--device", "cuda")
        show("Running it on the GPU in bf16", "bench", in_bf16, *SHAPE, "--device", "cuda")
    else:
        show("There is no GPU here. The same passes, for the CPU", "explain", MODEL, *SHAPE, "--device", "cpu")
        show("Running it on the CPU", "bench", MODEL, *SHAPE, "--device", "cpu")
    print(f"\nThe CUDA is in {quote(in_f32)} and {quote(in_bf16)}.")
