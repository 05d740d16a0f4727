"""Run a program and its original on the stock runtime, and compare their outputs.

Several methods are loaded in both ways, each with its own arenas and all in the same ones, unless the original would
then overwrite its own state. The calls that a user gives are made in order, and then once more.
"""
