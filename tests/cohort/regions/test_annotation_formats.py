"""Matching of annotations to samples, and the variants of each annotation format."""

import base64
import io
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from skimage.draw import polygon2mask

from thermocnn.cohort.entries import Entry, Listing
from thermocnn.cohort.regions.annotation_files import Shape
from thermocnn.cohort.regions.annotations import Annotation, read_annotations
from thermocnn.errors import UserError

BOX_LINE = "0 0.5 0.5 0.6 0.4"
ROBOFLOW_SUFFIX = "_jpg.rf.0123456789abcdef0123456789abcdef"


def read_masks(directory, files, samples=("sick/1.npy",), shape=(100, 100)):
    """Write the annotation `files`, and return the mask of each matched sample and the messages."""
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(content if isinstance(content, str) else json.dumps(content))
    listing = Listing([Entry(sample, sample, "", (Path("/data") / sample,)) for sample in samples])
    annotations = read_annotations(directory, (), listing)
    masks = {sample: np.any(item.rasterize(shape, sample), 0) for sample, item in annotations.items()}
    return masks, " ".join(issue.message for issue in listing.issues)


def create_coco(names, width=100, height=100, **shape):
    images = [{"id": name, "file_name": name, "width": width, "height": height} for name in names]
    shape = shape or {"bbox": [0, 0, width / 2, height / 2]}
    return {"a.json": {"images": images, "annotations": [{"image_id": name, **shape} for name in names]}}


@pytest.mark.parametrize(
    ("files", "samples"),
    [
        (create_coco(["healthy/1.jpg", "healthy/2.jpg"]), ["sick/1.npy", "healthy/2.npy"]),
        (create_coco(["other/1.jpg", "sick/2.jpg"]), ["sick/1.npy", "sick/2.npy"]),
        ({"healthy/labels/1.txt": BOX_LINE, "healthy/labels/2.txt": BOX_LINE}, ["sick/1.npy", "healthy/2.npy"]),
    ],
)
def test_annotation_of_absent_image_is_reported_and_not_applied(tmp_path, files, samples):
    masks, message = read_masks(tmp_path, files, samples)
    assert list(masks) == samples[1:]
    assert "/1." in message.partition("data.annotations")[2]


def test_directories_without_meaning_do_not_prevent_match(tmp_path):
    samples = ["sick/1.npy", "healthy/1.npy", "sick/2.npy"]
    files = {"sick/labels/1.txt": BOX_LINE, "export/2.txt": BOX_LINE, "healthy/labels/1.txt": ""}
    assert set(read_masks(tmp_path, files, samples)[0]) == {"sick/1.npy", "sick/2.npy"}


@pytest.mark.parametrize(
    "files",
    [
        {"1.txt": f"{BOX_LINE} 0.35 0.55 0.65 0.55"},
        {"1.txt": f"{BOX_LINE} 0.35 0.55 2 0.65 0.55 1"},
        {"1.txt": f"{BOX_LINE} 0.35 0.55 1 0 0 0 0.65 0.55 1"},
        {"1.txt": f"{BOX_LINE} 0.7 0.6", "data.yaml": "names: [a]\nkpt_shape: [1, 2]"},
    ],
)
def test_yolo_pose_yields_its_box(tmp_path, files):
    (mask,) = read_masks(tmp_path, files)[0].values()
    assert mask[30:70, 20:80].sum() == mask.sum() == 2400


def test_yolo_polygon_is_not_read_as_pose(tmp_path):
    (mask,) = read_masks(tmp_path, {"1.txt": "0 0.4 0.4 0.6 0.4 0.6 0.6 0.4 0.6"})[0].values()
    assert mask[40:60, 40:60].sum() == mask.sum() == 400


def test_coco_rle_is_decoded_at_its_own_size(tmp_path):
    segmentation = {"size": [10, 20], "counts": [100, 100]}
    (mask,) = read_masks(tmp_path, create_coco(["1.jpg"], 40, 20, segmentation=segmentation), shape=(20, 40))[
        0
    ].values()
    assert mask[:, 20:].sum() == mask.sum() == 400
    with pytest.raises(UserError, match=r"size of \[10, 20\]"):
        read_masks(tmp_path, create_coco(["1.jpg"], 10, 20, segmentation=segmentation))


@pytest.mark.parametrize(
    "files",
    [
        create_coco([f"T1-2013-00{ROBOFLOW_SUFFIX}.jpg"], 640, 640),
        {f"train/labels/T1-2013-00{ROBOFLOW_SUFFIX}.txt": "0 0.25 0.25 0.5 0.5"},
    ],
)
def test_roboflow_export_matches_original_unless_augmented(tmp_path, files):
    samples = ["test/T1.2013.00.txt", "train/T2.2013.00.txt"]
    readme = "* Auto-orientation of pixel data\n* Resize to 640x640 (Stretch)\n"
    masks, _ = read_masks(tmp_path, files | {"README.roboflow.txt": readme}, samples, (60, 80))
    assert masks[samples[0]][:30, :40].sum() == masks[samples[0]].sum() == 1200
    with pytest.raises(UserError, match="README.roboflow.txt.*flip"):
        read_masks(tmp_path, {"README.roboflow.txt": readme + "* 50% probability of horizontal flip"}, samples)


def test_labelme_mask_is_placed_at_its_box(tmp_path):
    patch, buffer = np.tri(4, 6, dtype=np.uint8), io.BytesIO()
    Image.fromarray(patch).save(buffer, "png")
    shape = {"label": "a", "shape_type": "mask", "points": [[10, 20], [15, 23]]}
    shape["mask"] = base64.b64encode(buffer.getvalue()).decode()
    (mask,) = read_masks(tmp_path, {"1.json": {"shapes": [shape], "imageWidth": 100, "imageHeight": 100}})[0].values()
    assert np.array_equal(mask, np.pad(patch, ((20, 76), (10, 84))))


@pytest.mark.parametrize("seed", range(10))
def test_random_polygon_matches_scikit_image(seed):
    points = np.random.default_rng(seed).uniform(-0.2, 1.2, (7, 2))
    mask, _ = Annotation(None, (Shape("a", "outline", tuple(points.ravel())),)).rasterize((30, 40), "a")
    assert np.array_equal(mask, polygon2mask((30, 40), points[:, ::-1] * (30, 40) - 0.5))
