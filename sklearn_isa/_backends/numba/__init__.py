"""The CPU backend: numba kernels, and the SIMD types, threads and cache that they use."""
