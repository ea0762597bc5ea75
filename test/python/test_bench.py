"""The benchmark's method, with stand-ins for the sides."""

import math
import os
from array import array
from contextlib import closing

import pytest

from bench import tensors
from bench.contest import Entry, SideFailed, best_of_each, compete
from bench.isolation import IsolatedSide
from bench.machine import thread_counts
from bench.rows import ROWS


def result(*values, shape=(2, 1, 2)):
    return {"y": tensors.Tensor(shape, array("f", values))}


EXPECTED = result(3, 4, 0, 0)


class Scripted:
    def __init__(self, times=(1.0,), outputs=EXPECTED, turns=None):
        self._times, self._outputs, self._turns = iter(times), outputs, [] if turns is None else turns

    def outputs(self):
        return self._outputs

    def median_ms(self):
        self._turns.append(self)
        return next(self._times)


def test_tensors_come_back_from_a_file(tmp_path):
    tensors.save(tmp_path / "file", EXPECTED)
    assert tensors.load(tmp_path / "file") == EXPECTED


def test_the_error_is_relative_in_the_2_norm():
    assert tensors.compare(result(3, 4.5, 0, 0), EXPECTED, 0.11) == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("got", "message"),
    [
        ({}, "missing"),
        (result(3, 4, 0, 0, shape=(1, 2, 2)), "shape"),
        (result(3, 4.001, 0, 0), "off by 2.0e-04"),
        (result(3, math.nan, 0, 0), "off by nan"),
        (result(3, 4, 1e-20, 0), "padding"),
    ],
)
def test_a_wrong_result_is_a_mismatch(got, message):
    with pytest.raises(tensors.Mismatch, match=message):
        tensors.compare(got, EXPECTED, 2e-5)


def test_sides_take_turns_and_count_at_their_best_median():
    turns = []
    one, two = Scripted([1, 5, 6], turns=turns), Scripted([4, 3, 9], turns=turns)
    best = best_of_each(compete([Entry("a", one, 0, threads=1), Entry("a", two, 0, threads=2)], EXPECTED, rounds=3))
    assert turns == [one, two, two, one, one, two]
    assert (best["a"].threads, best["a"].ms, best["a"].spread) == (2, 4, 0.75)


def test_nothing_is_timed_if_a_side_is_wrong():
    turns = []
    entries = [Entry("a", Scripted(turns=turns), 1e-3), Entry("b", Scripted(outputs=result(4, 3, 0, 0)), 1e-3)]
    with pytest.raises(SideFailed, match="b is wrong"):
        compete(entries, EXPECTED, rounds=1)
    assert turns == []


def test_a_peer_is_stopped_between_its_turns_and_its_errors_come_back():
    with closing(IsolatedSide(Scripted)) as side:
        assert side.outputs() == EXPECTED
        assert os.WIFSTOPPED(os.waitpid(side.pid, os.WUNTRACED)[1])
        assert side.median_ms() == 1
        with pytest.raises(SideFailed, match="StopIteration"):
            side.median_ms()


def test_thread_counts_end_at_the_cores():
    assert [thread_counts(cores) for cores in (1, 2, 6, 8)] == [[1], [1, 2], [1, 2, 4, 6], [1, 2, 4, 8]]


def test_flops_count_both_products():
    assert ROWS["imdb"].flops == 200 * 64 * (2 * 512 * 300 + 2 * 512 * 128)
