"""The verifier's own account of the Cortex-M kernels: the order of their loops, and the shapes that they trust."""
