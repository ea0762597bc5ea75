"""A failure must never be counted as a pass."""

from devtool.testing import read_junit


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
