"""The checked, preprocessed samples of a study."""

import hashlib
import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .covariates import Column, parse_covariate
from .entries import DataIssue, Exclusion
from .exclusions import ClassExclusions, count_exclusions
from .manifest import Manifest
from .preprocessing.preprocessor import Preprocessor
from .preprocessing.settings import Preprocessing
from .samples import Sample
from .sources.base import Source


@dataclass(eq=False)
class Cohort:
    """The samples of a study, with the source and preprocessing that produced them."""

    source: Source
    preprocessing: Preprocessing
    samples: list[Sample]
    excluded: list[Exclusion]
    findings: list[DataIssue]
    class_names: list[str]  # indexed by label; with two classes, the negative class is first
    set_aside: list[Sample] = field(default_factory=list)  # excluded after preprocessing; kept for the report
    manifest: Manifest | None = None
    preprocessor: Preprocessor[Source] | None = None  # produced `samples`; the stress tests rerun it
    derived: dict[object, Any] = field(default_factory=dict)  # cache of tensors shared by all folds

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "manifest": None, "derived": {}}  # cached tensors belong to this process's device

    @property
    def unit(self) -> str:
        """The unit of all samples: `celsius` or `rendered`."""
        return self.samples[0].facts.unit

    @property
    def window(self) -> tuple[float, float]:
        """The range of pixel values that is normalized to [0, 1]."""
        return self.preprocessing.window if self.unit == "celsius" else (0.0, 1.0)

    @property
    def aspect(self) -> float:
        """The median aspect ratio (width / height) of the region before it is resized to a square."""
        left, top, right, bottom = np.array([sample.facts.box for sample in self.samples]).T
        return round(float(np.median((right - left) / (bottom - top))), 2)

    @property
    def labels(self) -> np.ndarray:
        """The integer label of each sample, shape [N]."""
        return np.array([sample.label for sample in self.samples])

    @property
    def patients(self) -> np.ndarray:
        """The patient id of each sample after merging, shape [N]."""
        return np.array([sample.patient for sample in self.samples])

    @property
    def exclusion_counts(self) -> list[ClassExclusions]:
        """The excluded samples and patients of each class."""
        included = ((sample.patient, sample.label) for sample in self.samples)
        return count_exclusions(included, self.excluded, self.class_names)

    def covariate(self, name: str, setting: str) -> Column:
        """Return the covariate `name`, shape [N]. If it is absent, raise an error naming the config key `setting`."""
        return parse_covariate([sample.entry for sample in self.samples], name, setting)

    @property
    def fingerprint(self) -> str:
        """A hash of the name, patient, label, content and annotation of every sample."""
        rows = [
            (sample.name, sample.patient, sample.label, sample.facts.digest + sample.facts.annotation)
            for sample in self.samples
        ]
        return hashlib.sha256(json.dumps(rows).encode()).hexdigest()[:32]
