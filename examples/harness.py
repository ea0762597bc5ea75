"""What the training examples share: their common options, progress lines and the plot."""

import argparse
import importlib
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure


def join_process_group(backend: str) -> None:
    # DistributedDataParallel imports this module, whose default arguments would keep an existing group alive. Its
    # threads would then outlast destroy_process_group, and could abort the process as it exits.
    importlib.import_module("torch.distributed.nn")
    torch.distributed.init_process_group(backend)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


class Options(argparse.ArgumentParser):
    """The options of every example. `files` are what its data folder must hold."""

    def __init__(self, description: str | None, files: tuple[str, ...], plot: str, epochs: int) -> None:
        super().__init__(description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
        self._files = files
        self.add_argument("data", type=Path, help=f"the folder that holds {' and '.join(files)}")
        self.add_argument("--plot", type=Path, default=plot, help="where the plot goes")
        self.add_argument("--epochs", type=positive, default=epochs, help="passes over the training part")
        self.add_argument("--seed", type=int, default=0, help="of the initial weights and the order of the batches")
        self.add_argument("--device", choices=("cpu", "cuda"), default="cpu", help="where to train")
        self.add_argument("--threads", type=positive, default=torch.get_num_threads(), help="on the CPU")

    def apply(self) -> argparse.Namespace:
        """Parses the command line, and sets the seed and the threads."""
        args = self.parse_args()
        for name in self._files:
            if not (args.data / name).is_file():
                self.error(f"there is no {args.data / name}")
        # Better now than after the training.
        if not args.plot.parent.is_dir():
            self.error(f"there is no folder {args.plot.parent} for the plot")
        if args.device == "cuda" and not torch.cuda.is_available():
            self.error("this PyTorch cannot use a GPU")
        torch.manual_seed(args.seed)
        torch.set_num_threads(args.threads)
        return args


_START = time.monotonic()


def progress(message: str) -> None:
    print(f"[{time.monotonic() - _START:5.0f} s] {message}", flush=True)


@contextmanager
def plot(path: Path, panels: int) -> Iterator[list[Any]]:
    """Gives a row of axes to draw on, and then saves them."""
    figure = Figure(figsize=(4.5 * panels, 3.2), layout="constrained")
    row = list(figure.subplots(1, panels, squeeze=False)[0])
    yield row
    for axes in row:
        axes.grid(alpha=0.3)
        axes.legend()
    figure.savefig(path, dpi=90)
    print(f"The plot is in {path}")
