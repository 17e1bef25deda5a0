"""Fixed-length feature vectors of a region, for classical models. Only the `texture` descriptors import torch.

An image feature takes `image` [H, W] in °C, with NaN outside the region, and returns [D]. Pixels outside the region are
ignored. A value for which the region is too small is 0.
"""
