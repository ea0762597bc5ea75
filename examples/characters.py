"""Trains a custom cell to continue a text, by truncated backpropagation, and then samples from it."""

import math
import sys
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

import rnnc.torch
from harness import Options, plot, positive, progress
from reading import read_text

CELLS = Path(__file__).with_suffix(".rnn")
STREAMS, WINDOW, LEARNING_RATE = 32, 64, 4e-3


def as_streams(text: Tensor) -> Tensor:
    """[T, STREAMS]: each column is one stretch of the text."""
    return text[: len(text) // STREAMS * STREAMS].view(STREAMS, -1).T


def window_losses(model: nn.Module, streams: Tensor) -> Iterator[Tensor]:
    """The loss in bits of each character, a window at a time. The state runs on; its gradient stops at each window."""
    state = None
    for characters, following in zip(streams[:-1].split(WINDOW), streams[1:].split(WINDOW), strict=True):
        logits, state = model(characters, state=state)
        state = {name: value.detach() for name, value in state.items()}
        yield functional.cross_entropy(logits.flatten(0, 1), following.flatten(), reduction="none") / math.log(2)


@torch.no_grad()
def bits_per_character(model: nn.Module, streams: Tensor) -> float:
    return float(torch.cat(list(window_losses(model, streams))).mean())


def train(model: nn.Module, training: Tensor, validation: Tensor, epochs: int) -> tuple[list[float], dict[int, float]]:
    """Returns each step's loss, and the validation loss by the step at which it was taken."""
    optimizer = torch.optim.Adam(model.parameters(), LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * math.ceil((len(training) - 1) / WINDOW))
    losses, validation_losses = [], {}
    for epoch in range(1, epochs + 1):
        for bits in window_losses(model, training):
            loss = bits.mean()
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()
            losses.append(loss.item())
            if len(losses) % 100 == 0:
                progress(f"epoch {epoch}, step {len(losses)}: {sum(losses[-100:]) / 100:.3f} bits a character")
        validation_losses[len(losses)] = bits_per_character(model, validation)
        progress(f"epoch {epoch}: {validation_losses[len(losses)]:.3f} bits a character in validation")
    return losses, validation_losses


@torch.no_grad()
def sample(model: nn.Module, first: Tensor, count: int, kinds: int) -> list[int]:
    """One call: the cell takes each character that it draws as its next input."""
    writer = rnnc.torch.Module(CELLS, cell="Writer", V=kinds).to(first.device)
    writer.get_submodule("predictor").load_state_dict(model.state_dict())
    gumbel = -torch.empty(count, 1, kinds, device=first.device).exponential_().log()
    written, _ = writer(gumbel, state={"character": first.view(1)})
    return [int(number) for number in written.flatten().cpu()]


def draw(path: Path, losses: list[float], validation_losses: dict[int, float]) -> None:
    with plot(path, 1) as (axes,):
        axes.plot(range(1, len(losses) + 1), losses, linewidth=0.4, label="training window")
        axes.plot(list(validation_losses), list(validation_losses.values()), "o", label="validation")
        axes.set(xlabel="step", ylabel="bits a character")


def main() -> None:
    options = Options(__doc__, ("input.txt",), plot="characters.png", epochs=3)
    options.add_argument("--sample", type=positive, default=400, help="characters to write at the end")
    args = options.apply()

    text = read_text(args.data / "input.txt")
    if len(text) < 20 * STREAMS:
        sys.exit(f"the text has {len(text)} characters, and at least {20 * STREAMS} are needed")
    alphabet = sorted(set(text))
    numbers = {character: number for number, character in enumerate(alphabet)}
    encoded = torch.tensor([numbers[character] for character in text], device=args.device)
    held_out = len(text) // 10
    training, validation = as_streams(encoded[:-held_out]), as_streams(encoded[-held_out:])
    progress(f"{len(text)} characters of {len(alphabet)} kinds; the last tenth is for validation")

    model = rnnc.torch.Module(CELLS, cell="Characters", V=len(alphabet)).to(args.device)
    losses, validation_losses = train(model, training, validation, args.epochs)
    written = sample(model, encoded[-1], args.sample, len(alphabet))
    print("\n" + "".join(alphabet[number] for number in written) + "\n")
    print(f"Validation: {validation_losses[len(losses)]:.3f} bits a character")
    if args.plot:
        draw(args.plot, losses, validation_losses)


if __name__ == "__main__":
    main()
