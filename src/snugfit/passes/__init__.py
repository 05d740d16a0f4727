"""Rewrites of a graph, one to a file. Each returns how many changes it made; planner/stages.py gives their order."""

# What `--skip` takes, with the report's words for each.
OPTIONAL = {
    "delegates": "XNNPACK delegates rewritten",
    "sizes": "dynamic sizes followed",
    "fold": "work on constants done now",
    "dead": "unused results dropped",
    "state": "state updated in place",
    "alias": "copies removed",
    "schedule": "instructions reordered",
    "in-place": "results laid over operands",
    "share": "equal values stored once",
}
DESCRIPTIONS = OPTIONAL | {
    "devices": "kernels and transfers placed",
    "keep-inputs": "inputs left intact",
    "rows": "rows that nothing reads left out",
    "cut": "operators run piece by piece",
    "overlap": "results slid over operands",
    "pack": "offsets chosen anew",
}
