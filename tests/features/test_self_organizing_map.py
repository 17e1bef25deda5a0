"""SOM features compared with a reference loop."""

import itertools

import numpy as np

from thermocnn.features.self_organizing_map import compute_som_features, get_training_indices

from .utils import create_image


def test_som_features_match_kohonen_update_rule():
    image = create_image()
    mean = np.nanmean(image)
    points = np.array([((r + 0.5) / 43, (c + 0.5) / 50, (v - mean) / 8) for (r, c), v in np.ndenumerate(image)])
    points = points[~np.isnan(points[:, 2])]
    grid = np.array(list(itertools.product(range(4), repeat=2)))
    nodes = np.column_stack([(grid + 0.5) / 4, np.zeros(16)])
    for step, point in enumerate(points[get_training_indices(len(points))]):
        winner = ((nodes - point) ** 2).sum(1).argmin()
        rate, sigma = 0.3 * (1 - step / 500), 0.75 / (1 + step / 250)
        nodes += rate * np.exp(-((grid - grid[winner]) ** 2).sum(1, keepdims=True) / (2 * sigma**2)) * (point - nodes)
    nearest = [((nodes - point) ** 2).sum(1).argmin() for point in points]
    expected = [*(mean + 8 * nodes[:, 2]), *(nearest.count(node) / len(points) for node in range(16))]
    np.testing.assert_allclose(compute_som_features(image), expected)
