"""Checksums of stored arrays and their metadata."""

import numpy as np
import pytest

from thermocnn.errors import UserError
from thermocnn.runs.arrays import read_arrays, write_arrays


def test_swapped_class_names_raise(tmp_path):
    path = tmp_path / "model.thermocnn"
    write_arrays(path, {"weights": np.ones(3)}, {"classes": ["well", "sick"]})
    assert read_arrays(path)[1] == {"classes": ["well", "sick"]}
    original, swapped = rb"\"well\", \"sick\"", rb"\"sick\", \"well\""
    assert original in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(original, swapped))
    with pytest.raises(UserError, match="damaged"):
        read_arrays(path)
