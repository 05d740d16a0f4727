"""The public verbs, as functions."""
