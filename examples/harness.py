"""What the training examples share: their common options, progress lines and the plot."""

import argparse
import io
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


class Options(argparse.ArgumentParser):
    """The options of every example. `files` are what its data folder must hold."""

    def __init__(self, description: str | None, files: tuple[str, ...], plot: str, epochs: int) -> None:
        super().__init__(description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
        self._files = files
        self._outputs: list[str] = []
        self.add_argument("data", type=Path, help=f"the folder that holds {' and '.join(files)}")
        self.add_output("--plot", "where the plot goes, if Matplotlib is installed", plot)
        self.add_argument("--epochs", type=positive, default=epochs, help="passes over the training part")
        self.add_argument("--seed", type=int, default=0, help="of the initial weights and the order of the batches")
        self.add_argument("--device", choices=("cpu", "cuda"), default="cpu", help="where to train")
        self.add_argument("--threads", type=positive, default=torch.get_num_threads(), help="on the CPU")

    def add_output(self, flag: str, help_text: str, default: str | None = None) -> None:
        self._outputs.append(self.add_argument(flag, type=Path, default=default, help=help_text).dest)

    def apply(self) -> argparse.Namespace:
        """Parses the command line, and sets the seed and the threads. `plot` is None if none can be drawn."""
        args = self.parse_args()
        for name in self._files:
            if not (args.data / name).is_file():
                self.error(f"there is no {args.data / name}")
        if not find_spec("matplotlib"):
            print("There will be no plot, since Matplotlib is not installed")
            args.plot = None
        elif args.plot.suffix and args.plot.suffix[1:].lower() not in figure(1).canvas.get_supported_filetypes():
            self.error(f"Matplotlib cannot write a {args.plot.suffix} file")
        self._check_outputs(args)
        if args.device == "cuda" and not torch.cuda.is_available():
            self.error("this PyTorch cannot use a GPU")
        # The data can hold characters that the terminal's encoding lacks.
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        torch.manual_seed(args.seed)
        torch.set_num_threads(args.threads)
        return args

    def _check_outputs(self, args: argparse.Namespace) -> None:
        """Better now than after the training."""
        taken = [args.data / name for name in self._files]
        for name in self._outputs:
            if not (path := getattr(args, name)):
                continue
            if not path.parent.is_dir():
                self.error(f"there is no folder {path.parent} for --{name}")
            if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
                self.error(f"--{name} cannot write {path}")
            for other in taken:
                if path.resolve() == other.resolve() or (path.exists() and other.exists() and path.samefile(other)):
                    self.error(f"--{name} would overwrite {other}")
            taken.append(path)


_START = time.monotonic()


def progress(message: str) -> None:
    print(f"[{time.monotonic() - _START:5.0f} s] {message}", flush=True)


def figure(panels: int) -> Any:
    from matplotlib.figure import Figure

    return Figure(figsize=(4.5 * panels, 3.2), layout="constrained")


@contextmanager
def plot(path: Path, panels: int) -> Iterator[list[Any]]:
    """Gives a row of axes to draw on, and then saves them."""
    sheet = figure(panels)
    row = list(sheet.subplots(1, panels, squeeze=False)[0])
    yield row
    for axes in row:
        axes.grid(alpha=0.3)
        axes.legend()
    sheet.savefig(path, dpi=90, format=path.suffix[1:] or "png")
    print(f"The plot is in {path}")
