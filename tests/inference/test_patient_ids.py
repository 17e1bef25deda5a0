"""`predict` finds the patients that training finds, and scores each file independently of the others."""

import random

import numpy as np
import pytest

import thermocnn
from thermocnn.errors import UserError

from ..helpers import save_matrix, simulate_torso, train_study


@pytest.fixture(scope="module")
def offset_model(stills_root, tmp_path_factory):
    data = ["data=folder", f"data.root={stills_root}", "data.offset=-1", "data.region=body", "data.size=16"]
    study = ["model=smmp", "cv.repeats=1", "cv.folds=2", "reporter=tests.helpers.ScoreReporter"]
    return thermocnn.load(train_study(tmp_path_factory.mktemp("offset"), *data, *study))


@pytest.mark.parametrize(
    ("directories", "expected"),
    [
        (["healthy/1", "healthy/2", "sick/1"], ["healthy/1", "2", "sick/1"]),
        (["p1_visit1", "p1_visit2", "p2_visit1"], ["p1", "p2"]),
        (["BC01_13.01.2020", "BC01_13.07.2020", "BC02_13.01.2020"], ["BC01", "BC02"]),
    ],
)
def test_per_patient_rows_match_training(offset_model, tmp_path, directories, expected):
    for index, directory in enumerate(directories):
        save_matrix(tmp_path / directory / "front.txt", simulate_torso(50 + index))
    assert [row.sample for row in offset_model.predict(tmp_path, per_patient=True)] == expected


def test_ambiguous_ids_stop_with_the_patient_option(offset_model, tmp_path):
    for index, directory in enumerate(["ana_1", "ana_2", "bea_1", "bea_2"]):
        save_matrix(tmp_path / directory / "front.txt", simulate_torso(50 + index))
    with pytest.raises(UserError, match=r"(?s)4 patients.*--patient.*2 patients.*--patient"):
        offset_model.predict(tmp_path, per_patient=True)


def test_score_depends_only_on_the_sample_and_the_run(offset_model, tmp_path):
    paths = [save_matrix(tmp_path / f"{index}.txt", simulate_torso(60 + index)) for index in range(5)]
    expected = {path.as_posix(): offset_model.predict(path)[0].score for path in paths}
    (tmp_path / "empty.npy").touch()
    others = [tmp_path / "empty.npy", save_matrix(tmp_path / "kelvin.txt", simulate_torso(70) + 273.15)]
    for seed in range(6):
        rng = random.Random(seed)
        selected = rng.sample(paths, 2) + rng.sample(others, rng.randint(0, 2))
        rows = offset_model.predict(rng.sample(selected, len(selected)))
        scores = {row.sample: row.score for row in rows if row.sample in expected}
        assert scores == pytest.approx({path.as_posix(): expected[path.as_posix()] for path in selected[:2]})
    assert offset_model.predict(np.loadtxt(paths[0]))[0].score == pytest.approx(expected[paths[0].as_posix()])
    assert offset_model.predict(paths[0], unit="celsius")[0].score != pytest.approx(expected[paths[0].as_posix()])
