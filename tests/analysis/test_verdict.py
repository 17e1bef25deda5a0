"""The verdict on simulated runs."""

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from benchmarks.simulated_runs import PROTOCOLS, LinearScorer, create_run, simulate_cohort
from benchmarks.verdict import find_flagged_confounders
from thermocnn.analysis.confounders import evaluate_baselines
from thermocnn.analysis.subgroups import evaluate_held_out_groups


def simulate_run(class_sizes, design, protocol, confounder_auc):
    rng = np.random.default_rng(0)
    cohort = simulate_cohort(rng, class_sizes, design, confounder_auc)
    return create_run(cohort, LinearScorer(rng, cohort, 0.8), *PROTOCOLS[protocol])


@pytest.mark.parametrize(
    ("class_sizes", "design", "protocol", "confounder_auc", "expected"),
    [
        ((100, 10), "2 named sites", "kfold", 0.9999, {"site"}),
        ((40, 40), "6 named sites", "group", 0.9999, {"site"}),
        ((40, 40), "16 numbered sites", "group", 0.9999, {"site"}),
        ((40, 40), "16 numbered sites", "kfold", 0.9, {"site"}),
        ((40, 40), "120 days", "temporal", 0.9, {"date"}),
        ((40, 40), "risk peaks at one age", "kfold", 0.9, {"age"}),
        ((40, 40), "6 named sites", "group", 0.5, set()),
    ],
)
def test_only_the_confounder_is_flagged(class_sizes, design, protocol, confounder_auc, expected):
    assert find_flagged_confounders(simulate_run(class_sizes, design, protocol, confounder_auc)) == expected


def test_group_auc_summarizes_the_aucs_within_sites():
    run = simulate_run((150, 150), "2 named sites", "group", 0.8)
    groups = list(evaluate_held_out_groups(run))
    assert [group.group for group in groups] == ["A", "B"]
    expected = [
        roc_auc_score(run.labels[roles == "test"], run.records[fold].scores[roles == "test", 1])
        for fold, roles in run.splits.items()
    ]
    assert [group.auc.mean for group in groups] == pytest.approx(expected)
    assert min(expected) <= run.unit_scores.bootstrap_aucs.estimate_auc().mean <= max(expected)


def test_weak_confounder_does_not_rival_a_strong_model():
    rng = np.random.default_rng(1)
    cohort = simulate_cohort(rng, (40, 40), "6 years", 0.74)
    scores = stats.logistic.cdf(rng.normal(2.2 * cohort.labels))
    baseline = evaluate_baselines(create_run(cohort, lambda _: scores, *PROTOCOLS["kfold"]))[0]
    assert (baseline.control, baseline.suspect, baseline.rivals) == ("date", True, False)
