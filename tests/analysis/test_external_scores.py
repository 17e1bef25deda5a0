"""Tables of scores from other models and from human readers."""

import re

import numpy as np
import pandas as pd
import pytest

from thermocnn.analysis.external_scores import read_external_scores
from thermocnn.analysis.run_data import RunData
from thermocnn.errors import UserError
from thermocnn.utils.files import read_csv

from ..helpers import run_command
from .helpers import LABELS


@pytest.fixture
def perfect_scores(clinical_run):
    table = pd.DataFrame(clinical_run.predictions.to_dicts())
    return table.assign(score=0.3 * table.score + 0.7 * table.label)


def test_compare_accepts_external_scores_and_predictions(clinical_run, perfect_scores, tmp_path, capsys):
    shuffled = perfect_scores.drop(columns=["patient", "label"]).sample(frac=1, random_state=0)
    shuffled.to_csv(tmp_path / "keras.csv", index=False)
    predictions = pd.DataFrame({"Patient": range(40), "Call": LABELS ^ (np.arange(40) < 8)})
    predictions.to_csv(tmp_path / "reader.csv", sep=";", index=False)
    run_command(
        "compare", clinical_run.path, tmp_path / "keras.csv", tmp_path / "reader.csv", "--out", tmp_path / "out"
    )
    aucs = {row["run"]: float(row["auc"]) for row in read_csv(tmp_path / "out/comparison.csv")}
    assert (aucs["keras.csv"], aucs["reader.csv"]) == (1, pytest.approx(0.8))
    pairs = read_csv(tmp_path / "out/pairs.csv")
    assert [(bool(row["auc_gap"]), bool(row["sensitivity_gap"])) for row in pairs] == [
        (row["against"] != "reader.csv", row["against"] == "reader.csv") for row in pairs
    ]
    assert capsys.readouterr().out.count("cannot vouch") == 2


@pytest.mark.parametrize(("column", "value"), [("fold", 0), ("repeat", "x"), ("score", 3), ("sample", "x")])
def test_invalid_value_raises_with_row_and_column(clinical_run, perfect_scores, tmp_path, column, value):
    perfect_scores.assign(**{column: value}).to_csv(tmp_path / "invalid.csv", index=False)
    with pytest.raises(UserError, match=rf"row \d+: {column}"):
        read_external_scores(tmp_path / "invalid.csv", RunData(clinical_run))


def test_missing_row_raises_with_sample_name(clinical_run, perfect_scores, tmp_path):
    perfect_scores[1:].to_csv(tmp_path / "incomplete.csv", index=False)
    with pytest.raises(UserError, match=rf"incomplete.csv .* {re.escape(perfect_scores['sample'][0])}\b"):
        read_external_scores(tmp_path / "incomplete.csv", RunData(clinical_run))
