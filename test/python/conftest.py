import os

# Otherwise ONNX Runtime reports its use to its maker, from these tests and from the programs that they start.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
