"""A failure must never be counted as a pass."""

import pytest

from devtool.testing import Check, judge, read_junit

PLAIN = Check(["rnnc"])
INEXACT = Check(["rnnc"], ["lstm"], must_be_inexact=True)


def test_each_case_is_counted():
    printed = "elman: ok\ngru: y is off by 1.0e-01\nlstm: exit 1: bad\nhint: this has two lines\n1 passed, 2 failed\n"
    tally = judge(PLAIN, 1, printed)
    assert (tally.passed, tally.failed) == (1, ["rnnc: gru", "rnnc: lstm"])


def test_a_script_that_dies_is_a_failure():
    assert judge(PLAIN, 1, "elman: ok\nTraceback (most recent call last):\n").failed


@pytest.mark.parametrize(
    ("printed", "passes"),
    [
        ("lstm: y is off by 3.1e-03; h is off by 2.0e-03\n", True),
        ("lstm: ok\n", False),
        ("lstm: y is off by nan\n", False),
        ("lstm: y is missing\n", False),
        ("lstm: exit -11: \n", False),
        ("", False),
    ],
)
def test_only_a_finite_error_shows_a_lower_precision(printed, passes):
    tally = judge(INEXACT, int("ok" not in printed), printed)
    assert (tally.passed, len(tally.failed)) == (passes, not passes)


def test_a_junit_report_is_counted(tmp_path):
    report = tmp_path / "junit.xml"
    report.write_text(
        """<testsuite><testcase name="a"/><testcase name="b"><failure/></testcase>
        <testcase name="c"><skipped/></testcase><testcase name="d" status="disabled"/>
        <testcase name="e"><error/></testcase></testsuite>"""
    )
    assert str(read_junit(report, "ctest", runner_passed=False)) == "1 passed, 2 failed, 2 skipped"


def test_a_runner_that_fails_without_a_report_is_a_failure(tmp_path):
    assert read_junit(tmp_path / "junit.xml", "ctest", runner_passed=False).failed
