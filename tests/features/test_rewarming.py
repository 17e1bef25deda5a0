"""Features of the rewarming curves of a region and its surrounding skin."""

import dataclasses

import cv2
import numpy as np
import pytest
from scipy import ndimage
from sklearn.metrics import roc_auc_score

from thermocnn.cohort.preprocessing.surround import compute_surround_curve
from thermocnn.errors import UserError
from thermocnn.features.catalog import compute_feature_matrix
from thermocnn.features.rewarming import compute_rewarming_features, compute_surround_features, fit_legendre_quadratic
from thermocnn.study.splits import KFold

from ..helpers import build_test_cohort, fit_folds
from .utils import WINDOW

PHANTOM = ["data.kind=sequences", "data.patients=32", "data.frames=4", "data.size=32", "data.rewarming=0.15"]


def test_fit_legendre_quadratic_recovers_coefficients():
    times = np.linspace(-1, 1, 9)
    curve = 30 + 2 * times - 0.5 * (3 * times**2 - 1) / 2
    curve[3] = np.nan
    np.testing.assert_allclose(fit_legendre_quadratic(curve), [30, 2, -0.5])
    np.testing.assert_allclose(fit_legendre_quadratic(np.array([30.0, 31.0])), [30.5, 0.5, 0])


def test_fit_legendre_quadratic_uses_frame_times():
    times = np.array([0, 1, 2, 3, 30, 60.0])
    np.testing.assert_allclose(fit_legendre_quadratic(29 + times / 30, times), [30, 1, 0], atol=1e-9)
    np.testing.assert_allclose(fit_legendre_quadratic(np.array([29.0]), times), [29, 0, 0])


def test_surround_curve_averages_annulus_inside_body_mask():
    rows, columns = np.indices((40, 40))
    region, body = np.hypot(rows - 20, columns - 20) < 9, columns < 30
    frames = np.where(body, 33 + np.random.default_rng(0).normal(size=(3, 40, 40)), 20).astype(np.float32)[..., None]
    annulus = ~region & (ndimage.distance_transform_edt(~region) <= region.sum() ** 0.5 / 4) & (columns < 28)
    np.testing.assert_allclose(
        compute_surround_curve(frames, region[None], body), frames[:, annulus].mean(1), rtol=1e-6
    )
    assert np.isnan(compute_surround_curve(frames, body[None], body)).all()


@pytest.mark.parametrize("relative", ["true", "false"])
def test_features_recover_linear_rewarming_of_cooled_patch(tmp_path, relative):
    mask = np.zeros((48, 64), np.uint8)
    mask[16:32, 20:44] = 255
    cv2.imwrite(str(tmp_path / "mask.png"), mask)
    for patient in range(2):
        skin = 34 + np.random.default_rng(patient).normal(0, 0.05, (5, 48, 64))
        np.save(tmp_path / f"{patient}.npy", skin - np.linspace(3, 1, 5)[:, None, None] * (mask > 0))
    table = tmp_path / "table.csv"
    table.write_text("path,mask,label,patient\n0.npy,mask.png,healthy,a\n1.npy,mask.png,sick,b\n")
    overrides = ["data.kind=sequences", "data.size=16", "data.body_finder=none", f"data.relative={relative}"]
    sample = build_test_cohort("data=table", f"data.root={table}", *overrides).samples[0]
    shifted = dataclasses.replace(sample, pixels=sample.pixels + 2)
    np.testing.assert_allclose(compute_rewarming_features(sample), [32, 1, 0], atol=0.02)
    np.testing.assert_allclose(compute_surround_features(sample), [-2, 1, 0], atol=0.02)
    np.testing.assert_allclose(compute_surround_features(shifted), compute_surround_features(sample), atol=0.01)
    delayed = dataclasses.replace(sample, times=np.array([0, 1, 2, 3, 40.0]))
    for name in ("rewarming", "surround"):  # the cache must not return the fit without times
        assert not np.allclose(*compute_feature_matrix([sample, delayed], [name], WINDOW))
    with pytest.raises(UserError, match=r"0\.npy.*model\.features=\[rewarming\]"):
        compute_feature_matrix([dataclasses.replace(sample, surround=sample.surround * np.nan)], ["surround"], WINDOW)


def compute_phantom_auc(*overrides):
    cohort = build_test_cohort(*PHANTOM, "data.lesion=0", *overrides)
    splits = KFold(repeats=1, folds=4).split(cohort.patients, cohort.labels, 0)
    folds = fit_folds(cohort, splits, list(splits), "model=rewarming")
    return roc_auc_score(cohort.labels, np.nansum([fold.scores[:, 1] for fold in folds], 0))


def test_alignment_restores_auc_under_patient_motion():
    static, moving = compute_phantom_auc(), compute_phantom_auc("data.drift=10")
    aligned = compute_phantom_auc("data.drift=10", "data.align=true")
    assert moving < static - 0.1 and abs(aligned - static) <= 0.03
