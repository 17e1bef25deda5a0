import contextlib

import pytest

import thermocnn
from thermocnn.inference import ensemble
from thermocnn.utils.files import read_csv

from ..helpers import TINY, get_error_message, run_command, save_matrix, simulate_torso, train_study


@pytest.mark.parametrize("command_name", ["predict", "evaluate"])
def test_prefetching_starts_before_models_are_restored(trained_run, tmp_path, monkeypatch, capsys, command_name):
    for index in range(4):
        save_matrix(
            tmp_path / "new" / ("healthy", "sick")[index % 2] / f"q{index}/front.txt", simulate_torso(80 + index)
        )
    (tmp_path / "new/sick/scan.irb").write_text("unsupported")
    events, restore_predictor = [], ensemble.restore_predictor

    def record_prefetch(_, entries):
        events.append(len(entries))
        return contextlib.nullcontext()

    def record_restore(*arguments):
        events.append("restore")
        return restore_predictor(*arguments)

    for module in ("inputs", "evaluation"):
        monkeypatch.setattr(f"thermocnn.inference.{module}.prefetch_entries", record_prefetch)
    monkeypatch.setattr(ensemble, "restore_predictor", record_restore)
    overrides = ["data=folder", f"data.root={tmp_path / 'new'}", f"out={tmp_path / 'evaluation'}"]
    run_command(command_name, trained_run, *([tmp_path / "new"] if command_name == "predict" else overrides))
    assert events == [4, "restore", "restore"]
    assert capsys.readouterr().out.count("Skipped 1 file in") == (command_name == "predict")


def test_run_trained_on_crops_requires_a_table_of_crops(stills_root, tmp_path):
    rows = [f"{path},{path.parts[-3]},{path.parts[-2]},16 10 48 40" for path in sorted(stills_root.rglob("*.txt"))]
    table_path = tmp_path / "table.csv"
    table_path.write_text("\n".join(["path,label,patient,crop", *rows]))
    run = train_study(tmp_path / "run", "data=table", f"data.root={table_path}", *TINY)
    assert "--table" in get_error_message("predict", run, stills_root)
    predictions = thermocnn.load(run, [(0, 0)]).predict(table=table_path)
    predicted = {prediction.sample: prediction.score for prediction in predictions}
    expected = read_csv(run / "predictions.csv")[0]
    assert predicted[expected["sample"]] == pytest.approx(float(expected["score"]), abs=1e-5)
