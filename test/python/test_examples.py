"""The training examples, on small made-up data that they can learn in a few steps."""

import gzip
import random
import re
import sys
from pathlib import Path

import pytest
import torch

import battery
import characters
import imdb
from listeners import run_on_loopback


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs an example on the data in tmp_path, and returns what it printed."""

    def run_example(example, *options):
        plot = tmp_path / "plot.png"
        plot.unlink(missing_ok=True)
        monkeypatch.setattr(sys, "argv", ["example", *map(str, (tmp_path, "--plot", plot, "--threads", 1, *options))])
        example.main()
        assert plot.read_bytes().startswith(b"\x89PNG")
        return capsys.readouterr().out

    threads = torch.get_num_threads()
    yield run_example
    torch.set_num_threads(threads)


def write_reviews(folder, count):
    rng = random.Random(0)
    for name in imdb.FILES:
        with gzip.open(folder / name, "wt") as file:
            for number in range(count // 2):
                words = [f"w{rng.randrange(30)}" for _ in range(rng.randrange(3, 9))]
                file.write(f"{number % 2}\t{' '.join(words)}<br />{('Dull, dull.', 'Great, great!')[number % 2]}\n")


def losses_in(path):
    return [float(line) for line in path.read_text().split()]


def test_imdb_learns_with_the_same_losses_on_either_lstm_and_under_torchrun(tmp_path, run):
    # The second batch of an epoch has five reviews, which two processes cannot share evenly.
    write_reviews(tmp_path, 84)
    with gzip.open(tmp_path / imdb.FILES[0], "at") as file:
        file.write("1\tGreat, great!\n")
    printed = run(imdb, "--epochs", 4, "--int8", "--losses", tmp_path / "rnnc")
    assert "69 + 8 + 8 reviews" in printed
    assert "accuracy 100.00%, precision 100.00%, recall 100.00%, F1 100.00%" in printed
    assert "In int8: accuracy 100.00%" in printed
    losses = losses_in(tmp_path / "rnnc")
    assert len(losses) == 8

    run(imdb, "--lstm", "torch", "--steps", 3, "--losses", tmp_path / "torch")
    assert losses_in(tmp_path / "torch") == pytest.approx(losses[:3], abs=1e-5)

    options = tmp_path, "--epochs=4", "--threads=1", "--losses", tmp_path / "shared", "--plot", tmp_path / "shared.png"
    torchrun = Path(imdb.__file__).with_name("local_torchrun.py")
    status, shared = run_on_loopback([sys.executable, torchrun, "--nproc-per-node=2", imdb.__file__, *options], 600)
    assert status == 0, shared
    assert re.findall("Test part.*", shared) == re.findall("Test part.*", printed)
    assert losses_in(tmp_path / "shared") == pytest.approx(losses, abs=1e-5)


def test_imdb_trains_without_matplotlib(tmp_path, monkeypatch, capsys):
    write_reviews(tmp_path, 20)
    monkeypatch.chdir(tmp_path)
    for name in ("matplotlib", "matplotlib.figure"):
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.setattr(sys, "argv", ["example", ".", "--steps=1", "--lstm=torch"])
    imdb.main()
    assert re.search("no plot.*Test part", capsys.readouterr().out, re.DOTALL)


@pytest.mark.parametrize(
    ("flag", "name", "message"),
    [
        ("--losses", "train.tsv.gz", "--losses would overwrite"),
        ("--losses", "hard.png", "--losses would overwrite"),
        ("--plot", "hard.png", "--plot would overwrite"),
        ("--losses", "soft", "--losses would overwrite"),
        ("--losses", "absent/losses", "there is no folder"),
        ("--losses", ".", "--losses cannot write"),
        ("--plot", "plot.docx", "cannot write a .docx file"),
    ],
)
def test_an_output_is_refused_before_the_training(flag, name, message, tmp_path, run, capsys):
    write_reviews(tmp_path, 20)
    (tmp_path / "hard.png").hardlink_to(tmp_path / "test.tsv.gz")
    (tmp_path / "soft").symlink_to("plot.png")
    with pytest.raises(SystemExit):
        run(imdb, flag, tmp_path / name)
    assert message in capsys.readouterr().err


def test_imdb_keeps_the_copies_of_a_review_in_one_part(tmp_path):
    for name in imdb.FILES:
        with gzip.open(tmp_path / name, "wt") as file:
            file.writelines(f"1\treview {number}\n" for number in range(20))
    assert [(len(part), len(set(part))) for part in imdb.read_parts(tmp_path)] == [(32, 16), (4, 2), (4, 2)]


def test_battery_reports_the_baselines_that_straight_lines_must_give(tmp_path, run):
    splits = ["train"] * 5 + ["test1", "test2"]
    (tmp_path / "cells.csv").write_text("cell,split\n" + "".join(f"{n},{split}\n" for n, split in enumerate(splits)))
    # Each battery loses 0.5 mAh a cycle.
    rows = (f"{n},{cycle},{1.1 - cycle / 2000}\n" for n in range(len(splits)) for cycle in range(160 + 9 * n))
    (tmp_path / "capacity.csv").write_text("cell,cycle,capacity_ah\n" + "".join(rows))
    table = [line.split() for line in run(battery, "--epochs", 20).splitlines() if line.startswith("test")]
    assert [(part, int(n)) for part, n, *_ in table] == [(p, n) for p in ("test1", "test2") for n in (10, 50, 100)]
    for _, horizon, model, last, line, _ in table:
        n = int(horizon)
        assert float(last) == pytest.approx(0.5 * ((n + 1) * (2 * n + 1) / 6) ** 0.5, abs=0.01)
        assert float(line) == 0
        assert float(model) < float(last) / 2


def test_a_battery_forecast_cannot_see_the_future():
    torch.manual_seed(0)
    curve, model = 1000 + torch.randn(90).cumsum(0), battery.Forecaster()
    for method in (model.method, battery.last_value, lambda curve: battery.straight_line(curve, 20)):
        torch.testing.assert_close(method(curve)[:60], method(curve[:60]))


def test_characters_learns_a_text_that_needs_memory_and_continues_it(tmp_path, run):
    # Without memory the best is 0.67 bits. The stretches must be long, since each starts with nothing to remember.
    (tmp_path / "input.txt").write_text("aab" * 8000)
    printed = run(characters, "--epochs", 2, "--sample", 30)
    assert "aab" * 8 in printed
    assert float(re.search(r"Validation: (\S+) bits", printed)[1]) < 0.3


@pytest.mark.parametrize("example", [imdb, battery, characters])
def test_missing_data_is_named(example, run, capsys):
    with pytest.raises(SystemExit):
        run(example)
    assert "there is no" in capsys.readouterr().err
