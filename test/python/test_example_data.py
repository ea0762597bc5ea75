"""The examples' data, as people and spreadsheets save it: the same values, or a message that names the cause."""

import gzip
import random
import unicodedata

import pytest

import battery
import imdb
import reading

SPLITS = {f"é{n}": split for n, split in enumerate(["train"] * 5 + ["test1", "test2"])}
CURVES = {cell: [(1100 - n) / 1024 - cycle / 2048 for cycle in range(150)] for n, cell in enumerate(SPLITS)}
CAPACITY = "cell,cycle,capacity_ah\n" + "".join(
    f"{cell},{cycle},{value}\n" for cell, curve in CURVES.items() for cycle, value in enumerate(curve, 2)
)
CELLS = "cell,split\n" + "".join(f"{cell},{split}\n" for cell, split in SPLITS.items())


def each_row(change):
    return lambda text: "".join(",".join(change(line.split(","))) + "\n" for line in text.splitlines())


def shuffled(text):
    header, *lines = text.splitlines(keepends=True)
    random.Random(0).shuffle(lines)
    return header + "".join(lines)


SAVED_TEXT = {
    "plain": lambda text: text,
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "separate accents": lambda text: unicodedata.normalize("NFD", text),
}
SAVED_LINES = SAVED_TEXT | {
    "no final newline": str.rstrip,
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \n"),
    "shuffled": shuffled,
}
SAVED_CSV = SAVED_LINES | {
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "spaces": lambda text: text.replace(",", " , "),
    "quotes": each_row(lambda fields: (f'"{field}"' for field in fields)),
    "columns reversed": each_row(reversed),
    "another column": each_row(lambda fields: ['"a, b"', *fields]),
    "empty columns and rows": lambda text: text.replace("\n", ",,\n") + ",,,\n",
    "capitals": lambda text: text.replace("cell", "Cell").replace("_ah", "_Ah").replace("train", "Train"),
}


def load(folder, capacity=CAPACITY, cells=CELLS):
    for name, content in (("capacity.csv", capacity), ("cells.csv", cells)):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return {name: [curve.tolist() for curve in curves] for name, curves in battery.load(folder, "cpu").items()}


def parts_as_written():
    members = {"train": (0, 1, 3, 4), "validation": (2,), "test1": (5,), "test2": (6,)}
    return {name: [[1000 * value for value in CURVES[f"é{n}"]] for n in part] for name, part in members.items()}


@pytest.mark.parametrize("save", SAVED_CSV.values(), ids=SAVED_CSV)
def test_batteries_are_the_same_however_they_are_saved(save, tmp_path):
    assert load(tmp_path, capacity=save(CAPACITY)) == parts_as_written()
    assert load(tmp_path, cells=save(CELLS)) == parts_as_written()


def test_a_table_without_cycles_is_in_their_order(tmp_path):
    assert load(tmp_path, each_row(lambda fields: fields[::2])(CAPACITY)) == parts_as_written()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        *((f"é0,1,{text}", f"line 2: capacity_ah is '{text}', which") for text in ("NaN", "-inf", "#N/A", "1 Ah")),
        ("é0,1,", "line 2: capacity_ah is empty"),
        (",1,1.1", "line 2: cell is empty"),
        ("é0,1,-999", "line 2: the capacity -999.0 is negative"),
        ("é0,1,1,07", "line 2: .* more fields than the header"),
        ('é0,1,"1,07"', "line 2: .* decimal point"),
        ("é0,1,1_07", "line 2: .* not a number"),
        ("é0,one,1.1", "line 2: cycle is 'one'"),
        ("é0,1.5,1.1", "line 2: the cycle 1.5 is not a whole number"),
        ('é0,1,"1.1', "this is not CSV"),
        ("é0,7,1.1", "'é0' has two readings of cycle 7"),
        ("é0,0,1.1", "'é0' has no reading of cycle 1"),
    ],
)
def test_a_bad_reading_is_named(line, message, tmp_path):
    with pytest.raises(SystemExit, match=message):
        load(tmp_path, CAPACITY.replace("\n", f"\n{line}\n", 1))


BAD_TABLES = [
    ({"capacity": "Cycling of 2017\n\n" + CAPACITY}, "line 1: .* header that has the column 'cell'"),
    ({"capacity": CAPACITY.replace("cycle", "cycle number")}, "there is no column 'cycle'"),
    ({"capacity": CAPACITY.replace("_ah", "_ah,cycle")}, "the column 'cycle' twice"),
    ({"capacity": CAPACITY.encode("utf-16")}, "capacity.csv has zero bytes, as UTF-16"),
    ({"capacity": CAPACITY.encode("cp1252")}, "capacity.csv, line 2: this is not UTF-8"),
    ({"capacity": ""}, "capacity.csv is empty"),
    ({"cells": CELLS + "é0,test1\n"}, "line 9: 'é0' is listed twice"),
    ({"cells": CELLS.replace("test1", "tset1")}, "line 7: the split is 'tset1'"),
    ({"cells": CELLS + "b9,train\n"}, "has 0 cycles of 'b9'"),
]


@pytest.mark.parametrize(("files", "message"), BAD_TABLES, ids=[message for _, message in BAD_TABLES])
def test_a_bad_table_is_named(files, message, tmp_path):
    with pytest.raises(SystemExit, match=message):
        load(tmp_path, **files)


REVIEWS = [(n % 2, f'"Café {n}", it\'s called') for n in range(6)]
TSV = "".join(f"{label}\t{text}\n" for label, text in REVIEWS)
SAVED_TSV = SAVED_LINES | {"quoted": lambda _: "".join(f'{n % 2}\t"""Café {n}"", it\'s called"\t\n' for n in range(6))}


@pytest.mark.parametrize("save", SAVED_TSV.values(), ids=SAVED_TSV)
def test_reviews_are_the_same_however_they_are_saved(save, tmp_path):
    (path := tmp_path / "train.tsv.gz").write_bytes(gzip.compress(save(TSV).encode()))
    assert sorted(imdb.reviews_in(path)) == sorted(REVIEWS)


BAD_REVIEWS = {
    "a header": (gzip.compress(b"label\ttext\n0\tDull"), r"line 1: expected 0 or 1.*'label\\ttext'"),
    "stars": (gzip.compress(b"0\tDull\n9\tGreat"), "line 2: expected 0 or 1"),
    "commas": (gzip.compress(b"0,Dull"), "line 1: expected 0 or 1, a tab"),
    "a third column": (gzip.compress(b"0\tDull\t2 stars"), "line 1: .* with no tab"),
    "unpacked": (b"0\tDull", "not a whole gzip file"),
    "cut short": (gzip.compress(TSV.encode())[:-12], "not a whole gzip file"),
}


@pytest.mark.parametrize(("content", "message"), BAD_REVIEWS.values(), ids=BAD_REVIEWS)
def test_bad_reviews_are_named(content, message, tmp_path):
    (path := tmp_path / "train.tsv.gz").write_bytes(content)
    with pytest.raises(SystemExit, match=message):
        list(imdb.reviews_in(path))


@pytest.mark.parametrize("save", SAVED_TEXT.values(), ids=SAVED_TEXT)
def test_a_text_has_the_same_characters_however_it_is_saved(save, tmp_path):
    (path := tmp_path / "input.txt").write_bytes(save("ROMÉO:\n\nAdieu.\n").encode())
    assert reading.read_text(path) == "ROMÉO:\n\nAdieu.\n"
