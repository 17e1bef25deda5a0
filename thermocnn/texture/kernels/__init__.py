"""Numba CPU kernels for inputs that require no gradient. Tests compare each with its tensor implementation."""
