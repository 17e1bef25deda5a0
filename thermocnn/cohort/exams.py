"""Grouping of samples into exams: the views or sides of one patient on one date."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from .entries import Entry
from .samples import PreprocessedSample


def get_exam_indices(entries: Sequence[Entry]) -> np.ndarray:
    """Return the exam index of each of N `entries`, shape [N], numbered from 0 in order of first appearance."""
    exam_indices: dict[tuple[str, str], int] = {}
    return np.array(
        [
            exam_indices.setdefault((entry.patient, entry.covariates.get("date", "")), len(exam_indices))
            for entry in entries
        ],
        int,
    )


def group_by_exam(exams: np.ndarray) -> list[np.ndarray]:
    """Return the sample indices of each exam, given the exam index of each sample (`exams`, shape [N])."""
    order = np.argsort(exams, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(exams[order])) + 1)


def batch_by_exam(entries: Sequence[Entry], size: int) -> Iterator[list[int]]:
    """Yield batches of indices into `entries` without splitting an exam. All but the last have at least `size`."""
    batch: list[int] = []
    for indices in group_by_exam(get_exam_indices(entries)):
        batch += indices.tolist()
        if len(batch) >= size:
            yield batch
            batch = []
    if batch:
        yield batch


def detach_from_exam(sample: PreprocessedSample, patient: str) -> PreprocessedSample:
    """Return a copy of `sample` with the unique id `patient`, so that it forms a separate exam."""
    return replace(sample, entry=replace(sample.entry, patient=patient))
