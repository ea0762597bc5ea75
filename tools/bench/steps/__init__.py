"""The rows that give an ordinary PyTorch step to rnnc.torch.Scan, and their sides."""
