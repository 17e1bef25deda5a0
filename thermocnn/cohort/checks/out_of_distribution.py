"""Detect inputs that are outside the distribution of a cohort's images, so that a model can abstain."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from scipy.special import stdtrit

from ...config.types import Settings
from ..cohort import Cohort
from ..fingerprints import blur_weighted, to_unit_vectors
from ..frames import create_preview
from ..samples import PreprocessedSample

_GRID_SIZE = 6  # cells per side of the pooling grid
_MIN_IMAGE_SIZE = 8  # pixels
_MIN_PATIENTS = 4  # fewer give no variance estimate, and their mean could identify a patient
_MAX_FIT_SAMPLES = 2000  # images
_FOLD_COUNT = 10
_LAYOUT_TAIL_PROBABILITY = 0.003  # expected fraction of in-distribution images beyond a limit
_SCALAR_TAIL_PROBABILITY = 0.002
_MIN_T_QUANTILE = 3.5
_MIN_ROTATION_GAIN = 0.1
_SKIN_MARGIN = 1.0  # °C
_CONTRAST_MARGIN, _NOISE_MARGIN, _ASPECT_MARGIN = map(math.log, (1.5, 1.3, 1.5))

Limits = tuple[float, float]


class _ImageStatistics(NamedTuple):
    """Image statistics that are invariant to a temperature offset."""

    # [6, cells]: skin fraction, intensity, silhouette, local intensity and two orientation channels
    layout: np.ndarray
    contrast: float  # log of the skin's SD
    noise: float  # log ratio of high-frequency to mid-frequency amplitude


class LayoutDistribution(Settings):
    """The mean and standard deviation (`spread`) of the spatial features, each of shape [6, cells]."""

    mean: list[list[float]]
    spread: list[list[float]]

    @classmethod
    def fit(cls, layouts: np.ndarray) -> LayoutDistribution:
        """Estimate the distribution of `layouts`, shape [N, 6, cells]."""
        variance = layouts.var(0)
        std = np.sqrt(
            variance + variance.mean(1, keepdims=True) / 2 + 1e-4
        )  # shrink toward the channel's mean variance
        return cls(mean=layouts.mean(0, float).round(4).tolist(), spread=std.astype(float).round(4).tolist())

    def compute_distances(self, layouts: np.ndarray) -> np.ndarray:
        """Return the standardized distance of `layouts` [N, 6, cells] from the mean, minus their correlation with it.

        Returns:
            Shape [N], approximately normally distributed.
        """
        mean = np.array(self.mean)
        standardized_distances = np.cbrt((((layouts - mean) / np.array(self.spread)) ** 2).mean((1, 2)))
        patterns, mean_pattern = (
            to_unit_vectors((array - array.mean(2, keepdims=True))[:, 3:]) for array in (layouts, mean[None])
        )
        return standardized_distances - patterns @ mean_pattern[0]

    def compute_scores(self, layouts: np.ndarray) -> np.ndarray:
        """Score `layouts`, shape [N, 6, cells].

        Returns:
            Shape [2, N]: each distance, and its largest decrease under a rotation by a multiple of 90°.
        """
        upright_distances = self.compute_distances(layouts)
        grids, rotated_distances = layouts.reshape(len(layouts), -1, _GRID_SIZE, _GRID_SIZE), []
        for quarter_turns in (1, 2, 3):
            # A 90° rotation negates both orientation channels.
            signs = np.array([1, 1, 1, 1, (-1) ** quarter_turns, (-1) ** quarter_turns])[:, None]
            rotated_distances.append(
                self.compute_distances(np.rot90(grids, quarter_turns, (2, 3)).reshape(layouts.shape) * signs)
            )
        return np.stack([upright_distances, upright_distances - np.min(rotated_distances, axis=0)])


class OutOfDistributionDetector(Settings):
    """Limits on image statistics, fitted without labels. Stores no image and no per-patient data."""

    window: Limits  # the intensity window of the previews
    layout: LayoutDistribution | None = None
    farthest: float = 0.0  # maximum distance from `layout`
    most_turned: float = 0.0  # maximum decrease of that distance under rotation
    contrast: Limits | None = None
    grain: Limits | None = None
    proportions: Limits | None = None  # log of width over height
    skin: Limits | None = None  # °C

    @classmethod
    def from_cohort(cls, cohort: Cohort) -> OutOfDistributionDetector:
        """Fit the detector to the first frame of each sample of `cohort`."""
        samples = cohort.samples
        return cls.fit(
            np.stack([create_preview(sample.pixels[0], cohort.window) for sample in samples]),
            {name: np.stack([sample.features[name] for sample in samples]) for name in samples[0].features},
            cohort.patients,
            window=cohort.window,
            unit=cohort.unit,
            relative=cohort.preprocessing.relative,
            sizes=[(sample.facts.width, sample.facts.height) for sample in samples],
        )

    @classmethod
    def fit(
        cls,
        previews: np.ndarray,
        features: Mapping[str, np.ndarray],
        patients: Sequence[str] | np.ndarray,
        *,
        window: Limits,
        unit: str,
        relative: bool = False,
        sizes: Sequence[tuple[int, int]] = (),
    ) -> OutOfDistributionDetector:
        """Fit the detector to the per-sample data that a run stores.

        Args:
            previews: Shape [N, 96, 96, C].
            features: The confounder features `silhouette` and `skin_temperature`, each of shape [N, D].
            patients: N patient ids.
            window: The intensity window of `previews`.
            unit: `celsius` or `rendered`.
            relative: Whether pixels are relative to the skin temperature, which is then not limited.
            sizes: The (width, height) of each frame. If empty, the aspect ratio is not limited.

        Returns:
            The detector. It has no fitted limits if there are fewer than `_MIN_PATIENTS` patients.
        """
        subsample = slice(None, None, math.ceil(len(previews) / _MAX_FIT_SAMPLES))
        patient_indices = np.unique(np.asarray(patients)[subsample], return_inverse=True)[1]
        patient_count = int(patient_indices.max()) + 1
        if patient_count < _MIN_PATIENTS:
            return cls(window=window)
        statistics = list(map(_compute_statistics, previews[subsample], features["silhouette"][subsample], strict=True))
        layouts = np.stack([item.layout for item in statistics])
        # Distances are cross-validated by patient, because in-sample distances underestimate those of new patients.
        folds = patient_indices % _FOLD_COUNT
        held_out = [
            LayoutDistribution.fit(layouts[folds != fold]).compute_scores(layouts[folds == fold])
            for fold in np.unique(folds)
        ]
        distances, gains = np.concatenate(held_out, axis=1)
        log_aspects = np.log([width / height for width, height in sizes])
        is_absolute = unit == "celsius" and not relative
        return cls(
            window=window,
            layout=LayoutDistribution.fit(layouts),
            farthest=_compute_prediction_interval(distances, patient_count, _LAYOUT_TAIL_PROBABILITY)[1],
            most_turned=max(
                _compute_prediction_interval(gains, patient_count, _LAYOUT_TAIL_PROBABILITY)[1], _MIN_ROTATION_GAIN
            ),
            contrast=_compute_limits(np.array([item.contrast for item in statistics]), patient_count, _CONTRAST_MARGIN),
            grain=_compute_limits(np.array([item.noise for item in statistics]), patient_count, _NOISE_MARGIN),
            proportions=_compute_limits(log_aspects, patient_count, _ASPECT_MARGIN) if len(sizes) else None,
            skin=_compute_limits(features["skin_temperature"][:, 2], patient_count, _SKIN_MARGIN)
            if is_absolute
            else None,
        )

    def describe_anomaly(self, sample: PreprocessedSample) -> str | None:
        """Return the reason why `sample` is out of distribution, or None if it is not."""
        metadata, statistics = (
            sample.facts,
            _compute_statistics(create_preview(sample.pixels[0], self.window), sample.features["silhouette"]),
        )
        size = f"{metadata.width}×{metadata.height}"
        if min(metadata.width, metadata.height) < _MIN_IMAGE_SIZE:
            return f"it has only {size} pixels"
        if metadata.problem:
            return metadata.problem
        skin = float(sample.features["skin_temperature"][2])
        if self.skin and _compare_to_limits(skin, self.skin):
            return (
                f"the skin is at {skin:.1f} °C, where the training data allows {self.skin[0]:.1f}–{self.skin[1]:.1f} °C"
            )
        if _compare_to_limits(statistics.noise, self.grain) > 0:
            return "it is much noisier than the training images"
        if contrast_sign := _compare_to_limits(statistics.contrast, self.contrast):
            return f"it has far {'more' if contrast_sign > 0 else 'less'} contrast than the training images"
        distance, gain = self.layout.compute_scores(statistics.layout[None])[:, 0] if self.layout else (0.0, 0.0)
        if aspect_sign := _compare_to_limits(math.log(metadata.width / metadata.height), self.proportions):
            return f"at {size} it is much {'wider' if aspect_sign > 0 else 'narrower'} than the training images"
        if distance > self.farthest or gain > self.most_turned:
            return "its outline and shading are unlike the training images: it may be turned, cut off or another part"
        if _compare_to_limits(statistics.noise, self.grain):
            return "it has much less fine detail than the training images"
        return None


def _compare_to_limits(value: float, limits: Limits | None) -> int:
    """Return -1 if `value` is below `limits`, 1 if it is above them, and otherwise 0."""
    return 0 if limits is None else int(value > limits[1]) - int(value < limits[0])


def _compute_prediction_interval(values: np.ndarray, patient_count: int, tail_probability: float) -> Limits:
    """Return Student's prediction interval for a new patient, with `tail_probability` beyond each end."""
    degrees_of_freedom = (patient_count - 1) / 2  # halved, because real images have heavier tails than the normal
    half_width = float(
        max(stdtrit(degrees_of_freedom, 1 - tail_probability), _MIN_T_QUANTILE)
        * values.std(ddof=1)
        * math.sqrt(1 + 1 / patient_count)
    )
    return float(values.mean()) - half_width, float(values.mean()) + half_width


