"""What each operator reads, writes, may do in place, folds to and is cut by."""
