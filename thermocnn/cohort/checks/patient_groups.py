"""Checks of the final grouping of samples into patients."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ...utils.text import format_count
from ..entries import DataIssue
from ..samples import Sample

_MIN_CONSENSUS_FRACTION = 0.9


def check_patient_groups(samples: Sequence[Sample]) -> Iterator[DataIssue]:
    """Yield a data issue if the labels or duplicates among `samples` contradict their patient ids."""
    labels = defaultdict(set)
    for sample in samples:
        labels[sample.patient].add(sample.label)
    multi_label_count = sum(len(patient_labels) > 1 for patient_labels in labels.values())
    if multi_label_count >= _MIN_CONSENSUS_FRACTION * len(labels) and not any(sample.entry.side for sample in samples):
        yield DataIssue(
            "patient rule",
            f"{multi_label_count} of {format_count(len(labels), 'patient id')} have more than one label, so they may "
            "be views, or numbers that restart in each class. Each id is kept in one fold. Correct them in "
            "manifest.csv if they are not patients.",
        )
    listed_id_count = len({sample.entry.patient for sample in samples})
    if len(labels) < _MIN_CONSENSUS_FRACTION * listed_id_count:
        yield DataIssue(
            "patient rule",
            f"Duplicates show that {listed_id_count:,} ids are at most {format_count(len(labels), 'patient')}, and "
            "they are grouped accordingly. Distinct images of one person cannot be recognized, so if the data has "
            "those too, give it true patient ids.",
        )
