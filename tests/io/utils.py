"""Synthetic temperatures, cohort builders and assertions that the reader tests share."""

import contextlib
import re

import pytest

from thermocnn import read_thermogram
from thermocnn.cohort.build import build_cohort
from thermocnn.cohort.sources.folder import Folder
from thermocnn.cohort.sources.table import Table
from thermocnn.errors import UserError

from ..helpers import simulate_torso
from .writers import (
    save_bytes,
    save_image,
)

MATRIX = simulate_torso(0, height=36).astype(float).round(2)
SCENE = simulate_torso(0, height=240, lesion=3.5)
SMALL_SCENES = [simulate_torso(patient, height=120) for patient in range(8)]
SEQUENCE = simulate_torso(0, frames=13)


@contextlib.contextmanager
def raises_read_error(*terms):
    """Expect a `UserError` that contains `terms` in order, from a decoder's own validation and not from a crash."""
    with pytest.raises(UserError, match=".*".join(map(re.escape, terms))) as exc_info:
        yield exc_info
    assert isinstance(exc_info.value.__cause__, UserError)


def read_content(path, content, unit=None):
    """Write `content`, text or bytes, to `path`, and read it as a thermogram."""
    return read_thermogram(save_bytes(path, content.encode() if isinstance(content, str) else content), unit)


def get_patient_path(root, patient, file_name):
    return root / ("healthy", "sick")[patient % 2] / f"p{patient}" / file_name


def build_directory_cohort(root, trained=None, **options):
    return build_cohort(Folder(root=root, size=32, **options), trained)


def build_image_cohort(root, images, **options):
    for patient, image in enumerate(images):
        save_image(get_patient_path(root, patient, "a.png"), image)
    return build_directory_cohort(root, region="body", **options)


def read_pixels_by_patient(cohort):
    """Return the uncropped pixels of each sample, by patient index."""
    return {int(sample.entry.patient[1:]): cohort.source.read(sample.entry).pixels for sample in cohort.samples}


def get_finding_text(cohort, kind):
    return " ".join(finding.message for finding in cohort.findings if finding.kind == kind)


def list_samples(table_path, **options):
    """Return the (sample, patient, class name) of each entry of a table."""
    entries = Table(root=table_path, **options).create_listing().entries
    return [(entry.sample, entry.patient, entry.class_name) for entry in entries]
