"""Arrays in .npy, .npz, MATLAB and HDF5 files."""

import struct
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
from hypothesis import given, settings
from hypothesis import strategies as st

from thermocnn import read_thermogram

from .container_writers import CONTAINER_FORMATS, save_container
from .recordings import CENTIKELVIN, RAMP, generate_recordings, simulate_recording
from .utils import build_directory_cohort, get_patient_path, raises_read_error, read_content


@pytest.mark.parametrize("suffix", CONTAINER_FORMATS)
@settings(max_examples=25)
@given(recording=generate_recordings(), seed=st.integers(0, 10**6))
def test_temperatures_and_times_round_trip(tmp_path_factory, suffix, recording, seed):
    rng = np.random.default_rng(seed)
    has_times, has_mask, is_last, is_fortran, compress = rng.random(5) < 0.5
    dtype = rng.choice(["<f4", ">f4", "<f8", "<u2", "<i4"])
    values = (recording.celsius if "f" in dtype else recording.centikelvin).astype(dtype)
    values = np.moveaxis(values, 0, -1) if is_last else values
    arrays = {"T": np.asarray(values, order="F" if is_fortran else "C"), "emissivity": np.array([0.98])}
    arrays |= {"time": recording.ticks / 10 + 50} if has_times else {}
    arrays |= {"mask": np.ones((6, 6), np.uint8)} if has_mask else {}
    thermogram = read_thermogram(
        save_container(tmp_path_factory.getbasetemp() / f"a.{suffix}", arrays, compress),
        None if "f" in dtype else "centikelvin",
        variable="T" if has_mask else None,
        frame_axis="last" if is_last else "first",
        frames=recording.max_frames,
    )
    recording.assert_matches(thermogram, has_times)
    assert thermogram.pixels.flags.c_contiguous and thermogram.pixels.dtype == np.float32


@pytest.mark.parametrize("suffix", CONTAINER_FORMATS)
def test_ambiguous_or_missing_variable_raises_and_lists_arrays(tmp_path, suffix):
    path = save_container(tmp_path / f"a.{suffix}", {"before": RAMP, "after": RAMP + 1, "age": np.array([52.0])})
    for variable in (None, "during"):
        with raises_read_error(path.name, "data.variable") as exc_info:
            read_thermogram(path, variable=variable)
        assert exc_info.match(r"before \(24, 32\)") and exc_info.match(r"after \(24, 32\)")
    np.testing.assert_allclose(read_thermogram(path, variable="after").pixels, RAMP + 1, atol=1e-5)


def test_struct_field_has_same_name_in_both_matlab_versions(tmp_path):
    fields = {"ir": RAMP, "reference": RAMP + 1}
    paths = [
        save_container(tmp_path / "a.v5.mat", {"exam": fields | {"note": "left"}}, compress=True),
        save_container(tmp_path / "a.v73.mat", {f"exam/{name}": values for name, values in fields.items()}),
    ]
    for path in paths:
        np.testing.assert_allclose(read_thermogram(path, variable="exam.ir").pixels, RAMP, atol=1e-5)


@pytest.mark.parametrize("version", ["4.2c_SOL2", "6.1_SOL2", "7.4_GLNX86"])
def test_files_written_by_matlab_match_loadmat(version):
    path = Path(scipy.io.matlab.__file__).parent / f"tests/data/testmatrix_{version}.mat"
    if not path.exists():
        pytest.skip("SciPy is installed without its test data")
    stored = scipy.io.loadmat(path)["testmatrix"]
    np.testing.assert_array_equal(read_thermogram(path, offset=30).pixels, np.where(stored, stored + 30, np.nan))


def test_matlab_object_beside_temperatures_is_ignored(tmp_path):
    content = save_container(tmp_path / "a.v5.mat", {"T": RAMP}).read_bytes()
    texts = b"".join(struct.pack("<HH4s", 1, 4, text) for text in (b"when", b"MCOS", b"date"))
    opaque = struct.pack("<4I", 6, 8, 17, 0) + texts + content[128:]  # the class of a string, datetime or table
    content = content[:128] + struct.pack("<II", 14, len(opaque)) + opaque + content[128:]
    np.testing.assert_allclose(read_content(tmp_path / "a.mat", content).pixels, RAMP, atol=1e-5)


def test_hdf5_attributes_and_dimension_scale_are_applied(tmp_path):
    counts = np.stack([CENTIKELVIN] * 3)
    counts[:, 0, 0] = 65535
    with h5py.File(tmp_path / "a.h5", "w") as file:
        dataset, scale = file.create_dataset("exam/ir", data=counts), file.create_dataset("clock", data=[0, 500, 4000])
        dataset.attrs.update(scale_factor=0.01, units="K", _FillValue=65535)
        scale.attrs["units"] = "ms"
        dataset.dims[0].attach_scale(scale)
    thermogram = read_thermogram(tmp_path / "a.h5", variable="/exam/ir")
    np.testing.assert_allclose(thermogram.pixels, np.where(counts == 65535, np.nan, RAMP), atol=0.006)
    np.testing.assert_array_equal(thermogram.times, [0, 0.5, 4])


@pytest.mark.parametrize("shape", [(20, 60, 80), (100, 24, 32), (30, 40, 40), (7, 31, 18), (40, 12, 16)])
@pytest.mark.parametrize("suffix", ["npz", "v5.mat"])
def test_unconventional_frame_axis_raises_unless_times_identify_it(tmp_path, shape, suffix):
    celsius, path = simulate_recording(*shape), tmp_path / f"a.{suffix}"
    conventional, other = (celsius, np.moveaxis(celsius, 0, -1))[:: 1 if suffix == "npz" else -1]
    for arrays in ({"T": conventional}, {"T": other, "t": np.arange(shape[0])}):
        np.testing.assert_allclose(read_thermogram(save_container(path, arrays)).pixels, celsius, atol=1e-5)
    with raises_read_error(path.name, "data.frame_axis"):
        read_thermogram(save_container(path, {"T": other}))


