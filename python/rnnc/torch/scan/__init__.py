"""Compiles a PyTorch step by tracing it into the language.

`recorder` notes the step's ops as a `graph`, with `rewrites` and `calls` to keep their kinds few. `lowering` follows
the `batch_axis` and writes the source by the `rules`. A `plan` feeds that cell, with what PyTorch computes `outside`
it, for as long as the `watch` sees no change.
"""

from rnnc.torch.scan.graph import TraceError
from rnnc.torch.scan.module import Scan

__all__ = ["Scan", "TraceError"]
