"""The statistics of `thermocnn.measure_regions` on arrays, against SciPy."""

import numpy as np
import pytest
from scipy import stats

import thermocnn
from thermocnn.errors import UserError
from thermocnn.measurement.comparison import adjust_holm
from thermocnn.measurement.tables import Measurement, compute_asymmetries

from .feet import ANGIOSOMES, simulate_foot

SAMPLES = [(patient, side) for patient in range(9) for side in ("left", "right")]
LABELS = ["sick" if patient > 3 else "healthy" for patient, _ in SAMPLES]
PATIENTS, SIDES = zip(*SAMPLES, strict=True)
IMAGES, REGIONS = zip(
    *(simulate_foot(index, side, offset=patient // 4) for index, (patient, side) in enumerate(SAMPLES)), strict=True
)
MEANS = np.reshape(
    [
        [image[masks[name]].mean(dtype=float) for name in ANGIOSOMES]
        for image, masks in zip(IMAGES, REGIONS, strict=True)
    ],
    (9, 2, 4),
)


@pytest.fixture(scope="module")
def result():
    return thermocnn.measure_regions(IMAGES, REGIONS, labels=LABELS, patients=PATIENTS, sides=SIDES)


def test_region_statistics_equal_scipy(result):
    values = IMAGES[3][REGIONS[3]["MCA"]].astype(float)
    (row,) = (row for row in result.rows if (row.sample, row.region) == ("sample_3", "MCA"))
    expected = stats.describe(values)
    assert row[:6] == ("sample_3", "1", "healthy", "right", "MCA", 0)
    assert row[6:] == pytest.approx(
        (expected.mean, expected.variance**0.5, *expected.minmax, stats.scoreatpercentile(values, 95), expected.nobs)
    )


@pytest.mark.parametrize(
    ("quantity", "values"),
    [
        ("mean", MEANS.mean(1)),
        ("left_minus_right", MEANS[:, 0] - MEANS[:, 1]),
        ("absolute_left_minus_right", abs(MEANS[:, 0] - MEANS[:, 1])),
        ("tci", abs(MEANS - (25.8, 25.7, 26.4, 26.1)).mean((1, 2))[:, None]),
    ],
)
def test_class_comparison_equals_scipy_on_patient_means(result, quantity, values):
    rows = [row for row in result.summary if (row.quantity, row.label) == (quantity, "sick")]
    healthy, sick = values[:4], values[4:]
    welch = stats.ttest_ind(sick, healthy, equal_var=False)
    cohens_d = stats.ttest_ind(sick, healthy).statistic * np.sqrt(1 / 4 + 1 / 5)
    expected = [
        np.full(len(rows), 5),
        sick.mean(0),
        stats.tstd(sick),
        sick.mean(0) - healthy.mean(0),
        *welch.confidence_interval(),
        cohens_d / stats.nct.mean(7, 1),  # the bias of d, with 7 degrees of freedom
        welch.pvalue,
        adjust_holm(welch.pvalue),
    ]
    np.testing.assert_allclose([row[3:] for row in rows], np.transpose(expected), rtol=1e-6)


def test_holm_adjustment_matches_manual_calculation():
    np.testing.assert_allclose(adjust_holm(np.array([0.04, np.nan, 0.01, 0.03, 0.6])), [0.09, np.nan, 0.04, 0.09, 0.6])


def test_patient_in_two_classes_is_omitted_from_tests():
    result = thermocnn.measure_regions(IMAGES, REGIONS, labels=["sick", *LABELS[1:]], patients=PATIENTS)
    assert {(row.label, row.patient_count) for row in result.summary} == {("healthy", 3), ("sick", 5)}
    assert len(result.warnings) == 1


def test_visits_are_paired_by_name():
    samples = {"v1_L.csv": 30, "v2_L.csv": 35, "v2_R.csv": 33, "v1_R.csv": 31, "v3_L.csv": 20}
    rows = [
        Measurement(name, "p", "", "left" if "L" in name else "right", "heel", 0, value, 0, 0, 0, 0, 1)
        for name, value in samples.items()
    ]
    assert [(row.right_sample, row.mean) for row in compute_asymmetries(rows)] == [("v1_R.csv", -1), ("v2_R.csv", 2)]


def test_sequence_without_regions_gets_transfer_in_each_frame(tmp_path):
    sequence = np.stack([IMAGES[2], np.where(IMAGES[2], IMAGES[2] + 1, 0)])
    result = thermocnn.measure_regions([IMAGES[0], sequence], [REGIONS[0], None], out=tmp_path)
    means = [row.mean for row in result.rows if row.sample == "sample_1"]
    np.testing.assert_allclose(np.reshape(means, (4, 2)), MEANS[1, 0, :, None] + (0, 1), atol=0.25)
    assert [row.origin for row in result.origins] == ["atlas", "annotation"]
    assert (tmp_path / "figures" / "rewarming.pdf").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"images": [np.zeros((8, 8, 3), np.uint8)]}, "data.scale"),
        ({"images": IMAGES[:1], "regions": [{"a": np.ones((2, 2))}]}, r"regions\[0\]"),
        ({"images": IMAGES[:2], "regions": REGIONS[:1]}, "regions"),
        ({"images": IMAGES[:1], "sides": ["up"]}, "sides"),
        ({"images": IMAGES[:2], "labels": ["a", "b"]}, "patients"),
        ({}, "images"),
    ],
)
def test_invalid_arguments_raise_user_error(arguments, message):
    with pytest.raises(UserError, match=message):
        thermocnn.measure_regions(**arguments)
