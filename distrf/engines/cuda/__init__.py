"""The CUDA engine: C++ kernels compiled by CuPy, many trees to a launch."""
