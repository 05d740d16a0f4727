"""One file for each kind of memory, behind the interface in `base`."""
