"""Helpers that simulate frames and preprocess them."""

import numpy as np

from thermocnn.cohort.entries import Entry
from thermocnn.cohort.frames import resize_frames
from thermocnn.cohort.phantom import AcquisitionSettings, simulate_visit
from thermocnn.cohort.preprocessing.masked_frames import MaskedFrames
from thermocnn.cohort.preprocessing.normalization import normalize_to_skin
from thermocnn.cohort.preprocessing.settings import Preprocessing
from thermocnn.cohort.preprocessing.transforms import build_transform

from ..helpers import build_test_cohort

ENTRY = Entry("frame", "p", "sick")
BREAST_SETTINGS = Preprocessing(
    kind="stills", size=64, window=(26, 38), region="breasts", markers="remove", body_finder="contrast"
)


def simulate_exam(
    patient_index, height=120, frame_count=1, lesion=0.0, room_offset=0.0, breast_scales=(1, 1), **acquisition
):
    return simulate_visit(
        (77, patient_index),
        1,
        lesion,
        0,
        room_offset,
        frame_count,
        height,
        AcquisitionSettings(**acquisition),
        breast_scales,
    )


def select_region(values, entry=ENTRY, **overrides):
    """Transform [H, W] or [T, H, W] temperatures, with `overrides` applied to `BREAST_SETTINGS`."""
    frames = np.float32(values).reshape(-1, *values.shape[-2:], 1)
    return build_transform(BREAST_SETTINGS.model_copy(update=overrides))(MaskedFrames.from_entry(entry, frames))


def compute_model_input(values):
    return normalize_to_skin(resize_frames(select_region(values).crop_region(), 64, 64))


def render_grayscale(values, low=20, high=37):
    """Map the temperatures `low`…`high` to 8-bit gray levels."""
    return np.uint8(np.clip((values - low) / (high - low), 0, 1) * 255)


def write_cohort(root, frames):
    """Write one patient per frame under `root`, alternating between the classes, and return `root`."""
    for index, values in enumerate(frames):
        directory = root / ("healthy", "sick")[index % 2] / f"p{index}"
        directory.mkdir(parents=True)
        np.save(directory / "front.npy", np.float32(values))
    return root


def load_cohort(root, *overrides):
    return build_test_cohort("data=folder", f"data.root={root}", "data.size=32", *overrides)


def get_issues(cohort, kind):
    return [issue for issue in cohort.findings if issue.kind == kind]
