"""The comparison of the clinical, image and combined models."""

import numpy as np
import pytest
from scipy import stats
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from benchmarks.simulated_runs import create_run, simulate_cohort
from thermocnn.analysis.added_value import compute_added_value, fit_clinical_models
from thermocnn.analysis.run_data import RunData
from thermocnn.utils.files import read_csv

from ..helpers import TINY
from .helpers import AGES, LABELS, run_study_with_age


def test_clinical_auc_matches_sklearn_and_missing_values_are_counted(clinical_run):
    probabilities = np.zeros(40)
    for roles in clinical_run.read_splits().values():
        ranks = (stats.rankdata(AGES, nan_policy="omit") - 0.5) / np.isfinite(AGES).sum()
        basis = np.exp(-18 * (ranks[:, None] - np.linspace(0, 1, 6)) ** 2)
        x = np.column_stack([AGES / np.nanstd(AGES[roles == "train"]), basis])
        x = SimpleImputer().fit(x[roles == "train"]).transform(x)
        model = LogisticRegression(class_weight="balanced", tol=1e-9).fit(x[roles == "train"], LABELS[roles == "train"])
        probabilities[roles == "test"] = model.predict_proba(x[roles == "test"])[:, 1]
    rows = {row["model"]: row for row in read_csv(clinical_run.path / "added_value.csv")}
    assert list(rows) == ["clinical", "image", "both"]
    assert float(rows["clinical"]["auc"]) == pytest.approx(roc_auc_score(LABELS, probabilities))
    assert float(rows["both"]["gain"]) == pytest.approx(float(rows["both"]["auc"]) - float(rows["clinical"]["auc"]))
    assert clinical_run.metrics["added_value"]["missing"] == {"age": [3, 2]}


def test_combined_model_is_independent_of_test_labels(tmp_path):
    is_test, probabilities = np.arange(40) >= 28, []
    overrides = [*(override for override in TINY if not override.startswith("cv.")), "cv=fixed", "clinical=[age]"]
    split = np.where(is_test, "test", "train")
    for name, labels in (("original", LABELS), ("flipped", LABELS ^ is_test)):
        run = RunData(run_study_with_age(tmp_path / name, *overrides, labels=labels, split=split))
        probabilities.append(fit_clinical_models(run)["both"].risks.values)
    np.testing.assert_array_equal(*probabilities)


@pytest.mark.parametrize(("design", "name"), [("risk peaks at one age", "age"), ("16 numbered sites", "site")])
def test_only_an_independent_signal_adds_value(design, name):
    rng = np.random.default_rng(0)
    cohort, gains = simulate_cohort(rng, (150, 150), design, 0.8), []
    for signal in (0, rng.normal(2 * cohort.labels)):
        scores = stats.logistic.cdf(4 * cohort.covariate_risk - 2 + signal)
        run = create_run(cohort, lambda _, scores=scores: scores, "cv.repeats=1", "cv.folds=5", f"clinical=[{name}]")
        gains.append(compute_added_value(run).rows[-1].gain_low)
    assert gains[0] <= 0 < gains[1]


def test_decision_curve_has_clinical_model_at_the_cohort_prevalence(clinical_run):
    rng = np.random.default_rng(0)
    cohort = simulate_cohort(rng, (160, 40), "120 days", 0.5)
    run = create_run(cohort, lambda _: np.full(200, 0.2), "cv.repeats=1", "cv.folds=5", "clinical=[age]")
    assert fit_clinical_models(run)["clinical"].risks.values[..., 1].mean() == pytest.approx(0.2, abs=0.02)
    row = read_csv(clinical_run.path / "tables/decision_curve.csv")[3]
    risks = fit_clinical_models(RunData(clinical_run))["clinical"].risks
    is_treated, labels = risks.values[0, :, 1] >= 0.2, risks.level.labels
    expected = ((is_treated & (labels == 1)).sum() - (is_treated & (labels == 0)).sum() / 4) / 40
    assert (row["Risk threshold"], row["Treat all"], row["Clinical model"]) == ("0.20", "0.375", f"{expected:.3f}")
