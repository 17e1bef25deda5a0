"""The shapes of an annotated image, and readers for COCO and LabelMe files."""

import base64
import hashlib
import io
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image
from pydantic import BaseModel, ConfigDict, FiniteFloat, PositiveInt, ValidationError

from ...errors import UserError
from ...io.file_utils import read_bytes, wrap_read_errors
from ...io.limits import validate_shape
from .masks import encode_runs

_ASPECT_TOLERANCE = 0.02


class Shape(NamedTuple):
    """One labeled box, polygon or run-length mask."""

    label: str
    kind: Literal["box", "outline", "runs"]
    # For a box or outline: corners or vertices as x, y, x, y, …, normalized by the image's width and height.
    # For runs: the mask's height and width, then alternating background and foreground run lengths, column-major.
    values: tuple[float, ...]


class AnnotatedImage(NamedTuple):
    """The shapes annotated on one image."""

    name: str  # a path whose trailing components must match a sample's file
    size: tuple[int, int] | None  # width and height of the annotated image, if the format stores them
    shapes: tuple[Shape, ...]
    is_prefilled: bool = False  # written by `thermocnn annotate`, and not edited since


def has_same_aspect(first: Sequence[int], second: Sequence[int]) -> bool:
    """Return True if the sizes `first` and `second` have the same aspect ratio, up to rounding."""
    return abs(first[0] / first[1] * second[1] / second[0] - 1) <= _ASPECT_TOLERANCE


class _Record(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)


class _CocoImage(_Record):
    id: str
    file_name: str
    width: PositiveInt
    height: PositiveInt


class _CocoCategory(_Record):
    id: str
    name: str


class _CocoRle(BaseModel):
    counts: list[int] | str
    size: tuple[PositiveInt, PositiveInt] | None = None  # height and width


class _CocoAnnotation(_Record):
    image_id: str
    category_id: str = ""
    bbox: list[FiniteFloat] | None = None
    segmentation: list[list[FiniteFloat]] | _CocoRle | None = None


class _Coco(_Record):
    images: list[_CocoImage]
    annotations: list[_CocoAnnotation]
    categories: list[_CocoCategory] = []


class LabelMeShape(_Record):
    """One shape of a LabelMe file."""

    label: str
    points: list[tuple[FiniteFloat, FiniteFloat]]
    shape_type: str | None = None
    mask: str | None = None  # a base64 PNG of the box `points`


class _LabelMe(_Record):
    shapes: list[LabelMeShape]
    imageWidth: PositiveInt
    imageHeight: PositiveInt
    prefilledDigest: str = ""  # LabelMe preserves unknown keys


def compute_shapes_digest(shapes: Sequence[LabelMeShape]) -> str:
    """Return a hash of `shapes`, which reveals whether a prefilled LabelMe file was edited."""
    return hashlib.sha256(json.dumps([shape.model_dump() for shape in shapes]).encode()).hexdigest()[:16]


def read_json_annotations(path: Path) -> list[AnnotatedImage]:
    """Return the images annotated in the COCO or LabelMe file `path`, or an empty list for any other JSON file."""
    with wrap_read_errors(path):
        try:
            content = json.loads(read_bytes(path))
            if isinstance(content, dict) and "annotations" in content:
                return list(_convert_coco(_Coco(**content)))
            if isinstance(content, dict) and "shapes" in content:
                return [_convert_labelme(_LabelMe(**content), path)]
        except ValidationError as error:
            first_error = error.errors()[0]
            raise UserError(
                f"has an invalid {'.'.join(map(str, first_error['loc'][:3]))}: {first_error['msg']}"
            ) from error
        except (json.JSONDecodeError, UnicodeDecodeError) as error:
            raise UserError(f"is not JSON: {error}") from error
    return []


def _normalize_points(points: Sequence[float] | np.ndarray, size: tuple[int, int]) -> tuple[float, ...]:
    return tuple((np.reshape(points, (-1, 2)) / size).ravel().tolist())


