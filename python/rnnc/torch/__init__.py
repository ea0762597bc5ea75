"""Cells as PyTorch modules, with derived gradients."""

from rnnc.torch._slow_path import SlowPathWarning
from rnnc.torch.cell import Cell
from rnnc.torch.layers import GRU, LSTM, RNN
from rnnc.torch.module import Module
from rnnc.torch.scan import Scan, TraceError

__all__ = ["GRU", "LSTM", "RNN", "Cell", "Module", "Scan", "SlowPathWarning", "TraceError"]
