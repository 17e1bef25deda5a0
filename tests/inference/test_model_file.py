import json
import math

from safetensors import safe_open

import thermocnn
from thermocnn.utils.files import read_csv

from ..helpers import get_error_message, read_metrics, run_command, save_matrix, simulate_torso


def test_exported_final_model_predicts_identically_and_contains_no_patient_data(final_run, tmp_path, capsys):
    model_path = tmp_path / "model.thermocnn"
    run_command("export", final_run, "--out", model_path)
    input_path = save_matrix(tmp_path / "new.txt", simulate_torso(50))
    (expected,), ensemble = thermocnn.load(final_run).predict(input_path), thermocnn.load(model_path)
    assert ensemble.predict(input_path) == [expected]
    assert math.isnan(expected.spread)
    assert expected.score not in [
        thermocnn.load(final_run, [(0, fold)]).predict(input_path)[0].score for fold in (0, 1)
    ]
    assert ensemble.metrics["patient"] == read_metrics(final_run)["patient"]
    capsys.readouterr()
    run_command("predict", model_path, input_path)
    assert "AUC per patient" in capsys.readouterr().out

    content, rows = model_path.read_bytes(), read_csv(final_run / "cohort.csv")
    assert not any(text.encode() in content for text in ("Garcia", "front.txt", "/tmp", rows[0]["digest"]))
    with safe_open(model_path, "numpy") as file:
        tensor_names, header = file.keys(), file.metadata()
    assert {name.partition("/")[2] for name in tensor_names} == set(ensemble.predictors[0].state_dict())
    assert len(json.dumps(header)) < 40_000
    assert json.loads(header["facts"])["card"].keys() >= {"own_source", "rules", "usual"}  # the released keys
    (tmp_path / "truncated.thermocnn").write_bytes(content[:-9])
    assert "truncated.thermocnn" in get_error_message("predict", tmp_path / "truncated.thermocnn", input_path)
    swapped = content.replace(rb"[\"healthy\", \"sick\"]", rb"[\"sick\", \"healthy\"]")
    (tmp_path / "swapped.thermocnn").write_bytes(swapped)
    assert "swapped.thermocnn" in get_error_message("predict", tmp_path / "swapped.thermocnn", input_path)