def _convert_coco(coco: _Coco) -> Iterator[AnnotatedImage]:
    labels = {category.id: category.name for category in coco.categories}
    annotations_by_image = defaultdict(list)
    for annotation in coco.annotations:
        annotations_by_image[annotation.image_id].append(annotation)
    for image in coco.images:
        size, shapes = (image.width, image.height), []
        for annotation in annotations_by_image[image.id]:
            label, segmentation = labels.get(annotation.category_id, annotation.category_id), annotation.segmentation
            if isinstance(segmentation, _CocoRle):
                shapes.append(Shape(label, "runs", _convert_rle(segmentation, image)))
            elif segmentation and any(segmentation):
                if any(len(points) % 2 for points in segmentation):
                    raise UserError(f"has a polygon for {image.file_name} with an odd number of coordinates")
                shapes += [
                    Shape(label, "outline", _normalize_points(points, size)) for points in segmentation if points
                ]
            elif annotation.bbox and len(annotation.bbox) == 4:
                x, y, width, height = annotation.bbox
                shapes.append(Shape(label, "box", _normalize_points([x, y, x + width, y + height], size)))
        yield AnnotatedImage(image.file_name, size, tuple(shapes))


def _convert_rle(rle: _CocoRle, image: _CocoImage) -> tuple[int, ...]:
    height, width = rle.size or (image.height, image.width)
    validate_shape((height, width))
    if not has_same_aspect((width, height), (image.width, image.height)):
        raise UserError(
            f"has an RLE size of [{height}, {width}] for {image.file_name}, whose height and width are "
            f"{image.height} and {image.width}"
        )
    run_counts = _decode_rle_string(rle.counts) if isinstance(rle.counts, str) else rle.counts
    if sum(run_counts) != width * height or min(run_counts) < 0:
        raise UserError(f"has RLE counts for {image.file_name} that do not sum to {width}×{height}")
    return height, width, *run_counts


def _decode_rle_string(text: str) -> list[int]:
    """Decode COCO's compressed RLE: signed, 5 bits per character, and from index 3 on relative to index − 2."""
    run_counts: list[int] = []
    value = shift = 0
    for character in text:
        code = ord(character) - 48
        value, shift = value | (code & 0x1F) << shift, shift + 5
        if not code & 0x20:
            value -= (1 << shift) * bool(code & 0x10)
            run_counts.append(value + (run_counts[-2] if len(run_counts) > 2 else 0))
            value = shift = 0
    return run_counts


def _convert_labelme(image: _LabelMe, path: Path) -> AnnotatedImage:
    size, shapes = (image.imageWidth, image.imageHeight), []
    for shape in image.shapes:
        points = np.array(shape.points)
        if len(points) < 2:
            continue
        if shape.shape_type == "mask":
            shapes.append(Shape(shape.label, "runs", _convert_labelme_mask(shape, size)))
        elif shape.shape_type == "rectangle":
            shapes.append(Shape(shape.label, "box", _normalize_points(np.r_[points.min(0), points.max(0)], size)))
        elif shape.shape_type == "circle":
            angles = np.linspace(0, 2 * np.pi, 64, endpoint=False)
            circle = points[0] + np.linalg.norm(points[1] - points[0]) * np.c_[np.cos(angles), np.sin(angles)]
            shapes.append(Shape(shape.label, "outline", _normalize_points(circle, size)))
        elif shape.shape_type in ("polygon", "oriented_rectangle", None):  # points and lines have no area
            shapes.append(Shape(shape.label, "outline", _normalize_points(points, size)))
    is_prefilled = image.prefilledDigest == compute_shapes_digest(image.shapes)
    return AnnotatedImage(path.as_posix(), size, tuple(shapes), is_prefilled)


def _convert_labelme_mask(shape: LabelMeShape, size: tuple[int, int]) -> tuple[int, ...]:
    patch = Image.open(io.BytesIO(base64.b64decode(shape.mask or "")))
    for width, height in (patch.size, size):
        validate_shape((height, width))
    canvas = Image.new("L", size)
    canvas.paste(patch.convert("L"), (int(shape.points[0][0]), int(shape.points[0][1])))
    return size[1], size[0], *encode_runs(np.asarray(canvas) > 0)
