"""The benchmarks. The GPU kit carries this package too, so only the sides import more than the standard library."""

import os

# Otherwise ONNX Runtime reports its use to its maker. It reads this as it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
