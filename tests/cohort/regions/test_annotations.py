"""User-defined regions from COCO, YOLO and LabelMe files."""

import itertools
import json

import numpy as np
import pytest
from skimage.draw import polygon2mask

from thermocnn.cohort.regions.annotation_files import read_json_annotations
from thermocnn.cohort.regions.annotations import Annotation
from thermocnn.errors import UserError

from ..scenes import get_issues, load_cohort, simulate_exam, write_cohort

SAMPLE_NAMES = [f"{('healthy', 'sick')[index % 2]}/p{index}/front" for index in range(4)]
BREAST_BOXES, ARMPIT_BOX = [(48, 60, 76, 90), (84, 62, 112, 96)], (10, 10, 30, 30)
UNION_BOX = (48, 60, 112, 96)
LABELED_BOXES = list(zip(["left_breast", "right_breast", "armpit"], [*BREAST_BOXES, ARMPIT_BOX], strict=True))


@pytest.fixture
def root(tmp_path):
    return write_cohort(tmp_path / "data", [simulate_exam(patient_index).frames[0] for patient_index in range(4)])


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def write_coco(directory, names=SAMPLE_NAMES, zoom=1, outlines=False, height=120):
    annotations = []
    for image, (category, (_, box)) in itertools.product(range(len(names)), enumerate(LABELED_BOXES)):
        x0, y0, x1, y1 = (zoom * coordinate for coordinate in box)
        shape = {"bbox": [x0, y0, x1 - x0, y1 - y0], "segmentation": [[x0, y0, x1, y0, x1, y1, x0, y1]] * outlines}
        annotations.append({"image_id": image, "category_id": category, **shape})
    size = {"width": 160 * zoom, "height": height * zoom}
    images = [{"id": index, "file_name": f"{name}.jpg", **size} for index, name in enumerate(names)]
    categories = [{"id": index, "name": label} for index, (label, _) in enumerate(LABELED_BOXES)]
    return write_file(directory / "coco.json", {"images": images, "annotations": annotations, "categories": categories})


def write_yolo(directory, class_list=("classes.txt", "left_breast\nright_breast\narmpit\n")):
    lines = [
        f"{index} {(x0 + x1) / 320} {(y0 + y1) / 240} {(x1 - x0) / 160} {(y1 - y0) / 120}"
        for index, (_, (x0, y0, x1, y1)) in enumerate(LABELED_BOXES)
    ]
    for name in SAMPLE_NAMES:
        write_file(directory / f"{name}.txt", "\r\n".join(lines))
    write_file(directory / class_list[0], class_list[1])
    return directory


def write_labelme(directory):
    shapes = [{"label": label, "points": [box[2:], box[:2]], "shape_type": "rectangle"} for label, box in LABELED_BOXES]
    shapes.append({"label": "breast nipple", "points": [[5, 5]], "shape_type": "point"})
    for name in SAMPLE_NAMES:
        write_file(directory / f"{name}.json", {"shapes": shapes, "imageWidth": 160, "imageHeight": 120})
    return directory


WRITERS = {
    "COCO boxes": write_coco,
    "COCO on a larger image": lambda directory: write_coco(directory, zoom=4),
    "COCO outlines": lambda directory: write_coco(directory, outlines=True),
    "COCO from Windows": lambda directory: write_coco(
        directory, ["C:\\export\\" + name.replace("/", "\\") for name in SAMPLE_NAMES]
    ),
    "YOLO": write_yolo,
    "YOLO with data.yaml": lambda directory: write_yolo(
        directory, ("data.yaml", "names: [left_breast, right_breast, armpit]")
    ),
    "LabelMe": write_labelme,
}


@pytest.mark.parametrize("writer", WRITERS.values(), ids=WRITERS)
def test_all_formats_yield_same_region(root, tmp_path, writer):
    cohort = load_cohort(root, f"data.annotations={writer(tmp_path / 'annotations')}")
    assert [sample.facts.box for sample in cohort.samples] == [UNION_BOX] * 4
    is_valid = ~np.isnan(cohort.samples[0].full_frames()[0, ..., 0])
    assert is_valid.sum() == 28 * 30 + 28 * 34
    assert not is_valid[:, 28:36].any()


