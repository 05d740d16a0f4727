"""Runs instructions with torch's kernels. This is the only part of the runtime that imports torch."""
