import json
import shutil

import pytest

import thermocnn
from thermocnn.errors import UserError
from thermocnn.runs.arrays import read_arrays, write_arrays

from ..helpers import TINY_LTR, train_study


def test_final_ltr_model_is_loaded_and_was_selected_on_validation_loss(tmp_path):
    ensemble = thermocnn.load(train_study(tmp_path, *TINY_LTR, "final=true"))
    assert len(ensemble.predictors) == 1
    assert "lowest loss on validation" in ensemble.run_data.directory.read_fold("final").metadata.methods


def test_load_does_not_execute_targets_stored_in_the_run(trained_run, stills_root, tmp_path):
    tampered_run, marker = shutil.copytree(trained_run, tmp_path / "run"), tmp_path / "marker"
    payload = {"_target_": "os.mkdir", "path": str(marker)}
    metadata = json.loads((tampered_run / "run.json").read_text())
    metadata["config"] |= {"model": payload, "learner": "os.mkdir", "data": metadata["config"]["data"] | payload}
    (tampered_run / "run.json").write_text(json.dumps(metadata))
    assert len(thermocnn.load(tampered_run).predict(stills_root)) == 16
    record_path = tampered_run / "folds/r00_f00.safetensors"
    for changes in ({"arguments": payload}, {"architecture": "os.mkdir", "arguments": {"path": str(marker)}}):
        arrays, header = read_arrays(record_path)
        write_arrays(record_path, arrays, header | {"model": header["model"] | changes})
        with pytest.raises(UserError):
            thermocnn.load(tampered_run)
    assert not marker.exists()
