"""A stored result is reused only for the same splits and the same user code."""

import pytest

from thermocnn.errors import UserError

from ..helpers import read_scores, save_matrix, simulate_torso, train_study

FAST_STUDY = ["cv.repeats=1", "data.size=16", "reporter=tests.helpers.ScoreReporter"]


def test_changed_split_column_is_refused_and_reuse_is_stated(tmp_path, capsys):
    def write_table(sites):
        rows = [f"{index}.txt,p{index},{index % 2},{site}" for index, site in enumerate(sites)]
        (tmp_path / "table.csv").write_text("\n".join(["path,patient,label,site", *rows]))

    for index in range(16):
        save_matrix(tmp_path / f"{index}.txt", simulate_torso(index, height=32))
    study = ["model=hmi", "data=table", f"data.root={tmp_path / 'table.csv'}", "cv=group", "cv.column=site"]
    write_table("A" * 8 + "B" * 8)
    expected = read_scores(train_study(tmp_path / "run", *study, *FAST_STUDY))
    assert "Reusing" not in capsys.readouterr().out
    train_study(tmp_path / "run", *study, *FAST_STUDY)
    assert "Reusing 2 of 2 folds" in capsys.readouterr().out
    write_table("B" + "A" * 7 + "B" * 8)
    with pytest.raises(UserError, match="0.txt.*cv.column"):
        train_study(tmp_path / "run", *study, *FAST_STUDY)
    assert read_scores(tmp_path / "run") == expected


def test_edited_user_module_is_another_study(tmp_path, monkeypatch):
    def train_with(helper_source):
        (tmp_path / "identity_helper.py").write_text(helper_source)
        return train_study(tmp_path / "run", "model=hmi", *FAST_STUDY, *phantom, "cv._target_=identity_cv.Splits")

    phantom = ["data.patients=12", "data.height=32", "cv.folds=2"]
    monkeypatch.chdir(tmp_path)
    (tmp_path / "identity_cv.py").write_text(
        "import identity_helper\nfrom thermocnn.study.splits import KFold\nclass Splits(KFold): pass"
    )
    expected = read_scores(train_with("WIDTH = 1"))
    assert read_scores(train_with("WIDTH = 1  # a comment has no effect")) == expected
    with pytest.raises(UserError, match="identity_helper"):
        train_with("WIDTH = 2")
