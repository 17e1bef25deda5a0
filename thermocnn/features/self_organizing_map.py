"""Features from a Kohonen self-organizing map (SOM) of one image."""

import numpy as np
from minisom import MiniSom
from scipy.cluster.vq import vq

_GRID_SIZE = 4
_STEP_COUNT = 500
_TEMPERATURE_SCALE = 8.0  # °C that equal one image width in the SOM's input space


def compute_som_features(image: np.ndarray) -> np.ndarray:
    """Fit a 4×4 SOM to the (row, column, temperature) of the pixels of `image` [H, W].

    The nodes are initialized as a regular grid, so a node has a similar position in all images.

    Returns:
        [32]: the temperature of each node, then the fraction of the pixels that are nearest to each node.
    """
    rows, columns = np.nonzero(~np.isnan(image))
    mean = image[rows, columns].mean()
    positions = (np.stack([rows, columns], 1) + 0.5) / image.shape
    points = np.column_stack([positions, (image[rows, columns] - mean) / _TEMPERATURE_SCALE])
    som = MiniSom(_GRID_SIZE, _GRID_SIZE, 3, sigma=0.75, learning_rate=0.3, decay_function="linear_decay_to_zero")
    nodes = som.get_weights()
    nodes[..., :2], nodes[..., 2] = (np.indices((_GRID_SIZE, _GRID_SIZE)).transpose(1, 2, 0) + 0.5) / _GRID_SIZE, 0
    som.train(points[get_training_indices(len(points))], _STEP_COUNT)
    nodes = som.get_weights().reshape(-1, 3)
    fractions = np.bincount(vq(points, nodes)[0], minlength=len(nodes)) / len(points)
    return np.concatenate([mean + nodes[:, 2] * _TEMPERATURE_SCALE, fractions])


def get_training_indices(pixel_count: int) -> np.ndarray:
    """Return an index below `pixel_count` for each training step, from the golden-ratio low-discrepancy sequence."""
    return (np.arange(_STEP_COUNT) * (5**0.5 - 1) / 2 % 1 * pixel_count).astype(int)
