"""Attribution maps of an ensemble for one sample."""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np

from ..cohort.exams import detach_from_exam
from ..cohort.samples import PreprocessedSample
from ..learning import Explainable, Explanation, Predictor

_PATCHES_PER_AXIS = 8  # in one grid
_MIN_PROBABILITY = 1e-300


def compute_attributions(predictors: Sequence[Predictor], sample: PreprocessedSample) -> Explanation:
    """Average the model-specific attribution maps, and add an occlusion map unless they cover several frames.

    Args:
        predictors: Models with the same architecture.
        sample: The sample to explain.

    Returns:
        The explained frames [T, H, W, C], and a non-negative map [T, H, W] for each attribution method.
    """
    explanations = [predictor.explain(sample) for predictor in predictors if isinstance(predictor, Explainable)]
    frames, methods = explanations[0] if explanations else (sample.pixels[:1], {})
    maps = {method: np.mean([explanation.maps[method] for explanation in explanations], 0) for method in methods}
    if len(frames) == 1:
        first_frame_sample = dataclasses.replace(sample, pixels=sample.pixels[:1])
        maps["Occlusion"] = _compute_occlusion_map(predictors, first_frame_sample)[None]
    return Explanation(frames, maps)


def _compute_occlusion_map(predictors: Sequence[Predictor], sample: PreprocessedSample) -> np.ndarray:
    """Return the mean decrease [H, W] of the target logit when a foreground patch is set to the foreground median.

    Four grids, offset by half a patch, cover each pixel four times. With at least four `predictors`, each one
    evaluates only one grid.
    """
    frame = sample.pixels[0]
    patch_size = max(len(frame) // _PATCHES_PER_AXIS, 2)
    baseline = np.where(np.isnan(frame), frame, np.nanmedian(frame, (0, 1)))
    unoccluded = [_predict_log_probabilities(predictor, [sample])[0] for predictor in predictors]
    target = 1 if len(unoccluded[0]) == 2 else int(np.mean(unoccluded, 0).argmax())

    def to_target_logit(log_probabilities: np.ndarray) -> np.ndarray:
        return log_probabilities[..., target] - np.delete(log_probabilities, target, -1).mean(-1)

    total, count = np.zeros((2, *frame.shape[:2]), np.float32)
    offsets = list(itertools.product((0, patch_size // 2), repeat=2))
    for grid_index, offset in enumerate(offsets):
        corners = itertools.product(*(range(start, len(frame) - patch_size // 2, patch_size) for start in offset))
        patches = [np.s_[top : top + patch_size, left : left + patch_size] for top, left in corners]
        patches = [patch for patch in patches if not np.isnan(frame[patch]).all()]
        occluded_samples = [_occlude_patch(sample, patch, baseline) for patch in patches]
        first_index, step = (grid_index, len(offsets)) if len(predictors) >= len(offsets) else (0, 1)
        for model_index in range(first_index, len(predictors), step) if patches else ():
            occluded = _predict_log_probabilities(predictors[model_index], occluded_samples)
            decreases = to_target_logit(unoccluded[model_index]) - to_target_logit(occluded)
            for patch, decrease in zip(patches, decreases, strict=True):
                total[patch] += decrease
                count[patch] += 1
    return np.maximum(total / np.maximum(count, 1), 0)


def _predict_log_probabilities(predictor: Predictor, samples: Sequence[PreprocessedSample]) -> np.ndarray:
    return np.log(np.maximum(predictor.predict(samples), _MIN_PROBABILITY))


def _occlude_patch(sample: PreprocessedSample, patch: tuple[slice, slice], baseline: np.ndarray) -> PreprocessedSample:
    frame = sample.pixels[0].copy()
    frame[patch] = baseline[patch]
    occluded = dataclasses.replace(sample, pixels=frame[None], full_frames=frame[None].copy)
    return detach_from_exam(occluded, f"{sample.entry.patient} {patch}")
