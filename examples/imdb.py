"""Trains an LSTM to tell good film reviews from bad ones. Under torchrun the processes share each batch."""

import argparse
import copy
import hashlib
import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, distributed, nn
from torch.nn import functional

import rnnc.torch
from harness import Options, plot, positive, progress
from processes import join_process_group
from reading import read_text

FILES = "train.tsv.gz", "test.tsv.gz"
TOKENS, VOCABULARY, WIDTH, HIDDEN, BATCH, LEARNING_RATE = 200, 20_000, 300, 128, 64, 1e-3
UNKNOWN = 0
# torchrun sets these.
RANK, PROCESSES = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


@dataclass(frozen=True)
class Reviews:
    # [N, TOKENS], padded at the end.
    tokens: Tensor
    lengths: Tensor
    labels: Tensor

    def batches(self, order: Tensor, device: str) -> Iterator[tuple["Reviews", int]]:
        """This process's share of each batch, and the size of the whole batch."""
        for batch in order.split(BATCH):
            share = batch[RANK::PROCESSES]
            yield Reviews(*(part[share].to(device) for part in (self.tokens, self.lengths, self.labels))), len(batch)


def reviews_in(path: Path) -> Iterator[tuple[int, str]]:
    # The files have no quoting, so a CSV reader would go astray at a review that begins with a quotation.
    for number, line in enumerate(read_text(path).split("\n"), 1):
        match [unquoted(field.strip()).strip() for field in line.strip().split("\t")]:
            case [""]:
                pass
            case ["0" | "1" as label, text]:
                yield int(label), text
            case _:
                sys.exit(f"{path}, line {number}: expected 0 or 1, a tab, and a review with no tab, not {line[:50]!r}")


def unquoted(field: str) -> str:
    """Undoes what a spreadsheet does to a field that has a quotation mark."""
    return field[1:-1].replace('""', '"') if re.fullmatch(r'"[^"]*(?:""[^"]*)*"', field) else field


def read_parts(folder: Path) -> list[list[tuple[int, str]]]:
    """The labels and texts of the training, validation and test parts: 80%, 10% and 10% of both files."""
    reviews = [review for name in FILES for review in reviews_in(folder / name)]
    # Some texts occur twice. Shuffling by a hash keeps the copies together, and out of each other's parts.
    reviews.sort(key=lambda review: (hashlib.sha256(review[1].encode()).digest(), review[0]))
    tenth = len(reviews) // 10
    if not tenth:
        sys.exit(f"{folder} has {len(reviews)} reviews, and at least 10 are needed")
    return [reviews[: -2 * tenth], reviews[-2 * tenth : -tenth], reviews[-tenth:]]


def last_words(text: str) -> list[str]:
    """A long review loses its start, since the verdict tends to come at the end."""
    words = re.findall(r"\w+(?:'\w+)?|[!?]", text.lower().replace("<br />", " "))
    return [sys.intern(word) for word in words[-TOKENS:]] or [""]


def load(folder: Path) -> tuple[list[Reviews], int]:
    """The three parts, and the size of the vocabulary, which comes from the training part alone."""
    parts = [[(label, last_words(text)) for label, text in part] for part in read_parts(folder)]
    counts = Counter(word for _, words in parts[0] for word in words)
    numbers = {word: number for number, (word, _) in enumerate(counts.most_common(VOCABULARY - 1), UNKNOWN + 1)}

    def encode(part: list[tuple[int, list[str]]]) -> Reviews:
        rows = [[numbers.get(word, UNKNOWN) for word in words] for _, words in part]
        tokens = torch.tensor([row + [UNKNOWN] * (TOKENS - len(row)) for row in rows])
        return Reviews(tokens, torch.tensor([len(row) for row in rows]), torch.tensor([label for label, _ in part]))

    return [encode(part) for part in parts], len(numbers) + 1


