"""User-defined regions from `data.annotations` and `data.atlas`, matched to samples by file name."""

import functools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...errors import UserError, format_truncated_list
from ...io.file_utils import read_bytes, wrap_read_errors
from ...utils.text import escape_unprintable, format_count
from ..entries import Entry, Listing
from .annotation_files import AnnotatedImage, Shape, has_same_aspect, read_json_annotations
from .annotation_matching import FileIndex, is_roboflow_name, match_images
from .masks import decode_runs, resize_image
from .yolo_files import CLASS_LIST_FILENAMES, find_nearby_file, read_yolo_annotations

# The steps in Roboflow's README that move a shape relative to the image. A stretch does not.
_ROBOFLOW_GEOMETRY = re.compile(
    r"^\* .*(\(Fit \(|\(Fill|crop|flip|rotation|shear|tile).*", re.IGNORECASE | re.MULTILINE
)


class Annotation(NamedTuple):
    """The shapes that define one sample's region. Its JSON form is hashed into the study's identity."""

    size: tuple[int, int] | None  # width and height of the annotated image
    shapes: tuple[Shape, ...]

    def rasterize(self, shape: tuple[int, ...], sample: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the [H, W] masks of the outlines and of the boxes, scaled to `shape`, which is (H, W).

        Raises:
            UserError: Naming `sample`, if the aspect ratio differs from that of `size` or both masks are empty.
        """
        outline_mask, box_mask = np.zeros(shape, bool), np.zeros(shape, bool)
        for annotated_shape, mask in self._rasterize_shapes(shape, sample):
            (box_mask if annotated_shape.kind == "box" else outline_mask)[mask] = True
        return outline_mask, box_mask

    def rasterize_regions(
        self, shape: tuple[int, ...], sample: str, body: np.ndarray | None = None
    ) -> dict[str, np.ndarray]:
        """Return a [H, W] mask for each label, with the arguments and errors of `rasterize`.

        With a [H, W] `body` mask, a box on the body is restricted to it. An outline is always taken as drawn.
        """
        masks: dict[str, np.ndarray] = {}
        for (label, kind, _), mask in self._rasterize_shapes(shape, sample):
            if kind == "box" and body is not None and (mask & body).any():
                mask &= body
            masks[label] = masks.get(label, False) | mask
        return masks

    def _rasterize_shapes(self, shape: tuple[int, ...], sample: str) -> Iterator[tuple[Shape, np.ndarray]]:
        height, width = shape
        if self.size and not has_same_aspect(self.size, (width, height)):
            raise UserError(f"{sample} is {width}×{height}, but was annotated at {self.size[0]}×{self.size[1]}.")
        is_empty = True
        for annotated_shape in self.shapes:
            mask = _rasterize_shape(annotated_shape, height, width)
            is_empty &= not mask.any()
            yield annotated_shape, mask
        if is_empty:
            raise UserError(f"The annotation of {sample} covers no pixel of its frame.")


def _rasterize_shape(shape: Shape, height: int, width: int) -> np.ndarray:
    if shape.kind == "runs":
        mask_height, mask_width, *run_lengths = map(int, shape.values)
        return resize_image(decode_runs(run_lengths, (mask_height, mask_width)), (height, width))
    points, mask = np.reshape(shape.values, (-1, 2)).clip(-1, 2) * (width, height), np.zeros((height, width), bool)
    if shape.kind == "box":
        left, top, right, bottom = np.rint(points).clip(0).astype(int).ravel()
        mask[top:bottom, left:right] = True
        return mask
    # The even-odd rule on pixel centers. OpenCV would include every pixel that an edge touches.
    (x0, y0), (x1, y1), centers = points.T, np.roll(points, -1, 0).T, np.arange(height) + 0.5
    rows, edges = np.nonzero((y0 <= centers[:, None]) != (y1 <= centers[:, None]))
    crossings = x0[edges] + (centers[rows] - y0[edges]) * (x1 - x0)[edges] / (y1 - y0)[edges]
    toggles = np.zeros((height, width + 1), bool)
    np.logical_xor.at(toggles, (rows, np.ceil(crossings - 0.5).clip(0, width).astype(int)), True)
    return np.logical_xor.accumulate(toggles[:, :width], 1)


def read_annotations(
    path: Path, labels: Sequence[str], listing: Listing, prefer_breasts: bool = True
) -> dict[str, Annotation]:
    """Read `data.annotations`, and record in `listing` which entries have one and which annotations have no entry.

    Args:
        path: A COCO, LabelMe or YOLO file, or a directory that is searched recursively.
        labels: The labels to keep. If empty, all.
        listing: The entries to match.
        prefer_breasts: Whether to keep only the labels that contain "breast", if there are any and `labels` is empty.

    Returns:
        The annotations by sample name.
    """
    images = _read_annotated_images(path, listing.entries, "data.annotations")
    annotations = _match_annotations(path, images, labels, listing, "data.annotations", prefer_breasts)
    selected = sorted({shape.label for annotation in annotations.values() for shape in annotation.shapes})
    message = (
        f"{format_count(len(annotations), 'sample')} take their region from the labels "
        f"{escape_unprintable(format_truncated_list(selected))}."
    )
    unannotated = [entry.sample for entry in listing.entries if entry.sample not in annotations and not entry.masks]
    if unannotated:
        message += (
            f" {len(unannotated)} have no annotation, and get the usual region: {format_truncated_list(unannotated)}."
        )
    listing.add_issue("annotations", message)
    return annotations


def read_atlas_examples(path: Path, labels: Sequence[str], listing: Listing) -> dict[str, Annotation]:
    """Read `data.atlas` like `read_annotations`, without the files of `thermocnn annotate` that were not edited."""
    images = _read_annotated_images(path, listing.entries, "data.atlas")
    if images and all(image.is_prefilled for image in images):
        raise UserError(f"data.atlas={path} has no edited file. Outline the regions on a few images in LabelMe.")
    edited = [image for image in images if not image.is_prefilled]
    return _match_annotations(path, edited, labels, listing, "data.atlas", prefer_breasts=False)


def _match_annotations(
    path: Path,
    images: Sequence[AnnotatedImage],
    labels: Sequence[str],
    listing: Listing,
    setting: str,
    prefer_breasts: bool,
) -> dict[str, Annotation]:
    available = sorted({shape.label for image in images for shape in image.shapes})
    if available and (unknown := [label for label in labels if label not in available]):
        raise UserError(
            f"data.annotation_labels has {format_truncated_list(unknown)}, "
            f"but the labels of {setting} are {format_truncated_list(available)}."
        )
    selected = labels or [label for label in available if prefer_breasts and "breast" in label.casefold()] or available
    matches = match_images(listing.entries, [image for image in images if image.shapes], path, setting)
    annotations = {
        sample: Annotation(image.size, shapes)
        for sample, image in matches.image_by_sample.items()
        if (shapes := tuple(shape for shape in image.shapes if shape.label in selected))
    }
    unmatched = escape_unprintable(format_truncated_list(matches.unmatched))
    if not annotations:
        raise UserError(
            f"{setting}={path} has no COCO, YOLO or LabelMe region that matches a sample's path, such as "
            f"{format_truncated_list(entry.sample for entry in listing.entries[:2])}."
            + (f" It has {unmatched}." if unmatched else "")
        )
    if unmatched:
        count = format_count(len(matches.unmatched), "annotated image")
        listing.add_issue("annotations", f"{setting} has {count} that no sample matches: {unmatched}.")
    return annotations


def _read_annotated_images(path: Path, entries: Sequence[Entry], setting: str) -> list[AnnotatedImage]:
    if not path.exists():
        raise UserError(f"{setting}={path} does not exist.")
    index = FileIndex(entries)
    sample_files = {file.resolve() for file in index.names}
    files = [
        file
        for file in (sorted(path.rglob("*")) if path.is_dir() else [path])
        if file.suffix.lower() in (".json", ".txt")
        and not (file.name.startswith(".") or file.name in CLASS_LIST_FILENAMES or file.resolve() in sample_files)
    ]
    located = [
        (file, image) for file in files if file.suffix.lower() == ".json" for image in read_json_annotations(file)
    ]
    # Any other text file may be a note or an excluded matrix.
    yolo_files = [file for file in files if file.suffix.lower() == ".txt" and index.find_files(file.name)]
    located += zip(yolo_files, read_yolo_annotations(yolo_files), strict=True)

    validate_export, images = functools.cache(_validate_roboflow_export), []
    for file, image in located:
        if is_roboflow_name(image.name):
            validate_export(file.parent)
            image = image._replace(size=None)  # by default, Roboflow stretches images to a square
        images.append(image)
    return images


def _validate_roboflow_export(directory: Path) -> None:
    if path := find_nearby_file(directory, ["README.roboflow.txt"]):
        with wrap_read_errors(path):
            if step := _ROBOFLOW_GEOMETRY.search(read_bytes(path).decode(errors="replace")):
                raise UserError(
                    f"lists the step '{step[0][2:].strip()}', so the shapes do not fit the original images. "
                    "Export a version without augmentation, cropping or padding"
                )
