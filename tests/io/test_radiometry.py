"""Validation and overriding of FLIR calibration parameters."""

import re

import numpy as np
import pytest

from thermocnn import read_thermogram

from ..helpers import simulate_torso
from .utils import build_directory_cohort, get_finding_text, get_patient_path, raises_read_error, read_content
from .writers import encode_fff, encode_radiometric_jpeg, save_bytes


def test_implausible_calibration_is_reported_and_can_be_overridden(tmp_path):
    for patient in range(4):
        container = encode_fff(simulate_torso(patient), reflected=298 if patient == 1 else 22)
        save_bytes(get_patient_path(tmp_path, patient, "a.jpg"), encode_radiometric_jpeg(container))
    path = get_patient_path(tmp_path, 1, "a.jpg")
    with pytest.warns(UserWarning, match="reflected.*298 °C"):
        read_thermogram(path)
    np.testing.assert_allclose(read_thermogram(path, reflected=22).pixels, simulate_torso(1), atol=0.005)
    finding = get_finding_text(build_directory_cohort(tmp_path, window=(5, 40)), "camera settings")
    assert "sick/p1/a.jpg" in finding
    assert re.search("reflected.*298 °C", finding)
    assert not get_finding_text(build_directory_cohort(tmp_path, reflected=22), "camera settings")

    container = encode_fff(simulate_torso(0), emissivity=0.95, reflected=298, window=0.82)
    with raises_read_error("a.jpg", "reflected", "298 °C", "window", "0.82") as exc_info:
        read_content(path, encode_radiometric_jpeg(container))
    assert "data.unit" not in str(exc_info.value)


def test_mixed_emissivity_is_reported_and_can_be_overridden(tmp_path):
    for patient in range(4):
        container = encode_fff(simulate_torso(patient), emissivity=(0.98, 0.95)[patient % 2])
        save_bytes(get_patient_path(tmp_path, patient, "a.jpg"), encode_radiometric_jpeg(container))
    mixed, uniform = build_directory_cohort(tmp_path), build_directory_cohort(tmp_path, emissivity=0.98)
    assert "data.emissivity=0.98" in get_finding_text(mixed, "emissivity")
    assert [sample.facts.traits["emissivity"] for sample in mixed.samples] == ["0.98", "0.98", "0.95", "0.95"]
    assert not get_finding_text(uniform, "emissivity")
    np.testing.assert_allclose(uniform.source.read(uniform.samples[-1].entry).pixels, simulate_torso(3), atol=0.005)
    assert build_directory_cohort(tmp_path, uniform.preprocessing).preprocessing == uniform.preprocessing


def test_emissivity_that_changes_within_sequence_is_reported(tmp_path):
    for patient in range(2):
        frames = [
            encode_fff(frame, emissivity=emissivity)
            for frame, emissivity in zip(simulate_torso(patient, frames=2), (0.98, 0.93), strict=True)
        ]
        files = {"a.seq": b"".join(frames)} if patient else {"a1.fff": frames[0], "a2.fff": frames[1]}
        for name, content in files.items():
            save_bytes(get_patient_path(tmp_path, patient, name), content)
    finding = get_finding_text(build_directory_cohort(tmp_path, kind="sequences"), "camera settings")
    assert re.search("p0.*p1.*emissivity.*0.93 to 0.98", finding)
    assert not get_finding_text(build_directory_cohort(tmp_path, kind="sequences", emissivity=0.98), "camera settings")


def test_suggested_settings_correct_stored_window_transmission(tmp_path):
    path = save_bytes(tmp_path / "a.fff", encode_fff(simulate_torso(0), emissivity=0.95, reflected=298, window=0.8))
    with raises_read_error("a.fff", "data.window_transmission") as exc_info:
        read_thermogram(path)
    suggested = {name: float(value) for name, value in re.findall(r"data\.(\w+)=(\d+)", str(exc_info.value))}
    np.testing.assert_allclose(
        read_thermogram(path, emissivity=0.98, **suggested).pixels, simulate_torso(0), atol=0.005
    )
