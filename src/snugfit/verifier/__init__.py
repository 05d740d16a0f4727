"""Is a file sound, and do two files compute the same? Shares only operator signatures with the planner."""
