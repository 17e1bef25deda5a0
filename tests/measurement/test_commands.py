"""`thermocnn measure`, `thermocnn annotate` and the feature set `regions`, on files."""

import json

import numpy as np
import pytest
from PIL import Image

import thermocnn
from thermocnn.commands.annotate import annotate_dataset
from thermocnn.commands.measure import run_measure_command
from thermocnn.errors import UserError
from thermocnn.features.catalog import compute_feature_matrix
from thermocnn.launch import compose
from thermocnn.utils.files import read_csv

from ..helpers import build_test_cohort
from .feet import ANGIOSOMES, simulate_foot, write_coco_masks

FEET = {
    f"p{patient}_{side[0].upper()}.npy": simulate_foot(index, side, offset=5 * (index == 6))
    for index, (patient, side) in enumerate((patient, side) for patient in range(4) for side in ("left", "right"))
}
TRUE_MEANS = {(file, name): image[masks[name]].mean() for file, (image, masks) in FEET.items() for name in masks}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    directory = tmp_path_factory.mktemp("feet")
    (directory / "data").mkdir()
    for file, (image, _) in FEET.items():
        np.save(directory / "data" / file, image)
    rows = [f"data/{file},{file[:2]},{file[3]},{'sick' if file > 'p2' else 'healthy'}" for file in FEET]
    (directory / "table.csv").write_text("\n".join(["path,patient,side,label", *rows]))
    (directory / "unlabeled.csv").write_text(
        "\n".join(["path,patient,side", *(row.rpartition(",")[0] for row in rows)])
    )
    write_coco_masks(directory / "atlas.json", {"p0_L.png": FEET["p0_L.npy"][1]})
    return directory


def get_overrides(root, table="table.csv"):
    return ["data=table", f"data.root={root / table}", f"data.atlas={root / 'atlas.json'}"]


def assert_true_means(rows):
    means = {(sample.removeprefix("data/"), region): float(mean) for sample, region, mean in rows}
    assert means == pytest.approx(TRUE_MEANS, abs=0.3)


def test_measure_writes_tables_and_report(root, tmp_path):
    run_measure_command(compose([*get_overrides(root), f"out={tmp_path}"]))
    rows = read_csv(tmp_path / "measurements.csv")
    assert " ".join(rows[0]) == "sample patient label side region frame mean std min max p95 pixel_count"
    assert_true_means((row["sample"], row["region"], row["mean"]) for row in rows)
    threshold_rows = read_csv(tmp_path / "tables" / "asymmetry_threshold.csv")
    assert [row["Above the threshold"] for row in threshold_rows] == ["0 (0%)", "1 (50%)"]
    confidences = [float(row["confidence"]) for row in read_csv(tmp_path / "regions.csv")[:-1]]
    assert confidences == sorted(confidences)
    assert (tmp_path / "report.html").read_text("utf-8").count("data:image/jpeg") == len(FEET)


def test_measure_needs_no_labels(root):
    result = thermocnn.measure_regions(overrides=get_overrides(root, "unlabeled.csv"))
    assert_true_means((row.sample, row.region, row.mean) for row in result.rows)
    assert {(row.label, row.patient_count) for row in result.summary} == {("", 4)}
    result = thermocnn.measure_regions(overrides=["data=folder", f"data.root={root / 'data'}", "data.patient=file"])
    assert [row.mean for row in result.rows] == pytest.approx([image[image > 0].mean() for image, _ in FEET.values()])


def test_annotate_round_trip_keeps_edits(root, tmp_path):
    config = compose([*get_overrides(root), f"out={tmp_path}"])
    annotate_dataset(config)
    assert Image.open(tmp_path / "p1_L.png").size == (96, 96)
    table = get_overrides(root)[:2]
    result = thermocnn.measure_regions(overrides=[*table, f"data.annotations={tmp_path}"])
    assert_true_means((row.sample, row.region, row.mean) for row in result.rows)
    with pytest.raises(UserError, match="data.atlas"):
        thermocnn.measure_regions(overrides=[*table, f"data.atlas={tmp_path}"])

    document = json.loads((tmp_path / "p1_L.json").read_bytes())
    document["shapes"] = [document["shapes"][0] | {"label": "arch"}]
    edits = {"p1_L.json": json.dumps(document), "p2_L.json": "{ truncated"}
    for name, text in edits.items():
        (tmp_path / name).write_text(text)
    annotate_dataset(compose([*table, f"out={tmp_path}"]))
    assert {name: (tmp_path / name).read_text() for name in edits} == edits
    assert json.loads((tmp_path / "p3_L.json").read_bytes())["shapes"][0]["label"] == "body"
    (tmp_path / "p2_L.json").unlink()
    result = thermocnn.measure_regions(overrides=[*table, f"data.atlas={tmp_path}"])
    assert {row.region for row in result.rows} == {"arch"}


def test_output_directory_cannot_contain_data(root):
    with pytest.raises(UserError, match="out="):
        annotate_dataset(compose([*get_overrides(root)[:2], f"out={root}"]))


def test_region_features_have_statistics_of_each_region(root):
    samples = build_test_cohort(*get_overrides(root), "data.size=64").samples
    features = compute_feature_matrix(samples, ["regions"], (20, 40)).reshape(len(FEET), 6, 5)
    expected = [[TRUE_MEANS[file, name] for name in ANGIOSOMES] for file in FEET]
    np.testing.assert_allclose(features[:, 2:, 0], expected, atol=0.3)

    samples = build_test_cohort(*get_overrides(root)[:2], "data.size=64").samples
    features = compute_feature_matrix(samples, ["regions"], (20, 40)).reshape(len(FEET), 2, 5)
    np.testing.assert_allclose(features[:, 0, 0], [image[image > 0].mean() for image, _ in FEET.values()], atol=0.05)