class Sentiment(nn.Module):
    def __init__(self, vocabulary: int, lstm: Callable[[int, int], nn.Module]) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, WIDTH)
        self.lstm = lstm(WIDTH, HIDDEN)
        self.head = nn.Linear(HIDDEN, 1)
        for parameter in self.parameters():
            (nn.init.xavier_uniform_ if parameter.dim() == 2 else nn.init.zeros_)(parameter)
        # The forget gates start open, so that the first gradients reach the early words.
        nn.init.ones_(self.get_parameter("lstm.bias_hh_l0")[HIDDEN : 2 * HIDDEN])

    def forward(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        """The log-odds that each review is good, from the output at its last word."""
        y, _ = self.lstm(self.embedding(tokens.T))
        logits: Tensor = self.head(y[lengths - 1, torch.arange(len(lengths), device=y.device)])
        return logits.squeeze(1)


def summed_over_processes(value: Tensor) -> Tensor:
    if distributed.is_initialized():
        distributed.all_reduce(value)
    return value


@torch.no_grad()
def score(model: Sentiment, reviews: Reviews, device: str) -> dict[str, float]:
    counts = torch.zeros(4, dtype=torch.int64, device=device)
    for batch, _ in reviews.batches(torch.arange(len(reviews.labels)), device):
        counts += torch.bincount(2 * batch.labels + (model(batch.tokens, batch.lengths) > 0), minlength=4)
    true_bad, false_good, false_bad, true_good = summed_over_processes(counts).tolist()
    return {
        "accuracy": (true_good + true_bad) / len(reviews.labels),
        "precision": true_good / max(true_good + false_good, 1),
        "recall": true_good / max(true_good + false_bad, 1),
        "F1": 2 * true_good / max(2 * true_good + false_good + false_bad, 1),
    }


def train_epoch(model: nn.Module, optimizer: torch.optim.Optimizer, reviews: Reviews, device: str) -> Iterator[float]:
    """Yields each step's loss. Every process draws the same order, having the same seed."""
    for batch, size in reviews.batches(torch.randperm(len(reviews.labels)), device):
        logits = model(batch.tokens, batch.lengths)
        loss = functional.binary_cross_entropy_with_logits(logits, batch.labels.float(), reduction="sum") / size
        optimizer.zero_grad()
        # DistributedDataParallel averages the gradients, and the whole batch's is their sum.
        (loss * PROCESSES).backward()
        optimizer.step()
        yield summed_over_processes(loss.detach()).item()


def train(
    model: Sentiment, training: Reviews, validation: Reviews, args: argparse.Namespace
) -> tuple[list[float], list[float]]:
    """Returns each step's loss and each epoch's validation accuracy, and leaves the model at its best epoch."""
    trained = nn.parallel.DistributedDataParallel(model) if distributed.is_initialized() else model
    # Every step updates all the word vectors, which the fused form does in one pass.
    optimizer = torch.optim.Adam(model.parameters(), LEARNING_RATE, fused=True)
    losses: list[float] = []
    accuracies: list[float] = []
    for epoch in range(1, args.epochs + 1):
        for loss in train_epoch(trained, optimizer, training, args.device):
            losses.append(loss)
            if len(losses) % 25 == 0:
                progress(f"epoch {epoch}, step {len(losses)}: loss {sum(losses[-25:]) / 25:.4f}")
            if len(losses) == args.steps:
                break
        accuracies.append(score(model, validation, args.device)["accuracy"])
        progress(f"epoch {epoch}: validation accuracy {accuracies[-1]:.2%}")
        if accuracies[-1] > max(accuracies[:-1], default=-1):
            best = copy.deepcopy(model.state_dict())
        if len(losses) == args.steps:
            break
    model.load_state_dict(best)
    return losses, accuracies


def draw(path: Path, losses: list[float], accuracies: list[float], test_accuracy: float, chosen: int) -> None:
    with plot(path, 2) as (left, right):
        left.plot(range(1, len(losses) + 1), losses, linewidth=0.4, label="training batch")
        left.set(xlabel="step", ylabel="loss")
        epochs = range(1, len(accuracies) + 1)
        right.plot(epochs, accuracies, "o-", label="validation")
        right.plot(chosen, test_accuracy, "s", label="test, at the chosen epoch")
        right.set(xlabel="epoch", ylabel="accuracy", xticks=epochs)


def main() -> None:
    options = Options(__doc__, FILES, plot="imdb.png", epochs=3)
    options.add_argument("--lstm", choices=("rnnc", "torch"), default="rnnc", help="whose LSTM to train")
    options.add_argument("--steps", type=positive, help="stop after this many steps")
    options.add_argument("--int8", action="store_true", help="score the test part with the LSTM in int8 too")
    options.add_output("--losses", "a file for the loss of each step")
    args = options.apply()
    if "RANK" in os.environ:
        if args.device == "cuda":
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        join_process_group("nccl" if args.device == "cuda" else "gloo")
    if RANK:
        sys.stdout = Path(os.devnull).open("w")  # noqa: SIM115

    (training, validation, test), vocabulary = load(args.data)
    sizes = " + ".join(str(len(part.labels)) for part in (training, validation, test))
    progress(f"{sizes} reviews, {vocabulary} words, {PROCESSES} process(es)")
    model = Sentiment(vocabulary, rnnc.torch.LSTM if args.lstm == "rnnc" else nn.LSTM).to(args.device)
    losses, accuracies = train(model, training, validation, args)
    scores, chosen = score(model, test, args.device), accuracies.index(max(accuracies)) + 1
    print(f"Test part, at epoch {chosen}: " + ", ".join(f"{name} {value:.2%}" for name, value in scores.items()))
    if args.int8:
        quantized = Sentiment(vocabulary, partial(rnnc.torch.LSTM, precision="int8")).to(args.device)
        quantized.load_state_dict(model.state_dict())
        print(f"In int8: accuracy {score(quantized, test, args.device)['accuracy']:.2%}")

    if distributed.is_initialized():
        distributed.destroy_process_group()
    if RANK == 0:
        if args.plot:
            draw(args.plot, losses, accuracies, scores["accuracy"], chosen)
        if args.losses:
            args.losses.write_text("".join(f"{loss:.7f}\n" for loss in losses))


if __name__ == "__main__":
    main()