def _compute_limits(values: np.ndarray, patient_count: int, margin: float) -> Limits:
    """Return the prediction interval, widened to at least `margin` beyond the 1st and 99th percentile of `values`."""
    low, high = _compute_prediction_interval(values, patient_count, _SCALAR_TAIL_PROBABILITY)
    low_quantile, high_quantile = np.quantile(values, [0.01, 0.99]).tolist()
    return round(min(low, low_quantile - margin), 2), round(max(high, high_quantile + margin), 2)


def _compute_statistics(image: np.ndarray, silhouette: np.ndarray) -> _ImageStatistics:
    """Compute the statistics of a preview `image`, shape [H, W, C], and its flattened `silhouette` feature."""
    mask = np.asarray(image.max(-1) > 0, np.float32)
    area = max(float(mask.sum()), 1)
    gray = image.mean(-1, dtype=np.float32)
    gray = (gray - gray.sum() / area) * mask
    std = math.sqrt(np.vdot(gray, gray) / area)
    fine, coarse = (blur_weighted(gray, mask, sigma) * mask for sigma in (1.0, 3.0))
    noise_ratio = (abs(gray - fine).sum() / area + 0.05) / (
        abs(fine - coarse).sum() / area + 0.2
    )  # the constants are the quantization floor

    shading = (fine / (std + 1)).clip(-2, 2)
    scene = cv2.GaussianBlur(shading + 2 * mask, (0, 0), 1)  # the offset makes the outline an edge
    gradient_x, gradient_y = (cv2.Sobel(scene, cv2.CV_32F, *order) for order in ((1, 0), (0, 1)))
    gradient_energy = gradient_x**2 + gradient_y**2
    gradient_energy += np.median(gradient_energy[mask > 0]) + 1e-6 if mask.any() else 1
    local_contrast = (shading - blur_weighted(shading, mask, 10)) * mask
    orientations = (gradient_x**2 - gradient_y**2) / gradient_energy, 2 * gradient_x * gradient_y / gradient_energy
    channels = [
        mask,
        shading,
        silhouette.reshape(math.isqrt(silhouette.size), -1),
        0.7 * local_contrast,
        *orientations,
    ]
    layout = np.stack(
        [cv2.resize(channel, (_GRID_SIZE, _GRID_SIZE), interpolation=cv2.INTER_AREA).ravel() for channel in channels]
    )
    return _ImageStatistics(layout, math.log(std + 0.5), math.log(noise_ratio))
