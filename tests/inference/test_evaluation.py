import re

import cv2
import pytest

import thermocnn
from thermocnn.utils.files import read_csv

from ..helpers import get_error_message, read_metrics, run_command, save_matrix, simulate_torso


def write_external_cohort(root, id_prefix):
    """Write ten new patients to `root`, and return the overrides that select them."""
    for index in range(10):
        save_matrix(root / ("healthy", "sick")[index % 2] / f"{id_prefix}{index}/a.txt", simulate_torso(100 + index))
    return ["data=folder", f"data.root={root}"]


def test_evaluate_writes_a_run_with_the_ensemble_scores(trained_run, tmp_path):
    overrides, output_directory = write_external_cohort(tmp_path / "data", "q"), tmp_path / "evaluation"
    run_command("evaluate", trained_run, *overrides, f"out={output_directory}", "threads=1")
    actual = [float(row["score"]) for row in read_csv(output_directory / "predictions.csv")]
    expected = [prediction.score for prediction in thermocnn.load(trained_run).predict(tmp_path / "data")]
    assert actual == pytest.approx(expected, abs=1e-6)
    assert len(read_metrics(output_directory)["controls"]) == 4
    assert "no refitting" in (output_directory / "report.html").read_text()
    message = get_error_message("evaluate", trained_run, *overrides, f"out={trained_run}")
    assert str(trained_run) in message and "study" in message


def test_evaluate_rejects_training_ids_training_images_and_preprocessing_overrides(trained_run, tmp_path):
    arguments = ["evaluate", trained_run, *write_external_cohort(tmp_path / "data", "p"), f"out={tmp_path / 'out'}"]
    assert "different_people=true" in get_error_message(*arguments)
    run_command(*arguments, "different_people=true")
    save_matrix(tmp_path / "data/sick/z/renamed.csv", cv2.resize(simulate_torso(5), (96, 72)), ",")
    assert re.search("sick/z/renamed.csv .* sick/p5/front.txt", get_error_message(*arguments, "different_people=true"))
    assert "data.size" in get_error_message(*arguments, "data.size=64")