def test_annotation_labels_filter_shapes_and_change_cohort_fingerprint(root, tmp_path):
    override = f"data.annotations={write_coco(tmp_path)}"
    single_label_cohort = load_cohort(root, override, "data.annotation_labels=left_breast")
    assert single_label_cohort.samples[0].facts.box == BREAST_BOXES[0]
    assert (
        len({single_label_cohort.fingerprint, load_cohort(root, override).fingerprint, load_cohort(root).fingerprint})
        == 3
    )
    with pytest.raises(UserError, match="data.annotation_labels.*nose.*armpit, left_breast"):
        load_cohort(root, override, "data.annotation_labels=nose")


def test_unannotated_samples_are_reported_and_recorded_in_traits(root, tmp_path):
    cohort = load_cohort(root, f"data.annotations={write_coco(tmp_path, SAMPLE_NAMES[::2])}")
    assert [sample.facts.traits["own_region"] for sample in cohort.samples] == ["yes", "yes", "no", "no"]
    assert "sick/p1/front.npy" in get_issues(cohort, "annotations")[0].message


def test_annotation_retains_sample_that_fails_torso_detection(root, tmp_path):
    np.save(root / f"{SAMPLE_NAMES[0]}.npy", simulate_exam(0).frames[0, ::-1])
    assert len(load_cohort(root).samples) == 3
    assert len(load_cohort(root, f"data.annotations={write_coco(tmp_path)}").samples) == 4


def test_polygon_and_rle_masks_match_reference(tmp_path):
    points = np.array([[5.2, 3.1], [33.7, 8.4], [20.3, 27.9], [16.1, 12.2]])
    expected = polygon2mask((30, 40), points[:, ::-1] - 0.5)
    run_counts = np.diff(np.flatnonzero(np.diff(np.r_[2, expected.T.ravel(), 2]))).tolist()

    def rasterize_segmentation(segmentation, width=40, height=30):
        image = {"id": 1, "file_name": "a.png", "width": width, "height": height}
        content = {"images": [image], "annotations": [{"image_id": 1, "segmentation": segmentation}]}
        (image,) = read_json_annotations(write_file(tmp_path / "a.json", content))
        return Annotation(image.size, image.shapes).rasterize((height, width), "a")[0]

    assert np.array_equal(rasterize_segmentation([points.ravel().tolist()]), expected)
    assert np.array_equal(rasterize_segmentation({"counts": run_counts}), expected)
    # The counts 40, 3, 5, 2 and 10, encoded manually: 40 takes two characters; the last two are the deltas −1 and 5.
    assert np.flatnonzero(rasterize_segmentation({"counts": "X135O5"}, 10, 6).T).tolist() == [40, 41, 42, 48, 49]


@pytest.mark.parametrize(
    ("writer", "message"),
    [
        (lambda directory: directory / "absent", "data.annotations=.*absent"),
        (lambda directory: write_file(directory / "a.json", "{"), "a.json.*JSON"),
        (
            lambda directory: write_file(directory / "a.json", {"annotations": [], "images": [{"id": 1}]}),
            "a.json.*file_name",
        ),
        (lambda directory: write_coco(directory, ["other"]), "data.annotations=.*other.jpg"),
        (lambda directory: write_coco(directory, ["front"]), "data.annotations.*front.jpg.*p0.front.npy"),
        (lambda directory: write_coco(directory, height=160), "160×120.*160×160"),
        (lambda directory: write_file(directory / "p0/front.txt", "0 48 60 76 90").parent, "front.txt.*line 1"),
    ],
)
def test_invalid_annotations_raise_user_error(root, tmp_path, writer, message):
    with pytest.raises(UserError, match=message):
        load_cohort(root, f"data.annotations={writer(tmp_path / 'annotations')}")
