"""Is a file sound, and do two files compute the same? It shares only the reader and the table of facts.

Each method runs on symbols (trace.py), and prover.py matches the two files backwards from all that a caller can
observe: outputs and their shapes, named and shared state, and the order of opaque delegates and of random or unknown
operators. A cut program has no call to match, so elements.py matches ranges of indices. Folds are worked out again, and
compared by their bytes. A call that nothing needs could still fail, so it must be the original's or a piece of one.
"""
