"""The cohort and flow tables."""

import pandas as pd
from scipy import stats

from thermocnn.utils.files import read_csv


def test_flow_counts_sum_to_file_count(edge_case_directory):
    counts = {row["Step"]: int(row["Number"]) for row in read_csv(edge_case_directory / "run/tables/flow.csv")}
    assert counts["Files found"] == len(list(edge_case_directory.glob("data/*/*/*.txt"))) == 14
    assert sum(count for step, count in counts.items() if step.startswith("Excluded")) == 3
    assert counts["Images kept"] == counts["Patients tested"] == 11


def test_cohort_table_summarizes_covariates_by_class(edge_case_directory):
    run = edge_case_directory / "run"
    rows = {row.pop("Characteristic"): list(row.values())[:3] for row in read_csv(run / "tables/cohort.csv")}
    cohort = pd.read_csv(run / "cohort.csv")
    groups = [cohort.age[cohort.label == 0], cohort.age[cohort.label == 1], cohort.age]
    assert rows["age, median (quartiles)"] == [
        "{1:g} ({0:g} to {2:g})".format(*ages.quantile([0.25, 0.5, 0.75])) for ages in groups
    ]
    assert rows["age: missing"] == ["0", "1", "1"]
    assert rows["site: _a & b"] == ["3 (60 %)", "2 (40 %)", "5 (50 %)"]
    (age_row,) = (row for row in read_csv(run / "tables/cohort.csv") if row["Characteristic"].startswith("age,"))
    assert age_row["p"] == f"{stats.kruskal(groups[0].dropna(), groups[1].dropna()).pvalue:.3f}"
