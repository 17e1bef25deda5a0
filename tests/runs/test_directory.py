"""Run directories that are corrupt, or are resumed with other settings."""

import errno
import json
import shutil

import numpy as np
import pytest
import safetensors

import thermocnn
from thermocnn.runs.arrays import write_arrays
from thermocnn.runs.directory import RunDirectory
from thermocnn.runs.folds import FoldId
from thermocnn.study import provenance

from ..helpers import (
    TINY_PHANTOM,
    get_error_message,
    read_metrics,
    read_scores,
    run_command,
    simulate_torso,
    train_study,
)


@pytest.fixture(scope="module")
def intact_run(tmp_path_factory):
    return train_study(tmp_path_factory.mktemp("intact") / "run", *TINY_PHANTOM)


@pytest.fixture
def run(intact_run, tmp_path):
    return shutil.copytree(intact_run, tmp_path / "run")


@pytest.mark.parametrize("name", ["predictions.csv", "metrics.json"])
def test_truncated_table_is_regenerated_from_fold_records(run, intact_run, name):
    content = (run / name).read_bytes()
    (run / name).write_bytes(content[: len(content) // 2])
    run_command("compare", run, intact_run)
    assert thermocnn.load(run).metrics == read_metrics(intact_run)
    run_command("report", run)
    assert (run / name).read_bytes() == content


def test_missing_fold_raises_until_it_is_refitted(run, intact_run):
    (run / "folds/r00_f01.safetensors").unlink()
    for arguments in (["report", run], ["predict", run, "x.txt"], ["compare", run, intact_run]):
        assert "r00_f01" in get_error_message(*arguments)
    assert read_scores(run) == read_scores(intact_run)
    (run / "predictions.csv").write_text("repeat,fold\n0,1\n")
    assert read_scores(train_study(run, *TINY_PHANTOM)) == read_scores(intact_run)


def test_corrupt_weights_and_truncated_splits_raise(run):
    record = run / "folds/r00_f00.safetensors"
    content = record.read_bytes()
    middle = len(content) // 2
    record.write_bytes(content[:middle] + bytes(400) + content[middle + 400 :])
    assert "r00_f00.safetensors" in get_error_message("predict", run, "x.txt")
    (run / "splits.csv").write_text("\n".join((run / "splits.csv").read_text().splitlines()[:-2]))
    assert "splits.csv" in get_error_message("report", run)


def test_resuming_refits_missing_weights_and_allows_another_group_size(intact_run, tmp_path):
    train_study(tmp_path, *TINY_PHANTOM, "weights=none")
    assert "weights" in get_error_message("predict", tmp_path, "x.txt")
    train_study(tmp_path, *TINY_PHANTOM, "weights=all", "side_by_side=2")
    assert thermocnn.load(tmp_path).predict(simulate_torso(1)) == thermocnn.load(intact_run).predict(simulate_torso(1))


def test_folds_record_their_environment_and_differences_are_reported(run, monkeypatch, capsys):
    environment = provenance.get_environment()
    other_environment = environment.replace(versions=environment.versions | {"torch": "0.1"})
    for module in ("provenance", "recording"):
        monkeypatch.setattr(f"thermocnn.study.{module}.get_environment", lambda *_: other_environment)
    train_study(run, *TINY_PHANTOM, "cv.repeats=2")
    assert [RunDirectory(run).read_fold(FoldId(repeat, 0)).metadata.environment for repeat in (0, 1)] == [
        environment,
        other_environment,
    ]
    assert json.loads((run / "run.json").read_text())["environment"]["versions"] == environment.versions
    assert f"torch {environment.versions['torch']} and 0.1" in capsys.readouterr().out
    assert "CPU core" in environment.device


def test_write_arrays_respects_umask_and_preserves_errno(tmp_path, monkeypatch):
    def fail_to_save(*_):
        raise safetensors.SafetensorError(f"I/O error: No space left on device (os error {errno.ENOSPC})")

    (tmp_path / "plain").touch()
    write_arrays(tmp_path / "arrays", {"values": np.ones(3)}, {})
    assert (tmp_path / "arrays").stat().st_mode == (tmp_path / "plain").stat().st_mode
    monkeypatch.setattr("safetensors.numpy.save_file", fail_to_save)
    with pytest.raises(OSError) as raised:
        write_arrays(tmp_path / "arrays", {}, {})
    assert raised.value.errno == errno.ENOSPC
    assert sorted(path.name for path in tmp_path.iterdir()) == ["arrays", "plain"]
