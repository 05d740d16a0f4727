"""Run a program and its original on the stock runtime, and compare their outputs."""
