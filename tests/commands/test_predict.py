import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import thermocnn
from thermocnn.errors import UserError
from thermocnn.utils.files import read_csv

from ..helpers import get_error_message, run_command, save_matrix, simulate_torso


def test_predict_writes_mean_std_and_flags(trained_run, stills_root, tmp_path):
    images = {
        "new": simulate_torso(70),
        "duplicate": simulate_torso(3)[:, ::-1],
        "cold": simulate_torso(71) - 7,
        "upside_down": simulate_torso(72)[::-1],
    }
    for name, image in images.items():
        save_matrix(tmp_path / f"in/{name}.csv", image, ";")
    training_path = stills_root / "sick/p1/front.txt"
    run_command("predict", trained_run, tmp_path / "in", training_path, "--out", tmp_path / "scores.csv")
    cold, duplicate, new, upside_down, training = read_csv(tmp_path / "scores.csv")
    scores = [thermocnn.load(trained_run, [(0, fold)]).predict(new["sample"])[0].score for fold in range(2)]
    assert (float(new["score"]), float(new["spread"])) == pytest.approx((np.mean(scores), np.std(scores)), abs=1e-6)
    assert (new["call"], new["flags"]) == ("sick" if np.mean(scores) >= 0.5 else "healthy", "")
    assert "trained on: it is sick/p3/front.txt" in duplicate["flags"]
    assert "trained on: it is sick/p1/front.txt" in training["flags"]
    assert cold["flags"] == ""  # breast preprocessing is invariant to a temperature offset
    assert upside_down["flags"].startswith("far from the training data")
    assert upside_down["call"] == ""


def test_unreadable_and_out_of_distribution_files_get_rows_without_a_class(final_run, tmp_path):
    noise = np.random.default_rng(0).normal(30, 3, (48, 64))
    images = {
        "valid": simulate_torso(50),
        "noise": noise,
        "transposed": simulate_torso(51).T,
        "tiny": [[30, 31], [32, 33]],
    }
    for name, image in images.items():
        save_matrix(tmp_path / f"in/{name}.txt", image)
    (tmp_path / "in/ragged.txt").write_text("30 31 32\n30 31 32\n30 31")
    assert "ragged.txt" in get_error_message("predict", final_run, tmp_path / "in", "--out", tmp_path / "scores.csv")
    rows = {row["sample"].rpartition("/")[2][:-4]: row for row in read_csv(tmp_path / "scores.csv")}
    assert {name for name, row in rows.items() if row["call"]} == {"valid"}
    assert all(row["flags"] for name, row in rows.items() if name != "valid")
    assert rows["ragged"]["score"] == ""
    assert "line 3" in rows["ragged"]["flags"]
    with pytest.raises(UserError, match="ragged.txt.*line 3"):
        thermocnn.load(final_run).predict(tmp_path / "in/ragged.txt")


def test_predict_rejects_incompatible_and_missing_files(trained_run, tmp_path):
    Image.fromarray(np.uint8(simulate_torso(1) * 6)).save(tmp_path / "rendered.png")
    message = get_error_message("predict", trained_run, tmp_path / "rendered.png")
    assert "rendered.png" in message and "temperatures" in message
    np.save(tmp_path / "exam.npy", simulate_torso(1, frames=5))
    assert "5 frames" in get_error_message("predict", trained_run, tmp_path / "exam.npy")
    assert "missing.txt" in get_error_message("predict", trained_run, tmp_path / "missing.txt")


def test_predict_overwrites_only_a_table_with_its_own_columns(final_run, tmp_path):
    input_path, output_path = save_matrix(tmp_path / "new.csv", simulate_torso(50)), tmp_path / "scores.csv"
    assert f"--out {input_path}" in get_error_message("predict", final_run, input_path, "--out", input_path)
    for _ in range(2):
        run_command("predict", final_run, input_path, "--out", output_path)
    edited = "".join(f"{line},note\n" for line in output_path.read_text().splitlines())
    output_path.write_text(edited)
    assert f"--out {output_path}" in get_error_message("predict", final_run, input_path, "--out", output_path)
    assert output_path.read_text() == edited


def test_patient_score_is_the_mean_of_image_scores(final_run, tmp_path):
    for index, name in enumerate(("a/1.txt", "a/2.txt", "b/1.txt")):
        save_matrix(tmp_path / "in" / name, simulate_torso(50 + index))
    image_scores = [prediction.score for prediction in thermocnn.load(final_run).predict(tmp_path / "in")]
    run_command("predict", final_run, tmp_path / "in", "--per-patient", "--out", tmp_path / "patients.csv")
    patient_scores = {row["patient"]: float(row["score"]) for row in read_csv(tmp_path / "patients.csv")}
    assert patient_scores == pytest.approx({"a": np.mean(image_scores[:2]), "b": image_scores[2]})
    shutil.copytree(tmp_path / "in/a", tmp_path / "flat")
    assert "--patient" in get_error_message("predict", final_run, tmp_path / "flat", "--per-patient")


def test_predict_imports_no_training_library_and_compiles_no_kernel(trained_run, stills_root, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    script = "import sys; from thermocnn.cli import main; main(); print(*sys.modules)"
    arguments = [sys.executable, "-c", script, "predict", trained_run, stills_root / "sick/p1"]
    imported_modules = subprocess.run(arguments, capture_output=True, text=True, check=True).stdout.split()
    assert not {"pytorch_lightning", "torch._dynamo", "sklearn", "matplotlib"} & set(imported_modules)
    assert not list(tmp_path.rglob("*.nbc"))
