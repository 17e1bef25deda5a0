"""The Python API for in-memory arrays."""

import logging
import os
import random
import sys
import warnings

import hydra
import numpy as np
import pytest
import torch

import thermocnn
from thermocnn.errors import UserError
from thermocnn.launch import compose

from .helpers import TINY, TINY_LTR, read_metrics, read_scores, save_matrix, simulate_torso, train_study

IMAGES = np.stack([simulate_torso(index) for index in range(12)])
LABELS, PATIENTS = np.arange(12) % 2, [f"p{index:02d}" for index in range(12)]


def test_arrays_and_files_give_identical_results(tmp_path):
    rows = ["path,label,patient"]
    for image, label, patient in zip(IMAGES, LABELS, PATIENTS, strict=True):
        save_matrix(tmp_path / f"data/{patient}.txt", image)
        rows.append(f"{patient}.txt,{label},{patient}")
    (tmp_path / "data/table.csv").write_text("\n".join(rows))
    file_run = train_study(tmp_path / "files", "data=table", f"data.root={tmp_path / 'data/table.csv'}", *TINY)
    run = thermocnn.cross_validate(
        IMAGES, LABELS, PATIENTS, [*TINY, f"out={tmp_path / 'run'}"], covariates={"Age": range(12)}
    )
    assert run.predictions["score"].to_list() == list(map(float, read_scores(file_run).values()))
    assert run.metrics == read_metrics(run.path)
    assert "age" in [row["control"] for row in run.metrics["controls"]]

    ensemble, new_image = thermocnn.load(run), simulate_torso(40)
    path = save_matrix(tmp_path / "new.txt", new_image)
    (expected,) = ensemble.predict(path)
    for model_input in (
        new_image,
        [new_image],
        new_image[None],
        torch.tensor(new_image),
        thermocnn.read_thermogram(path),
    ):
        assert ensemble.predict(model_input)[0].score == pytest.approx(expected.score, abs=1e-6)
    assert ensemble.predict(new_image + 273.15, unit="kelvin")[0].score == pytest.approx(expected.score, abs=1e-4)
    assert ensemble.metrics == run.metrics


def test_cross_validate_accepts_sequences_and_rendered_images(tmp_path):
    sequences = [simulate_torso(index, frames=3) for index in range(12)]
    overrides = [override for override in TINY_LTR if not override.startswith("data.")]
    run = thermocnn.cross_validate(sequences, LABELS, PATIENTS, [*overrides, f"out={tmp_path / 'ltr'}"])
    assert len(thermocnn.load(run).predict(np.stack(sequences[:2]))) == 2
    gray = np.repeat(((IMAGES - 20) * 14).clip(0, 255).astype(np.uint8)[..., None], 3, -1)
    run = thermocnn.cross_validate(gray, LABELS, PATIENTS, [*TINY, f"out={tmp_path / 'gray'}"])
    assert run.read_metadata().data.unit == "rendered"


@pytest.mark.parametrize(
    ("arguments", "pattern"),
    [
        ((IMAGES, LABELS[:5], PATIENTS), "12.*labels.*5"),
        ((IMAGES, LABELS, [None, *PATIENTS[1:]]), r"patients\[0\]"),
        ((IMAGES[:, 0], LABELS, PATIENTS), "shape"),
        ((IMAGES + 273.15, LABELS, PATIENTS), "kelvin"),
    ],
)
def test_invalid_array_error_names_cause(arguments, pattern):
    with pytest.raises(UserError, match=pattern):
        thermocnn.cross_validate(*arguments)


def get_process_state():
    return (
        *(
            torch.get_num_threads(),
            torch.get_rng_state().tolist(),
            np.random.get_state()[1].tolist(),
            random.getstate(),
        ),
        *(torch.backends.cudnn.deterministic, logging.getLogger("pytorch_lightning").level),
        *(list(warnings.filters), list(sys.path), dict(os.environ)),
    )


def test_api_runs_inside_an_active_hydra_and_preserves_process_state(tmp_path, monkeypatch):
    thermocnn.cross_validate(IMAGES, LABELS, PATIENTS, [*TINY, f"out={tmp_path / 'imports'}"])
    monkeypatch.setattr("thermocnn.utils.process_setup.retain_freed_memory", None)
    (tmp_path / "config.yaml").write_text("caller_key: 1")
    with hydra.initialize_config_dir(str(tmp_path), version_base="1.3"):
        expected_state = get_process_state()
        assert compose(["model=ltr"])["name"] == "ltr"
        overrides = [*TINY, "threads=3", "augment=albumentations", f"out={tmp_path / 'run'}"]
        thermocnn.load(thermocnn.cross_validate(IMAGES, LABELS, PATIENTS, overrides)).predict(IMAGES[0])
        assert get_process_state() == expected_state
        assert hydra.compose("config").caller_key == 1
