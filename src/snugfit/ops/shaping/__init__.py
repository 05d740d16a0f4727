"""The shape rules that the records name, by family."""
