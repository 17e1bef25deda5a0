"""Stress tests: rescoring test samples after perturbing their frames."""

import copy
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, cast, runtime_checkable

import numpy as np

from ..analysis.stress import OFFSET_TESTS
from ..cohort.cohort import Cohort
from ..cohort.entries import Entry
from ..cohort.exams import batch_by_exam
from ..cohort.frames import resize_frames
from ..cohort.preprocessing.preprocessor import Preprocessor
from ..cohort.regions.intensities import BLACK_THRESHOLD, get_valid_mask
from ..cohort.samples import PreprocessedSample
from ..cohort.sources.base import Source
from ..io.thermogram import Thermogram
from ..learning import Predictor
from ..runs.folds import compute_patient_strata, derive_seed
from ..runs.records import Arrays

Perturbation = Callable[[PreprocessedSample], PreprocessedSample]
_FrameTransform = Callable[[np.ndarray], np.ndarray]  # of frames [T, H, W, C], with NaN for background

_OFFSETS = {"celsius": 2.0, "rendered": 0.1}
_ZOOM_FACTOR = 1.1
_BATCH_SIZE = 32  # samples; their full-size frames may be cached during a batch
_MAX_UNSAMPLED_FLOPS = 10**12  # of one pass over the test samples: about ten seconds on two cores
_SAMPLED_FRACTION = 1 / 3
_MIN_SAMPLED_PATIENTS_PER_CLASS = 20


@runtime_checkable
class FrozenFeatures(Protocol):
    """A predictor that may be fitted in one pass over the images, so that stress tests would dominate its cost."""

    @property
    def frozen_flops(self) -> int:
        """The floating-point operations of its frozen layers for one sample; 0 if it has none."""


def select_stress_samples(predictor: Predictor, cohort: Cohort, is_tested: np.ndarray, seed: int) -> np.ndarray:
    """Return the mask [samples] of those in `is_tested` that get stress tests and saliency maps.

    That is all of them, unless `predictor` has costly frozen layers. Then it is every sample of a random third of each
    class's patients, and of at least 20 per class. `is_tested` covers all folds of a repeat.
    """
    flops = predictor.frozen_flops if isinstance(predictor, FrozenFeatures) else 0
    if flops * int(is_tested.sum()) <= _MAX_UNSAMPLED_FLOPS:
        return is_tested
    return _sample_patients(cohort, is_tested, _SAMPLED_FRACTION, seed)


def select_offset_samples(cohort: Cohort, is_selected: np.ndarray, seed: int) -> np.ndarray:
    """Return the mask [samples] of those in `is_selected` that get `OFFSET_TESTS`: 20 random patients per class.

    Each of these tests costs as much per sample as reading the cohort did.
    """
    return _sample_patients(cohort, is_selected, 0, seed)


