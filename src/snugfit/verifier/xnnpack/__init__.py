"""Calls of XNNPACK delegates, unfolded into their nodes.

Nodes are then matched as kernel calls are, so a delegate may be split, reordered or called on pieces. The same values
must be inseparable in both files, so that no fusion is split or made. A call stays opaque if its graph has something
unknown, if an argument is empty, on a device or unsuited to the graph, or if the method has DMA transfers.
"""
