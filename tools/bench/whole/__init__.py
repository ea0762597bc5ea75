"""The rows that run trained speech models whole, from their ONNX files, and their sides."""
