"""Scoring uploaded files: their predictions, region images, temperatures and explanations."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from ..cohort.cache import disable_cache
from ..errors import UserError
from ..inference.ensemble import Ensemble
from ..inference.inputs import InputSpec, resolve_inputs
from ..inference.predictions import Prediction, build_predictions
from ..measurement.named_regions import NamedRegions, RegionSelector
from ..measurement.rendering import encode_image, render_frame, trace_outlines
from ..measurement.tables import Measurement, measure_sample

_MAX_IMAGE_SIDE = 640  # pixels


@dataclass(frozen=True)
class UploadResult:
    """What the page shows for one sample. The images are encoded, and empty if they do not apply."""

    prediction: Prediction
    region_jpeg: bytes = b""
    explanation_png: bytes = b""
    measurements: Sequence[Measurement] = ()  # of the first frame


def score_uploads(ensemble: Ensemble, paths: Sequence[Path], directory: Path, explain: bool) -> list[UploadResult]:
    """Score `paths` as `predict` does, and leave nothing of them outside `directory`, which contains them.

    Raises:
        UserError: If the model cannot score such files at all, as when it requires masks.
    """
    spec, explanation_directory = InputSpec(paths, None, "file", {}), directory / ".explanations"
    with disable_cache():
        outputs = ensemble.score_inputs(spec, explanation_directory if explain else None, require_patients=False)
        inputs = resolve_inputs(ensemble.metadata, spec, ensemble.allow, require_patients=False)
    preprocessor = inputs[0][1]
    selector = RegionSelector(preprocessor.source, preprocessor.preprocessing, [])
    results = []
    predictions = build_predictions(outputs, ensemble.metadata, "image")
    for row_number, ((entry, _), prediction) in enumerate(zip(inputs, predictions, strict=True), 1):
        name, flags = (remove_directory(text, directory) for text in (prediction.sample, prediction.flags))
        result = UploadResult(replace(prediction, sample=name, flags=flags))
        with contextlib.suppress(UserError):  # the flags have the reason
            regions = selector.select_regions(entry)
            is_measurable = regions.frames.shape[-1] == 1 and ensemble.metadata.unit == "celsius" and prediction.scores
            rows = [row for row in measure_sample(regions, "", "") if row.frame == 0] if is_measurable else []
            result = replace(result, region_jpeg=_draw_regions(regions), measurements=rows)
        for path in explanation_directory.glob(f"{row_number:04d}_*.png"):
            result = replace(result, explanation_png=path.read_bytes())
        results.append(result)
    return results


def remove_directory(text: str, directory: Path) -> str:
    """Return `text` with the paths below `directory` made relative to it."""
    return text.replace(f"{directory.as_posix()}/", "").replace(f"{directory}\\", "")


def _draw_regions(regions: NamedRegions) -> bytes:
    frame = render_frame(regions)
    scale = _MAX_IMAGE_SIDE / max(frame.shape[:2])
    size = [max(round(side * scale), 1) for side in frame.shape[1::-1]]
    image = cv2.resize(frame, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)
    outlines = [outline for masks in regions.masks.values() for outline in trace_outlines(masks[0])]
    polygons = [np.rint(outline * scale).astype(np.int32) for outline in outlines]
    return encode_image(cv2.polylines(image, polygons, True, (0, 255, 255), 2, cv2.LINE_AA), "JPEG")
