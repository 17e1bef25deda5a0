"""FLIR's FFF container, compared with synthetic files, ExifTool and FLIR Tools."""

import contextlib
import io
import json
import shutil
import subprocess
import time
import tracemalloc

import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from thermocnn import read_thermogram
from thermocnn.errors import UserError
from thermocnn.io.reader import Reader

from ..helpers import simulate_torso
from .utils import (
    build_directory_cohort,
    get_patient_path,
    raises_read_error,
    read_content,
)
from .writers import (
    encode_fff,
    encode_radiometric_jpeg,
    save_bytes,
)

FRAME, FRAMES = simulate_torso(0), simulate_torso(0, frames=9)
CODECS = ("raw", "png", "swapped png", "jpeg-ls")
REAL_FILES = ["ax8.jpg", "flir_example.jpg", "IR_2412.jpg", "FLIR8565.jpg", "ex320_face.jpg", "zenmuse_xtr.jpg"]
REAL_FILES += ["SampleSEQ.seq", "SampleCSQ.csq", "frame_000000_le.fff"]


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("record_order", "<>")
@pytest.mark.parametrize("header_order", "<>")
def test_all_byte_orders_and_codecs_round_trip(tmp_path, header_order, record_order, codec):
    container = encode_fff(FRAME, header_order, record_order, codec, directory_offset=128)
    for name, content in (("a.fff", container), ("a.jpg", encode_radiometric_jpeg(container))):
        thermogram = read_content(tmp_path / name, content)
        np.testing.assert_allclose(thermogram.pixels, FRAME, atol=0.005)
        traits = [thermogram.traits[key] for key in ("camera", "file_date", "emissivity", "reflected_temperature")]
        assert traits == ["FLIR E8", "2021-03-04", "0.98", "22"]


@pytest.mark.parametrize(("name", "codec", "padding"), [("a.seq", "raw", b""), ("a.csq", "jpeg-ls", bytes(3))])
def test_recording_is_read_as_sequence(tmp_path, name, codec, padding):
    path = save_bytes(tmp_path / name, padding.join(encode_fff(frame, codec=codec) for frame in FRAMES))
    np.testing.assert_allclose(read_thermogram(path).pixels, FRAMES, atol=0.005)
    np.testing.assert_allclose(read_thermogram(path, frames=3).pixels, FRAMES[::4], atol=0.005)
    with raises_read_error(name, "truncated"):
        read_content(path, path.read_bytes()[:-500])


def test_single_frame_recording_is_accepted_as_still(tmp_path):
    for patient in range(2):
        save_bytes(get_patient_path(tmp_path, patient, "a.seq"), encode_fff(simulate_torso(patient)))
    assert len(build_directory_cohort(tmp_path).samples) == 2


def read_with_exiftool(path):
    """Convert the first frame to °C with ExifTool's tags and the equation of Tattersall's Thermimage package."""
    tags = json.loads(subprocess.check_output(["exiftool", "-j", "-n", "-FLIR:all", path]))[0]
    image = subprocess.check_output(["exiftool", "-b", "-RawThermalImage", path])
    decoders = {"PNG": imagecodecs.png_decode, "TIFF": imagecodecs.tiff_decode, "JPG": imagecodecs.jpegls_decode}
    raw = decoders[tags["RawThermalImageType"]](image)
    if tags["RawThermalImageType"] == "PNG":
        raw = min(raw, raw.byteswap(), key=np.std)
    tags |= {name: float(value) for name, value in tags.items() if name.startswith(("Planck", "Atmospheric"))}
    r1, r2, b, f, o = (tags[f"Planck{name}"] for name in ("R1", "R2", "B", "F", "O"))
    reflected, air, window = (
        r1 / (r2 * (np.exp(b / (tags[f"{name}Temperature"] + 273.15)) - f)) - o
        for name in ("ReflectedApparent", "Atmospheric", "IRWindow")
    )
    e, w, t, x = (
        tags[name] for name in ("Emissivity", "IRWindowTransmission", "AtmosphericTemperature", "AtmosphericTransX")
    )
    water_vapor = tags["RelativeHumidity"] * np.exp(np.polyval([6.8455e-7, -2.7816e-4, 0.06939, 1.5587], t))
    tau = sum(
        weight
        * np.exp(
            -np.sqrt(tags["ObjectDistance"] / 2)
            * (tags[f"AtmosphericTransAlpha{n}"] + tags[f"AtmosphericTransBeta{n}"] * np.sqrt(water_vapor))
        )
        for n, weight in ((1, x), (2, 1 - x))
    )
    object_counts = raw / (e * tau * w * tau) - (1 - tau) / (e * tau) * air - (1 - tau) / (e * tau * w * tau) * air
    object_counts -= (1 - w) / (e * tau * w) * window + (1 - e) / e * reflected
    return b / np.log(r1 / (r2 * (object_counts + o)) + f) - 273.15


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.skipif(not shutil.which("exiftool"), reason="requires exiftool")
@pytest.mark.parametrize("name", REAL_FILES)
def test_real_files_match_exiftool(real, name):
    path = real("flir") / name
    difference = abs(read_thermogram(path, frames=2).frames[0, ..., 0] - read_with_exiftool(path)).max()
    print(f"{name}: {difference:.1e} °C")
    assert difference < 0.01


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.skipif(not shutil.which("exiftool"), reason="requires exiftool")
def test_window_transmission_matches_exiftool(tmp_path):
    container = encode_fff(FRAME, ">", emissivity=0.9, reflected=30, window=0.8)
    path = save_bytes(tmp_path / "a.jpg", encode_radiometric_jpeg(container))
    np.testing.assert_allclose(read_thermogram(path).pixels, read_with_exiftool(path), atol=0.001)


