"""What XNNPACK delegates take from the heap, worked out from their graphs. docs/xnnpack-memory.md has the method."""
