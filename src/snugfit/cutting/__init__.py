"""Find regions that can run piece by piece, price them, choose among them and apply them.

`walk.py` grows each region and `pricing.py` prices it. For ever lower peaks, `ladder.py` finds the cheapest set of
regions that reaches each, as a shortest path over the instructions. `streaming.py` applies a set.
"""
