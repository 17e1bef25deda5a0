"""Per-frame temperature scales."""

import cv2
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from thermocnn import read_thermogram
from thermocnn.cohort.build import build_cohort
from thermocnn.cohort.sources.table import Table

from ..helpers import simulate_torso
from .renderers import render_gray_frames
from .utils import SEQUENCE, raises_read_error
from .writers import save_bytes, save_video

RANGES = np.stack([SEQUENCE.min((1, 2)), SEQUENCE.max((1, 2))], 1).astype(float).round(3)


@pytest.mark.parametrize(
    "write",
    [
        lambda ranges, path: ranges.to_csv(path, index=False),
        lambda ranges, path: ranges[["Max", "Min"]].to_csv(path, sep=";", decimal=","),
        lambda ranges, path: ranges.add_suffix(" (°C)").to_csv(path, encoding="cp1252", index_label="Frame"),
        lambda ranges, path: np.savetxt(path, ranges),
    ],
)
def test_per_frame_scale_is_subsampled_with_frames(tmp_path, write):
    path = save_video(tmp_path / "a.avi", render_gray_frames(SEQUENCE, RANGES), "ffv1")
    write(pd.DataFrame(RANGES, columns=["Min", "Max"]), tmp_path / "range.csv")
    for scale in (tmp_path / "range.csv", RANGES):
        np.testing.assert_allclose(read_thermogram(path, scale=scale, frames=5).pixels, SEQUENCE[::3], atol=0.04)


@pytest.mark.parametrize(
    ("text", "terms"),
    [
        ("20,38\n" * 12, ["13 frames", "range.csv", "12 rows"]),
        ("38,20\n" * 13, ["range.csv", "38 to 20"]),
        ("20,38\n20,\n", ["range.csv", "row 2"]),
    ],
)
def test_invalid_scale_error_names_video_and_scale_file(tmp_path, text, terms):
    path = save_video(tmp_path / "a.avi", render_gray_frames(SEQUENCE))
    with raises_read_error("a.avi", *terms):
        read_thermogram(path, scale=save_bytes(tmp_path / "range.csv", text.encode()))


def test_table_supplies_scale_and_mask_for_each_frame(tmp_path):
    rows = []
    for patient in range(2):
        sequence = simulate_torso(patient, frames=5)
        for index, values in enumerate(sequence):
            name = f"{patient}_{index}.png"
            Image.fromarray(render_gray_frames(values[None], [(15 + index, 40)])[0]).save(tmp_path / name)
            Image.fromarray(values > 28).save(tmp_path / f"m{name}")
            rows.append(f"{name},m{name},{patient},p{patient},{index},{15 + index} 40,2020-01-25 10:0{index}")
    (tmp_path / "table.csv").write_text("\n".join(["path,mask,label,patient,frame,scale,date", *rows]))
    cohort = build_cohort(Table(root=tmp_path / "table.csv", kind="sequences", size=32, frames=3))
    entry = cohort.samples[1].entry
    assert [mask.name for mask in entry.masks] == ["m1_0.png", "m1_2.png", "m1_4.png"]
    np.testing.assert_allclose(cohort.source.read(entry).pixels, sequence[::2], atol=0.06)


def test_oncho_videos_with_scale_files_match_opencv(real):
    source = Table(root=real("oncho") / "table.csv", kind="sequences")
    entries = source.create_listing().entries
    assert (len(entries), len({entry.patient for entry in entries})) == (142, 93)
    assert entries[0].covariates == {"site": "Sacrum", "batch": "B0"}
    video, (low, high) = cv2.VideoCapture(str(entries[-1].files[0])), pd.read_csv(entries[-1].scale).to_numpy().T
    intensities = np.stack([video.read()[1][..., 0] for _ in range(30)]) / 255
    expected = low[:, None, None] + intensities * (high - low)[:, None, None]
    np.testing.assert_allclose(source.read(entries[-1]).pixels, expected, atol=1e-4)
