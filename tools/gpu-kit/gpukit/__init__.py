"""Checks and times rnnc on a machine that has a GPU but cannot build it."""