def test_npy_with_frames_last_is_read_with_frame_axis(tmp_path):
    celsius = RAMP + np.arange(5)[:, None, None] / 2
    np.save(tmp_path / "a.npy", np.ascontiguousarray(np.moveaxis(celsius, 0, -1)))
    with raises_read_error("a.npy", "data.frame_axis"):
        read_thermogram(tmp_path / "a.npy")
    thermogram = read_thermogram(tmp_path / "a.npy", frame_axis="last", frames=3)
    np.testing.assert_allclose(thermogram.pixels, celsius[::2], atol=1e-5)


@pytest.mark.parametrize(
    ("suffix", "values"), [("npz", np.full((6, 8), None)), ("v5.mat", RAMP * 1j), ("h5", np.ones((2, 3, 6, 8)))]
)
def test_array_that_is_not_real_frames_raises(tmp_path, suffix, values):
    with raises_read_error(suffix, "expected", "numbers"):
        read_thermogram(save_container(tmp_path / f"a.{suffix}", {"T": values}))


@pytest.mark.parametrize(("offset", "value"), [(176, 99), (176, 14), (145, 8)], ids=["type", "matrix", "complex"])
def test_corrupt_matlab_tag_raises_instead_of_crashing_scipy(tmp_path, offset, value):
    content = bytearray(save_container(tmp_path / "a.v5.mat", {"T": RAMP, "age": np.ones(1)}).read_bytes())
    content[offset] = value
    with raises_read_error("a.mat", "corrupt"):
        read_content(tmp_path / "a.mat", content)


def test_hdf5_values_in_other_files_are_not_read(tmp_path):
    RAMP.tofile(tmp_path / "raw")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("T", RAMP.shape, RAMP.dtype, external=str(tmp_path / "raw"))
    with raises_read_error("a.h5", "other files"):
        read_thermogram(tmp_path / "a.h5")


def test_size_limits_apply_before_decompression(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive, archive.open("T.npy", "w") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (9000, 9000)})
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("long", (1999, 480, 640), "f4", compression="gzip")
        file.create_dataset("chunked", (6, 8), "f4", chunks=(15000, 15000), maxshape=(None, None), compression="gzip")
    save_container(tmp_path / "a.v5.mat", {"T": simulate_recording(9, 12, 16).T}, compress=True)
    save_container(tmp_path / "b.v5.mat", {"exam": {"T": RAMP}}, compress=True)
    monkeypatch.setattr("thermocnn.io.matlab.MAX_TOTAL_PIXELS", 1000)
    monkeypatch.setattr("thermocnn.io.matlab.MAX_FILE_BYTES", RAMP.nbytes)
    for target in ("scipy.io.loadmat", "h5py.Dataset.__getitem__"):
        monkeypatch.setattr(target, None)
    for name, variable, term in [
        ("a.npz", None, "25,000,000"),
        ("a.h5", "long", "250,000,000"),
        ("a.h5", "chunked", "512 MiB"),
        ("a.v5.mat", None, "-v7.3"),
        ("b.v5.mat", None, "-v7.3"),
    ]:
        with raises_read_error(name, term):
            read_thermogram(tmp_path / name, variable=variable)


def test_cohort_stores_variable_and_samples_carry_times(tmp_path):
    for patient in range(2):
        celsius = np.moveaxis(simulate_recording(5, 24, 32, patient), 0, -1)
        arrays = {"ir": celsius, "visible": np.ones((8, 8, 70)), "time": np.array([0, 1, 2, 3, 20.0])}
        save_container(get_patient_path(tmp_path, patient, "exam.v5.mat"), arrays)
    training = build_directory_cohort(tmp_path, kind="sequences", variable="ir")
    assert training.preprocessing.reader.frames == 5
    for sample in build_directory_cohort(tmp_path, training.preprocessing, kind="sequences").samples:
        np.testing.assert_array_equal(sample.times, [0, 1, 2, 3, 20])


@pytest.mark.parametrize("layout", ["contiguous", "big-endian", "shifted 12-bit", "chunked", "MATLAB"])
def test_memory_mapped_recording_matches_h5py(tmp_path, monkeypatch, layout):
    monkeypatch.setattr("thermocnn.io.hdf5._MIN_MAPPED_BYTES", 0)
    counts = np.rint(100 * np.stack([RAMP, RAMP + 1, RAMP + 2])).astype(np.uint16)
    if layout == "MATLAB":
        path = save_container(tmp_path / "a.v73.mat", {"T": np.moveaxis(counts, 0, -1)})
    else:
        stored_type = (h5py.h5t.STD_U16BE if layout == "big-endian" else h5py.h5t.STD_U16LE).copy()
        if layout == "shifted 12-bit":
            stored_type.set_precision(12)
            stored_type.set_offset(4)
        with h5py.File(path := tmp_path / "a.h5", "w") as file:
            chunks = (3, 12, 16) if layout == "chunked" else None
            file.create_dataset("T", counts.shape, h5py.Datatype(stored_type), chunks=chunks)[:] = counts
    pixels = read_thermogram(path, "centicelsius").pixels
    np.testing.assert_allclose(pixels, counts / 100, atol=1e-5)
    assert pixels.flags.writeable
