"""The benchmark of traced cells times only sides that agree."""

import dataclasses

import pytest

from bench.steps import traced


def test_a_step_that_is_not_the_cell_is_refused(monkeypatch):
    assert min(traced.measure("min_gru", 2, True, 1)) > 0

    def doubled(*arguments):
        y, state = traced.min_gru(*arguments)
        return 2 * y, state

    monkeypatch.setitem(traced.CASES, "min_gru", dataclasses.replace(traced.CASES["min_gru"], step=doubled))
    with pytest.raises(AssertionError, match="not close"):
        traced.measure("min_gru", 2, False, 1)
