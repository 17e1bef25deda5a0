"""Export of frames with their regions as PNG and LabelMe files."""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..cohort.entries import Entry
from ..cohort.parallel import map_in_threads
from ..cohort.regions.annotation_files import LabelMeShape, compute_shapes_digest
from ..cohort.regions.annotation_matching import get_annotatable_files
from ..utils.files import write_atomically
from .named_regions import NamedRegions
from .rendering import encode_image, render_frame, trace_outlines
from .results import RegionOrigin

_LABELME_VERSION = "5.0.0"  # of the file format; LabelMe replaces it when it saves


class ExportedFile(NamedTuple):
    """One LabelMe file of `export_annotations`."""

    path: Path
    origins: list[RegionOrigin]  # of the samples that share the frame
    is_edited: bool  # if so, it was left unchanged


def export_annotations(
    entries: Sequence[Entry], select_regions: Callable[[Entry], NamedRegions], output_directory: Path
) -> list[ExportedFile]:
    """Write a PNG and a LabelMe file for the frame of each of `entries`, with the regions from `select_regions`.

    The files mirror the data's directory tree below `output_directory`. A sequence has its temporal mean, under the
    name of its first file. An existing file is replaced only if an earlier export wrote it and nobody has changed it.
    """
    entries_by_path = defaultdict(list)
    for entry in entries:
        entries_by_path[Path(os.path.abspath(get_annotatable_files(entry)[0])).with_suffix(".json")].append(entry)  # noqa: PTH100 (a link keeps its name)
    root = os.path.commonpath([path.parent for path in entries_by_path])

    def export_frame(source_path: Path) -> ExportedFile:
        samples = [select_regions(entry) for entry in entries_by_path[source_path]]
        path = output_directory / source_path.relative_to(root)
        image_path, is_replaceable = path.with_suffix(".png"), _is_unedited(path)
        if is_replaceable or not image_path.exists():
            write_atomically(image_path, encode_image(render_frame(samples[0]), "png"), durable=False)
        is_edited = path.exists() and not is_replaceable
        if not is_edited:
            shapes = [shape for sample in samples for shape in _create_shapes(sample)]
            write_atomically(path, _serialize_shapes(shapes, path, *samples[0].frames.shape[1:3]), durable=False)
        origins = [RegionOrigin(sample.entry.sample, sample.origin, sample.confidence) for sample in samples]
        return ExportedFile(path, origins, is_edited)

    return map_in_threads("Writing", export_frame, list(entries_by_path))


def _create_shapes(regions: NamedRegions) -> Iterator[LabelMeShape]:
    for name, masks in regions.masks.items():
        if name in regions.boxes and masks.any():
            yield LabelMeShape(
                label=name, points=np.reshape(regions.boxes[name], (2, 2)).tolist(), shape_type="rectangle"
            )
        else:
            for polygon in trace_outlines(masks.max(0)):
                yield LabelMeShape(label=name, points=polygon.tolist(), shape_type="polygon")


def _serialize_shapes(shapes: Sequence[LabelMeShape], path: Path, height: int, width: int) -> bytes:
    document: dict[str, object] = {
        "version": _LABELME_VERSION,
        "flags": {},
        "shapes": [shape.model_dump() | {"group_id": None, "description": "", "flags": {}} for shape in shapes],
        "imagePath": path.with_suffix(".png").name,
        "imageData": None,
        "imageHeight": height,
        "imageWidth": width,
        "prefilledDigest": compute_shapes_digest(shapes),
    }
    return json.dumps(document).encode()


def _is_unedited(path: Path) -> bool:
    """Return True if `path` has exactly the bytes that an export of its own shapes has, which include their digest."""
    try:
        content = path.read_bytes()
        document = json.loads(content)
        shapes = [LabelMeShape(**shape) for shape in document["shapes"]]
        return content == _serialize_shapes(shapes, path, document["imageHeight"], document["imageWidth"])
    except OSError, ValueError, KeyError, TypeError:
        return False
