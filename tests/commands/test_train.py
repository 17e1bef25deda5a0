import argparse
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from thermocnn.cli import main

from ..helpers import TINY, TINY_PHANTOM, write_class_directories

PROJECT_ROOT = Path(__file__).parents[2]


@pytest.fixture
def data_root(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_class_directories(tmp_path / "données (1)")


def run_failing_train(*arguments):
    """Return the error message of `thermocnn train`, which must not have created a run."""
    with pytest.raises(SystemExit) as exit_info:
        main(["train", *arguments])
    assert not Path("runs").exists()
    return exit_info.value.code


@pytest.mark.parametrize(
    ("override", "pattern"),
    [
        ("model=cnn_bdre", "model=cnn_bdre.*bcnn, blend, classical, cnn_bd,"),
        ("cv.fold=3", r"cv\.fold\b.*cv\.folds"),
        ("modle=bcnn", "modle.*model"),
        ("+cv.fold=3", r"cv\.fold\b"),
        ("+sede=3", "sede"),
        ("+model.dropuot=0.1", "model.dropuot"),
        ("+trainer.max_epoch=3", "max_epoch"),
        ("model.pooling=median", "'rank', 'max', 'average', 'l2' or 'strided'"),
        ("model.dropout=lots", "model.dropout=lots"),
        ("trainer.max_epochs=0", "trainer.max_epochs=0"),
        ("data.root=somewhere", "data=folder"),
        ("data.window=[40,20]", "data.window"),
        ("data.window=[0,10]", "window"),
        ("cv.folds=7", "cv.folds"),
        ("nonsense", "nonsense"),
    ],
)
def test_invalid_override_fails_before_training(data_root, override, pattern):
    assert re.search(pattern, run_failing_train(*TINY_PHANTOM, override))


def test_invalid_data_fails_before_training(data_root):
    assert "data.root=PATH" in run_failing_train("data=folder")
    assert "data.root=nowhere" in run_failing_train("data=dmr_ir", "data.root=nowhere")
    assert "DMR-IR" in run_failing_train("data=dmr_ir", f"data.root={data_root}")
    (data_root / "sick/p1/front.txt").write_text("30 31 32\n30 31 32\n30 31")
    (data_root / "sick/p3/photo.jpg").write_bytes(b"nothing")
    message = run_failing_train("data=folder", f"data.root={data_root}")
    assert re.search("p1/front.txt.*line 3", message)
    assert "p3/photo.jpg" in message
    shutil.rmtree(data_root / "sick")
    assert re.search("class.*healthy", run_failing_train("data=folder", f"data.root={data_root}"))


def test_argparse_patch_is_reverted_after_an_error(data_root):
    expected = (sys.argv, dict(vars(argparse.ArgumentParser)))
    run_failing_train("cv.fold=3")
    assert (sys.argv, dict(vars(argparse.ArgumentParser))) == expected


def test_train_script_prints_progress_results_and_disclaimer(data_root):
    result = subprocess.run(
        [sys.executable, PROJECT_ROOT / "train.py", "model=cnn_bder", "data=folder", f"data.root={data_root}", *TINY],
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stderr) == (0, "")
    for expected_text in ("8 images of 8 patients", "ETA", "Per patient", "not a medical device", "Next:"):
        assert expected_text in result.stdout
