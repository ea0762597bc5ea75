"""The last import of the process that the sides are forked from."""

import ctypes
import gc
import signal

PR_SET_PDEATHSIG = 1

# It would wait for its children, and those that are stopped get their hang-up only when it has gone.
ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
# No side's collections should walk the modules of the others.
gc.freeze()
