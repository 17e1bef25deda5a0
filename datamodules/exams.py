"""Batches of whole exams, for models that score a patient's views together."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from thermocnn.cohort.exams import get_exam_indices, group_by_exam
from thermocnn.errors import UserError, format_truncated_list

from .base import Batch
from .stills import StillsDataModule


@dataclass
class ExamBatch(Batch):
    exams: Tensor  # equal for the rows of one exam


class ExamDataModule(StillsDataModule):
    """Batches in which no exam is split. An exam may have any number of views."""

    def __init__(self, *args: Any, **settings: Any) -> None:
        super().__init__(*args, **settings)
        samples, labels = self.cohort.samples, self.cohort.labels
        self.exams = get_exam_indices([sample.entry for sample in samples])
        groups = group_by_exam(self.exams)
        if mixed_patients := [samples[indices[0]].patient for indices in groups if len(set(labels[indices])) > 1]:
            raise UserError(
                f"model.fuse needs one label for each exam, but {format_truncated_list(mixed_patients)} have several."
            )
        if max(map(len, groups)) == 1:
            raise UserError("model.fuse needs exams with several views, but no patient has two samples with one date.")

    def arrange_batches(self, images: np.ndarray, rng: np.random.Generator | None) -> tuple[np.ndarray, np.ndarray]:
        exams = group_by_exam(self.exams[self.sample_of_image[images]])
        step_count = min(-(-len(images) // self.batch_size), len(exams))
        order = rng.permutation(len(exams)) if rng else np.arange(len(exams))
        rows = [
            np.concatenate([exams[index] for index in exam_indices])
            for exam_indices in np.array_split(order, step_count)
        ]
        size = max(map(len, rows))
        return np.stack([np.resize(row, size) for row in rows]), np.stack([np.arange(size) < len(row) for row in rows])

    def finalize_batch(self, batch: Batch) -> ExamBatch:
        exams = self.get_cached_tensor("exams", lambda: torch.from_numpy(self.exams))
        return ExamBatch(**vars(batch), exams=exams[batch.samples])
