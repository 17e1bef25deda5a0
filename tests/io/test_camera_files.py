"""Embedded thermal data and companion photographs."""

import struct

import pytest

from thermocnn import read_thermogram
from thermocnn.cohort.sources.folder import Folder

from .renderers import render_image
from .utils import MATRIX
from .writers import save_bytes, save_image

HIKMICRO_TRAILER = b"HDRI" + bytes(8) + struct.pack("<II", 16, 12) + bytes(24 + 2 * 16 * 12)


@pytest.mark.parametrize(
    ("name", "trailer"), [("a.bmp", bytes(MATRIX.size + 538)), ("a.jpg", HIKMICRO_TRAILER)], ids=["uni_t", "hikmicro"]
)
def test_appended_thermal_data_warns(tmp_path, name, trailer):
    content = save_image(tmp_path / name, render_image(MATRIX, "jet")).read_bytes()
    assert "thermal_data" not in read_thermogram(save_bytes(tmp_path / name, content + trailer[:30])).traits
    with pytest.warns(UserWarning, match="export"):
        assert read_thermogram(save_bytes(tmp_path / name, content + trailer)).traits["thermal_data"] == "unused"


def test_photographs_are_excluded(tmp_path):
    thermograms = ["DJI_0001_T.JPG", "FLIR0001.jpg", "HM01.jpeg", "p1_VISIT.jpg"]
    photographs = ["DJI_0001_W.JPG", "FLIR0001- photo.jpg", "HM01.VIS.jpeg", "HM01_VIS.jpeg"]
    for name in thermograms + photographs:
        save_bytes(tmp_path / "sick" / "p1" / name, b"0")
    listing = Folder(root=tmp_path, patient="folder").create_listing()
    assert sorted(entry.files[0].name for entry in listing.entries) == thermograms
    assert sorted(exclusion.sample for exclusion in listing.excluded) == [f"sick/p1/{name}" for name in photographs]
