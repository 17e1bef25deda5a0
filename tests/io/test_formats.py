"""Dispatch by suffix, unsupported formats and sidecar files."""

import numpy as np
import pandas as pd
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from thermocnn import read_thermogram
from thermocnn.errors import UserError

from ..helpers import simulate_torso
from .utils import MATRIX, SEQUENCE, build_directory_cohort, get_patient_path, raises_read_error, read_content
from .writers import save_bytes


@pytest.mark.parametrize(
    "save",
    [
        lambda frame, path: frame.to_csv(path / "a.csv"),
        lambda frame, path: frame.to_csv(path / "a.csv", index=False),
        lambda frame, path: frame.to_csv(path / "a.csv", sep=";", decimal=","),
        lambda frame, path: frame.to_csv(path / "a.csv", decimal=",", header=False, index=False),
        lambda frame, path: frame.to_csv(path / "a.tsv", sep="\t", quoting=1, index_label="row"),
        lambda frame, path: frame.add_prefix("col").to_csv(path / "a.csv"),
        lambda frame, path: frame.to_excel(path / "a.xlsx"),
        lambda frame, path: frame.to_excel(path / "a.xlsx", header=False, index=False, startrow=2, startcol=1),
        lambda frame, path: np.savetxt(path / "a.txt", frame, header="a thermogram"),
        lambda frame, path: np.save(path / "a.npy", np.asfortranarray(frame)),
        lambda frame, path: tifffile.imwrite(path / "a.tif", frame.to_numpy(np.float32), compression="lzw"),
    ],
)
def test_pandas_numpy_and_tifffile_exports_round_trip(tmp_path, save):
    save(pd.DataFrame(MATRIX), tmp_path)
    thermogram = read_thermogram(next(tmp_path.iterdir()))
    assert thermogram.unit == "celsius"
    np.testing.assert_array_equal(thermogram.pixels, MATRIX.astype(np.float32))


@given(
    st.binary(max_size=300),
    st.sampled_from([".txt", ".xlsx", ".npy", ".png", ".jpg", ".tif", ".npz", ".mat", ".h5", ".dcm"]),
)
def test_random_bytes_raise_error_with_file_name(tmp_path_factory, content, suffix):
    with pytest.raises(UserError, match=f"noise{suffix}"):
        read_content(tmp_path_factory.getbasetemp() / f"noise{suffix}", content)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("front.txt", "Camera : Example\nEmissivity : 0.98\n"),
        ("front.txt", "0 0.5 0.5 0.2 0.3\n" * 2),
        ("a.csv", "Calm"),
    ],
)
def test_sidecar_file_does_not_shadow_image(tmp_path, name, text):
    for patient in range(2):
        save_bytes(get_patient_path(tmp_path, patient, name), text.encode())
        Image.fromarray(np.uint8(simulate_torso(patient) * 12 - 240)).save(
            get_patient_path(tmp_path, patient, "front.jpg")
        )
    names = [sample.name for sample in build_directory_cohort(tmp_path).samples]
    assert names == ["healthy/p0/front.jpg", "sick/p1/front.jpg"]


@pytest.mark.parametrize(
    ("suffix", "vendor"),
    [(".seq", "FLIR"), (".irb", "InfraTec"), (".irg", "InfiRay"), (".bmt", "Testo"), (".is2", "Fluke")],
)
def test_unsupported_format_error_names_vendor_and_export_format(tmp_path, suffix, vendor):
    path = save_bytes(get_patient_path(tmp_path, 0, f"exam{suffix}"), b"FFF\0" + bytes(200))
    with pytest.raises(UserError, match=f"{suffix} .*{vendor}.*CSV"):
        build_directory_cohort(tmp_path)
    with raises_read_error(path.name, vendor, "CSV"):
        read_thermogram(path)


def test_npy_and_tiff_stacks_are_subsampled_evenly(tmp_path):
    np.save(tmp_path / "a.npy", SEQUENCE)
    tifffile.imwrite(tmp_path / "a.tif", SEQUENCE)
    tifffile.imwrite(tmp_path / "b.tif", SEQUENCE, imagej=True, truncate=True)
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(read_thermogram(path, frames=3).pixels, SEQUENCE[::6])
        np.testing.assert_array_equal(read_thermogram(path, frames=99).pixels, SEQUENCE)