def _sample_patients(cohort: Cohort, is_eligible: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    strata, patient_indices = compute_patient_strata(cohort.patients, cohort.labels)
    shuffled = np.random.default_rng(derive_seed(seed)).permutation(np.unique(patient_indices[is_eligible]))
    selected = []
    for stratum in np.unique(strata):
        # The quota is of the whole class, so a holdout's few test patients are all kept.
        quota = max(math.ceil(fraction * (strata == stratum).sum()), _MIN_SAMPLED_PATIENTS_PER_CLASS)
        selected += shuffled[strata[shuffled] == stratum][:quota].tolist()
    return is_eligible & np.isin(patient_indices, selected)


@dataclass(frozen=True)
class _OffsetSource:
    """Reads the frames of `source` as a camera with a calibration error of `offset` would have recorded them."""

    source: Source
    offset: float  # °C, or a fraction of a rendered image's range

    def __getattr__(self, name: str) -> Any:
        return getattr(self.source, name)

    def read(self, entry: Entry) -> Thermogram:
        thermogram = self.source.read(entry)
        frames = thermogram.frames
        shifted, is_measured = frames + np.float32(self.offset), get_valid_mask(frames)
        if thermogram.unit == "rendered":
            shifted, is_measured = shifted.clip(0, 1), frames.max(-1) > BLACK_THRESHOLD
        pixels = np.where(is_measured[..., None], shifted, frames)  # a blanked background has no offset
        return replace(thermogram, pixels=pixels.reshape(thermogram.pixels.shape))

    def compute_content_key(self, entry: Entry) -> list[object] | None:
        key = self.source.compute_content_key(entry)
        return None if key is None else [*key, {"offset": self.offset}]


def create_perturbations(cohort: Cohort) -> dict[str, Perturbation]:
    """Return the perturbation of each stress test, by name.

    The offsets apply to raw frames, which then pass through all preprocessing. The others apply to preprocessed frames.
    """
    transforms: dict[str, _FrameTransform] = {
        "flattened": lambda frames: _fill_foreground(
            frames, np.stack([np.nanmedian(frame, (0, 1)) for frame in frames])
        ),
        "mirrored": lambda frames: frames[:, :, ::-1].copy(),
        "zoomed": _zoom_frames,
    }
    if not cohort.preprocessing.relative:  # "flattened" keeps each patient's median intensity; "outline" removes it
        median_intensity = np.float32(np.median([sample.features["skin_temperature"][2] for sample in cohort.samples]))
        transforms["outline"] = lambda frames: _fill_foreground(
            frames, np.full((len(frames), frames.shape[-1]), median_intensity)
        )
    return {
        **{name: functools.partial(_transform_sample, transform=transform) for name, transform in transforms.items()},
        "warmer": _create_offset_perturbation(cohort, _OFFSETS[cohort.unit]),
        "cooler": _create_offset_perturbation(cohort, -_OFFSETS[cohort.unit]),
    }


def _create_offset_perturbation(cohort: Cohort, offset: float) -> Perturbation:
    preprocessor = copy.copy(cohort.preprocessor or Preprocessor(cohort.source, cohort.preprocessing))
    preprocessor.source = cast(Source, _OffsetSource(preprocessor.source, offset))
    return lambda sample: preprocessor.preprocess_entry(sample.entry)


def _fill_foreground(frames: np.ndarray, colors: np.ndarray) -> np.ndarray:
    """Set the non-NaN pixels of `frames` [T, H, W, C] to `colors` [T, C]."""
    return np.where(np.isnan(frames), frames, colors[:, None, None])


def _zoom_frames(frames: np.ndarray) -> np.ndarray:
    _, height, width, _ = frames.shape
    top, left = (round(side * (1 - 1 / _ZOOM_FACTOR) / 2) for side in (height, width))
    return resize_frames(frames[:, top : height - top, left : width - left], height, width)


def compute_stress_scores(
    predictor: Predictor,
    cohort: Cohort,
    test_indices: Sequence[int],
    perturbations: dict[str, Perturbation],
    offset_mask: np.ndarray,
) -> Arrays:
    """Return the scores [samples, classes] under each of `perturbations`, with NaN outside `test_indices`.

    Those of `OFFSET_TESTS` are also NaN outside `offset_mask` [samples], which must not divide an exam.
    """
    scores = {name: np.full((len(cohort.samples), len(cohort.class_names)), np.nan) for name in perturbations}
    for positions in batch_by_exam([cohort.samples[index].entry for index in test_indices], _BATCH_SIZE):
        samples = {index: cohort.samples[index] for index in (test_indices[position] for position in positions)}
        samples = {
            index: replace(sample, full_frames=functools.cache(sample.full_frames)) for index, sample in samples.items()
        }
        for name, perturbation in perturbations.items():
            if indices := [index for index in samples if offset_mask[index] or name not in OFFSET_TESTS]:
                scores[name][indices] = predictor.predict([perturbation(samples[index]) for index in indices])
    return scores


def _transform_sample(sample: PreprocessedSample, transform: _FrameTransform) -> PreprocessedSample:
    return replace(sample, pixels=transform(sample.pixels), full_frames=lambda: transform(sample.full_frames()))
