"""What XNNPACK delegates take from the heap, worked out from their graphs. docs/memory.md has the limits."""
