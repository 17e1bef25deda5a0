"""Synthetic soles whose angiosomes are known by construction."""

import json

import numpy as np

from thermocnn.cohort.regions.masks import encode_runs

ANGIOSOMES = ("MPA", "LPA", "MCA", "LCA")


def simulate_foot(seed, side="left", angle=0.0, zoom=1.0, offset=0.0):
    """Return [H, W] °C with a zero background, and the mask of each angiosome. Each has its own temperature."""
    rng = np.random.default_rng(seed)
    y, x = (np.indices((round(96 * zoom),) * 2) + 0.5) / zoom - 48 - rng.uniform(-4, 4, (2, 1, 1))
    x, y = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    u, v = x * (1 if side == "left" else -1) / rng.uniform(13, 17), y / rng.uniform(34, 42)
    arch = ((u + 1) / rng.uniform(0.7, 0.8)) ** 2 + ((v - 0.1) / 0.35) ** 2 < 1
    body = ((u / (1 - 0.25 * v)) ** 2 + v**4 < 1) & ~arch
    masks = {
        name: body & ((u > 0.1) == (index % 2 == 1)) & ((v > 0.3) == (index > 1))
        for index, name in enumerate(ANGIOSOMES)
    }
    temperatures = sum(mask * (27 + index + rng.normal(0, 0.5)) for index, mask in enumerate(masks.values()))
    return np.float32(body * (temperatures + offset + rng.normal(0, 0.3, body.shape))), masks


def compute_dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def write_coco_masks(path, masks_by_file):
    """Write the named masks of each file name as COCO run lengths, and return `path`."""
    images, annotations = [], []
    for index, (file_name, masks) in enumerate(masks_by_file.items()):
        height, width = next(iter(masks.values())).shape
        images.append({"id": index, "file_name": file_name, "height": height, "width": width})
        annotations += [
            {"image_id": index, "category_id": name, "segmentation": {"counts": encode_runs(mask)}}
            for name, mask in masks.items()
        ]
    path.write_text(json.dumps({"images": images, "annotations": annotations}))
    return path
