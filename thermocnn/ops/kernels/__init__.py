"""Kernels behind the public functions of `thermocnn.ops`."""
