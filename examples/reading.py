"""Reads the examples' data. A file that cannot be read rightly ends the program, with its name and the cause."""

import csv
import gzip
import io
import math
import sys
import unicodedata
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path


def decode(name: str, content: bytes) -> str:
    """The text of a UTF-8 file, gzipped if its name says so. Line ends and accents get one spelling each."""
    try:
        content = gzip.decompress(content) if name.endswith(".gz") else content
    except (OSError, EOFError, zlib.error) as error:
        sys.exit(f"{name} is not a whole gzip file: {error}")
    if b"\0" in content:
        sys.exit(f"{name} has zero bytes, as UTF-16 or a workbook does: save it as UTF-8 text")
    try:
        text = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        sys.exit(f"{name}, line {line}: this is not UTF-8; save the file as UTF-8 text")
    if not text.strip():
        sys.exit(f"{name} is empty")
    return unicodedata.normalize("NFC", text)


def read_text(path: Path) -> str:
    try:
        return decode(str(path), path.read_bytes())
    except OSError as error:
        sys.exit(f"cannot read {path}: {error.strerror}")


@dataclass(frozen=True)
class Row:
    place: str
    fields: dict[str, str]

    def text(self, column: str) -> str:
        if column not in self.fields:
            sys.exit(f"{self.place}: there is no column {column!r}; the header has {list(self.fields)}")
        if not self.fields[column]:
            sys.exit(f"{self.place}: {column} is empty")
        return self.fields[column]

    def number(self, column: str) -> float:
        text = self.text(column)
        try:
            value = math.nan if "_" in text else float(text)
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            advice = "; write it with a decimal point and no comma" if "," in text else ""
            sys.exit(f"{self.place}: {column} is {text!r}, which is not a number{advice}")
        return value


def records(name: str, text: str) -> Iterator[tuple[str, list[str]]]:
    """The place and the fields of each line that has any."""
    separator = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for record in reader:
            fields = [field.strip() for field in record]
            while fields and not fields[-1]:
                fields.pop()
            if fields:
                yield f"{name}, line {reader.line_num}", fields
    except csv.Error as error:
        sys.exit(f"{name}, line {reader.line_num}: this is not CSV: {error}")


def rows(name: str, text: str, *columns: str) -> Iterator[Row]:
    """The rows of a CSV file, whose header must have these columns, in any order and letter case."""
    lines = records(name, text)
    place, names = next(lines, (name, []))
    header = [column.lower() for column in names]
    for column in columns:
        if column not in header:
            sys.exit(f"{place}: the file must begin with a header that has the column {column!r}, not with {names}")
    if repeated := [column for column in header if column and header.count(column) > 1]:
        sys.exit(f"{place}: the header has the column {repeated[0]!r} twice")
    for place, fields in lines:
        if len(fields) > len(header):
            sys.exit(f"{place}: {fields} has more fields than the header; is there a decimal comma?")
        yield Row(place, dict(zip(header, fields + [""] * len(header), strict=False)))
