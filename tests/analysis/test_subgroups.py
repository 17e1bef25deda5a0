"""Subgroups that the user defines."""

import numpy as np
import pytest

from benchmarks.simulated_runs import LinearScorer, create_run, simulate_cohort
from thermocnn.analysis.subgroups import define_subgroups, evaluate_subgroups
from thermocnn.cohort.covariates import Column
from thermocnn.errors import UserError


def test_cut_points_and_value_sets_define_subgroups():
    rng = np.random.default_rng(0)
    cohort = simulate_cohort(rng, (30, 30), "6 named sites", 0.5)
    definitions = "report.subgroups={Age:[65,50],site:[[a,B],C],date:[2021-01-01]}"
    results = evaluate_subgroups(create_run(cohort, LinearScorer(rng, cohort, 0.8), "cv.repeats=1", definitions))
    ages, sites, dates = (np.array(cohort.covariates[name]) for name in ("age", "site", "date"))
    is_early = np.array([date.year < 2021 for date in dates])
    assert {(result.covariate, result.group): sum(result.patients) for result in results} == {
        ("age", "below 50"): (ages < 50).sum(),
        ("age", "from 50, below 65"): ((ages >= 50) & (ages < 65)).sum(),
        ("age", "from 65"): (ages >= 65).sum(),
        ("site", "A, B"): np.isin(sites, ["A", "B"]).sum(),
        ("site", "C"): (sites == "C").sum(),
        ("date", "before 2021-01-01"): is_early.sum(),
        ("date", "from 2021-01-01"): (~is_early).sum(),
    }


@pytest.mark.parametrize(("values", "item"), [(["A", "B"], "C"), (["1", "2"], "old"), (["2020-01-01"], 50.0)])
def test_invalid_item_raises(values, item):
    with pytest.raises(UserError, match="report.subgroups"):
        define_subgroups("x", Column.parse(values), [item])
