"""DICOM files."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import uid

from thermocnn import read_thermogram

from .container_writers import create_dataset, save_dicom
from .recordings import CENTIKELVIN, RAMP, generate_recordings
from .utils import raises_read_error

SYNTAXES = [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian, uid.RLELossless]


@settings(max_examples=40)
@given(generate_recordings(), st.sampled_from(SYNTAXES), st.sampled_from(["unit", "rescale", "mapping", "per frame"]))
def test_temperatures_and_times_round_trip(tmp_path_factory, recording, syntax, calibration):
    counts, attributes = recording.centikelvin, {"FrameTimeVector": np.diff(recording.ticks * 100, prepend=0).tolist()}
    if calibration == "rescale":  # signed, and 0 is a temperature
        counts = (recording.celsius * 100 - 2200).round().astype(np.int16)
        attributes |= {"RescaleSlope": 0.01, "RescaleIntercept": 22}
    elif calibration == "mapping":
        mapping = create_dataset(RealWorldValueSlope=0.01, MeasurementUnitsCodeSequence=[create_dataset(CodeValue="K")])
        attributes |= {"SharedFunctionalGroupsSequence": [create_dataset(RealWorldValueMappingSequence=[mapping])]}
    elif calibration == "per frame":
        counts = (recording.celsius * 100 - 100 * recording.ticks[:, None, None] % 700).round().astype(np.uint16)
        groups = [
            create_dataset(
                PixelValueTransformationSequence=[create_dataset(RescaleSlope=0.01, RescaleIntercept=tick % 7)],
                FrameContentSequence=[create_dataset(FrameAcquisitionDateTime=f"202103041200{tick / 10:04.1f}")],
            )
            for tick in recording.ticks.tolist()
        ]
        attributes = {"PerFrameFunctionalGroupsSequence": groups}
    path = save_dicom(tmp_path_factory.getbasetemp() / "a.dcm", counts.squeeze(), syntax, **attributes)
    unit = "centikelvin" if calibration == "unit" else None
    recording.assert_matches(read_thermogram(path, unit, frames=recording.max_frames), has_times=True)


def test_frame_time_padding_and_traits_are_read(tmp_path):
    counts = np.stack([CENTIKELVIN] * 3)
    counts[:, 0] = 9
    attributes = {"RescaleSlope": 0.01, "RescaleType": "K", "FrameTime": 250, "PixelPaddingValue": 9}
    path = save_dicom(tmp_path / "a.dcm", counts, ManufacturerModelName="IR1", StudyDate="20210304", **attributes)
    thermogram = read_thermogram(path, scale=(20, 38))
    np.testing.assert_allclose(thermogram.pixels, np.where(counts == 9, np.nan, RAMP), atol=0.006)
    np.testing.assert_array_equal(thermogram.times, [0, 0.25, 0.5])
    assert thermogram.traits == {"camera": "IR1", "file_date": "2021-03-04"}


@pytest.mark.parametrize(("photometric", "bits"), [("MONOCHROME2", 8), ("MONOCHROME1", 12), ("RGB", 8)])
def test_uncalibrated_image_is_rendering(tmp_path, photometric, bits):
    levels = np.broadcast_to(np.linspace(0, 1, 16)[:, None], (6, 16, 3))
    stored = levels if photometric == "RGB" else abs((photometric == "MONOCHROME1") - levels[..., 0])
    pixels = (stored * (2**bits - 1)).round().astype(np.uint8 if bits == 8 else np.uint16)
    thermogram = read_thermogram(save_dicom(tmp_path / "a.dcm", pixels, photometric=photometric, bits=bits))
    np.testing.assert_allclose(thermogram.pixels, levels, atol=1e-6)


@pytest.mark.parametrize(
    ("attributes", "term"),
    [({"Modality": "MG"}, "MG"), ({"Rows": 9000, "Columns": 9000}, "25,000,000"), ({"NumberOfFrames": 2001}, "2,000")],
)
def test_radiograph_or_oversized_image_raises_before_decoding(tmp_path, attributes, term):
    with raises_read_error("a.dcm", term):
        read_thermogram(save_dicom(tmp_path / "a.dcm", CENTIKELVIN, **attributes))


def test_deflated_size_is_limited_before_parsing(tmp_path, monkeypatch):
    path = save_dicom(tmp_path / "a.dcm", np.zeros((1024, 1024), np.uint16), uid.DeflatedExplicitVRLittleEndian)
    monkeypatch.setattr("thermocnn.io.dicom.MAX_FILE_BYTES", 2**20)
    monkeypatch.setattr("pydicom.dcmread", None)
    with raises_read_error("a.dcm", "1 MiB"):
        read_thermogram(path)
