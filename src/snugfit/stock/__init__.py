"""Run a program on the installed ExecuTorch runtime, in a child process, since it may abort or hang."""
