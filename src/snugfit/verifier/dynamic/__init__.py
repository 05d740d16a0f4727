"""The proof for tensors whose sizes are known only at run time.

If every call on a dynamic tensor is the original's, the ordinary proof holds at every size. Otherwise both methods run
again with each size as a polynomial in the inputs' sizes. A dim whose bound is 1 is taken to be 1, and any other is an
unknown until the original forces it. Each result must fit its recorded bound at every accepted input.
"""
