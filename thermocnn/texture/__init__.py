"""Texture descriptors: frames [..., H, W] and an optional mask -> [..., D].

The forward pass computes the classical descriptor, and its discrete steps have smooth surrogate gradients. NaN pixels
and pixels outside the mask are ignored, so the mask boundary adds no texture. The defaults assume °C. Results are
float64 for float64 frames, and otherwise float32.
"""

from .cooccurrence import glcm
from .gabor_bank import gabor
from .hog import hog
from .lacunarity import lacunarity
from .local_patterns import lbp, ldn
from .registry import compute_descriptor

__all__ = ["compute_descriptor", "gabor", "glcm", "hog", "lacunarity", "lbp", "ldn"]
