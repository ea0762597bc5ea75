"""Runs the rnnc command. Each refusal must be small, and with RNNC_TEST_REFUSAL_COSTS=1 quick too."""

import os
import subprocess
import sys

from devtool.shell import RNNC

MAX_SECONDS, MAX_BYTES = 1, 200e6

# A child's peak memory counts that of its parent at the fork, so a small process stands between.
MEASURE = """
import os, resource, sys
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(f"\\n{usage.ru_utime + usage.ru_stime} {usage.ru_maxrss * 1024}", file=sys.stderr, end="")
sys.exit(os.waitstatus_to_exitcode(status))
"""


def times_refusals():
    return os.environ.get("RNNC_TEST_REFUSAL_COSTS") == "1"


def command(*words, status=0, cwd=None):
    launcher = [sys.executable, "-S", "-c", MEASURE] if status else []
    line = [*launcher, RNNC, *map(str, words)]
    done = subprocess.run(line, capture_output=True, text=True, check=False, cwd=cwd, timeout=120)
    assert done.returncode == status, done.stderr
    if launcher:
        done.stderr, _, costs = done.stderr.rpartition("\n")
        seconds, size = map(float, costs.split())
        print(report := f"{seconds:.2f} s of CPU time and {size / 1e6:.0f} MB for: rnnc {' '.join(map(str, words))}")
        assert size < MAX_BYTES and (seconds < MAX_SECONDS or not times_refusals()), report
    return done
