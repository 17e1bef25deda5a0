"""Size limits."""

import numpy as np
import openpyxl
import pytest
from PIL import Image

from thermocnn import read_thermogram

from .utils import raises_read_error
from .writers import encode_image


@pytest.mark.filterwarnings("ignore")
def test_oversized_files_raise_before_decoding(tmp_path):
    with (tmp_path / "large.txt").open("wb") as file:
        file.truncate(2**30)
    with (tmp_path / "long.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (9999, 480, 640)})
    (tmp_path / "wide.png").write_bytes(encode_image(Image.new("1", (9000, 9000)), "png")[:200])
    with (tmp_path / "large.avi").open("wb") as file:
        file.truncate(2**35)
    workbook = openpyxl.Workbook()
    workbook.active["A1"] = workbook.active["XFD999999"] = 30
    workbook.save(tmp_path / "sparse.xlsx")
    limits = {".txt": "512 MiB", ".npy": "2,000", ".png": "25,000,000", ".avi": "16,384 MiB", ".xlsx": "25,000,000"}
    for path in tmp_path.iterdir():
        with raises_read_error(path.name, limits[path.suffix]):
            read_thermogram(path)
