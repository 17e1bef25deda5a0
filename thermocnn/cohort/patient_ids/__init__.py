"""Inference, normalization and merging of patient ids."""
