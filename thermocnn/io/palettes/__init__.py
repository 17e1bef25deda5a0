"""Palette inversion, and detection of color bars, margins and overlays in rendered images.

Unless stated otherwise, an `image` is RGB [H, W, 3] uint8, `colors` are RGB [N, 3] in 0…255, an intensity is a position
on a palette from 0 (cold) to 1 (hot), and the scene is the part of an image inside its margin.
"""