def test_real_file_matches_flir_tools_export(real):
    expected = np.loadtxt(real("flir") / "ex320_face.csv")
    difference = abs(read_thermogram(real("flir") / "ex320_face.jpg").pixels - expected).max()
    print(f"{difference:.3f} °C")
    assert difference < 0.2


def test_real_recordings_have_expected_shapes(real):
    shapes = [read_thermogram(real("flir") / name).pixels.shape for name in ("SampleSEQ.seq", "SampleCSQ.csq")]
    assert shapes == [(2, 480, 640), (8, 768, 1024)]


@pytest.fixture(scope="module")
def valid_files():
    files = {f"{codec}.fff": encode_fff(FRAME, codec=codec) for codec in CODECS}
    files["a.jpg"] = encode_radiometric_jpeg(encode_fff(FRAME, ">", ">", "png"))
    files["a.csq"] = b"".join(encode_fff(frame, codec="jpeg-ls") for frame in FRAMES[:3])
    return files


@pytest.mark.filterwarnings("ignore")
@given(st.data())
def test_corrupt_file_decodes_or_raises_within_time_and_memory_bounds(tmp_path_factory, valid_files, data):
    name = data.draw(st.sampled_from(sorted(valid_files)))
    content = io.BytesIO(valid_files[name])
    rng = np.random.default_rng(data.draw(st.integers(0, 10**6)))
    for _ in range(rng.integers(1, 6)):  # biased toward the header, the directory and the raw image header
        content.seek(rng.choice([0, 1280, rng.integers(len(valid_files[name]))]) + rng.integers(128))
        content.write(rng.choice([b"\xff\xff\xff\x7f", b"\0\0\0", rng.bytes(2)]))
    path = save_bytes(tmp_path_factory.getbasetemp() / name, content.getvalue())
    start = time.process_time()
    tracemalloc.start()
    with contextlib.suppress(UserError):
        assert read_thermogram(path).pixels.dtype == np.float32
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 100e6
    assert time.process_time() - start < 2


@given(st.data())
def test_truncated_file_raises_instead_of_returning_preview(tmp_path_factory, valid_files, data):
    name = data.draw(st.sampled_from(sorted(set(valid_files) - {"a.csq"})))
    length = data.draw(st.integers(0, len(valid_files[name]) - (700 if name == "a.jpg" else 1)))
    with pytest.raises(UserError, match=name):
        read_content(tmp_path_factory.getbasetemp() / name, valid_files[name][:length])


@pytest.mark.parametrize("index", range(1, 3))
@pytest.mark.parametrize("damaged_bytes", [4, 10**6])
def test_frame_with_damaged_signature_raises(tmp_path, index, damaged_bytes):
    frames = [encode_fff(frame) for frame in FRAMES[:3]]
    frames[index] = frames[index][damaged_bytes:].rjust(len(frames[index]), b"\0")
    with raises_read_error("a.seq", "corrupt"):
        read_content(tmp_path / "a.seq", b"".join(frames))


def test_aff_signature_is_accepted(tmp_path):
    content = b"".join(b"A" + encode_fff(frame)[1:] for frame in FRAMES[:2])
    np.testing.assert_allclose(read_content(tmp_path / "a.seq", content).pixels, FRAMES[:2], atol=0.005)


def test_recording_and_file_sequence_carry_times(tmp_path):
    times = [0, 0.25, 0.5, 0.75, 30.5, 60]
    frames = [encode_fff(frame, time=time) for frame, time in zip(FRAMES, times, strict=False)]
    thermogram = read_thermogram(save_bytes(tmp_path / "a.seq", b"".join(frames)), frames=3)
    np.testing.assert_allclose(thermogram.times, [0, 30.5, 60])
    np.testing.assert_allclose(thermogram.pixels, FRAMES[[0, 4, 5]], atol=0.005)
    paths = [save_bytes(tmp_path / f"{index}.fff", frame) for index, frame in enumerate(frames)]
    np.testing.assert_allclose(Reader().read_files(paths, "p1").times, times)
