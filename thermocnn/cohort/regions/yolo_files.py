"""Reader for YOLO label files: boxes, polygons, oriented boxes, and the boxes of pose labels."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import yaml

from ...errors import UserError
from ...io.file_utils import read_bytes, wrap_read_errors
from .annotation_files import AnnotatedImage, Shape

CLASS_LIST_FILENAMES = ("data.yaml", "dataset.yaml", "classes.txt", "obj.names", "labels.txt")

_MAX_POSE_SOLIDITY = 0.7  # a box and keypoints, joined as if they were vertices, fill little of their convex hull
_KEYPOINT_MARGIN = 0.02  # of the image; a keypoint may lie this far outside its box


class _Dataset(NamedTuple):
    class_names: dict[str, str]  # by index
    has_keypoints: bool | None  # None without a YAML file


class _Line(NamedTuple):
    label: str
    values: np.ndarray


def find_nearby_file(directory: Path, filenames: Sequence[str]) -> Path | None:
    """Return the first of `filenames` in `directory` or its two nearest parents."""
    candidates = (parent / name for parent in (directory, *list(directory.resolve().parents)[:2]) for name in filenames)
    return next((candidate for candidate in candidates if candidate.is_file()), None)


def read_yolo_annotations(paths: Sequence[Path]) -> list[AnnotatedImage]:
    """Read the YOLO files `paths` of one dataset, with the class names of a class list near them.

    A line has a class index, then a box (center, size, optional confidence), the vertices of a polygon, or a box with
    keypoints. `kpt_shape` in data.yaml identifies the last; without that file, the geometry of all lines does.
    """
    lines_by_path = {path: _read_lines(path) for path in paths}
    long_lines = [line.values for lines in lines_by_path.values() for line in lines if len(line.values) >= 6]
    resembles_pose, read_dataset, images = _resembles_pose(long_lines), functools.cache(_read_dataset), []
    for path, lines in lines_by_path.items():
        dataset, shapes = read_dataset(path.parent), []
        is_pose = resembles_pose if dataset.has_keypoints is None else dataset.has_keypoints
        for index, values in lines:
            label = dataset.class_names.get(index, index)
            if len(values) < 6 or is_pose or _has_visibility_flags(values):
                x, y, width, height = values[:4].tolist()
                shapes.append(Shape(label, "box", (x - width / 2, y - height / 2, x + width / 2, y + height / 2)))
            else:
                shapes.append(Shape(label, "outline", tuple(values[: len(values) // 2 * 2].tolist())))
        images.append(AnnotatedImage(path.as_posix(), None, tuple(shapes)))
    return images


def _read_dataset(directory: Path) -> _Dataset:
    path = find_nearby_file(directory, CLASS_LIST_FILENAMES)
    if path is None:
        return _Dataset({}, None)
    with wrap_read_errors(path):
        text = read_bytes(path).decode("utf-8-sig", errors="replace")
        if path.suffix != ".yaml":
            return _Dataset({str(index): name.strip() for index, name in enumerate(text.strip().splitlines())}, None)
        try:
            content = yaml.safe_load(text)
            names = content["names"].items() if isinstance(content["names"], dict) else enumerate(content["names"])
            return _Dataset({str(index): str(name) for index, name in names}, "kpt_shape" in content)
        except (yaml.YAMLError, KeyError, TypeError) as error:
            raise UserError("has no list of class names under 'names'") from error


def _read_lines(path: Path) -> list[_Line]:
    lines = []
    with wrap_read_errors(path):
        text = read_bytes(path).decode("utf-8-sig", errors="replace") if path.stat().st_size else ""  # no objects
        for line_number, line in enumerate(text.splitlines(), 1):
            if not line.strip():
                continue
            label, *tokens = line.split()
            try:
                values = np.array(tokens, float)
            except ValueError:
                values = np.empty(0)
            coordinates = np.delete(values, np.s_[6::3]) if _has_visibility_flags(values) else values
            if len(values) < 4 or not (abs(coordinates - 0.5) <= 1).all():
                raise UserError(
                    f"is not a YOLO file: line {line_number} is not a class and coordinates between 0 and 1"
                )
            lines.append(_Line(label, values))
    return lines


def _has_visibility_flags(values: np.ndarray) -> bool:
    """Return True if a box is followed by (x, y, visibility) triples. Only a 2 cannot be a polygon's coordinate."""
    return len(values) % 3 == 1 and set(values[6::3]) <= {0, 1, 2} and (2 in values[6::3] or len(values) % 2 == 1)


def _resembles_pose(lines: Sequence[np.ndarray]) -> bool:
    """Return True if all `lines` are a box with the same number of keypoints inside, and implausible as polygons."""
    if len({len(values) for values in lines}) != 1 or len(lines[0]) % 2:
        return False
    points = np.array(lines, np.float32).reshape(len(lines), -1, 2)
    centers, half_sizes, keypoints = points[:, :1], points[:, 1:2] / 2, points[:, 2:]
    is_inside = (abs(keypoints - centers) <= half_sizes + _KEYPOINT_MARGIN).all(2) | ~keypoints.any(2)  # or unlabeled
    solidities = [cv2.contourArea(polygon) / max(cv2.contourArea(cv2.convexHull(polygon)), 1e-9) for polygon in points]
    is_box_valid = abs(centers - 0.5) + half_sizes <= 0.5 + _KEYPOINT_MARGIN
    return bool(is_box_valid.all() and is_inside.all() and np.median(solidities) < _MAX_POSE_SOLIDITY)
