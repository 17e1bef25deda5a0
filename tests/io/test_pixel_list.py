"""Exports with one line per pixel."""

import numpy as np
import pandas as pd
import pytest

from thermocnn import read_thermogram

from ..helpers import simulate_torso
from .utils import raises_read_error

EXPECTED = simulate_torso(0, height=36).astype(float).round(1)
ROWS, COLUMNS = (indices.ravel() for indices in np.indices(EXPECTED.shape))
PIXELS = pd.DataFrame({"row": ROWS, "column": COLUMNS, "celsius": EXPECTED.ravel()})


@pytest.mark.parametrize(
    "write",
    [
        lambda path: PIXELS.to_csv(path, index=False),
        lambda path: PIXELS.to_csv(path),
        lambda path: path.write_text(PIXELS.to_csv(index=False).replace("\n", ",\n")),
        lambda path: PIXELS.to_csv(path, index=False, header=False, sep=" "),
        lambda path: PIXELS[["column", "row", "celsius"]].to_csv(path, index=False, header=False),
        lambda path: PIXELS.sample(frac=1, random_state=0).to_csv(path, index=False, sep=";", decimal=","),
        lambda path: (
            pd.DataFrame({"X": COLUMNS + 1, "Y": ROWS + 1, "T [°C]": EXPECTED.ravel()})
            .sort_values(["X", "Y"])
            .to_csv(path, index=False, sep="\t", encoding="cp1252")
        ),
    ],
)
@pytest.mark.parametrize("name", ["a.csv", "a.asc"])
def test_pixel_list_round_trips(tmp_path, write, name):
    write(tmp_path / name)
    np.testing.assert_allclose(read_thermogram(tmp_path / name).pixels, EXPECTED, atol=1e-4)


@pytest.mark.parametrize(
    ("table", "term"),
    [(PIXELS[:-7], "truncated"), (pd.concat([PIXELS] * 2), "duplicate"), (PIXELS.assign(extra=31.5), "4 columns")],
)
def test_invalid_pixel_list_raises(tmp_path, table, term):
    table.to_csv(tmp_path / "a.csv", index=False)
    with raises_read_error("a.csv", term):
        read_thermogram(tmp_path / "a.csv")
