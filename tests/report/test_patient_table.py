"""The table of patients."""

from dataclasses import replace

import numpy as np

from thermocnn.analysis.run_data import RunData
from thermocnn.report.patient_table import build_patient_table
from thermocnn.runs.directory import RunDirectory
from thermocnn.utils.files import read_csv


def test_excluded_duplicate_is_listed_with_its_original(edge_case_directory):
    rows = [row for row in read_csv(edge_case_directory / "run/tables/patients.csv") if row["Excluded duplicates"]]
    assert len(rows) == 1
    assert all(patient in " ".join(rows[0].values()) for patient in ("@p0", "copy"))


def test_merged_ids_and_tied_predictions_are_shown(edge_case_directory):
    run = RunData(RunDirectory(edge_case_directory / "run"))
    run.cohort_rows[0]["listed_patient"] = "alias"
    predictions = np.ones_like(run.unit_scores.predictions)
    predictions[0, 0] = 0
    run.unit_scores = replace(run.unit_scores, predictions=predictions)
    table = build_patient_table(run, include_covariates=False)
    patients, _, usual_predictions, *_ = columns = list(zip(*table.rows, strict=True))
    assert usual_predictions[:2] == ("tie", run.cohort.classes[1])
    assert columns[table.header.index("Merged ids")][patients.index(run.get_column("patient")[0])] == "alias"
