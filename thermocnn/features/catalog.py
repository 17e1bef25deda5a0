"""The features that `model.features` accepts, and the computation of a feature matrix."""

import functools
import hashlib
import importlib.metadata
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..cohort.parallel import map_in_threads
from ..cohort.samples import PreprocessedSample
from ..errors import UserError
from .caching import compute_source_digest, get_cached_features
from .fractal import compute_fractal_dimension
from .intensities import GRAY_WINDOW, Window, to_intensities
from .moments import compute_hu_moments
from .region_statistics import compute_region_features
from .rewarming import compute_rewarming_features, compute_surround_features, validate_surrounds
from .run_lengths import compute_run_length_features
from .self_organizing_map import compute_som_features
from .statistics import compute_statistics
from .wavelets import compute_wavelet_energy, compute_wavelet_entropy


class Feature(NamedTuple):
    """A named group of feature values."""

    title: str  # for the methods text
    compute: Callable[[PreprocessedSample, Window], np.ndarray]  # returns [D]
    needs_sequences: bool = False


def _create_image_feature(title: str, compute: Callable[[np.ndarray, Window], np.ndarray]) -> Feature:
    """Create a `Feature` that averages `compute(image, window)` over the non-empty frames of a sample."""

    def average_frames(sample: PreprocessedSample, window: Window) -> np.ndarray:
        images = [image for image in to_intensities(sample.pixels) if not np.isnan(image).all()]
        return np.mean([compute(image, window) for image in images], 0, float)

    return Feature(title, average_frames)


def _create_texture_feature(name: str, title: str) -> Feature:
    def compute_texture(image: np.ndarray, window: Window) -> np.ndarray:
        import torch  # imported only on a cache miss

        from .. import texture

        return texture.compute_descriptor(name, torch.from_numpy(image).float(), window).numpy()

    return _create_image_feature(title, compute_texture)


FEATURES = {
    "statistics": _create_image_feature("temperature statistics", compute_statistics),
    "regions": Feature("temperature statistics of each region", lambda sample, _: compute_region_features(sample)),
    "run_lengths": _create_image_feature("run-length statistics", compute_run_length_features),
    "wavelet_energy": _create_image_feature("Haar wavelet energies", lambda image, _: compute_wavelet_energy(image)),
    "wavelet_entropy": _create_image_feature(
        "Haar wavelet energy entropies", lambda image, _: compute_wavelet_entropy(image)
    ),
    "som": _create_image_feature("a self-organising map of each image", lambda image, _: compute_som_features(image)),
    "hu": _create_image_feature("Hu's moments", compute_hu_moments),
    "fractal": _create_image_feature("the fractal dimension", lambda image, _: compute_fractal_dimension(image)),
    "hog2": _create_texture_feature("hog2", "histograms of oriented gradients in 2×2 windows"),
    "hog4": _create_texture_feature("hog4", "histograms of oriented gradients in 4×4 windows"),
    "lbp": _create_texture_feature("lbp", "local binary patterns"),
    "ldn": _create_texture_feature("ldn", "local directional number patterns"),
    "glcm": _create_texture_feature("glcm", "co-occurrence statistics"),
    "gabor": _create_texture_feature("gabor", "Gabor responses"),
    "lvn": _create_texture_feature("lvn", "the lacunarity of vessels"),
    "rewarming": Feature("the region's rewarming curve", lambda sample, _: compute_rewarming_features(sample), True),
    "surround": Feature(
        "the region's curve against the skin around it", lambda sample, _: compute_surround_features(sample), True
    ),
}


def compute_feature_matrix(samples: Sequence[PreprocessedSample], names: Sequence[str], window: Window) -> np.ndarray:
    """Compute and concatenate features for each sample, using the disk cache.

    Args:
        samples: Preprocessed samples.
        names: Keys of `FEATURES`, in column order.
        window: (low, high) in °C for quantization. RGB samples use `GRAY_WINDOW` instead.

    Returns:
        [len(samples), D].

    Raises:
        UserError: A sample has an empty region, or lacks the surrounding skin that "surround" requires.
    """
    version = _get_cache_version()
    if "surround" in names:
        validate_surrounds(samples)

    def compute_row(sample: PreprocessedSample) -> np.ndarray:
        if np.isnan(sample.pixels).all():
            raise UserError(f"The region of {sample.name} is empty at data.size={sample.pixels.shape[1]}.")
        sample_window = window if sample.pixels.shape[-1] == 1 else GRAY_WINDOW
        curves = [None if curve is None else curve.tolist() for curve in (sample.surround, sample.times)]
        key = [sample_window, *curves, version]
        if sample.region_masks is not None:
            key.append(hashlib.sha256(sample.region_masks.tobytes()).hexdigest())
        functions = {name: functools.partial(FEATURES[name].compute, sample, sample_window) for name in names}
        return np.concatenate([get_cached_features(sample, [name, *key], functions[name]) for name in names])

    return np.stack(map_in_threads("Computing features", compute_row, samples))


@functools.cache
def _get_cache_version() -> list[str]:
    return [compute_source_digest(__file__), *map(importlib.metadata.version, ("minisom", "pywavelets"))]
