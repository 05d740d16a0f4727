"""Run the passes and the solver toward a budget, prove the result, and explain it."""
