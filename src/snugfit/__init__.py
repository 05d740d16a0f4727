"""Fit an ExecuTorch program into the memory its device has."""
