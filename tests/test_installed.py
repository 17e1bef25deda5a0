"""The installed package, run outside the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest

from thermocnn.utils.files import read_csv

from .helpers import SHORT_TRAINING, TINY_PHANTOM, read_scores, simulate_torso, train_study

PROJECT_ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def install_directory(tmp_path_factory):
    temp_directory = tmp_path_factory.mktemp("wheel")
    match_build_artifacts = shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__")

    def get_ignored_names(directory, names):
        return match_build_artifacts(directory, names) | ({"runs"} if Path(directory) == PROJECT_ROOT else set())

    source = shutil.copytree(PROJECT_ROOT, temp_directory / "source", ignore=get_ignored_names)
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", temp_directory / "site", source],
        check=True,
    )
    return temp_directory / "site"


@pytest.fixture
def run_python(install_directory, tmp_path):
    """A function that runs Python in a directory with the examples, and user packages whose names collide with ours."""
    shutil.copytree(PROJECT_ROOT / "examples", tmp_path, dirs_exist_ok=True)
    for name in ("models", "conf", "datamodules"):
        (tmp_path / name).mkdir(exist_ok=True)
        (tmp_path / name / "__init__.py").write_text("raise ImportError('user package imported')", encoding="utf-8")
    python_path = os.pathsep.join([str(install_directory), sysconfig.get_path("purelib")])

    def run(*arguments):
        # -S skips the .pth file of the editable install, so only the wheel can supply thermocnn.
        command, environment = [sys.executable, "-S", *arguments], {**os.environ, "PYTHONPATH": python_path}
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


@pytest.fixture
def run_train(run_python, install_directory):
    return lambda *arguments: run_python(install_directory / "bin" / "thermocnn", "train", *arguments, *TINY_PHANTOM)


def test_examples_train_predict_evaluate_and_export(run_python, install_directory, tmp_path):
    assert all(len(path.read_text().splitlines()) < 40 for path in PROJECT_ROOT.glob("examples/*.py"))
    for index in range(16):
        path = tmp_path / ("old" if index < 10 else "new") / f"{('healthy', 'sick')[index % 2]}-p{index}.raw"
        path.parent.mkdir(exist_ok=True)
        np.rint((simulate_torso(index) + 273.15) * 100).astype("<u2").tofile(path)
    executable, allow = install_directory / "bin" / "thermocnn", ["--allow", "my_nets", "--allow", "my_source"]
    data = ["--config-dir", "conf", "data=raw", "data.width=64"]
    network = ["model=custom", "model.network._target_=my_nets.Small", "model.network.width=4"]
    run_python(executable, "train", *data, "data.root=old", *network, *SHORT_TRAINING, "out=run")
    run_python(executable, "predict", "run", *allow, "new", "--out", "scores.csv")
    run_python(executable, "evaluate", "run", *data, "data.root=new", *allow, "out=evaluated")
    run_python(executable, "export", "run", *allow, "--out", "model.onnx")
    predicted, evaluated = (read_csv(tmp_path / name) for name in ("scores.csv", "evaluated/predictions.csv"))
    assert [float(row["score"]) for row in predicted] == pytest.approx([float(row["score"]) for row in evaluated])
    assert (tmp_path / "model.onnx").exists()
    assert "sample_3" in run_python("notebook.py", "trainer.max_epochs=2", "threads=1")


@pytest.mark.slow
def test_joblib_launcher_runs_a_sweep(run_train, tmp_path):
    assert "Patient AUC" in run_train("-m", "hydra/launcher=joblib", "model=cnn_bd,cnn_bder", "out=sweep")
    assert len(read_csv(tmp_path / "sweep/pairs.csv")) == 1


@pytest.mark.slow
def test_submitit_launcher_distributes_a_study_with_identical_scores(run_train, tmp_path):
    nested = ["cv=nested", "cv.inner_folds=2", "cv.candidates=model.dropout=0.1,0.5"]
    run_train("-m", "hydra/launcher=submitit_local", "job=range(2)", "out=distributed", *nested)
    assert read_scores(tmp_path / "distributed") == read_scores(
        train_study(tmp_path / "sequential", *TINY_PHANTOM, *nested)
    )


def test_optuna_sweep_compiles_kernels_without_a_c_compiler(run_train, install_directory, monkeypatch):
    for name, value in {"PATH": "", "CC": "none", "CXX": "none"}.items():
        monkeypatch.setenv(name, value)
    assert "Best on validation patients" in run_train("experiment=tune", "hydra.sweeper.n_trials=2")
    assert list(install_directory.glob("**/stem_cpu.backward_16_elu*"))
