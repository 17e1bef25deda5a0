"""The report's thumbnails, made from the previews and attribution maps that a run stores."""

import base64
import io
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import matplotlib
import numpy as np
from PIL import Image

from ..analysis.decisions import summarize_predictions
from ..analysis.run_data import RunData
from ..cohort.entries import DataIssue
from ..cohort.preprocessing.normalization import CENTERED_WINDOW_FRACTION
from ..runs.region_overviews import RegionOverview, read_region_overviews
from .terminology import get_unit_names

_MAX_CONTACT_SHEET_SIZE, _MAX_THUMBNAILS_PER_FINDING, _MAX_MEASURED_MAPS, _TOP_SCORING_COUNT = 1000, 24, 500, 8
_SIZE_BUDGET = 10_000_000  # characters for all thumbnails, so that the report fits in an email
_THERMAL_PALETTE = matplotlib.colormaps["inferno"](np.arange(256), bytes=True)[:, :3].tobytes()
_MAX_OVERLAY_SIZE, _OVERLAY_LEVELS = 24, 16  # the browser upsamples an overlay
_OVERLAY_PALETTE = bytes((255, 90, 0)) * _OVERLAY_LEVELS
_OVERLAY_ALPHA = np.linspace(0, 215, _OVERLAY_LEVELS).astype(np.uint8).tobytes()


class Thumbnail(NamedTuple):
    """The preview of one sample."""

    name: str
    caption: str
    image_url: str
    aspect_ratio: float  # width / height of the original region
    attribution_url: str = ""  # a translucent overlay


class MisclassifiedCase(NamedTuple):
    """A patient or breast that was misclassified in at least one repeat."""

    unit_index: int
    name: str
    true_class: str
    predicted_class: str
    error_count: int
    test_count: int
    scores: dict[str, float]  # by class name
    thumbnails: list[Thumbnail]


class RegionImages(NamedTuple):
    """Each sample's region on its whole frame, with the frame's data URL, least confident first."""

    all_regions: list[tuple[RegionOverview, str]]
    within_budget: list[tuple[RegionOverview, str]]  # the first of them, which fit in the report


class AttributionStatistics(NamedTuple):
    """The mean fractions of attribution and of image area that lie on the background."""

    background_attribution: float
    background_area: float
    map_count: int


def encode_data_url(content: bytes, subtype: str) -> str:
    """Return `content` as a base64 data URL of the MIME type image/`subtype`."""
    return f"data:image/{subtype};base64,{base64.b64encode(content).decode()}"


def render_colorbar() -> str:
    """Return the data URL of the color scale of single-channel thumbnails."""
    return _encode_image(_colorize(np.arange(1, 256, dtype=np.uint8)[None, :, None]), "png")


def center_preview(preview: np.ndarray) -> np.ndarray:
    """Center and clip the skin of a uint8 [H, W, C] `preview` as `ops.centering` does. The background stays 0."""
    is_skin = preview[..., 0] > 0
    if not is_skin.any():
        return preview
    centered = 128.5 + (preview - preview[is_skin].mean(0)) / CENTERED_WINDOW_FRACTION
    return centered.clip(1, 255).astype(np.uint8) * is_skin[..., None]


def _colorize(preview: np.ndarray) -> Image.Image:
    image = Image.fromarray(preview if preview.shape[-1] == 3 else preview[..., 0])
    if image.mode == "L":
        image.putpalette(_THERMAL_PALETTE)
    return image


def _encode_image(image: Image.Image, file_format: str, **options: object) -> str:
    buffer = io.BytesIO()
    image.save(buffer, file_format, **options)
    return encode_data_url(buffer.getvalue(), file_format)


def _resize_map(attribution: np.ndarray, height: int, width: int) -> np.ndarray:
    return np.asarray(
        Image.fromarray(attribution.astype(np.float32)).resize((width, height), Image.Resampling.BILINEAR)
    )


def _render_overlay(attribution: np.ndarray) -> str:
    """Return the data URL of an orange image whose opacity is proportional to `attribution` [H, W]."""
    resized = _resize_map(attribution, *np.minimum(attribution.shape, _MAX_OVERLAY_SIZE))
    image = Image.fromarray((resized / max(resized.max(), 1e-12) * (_OVERLAY_LEVELS - 1)).round().astype(np.uint8))
    image.putpalette(_OVERLAY_PALETTE)
    return _encode_image(image, "png", transparency=_OVERLAY_ALPHA)


