"""The model parameter randomization test of saliency maps (Adebayo et al. 2018)."""

import copy
import math
from collections.abc import Sequence

import numpy as np

from ..cohort.cohort import Cohort
from ..cohort.frames import resize_frames
from ..learning import Explainable, Predictor
from ..runs.folds import FoldId, Splits, derive_seed
from ..runs.records import Arrays

_SAMPLES_PER_REPEAT = 32
_SEED_STREAM = 0x5A11  # separates these draws from those of the folds


def check_saliency_maps(
    predictor: Predictor, maps: Arrays, cohort: Cohort, splits: Splits, fold: FoldId
) -> tuple[float, ...]:
    """Correlate some of a fold's `maps` with those of the same network under random weights.

    Args:
        predictor: The fold's model, which is not modified.
        maps: Its saliency maps [h, w], keyed by sample index.
        cohort: The samples.
        splits: The study's folds, among which the samples of one repeat are divided.
        fold: The fold of `predictor`, which seeds the weights and the choice of samples.

    Returns:
        Spearman's correlation over the body, for each sample on which neither map is constant. Empty if there are no
        maps, or if `predictor` is not an `nn.Module` that can be copied.
    """
    rng = np.random.default_rng(derive_seed(_SEED_STREAM, *fold))
    if not maps or (randomized := _randomize_weights(predictor, int(rng.integers(2**32)))) is None:
        return ()
    sample_count = math.ceil(_SAMPLES_PER_REPEAT / sum(other.repeat == fold.repeat for other in splits))
    keys = rng.permutation([key for key, values in maps.items() if values.any()])[:sample_count].tolist()
    samples = [cohort.samples[int(key)] for key in keys]
    if not samples or (random_maps := randomized.coarse_maps(samples)) is None:
        return ()
    correlations = (
        _correlate_maps([maps[key], random_map], ~np.isnan(sample.pixels[0, ..., 0]))
        for key, random_map, sample in zip(keys, random_maps, samples, strict=True)
    )
    return tuple(correlation for correlation in correlations if not math.isnan(correlation))


def _randomize_weights(predictor: Predictor, seed: int) -> Explainable | None:
    """Return a copy of `predictor` in which each weight matrix and kernel is Gaussian noise with the same RMS.

    Keeping the scale, the biases and the normalization layers keeps the activations in range.
    """
    import torch

    if not isinstance(predictor, torch.nn.Module):
        return None
    try:
        network = copy.deepcopy(predictor)
    except RuntimeError, TypeError:  # a user's network may hold a non-leaf tensor or an unpicklable object
        return None
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for weights in (parameter for parameter in network.parameters() if parameter.ndim > 1):
            weights.copy_(torch.randn(weights.shape, generator=generator) * float(weights.square().mean().sqrt()))
    return network if isinstance(network, Explainable) else None


def _correlate_maps(maps: Sequence[np.ndarray], is_body: np.ndarray) -> float:
    """Return Spearman's correlation of two `maps` [h, w] over `is_body` [H, W], or NaN if either is constant there.

    The blank background is excluded, as any two maps would agree on it.
    """
    from scipy.stats import spearmanr

    body_fractions = resize_frames(is_body[None, ..., None].astype(np.float32), *maps[0].shape)[0, ..., 0]
    values = np.stack(maps).astype(float)[:, body_fractions > 0.5]
    if not (values.size and np.isfinite(values).all() and np.ptp(values, axis=1).all()):
        return math.nan
    return float(spearmanr(*values).statistic)
