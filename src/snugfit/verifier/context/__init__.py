"""Is one program the other with a shorter context? Nothing here trusts whoever made it.

From a newly loaded program, calls whose positions lie in 0 to N - 1 must give the original's outputs, and leave its
first N entries in the caches. So only sizes along the context axis may differ, every write and look-up must be at a
guarded position, and a dropped entry may reach a softmax only when masked, and a product only when multiplied by zero.
The usual proof then goes from the shortened original to the planned file.
"""