class Gallery:
    """Renders the thumbnails of `run` until `_SIZE_BUDGET` is exhausted, so request the most important first.

    No thumbnail is rendered unless `include_images` is set. `omitted_count` counts those that exceeded the budget.
    """

    def __init__(self, run: RunData, include_images: bool) -> None:
        self.run, self.include_images = run, include_images
        self.omitted_count, self._remaining_size = 0, _SIZE_BUDGET
        self._sample_indices = {name: index for index, name in enumerate(run.sample_names)}
        self._maps = {int(index): values for record in run.records.values() for index, values in record.maps.items()}
        self._boxes = list(zip(*map(run.get_column, ("x0", "y0", "x1", "y1")), strict=True))
        self._class_names = run.get_column("class")

    def render_findings(self) -> list[list[Thumbnail]]:
        """Return the thumbnails of the samples that each finding lists, including excluded ones."""
        findings = self.run.cohort.findings
        section_size = sum(min(len(finding.samples), _MAX_THUMBNAILS_PER_FINDING) for finding in findings)
        return [list(self._render_finding(finding, section_size)) for finding in findings]

    def render_misclassified(self) -> list[MisclassifiedCase]:
        """Return every misclassified unit, by descending error rate."""
        level, classes = self.run.patients.unit_level, self.run.cohort.classes
        predictions, names, cases = summarize_predictions(self.run.unit_scores), get_unit_names(self.run), []
        section_size = int(np.isin(level.unit_indices, predictions.misclassified).sum())
        for unit in predictions.misclassified.tolist():
            true_label, predicted_label = level.labels[unit], predictions.modal_errors[unit]
            score_labels = [1] if len(classes) == 2 else [predicted_label, true_label]
            indices = np.flatnonzero(level.unit_indices == unit).tolist()
            cases.append(
                MisclassifiedCase(
                    unit_index=unit,
                    name=names[unit],
                    true_class=classes[true_label],
                    predicted_class=classes[predicted_label],
                    error_count=predictions.error_counts[unit],
                    test_count=predictions.test_counts[unit],
                    scores={classes[label]: predictions.mean_scores[unit, label] for label in score_labels},
                    thumbnails=list(self._render_samples(indices, section_size, include_maps=True)),
                )
            )
        return cases

    def render_top_scoring(self) -> list[Thumbnail]:
        """Return the highest-scoring samples of the last class (positive, if binary) with their attribution maps."""
        label = self.run.outcome.classes - 1
        indices = [index for index in self._maps if self.run.labels[index] == label]
        indices.sort(key=lambda index: -self.run.image_scores.values[0, index, label])
        return list(self._render_samples(indices[:_TOP_SCORING_COUNT], _TOP_SCORING_COUNT, include_maps=True))

    def render_regions(self) -> RegionImages:
        """Return the regions that a check stores. They have a size budget of their own."""
        overviews = read_region_overviews(self.run.path) if self.include_images else []
        regions = [(overview, encode_data_url(overview.jpeg, "jpeg")) for overview in overviews]
        sizes = itertools.accumulate(len(url) + len(overview.outline) for overview, url in regions)
        return RegionImages(regions, regions[: sum(size <= _SIZE_BUDGET for size in sizes)])

    def render_contact_sheet(self) -> list[Thumbnail]:
        """Return an evenly strided subset of all samples, sorted by label, as the default network receives them."""
        order = np.argsort(self.run.labels, kind="stable").tolist()
        indices = order[:: -(-len(order) // _MAX_CONTACT_SHEET_SIZE)]
        return list(self._render_samples(indices, len(indices), center=self.run.metadata.preprocessing.relative))

    def compute_attribution_statistics(self) -> AttributionStatistics | None:
        """Measure a strided subset of the attribution maps. Return None if all are zero or there are none."""
        fractions = []
        for index in sorted(self._maps)[:: len(self._maps) // _MAX_MEASURED_MAPS + 1]:
            background = self.run.sample_arrays.previews[index, ..., 0] == 0
            if (resized := _resize_map(self._maps[index], *background.shape)).sum() > 0:
                fractions.append((resized[background].sum() / resized.sum(), background.mean()))
        if not fractions:
            return None
        background_attribution, background_area = np.mean(fractions, 0)
        return AttributionStatistics(background_attribution, background_area, len(fractions))

    def _render_finding(self, finding: DataIssue, section_size: int) -> Iterator[Thumbnail]:
        # An excluded sample has no stored box, so it takes the aspect ratio of an included one.
        reference = next((self._sample_indices[name] for name in finding.samples if name in self._sample_indices), 0)
        aspect_ratio = 1.0 if finding.kind == "region failed" else self._compute_aspect_ratio(reference)
        excluded_previews = self.run.sample_arrays.excluded_previews
        for name in finding.samples[:_MAX_THUMBNAILS_PER_FINDING]:
            if name in self._sample_indices:
                yield from self._render_samples([self._sample_indices[name]], section_size)
            elif name in excluded_previews and (url := self._encode_preview(excluded_previews[name], section_size)):
                yield Thumbnail(name, "excluded", url, aspect_ratio)

    def _render_samples(
        self, indices: Sequence[int], section_size: int, include_maps: bool = False, center: bool = False
    ) -> Iterator[Thumbnail]:
        for index in indices:
            preview = self.run.sample_arrays.previews[index]
            if url := self._encode_preview(center_preview(preview) if center else preview, section_size):
                overlay = _render_overlay(self._maps[index]) if include_maps and index in self._maps else ""
                self._remaining_size -= len(overlay)
                yield Thumbnail(
                    self.run.sample_names[index],
                    self._class_names[index],
                    url,
                    self._compute_aspect_ratio(index),
                    overlay,
                )

    def _compute_aspect_ratio(self, index: int) -> float:
        """Return the clipped aspect ratio of the region of sample `index`, or 1 in format 1, which has no boxes."""
        x0, y0, x1, y1 = (float(coordinate or 0) for coordinate in self._boxes[index])
        return round(min(max((x1 - x0) / (y1 - y0), 0.4), 3), 2) if y1 > y0 else 1.0

    def _encode_preview(self, preview: np.ndarray, section_size: int) -> str:
        """Return a data URL, or "" if the image is omitted. Compression increases with `section_size`."""
        if not self.include_images:
            return ""
        if self._remaining_size <= 0:
            self.omitted_count += 1
            return ""
        if (image := _colorize(preview)).mode == "P" and section_size <= 200:
            url = _encode_image(image, "png", compress_level=3)
        else:
            url = _encode_image(image.convert("RGB"), "jpeg", quality=85 if section_size <= 1500 else 60, optimize=True)
        self._remaining_size -= len(url)
        return url
