"""Text values in overrides pass through Hydra unchanged."""

import pytest

from thermocnn.launch import compose

from ..helpers import TINY, read_scores, run_command, train_study, write_class_directories


@pytest.mark.parametrize(
    ("override", "value"),
    [
        ("data.exclude=[1_2,007,1e3]", ["1_2", "007", "1e3"]),
        ("data.exclude=1_2", "1_2"),
        ("data.exclude=[T0003, '*.jp[e]g', 'a,b']", ["T0003", "*.jp[e]g", "a,b"]),
        ("data.exclude=[]", []),
        ("data.negative=[saudável,Control Group]", ["saudável", "Control Group"]),
        ("data.root=a/${y}/b (1)", "a/${y}/b (1)"),
        ("data.root=C:\\data\\it's", "C:\\data\\it's"),
        ("data.root=runs/${seed}", "runs/0"),
        ("data.patient=^(\\d{1,3})", "^(\\d{1,3})"),
    ],
)
def test_override_value_is_parsed_literally(override, value):
    assert compose(["data=folder", "data.root=x", override])["data"][override.split("=")[0][5:]] == value


def test_sweep_accepts_paths_with_commas_and_interpolation_syntax(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_class_directories(tmp_path / "Smith, J ${y}")
    run_command("train", "-m", "data=folder", "data.root=Smith, J ${y}", "seed=0,1", *TINY, "out=a, b")
    assert len(list((tmp_path / "a, b").glob("*/predictions.csv"))) == 2


def test_run_directory_inside_data_root_is_not_read_as_data(tmp_path, monkeypatch):
    monkeypatch.chdir(write_class_directories(tmp_path))
    first, second = (train_study(f"runs/{name}", "data=folder", "data.root=.", *TINY) for name in "ab")
    assert read_scores(first) == read_scores(second)
