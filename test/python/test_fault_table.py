"""Every test that test/faults.md names exists."""

import re

from devtool.shell import ROOT

TESTS = ROOT / "test"


def existing_tests():
    for path in TESTS.rglob("*_test.cpp"):
        yield from map(".".join, re.findall(r"^TEST(?:_[FP])?\((\w+),\s*(\w+)\)", path.read_text(), re.MULTILINE))
    for files, pattern in (("python/test_*.py", r"^def test_(\w+)"), ("frontend/errors/*.txt", r"^=== (.*)")):
        for path in TESTS.glob(files):
            yield from (f"{path.stem}::{name}" for name in re.findall(pattern, path.read_text(), re.MULTILINE))


def test_each_fault_names_tests_that_exist():
    rows = re.findall(r"^\| (?!Case )(.*) \|(.*)\|$", (TESTS / "faults.md").read_text(), re.MULTILINE)
    named = {case: re.findall(r"`(.*?)`", tests) for case, tests in rows}
    assert len(named) > 50 and all(named.values())
    assert {name for names in named.values() for name in names} - set(existing_tests()) == set()
