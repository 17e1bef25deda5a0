"""The cohorts that a model's weights were trained on, through any number of fine-tuning runs and exported files."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from ..cohort.duplicates.deduplication import TrainingSampleIndex
from ..cohort.patient_ids.normalization import get_patient_key
from ..cohort.samples import PreprocessedSample
from ..config.types import Settings
from ..errors import UserError, format_truncated_list
from .arrays import flatten_groups, get_group, read_arrays, write_arrays
from .directory import RunDirectory
from .records import Arrays, RunMetadata

LINEAGE_FILE = "lineage.safetensors"


class CohortDigest(Settings):
    """One-way hashes of a training cohort's patient ids and frames. An exported model has these, and no image data."""

    name: str  # of the run
    salt: str = ""
    patient_hashes: list[str] | None = None  # None for an exported file that records no patients
    frame_digests: tuple[str, ...] = ()

    @classmethod
    def from_run(cls, run: RunDirectory, metadata: RunMetadata, frame_digests: Sequence[Sequence[str]]) -> CohortDigest:
        """Return the digest of the cohort of `run`. `frame_digests` has the frame hashes of each sample."""
        digest = cls(name=metadata.config.name, salt=metadata.data.fingerprint)
        rows = run.read_table("cohort", "listed_patient")
        return digest.replace(
            patient_hashes=sorted({digest.hash_patient_id(row["listed_patient"]) for row in rows}),
            frame_digests=tuple(sorted({frame for frames in frame_digests for frame in frames})),
        )

    def hash_patient_id(self, patient: str) -> str:
        """Return the salted hash of the id `patient`, which is equal for its spellings."""
        return hashlib.sha256(f"{self.salt}/{get_patient_key(patient)}".encode()).hexdigest()[:16]


@dataclass(frozen=True)
class TrainingCohort:
    """A cohort that a model was trained on. With `fingerprints`, altered duplicates of its images are found too."""

    digest: CohortDigest
    fingerprints: Arrays = field(default_factory=dict)  # each [samples, ...]; empty once the model has been exported
    sample_names: Sequence[str] = ()  # if known, one for each row of `fingerprints`
    frame_digests: Sequence[Sequence[str]] = ()  # of each of `sample_names`

    @cached_property
    def _index(self) -> TrainingSampleIndex | None:
        if not self.fingerprints:
            return None
        sample_count = len(next(iter(self.fingerprints.values())))
        names = self.sample_names or [self._anonymous_name] * sample_count
        return TrainingSampleIndex(names, self.frame_digests or [()] * sample_count, self.fingerprints)

    @property
    def _anonymous_name(self) -> str:
        return f"a training image of {self.digest.name}"

    def find_originals(self, samples: Sequence[PreprocessedSample]) -> list[str | None]:
        """Return the name of the training image that each of `samples` duplicates, or None where there is none."""
        frame_digests = set(self.digest.frame_digests)
        originals = self._index.find_originals(samples) if self._index else [None] * len(samples)
        return [
            original or (None if frame_digests.isdisjoint(sample.facts.frame_digests) else self._anonymous_name)
            for sample, original in zip(samples, originals, strict=True)
        ]


def read_lineage(run: RunDirectory) -> list[TrainingCohort]:
    """Return the cohort of the study `run`, followed by those of the weights that it was initialized from."""
    metadata, samples = run.read_metadata(), run.read_samples()
    digest = CohortDigest.from_run(run, metadata, samples.frame_digests)
    names = [row["sample"] for row in run.read_table("cohort", "sample")]
    return [TrainingCohort(digest, samples.fingerprints, names, samples.frame_digests), *read_ancestors(run, metadata)]


def read_ancestors(run: RunDirectory, metadata: RunMetadata) -> list[TrainingCohort]:
    """Return the cohorts that trained the initial weights of `run`, whose run.json is `metadata`."""
    if not any(config.init_from for config in metadata.config.training_configs):
        return []
    if not (path := run.path / LINEAGE_FILE).exists():
        raise UserError(f"{path} is missing. Rerun the study's command with a new out= to regenerate it.")
    arrays, header = read_arrays(path)
    return [
        TrainingCohort(CohortDigest(**digest), get_group(arrays, f"cohort{index}"))
        for index, digest in enumerate(header["cohorts"])
    ]


def write_ancestors(run: RunDirectory, cohorts: Sequence[TrainingCohort]) -> None:
    """Copy `cohorts` into `run`, so that it does not depend on the runs that it was initialized from."""
    arrays = flatten_groups(**{f"cohort{index}": cohort.fingerprints for index, cohort in enumerate(cohorts)})
    write_arrays(run.path / LINEAGE_FILE, arrays, {"cohorts": [cohort.digest.model_dump() for cohort in cohorts]})


def find_training_duplicates(
    lineage: Sequence[TrainingCohort], samples: Sequence[PreprocessedSample]
) -> list[str | None]:
    """Return the name of the image in `lineage` that each of `samples` duplicates, or None where there is none."""
    originals = [cohort.find_originals(samples) for cohort in lineage]
    return [next(filter(None, (names[index] for names in originals)), None) for index in range(len(samples))]


def validate_no_overlap(
    lineage: Sequence[TrainingCohort], samples: Sequence[PreprocessedSample], allow_shared_ids: bool
) -> None:
    """Raise `UserError` if the test `samples` share an image with `lineage`, or an id unless `allow_shared_ids`."""
    matches = zip(samples, find_training_duplicates(lineage, samples), strict=True)
    if duplicates := [f"  {sample.name} duplicates {original}" for sample, original in matches if original]:
        heading = f"The model's weights were trained on {len(duplicates)} of the test images, or on duplicates:"
        raise UserError("\n".join([heading, *duplicates, "Exclude those patients with data.exclude=[PATTERN,…]."]))
    patients = sorted({sample.entry.patient for sample in samples})
    for digest in () if allow_shared_ids else (cohort.digest for cohort in lineage):
        if digest.patient_hashes is None:
            raise UserError(
                f"The weights come from an exported file of {digest.name} that does not record its patients. Export "
                "it again or, if it was trained on none of these patients, add different_people=true."
            )
        hashes = set(digest.patient_hashes)
        if shared_ids := [patient for patient in patients if digest.hash_patient_id(patient) in hashes]:
            raise UserError(
                f"These patient ids also occur in the training data of {digest.name}: "
                f"{format_truncated_list(shared_ids)}. If they are the same people, exclude them with "
                "data.exclude=[PATTERN,…]. Otherwise add different_people=true."
            )
