"""A whole training step of the IMDb example's model, in which the LSTM takes turns with PyTorch's own threaded ops."""

from contextlib import ExitStack
from functools import partial
from types import ModuleType

import torch
from torch.nn import functional

import rnnc.torch
from bench import report
from bench.contest import Entry, best_of_each, compete, time_round
from bench.isolation import entries_of
from bench.rows import ROWS
from bench.tensors import TOLERANCES, Tensors
from bench.torch_peer import to_tensor

VOCABULARY = 20_000
LIBRARIES: dict[str, ModuleType] = {"rnnc": rnnc.torch, "PyTorch": torch.nn}


class StepSide:
    """An embedding, the LSTM, a head, the loss, their gradients and Adam, on seeded tokens."""

    def __init__(self, library: str, threads: int) -> None:
        row = ROWS["train-lstm"]
        torch.set_num_threads(threads)
        torch.manual_seed(0)
        self._embedding, self._head = torch.nn.Embedding(VOCABULARY, row.inputs), torch.nn.Linear(row.hidden, 1)
        self._lstm = LIBRARIES[library].LSTM(row.inputs, row.hidden)
        self._tokens = torch.randint(VOCABULARY, (row.steps, row.batch))
        self._labels = torch.randint(2, (row.batch, 1)).float()
        model = torch.nn.ModuleList([self._embedding, self._lstm, self._head])
        self._optimizer = torch.optim.Adam(model.parameters(), fused=True)

    def _logits(self) -> torch.Tensor:
        logits: torch.Tensor = self._head(self._lstm(self._embedding(self._tokens))[0][-1])
        return logits

    def _step(self) -> None:
        loss = functional.binary_cross_entropy_with_logits(self._logits(), self._labels)
        self._optimizer.zero_grad()
        loss.backward()
        self._optimizer.step()
        # Left alone, the model would learn its one batch by heart, and its gradients would sink into denormals.
        self._tokens.random_(VOCABULARY)

    def outputs(self) -> Tensors:
        return {"logits": to_tensor(self._logits())}

    def median_ms(self) -> float:
        return time_round(self._step)


def run(rounds: int) -> None:
    with ExitStack() as processes:
        entries: list[Entry] = []
        for name in LIBRARIES:
            entries += entries_of(name, partial(StepSide, name), TOLERANCES["f32"], processes)
        ours, peer = best_of_each(compete(entries, entries[-1].side.outputs(), rounds)).values()
    line = "A whole IMDb step", report.timing(ours), report.timing(peer), f"{peer.ms / ours.ms:.2f}"
    print(f"\n{report.table(('', 'rnnc', 'PyTorch', 'Ratio'), [line])}")
