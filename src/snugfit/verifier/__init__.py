"""Is a file sound, and do two files compute the same? It shares only the reader and the table of facts."""
