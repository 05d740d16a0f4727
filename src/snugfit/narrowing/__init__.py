"""Program -> Program, before planning: lower a limit."""
