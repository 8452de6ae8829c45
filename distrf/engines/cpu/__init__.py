"""The CPU engine: Numba kernels, a tree to a thread."""
