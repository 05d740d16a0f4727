"""Rewrites of a graph, one to a file. Each returns how many changes it made."""
