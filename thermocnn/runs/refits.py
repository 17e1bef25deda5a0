"""The refits/ directory of a run: the plans and records of its permutation test and learning curve.

A plan stays when the study's command is run again without its experiment, so one run can hold both.
"""

from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np
from pydantic import ValidationError

from ..config.types import Settings
from ..errors import UserError
from ..utils.files import write_atomically
from .arrays import read_arrays, write_arrays
from .directory import RunDirectory
from .records import Arrays


class PermutationPlan(Settings):
    """The design of a permutation test."""

    file_name: ClassVar[str] = "permutation.json"

    count: int
    repeats: int  # the number of leading repeats over which the AUC is averaged
    strata: tuple[str, ...]  # covariate names
    bins: int | None  # set if a numeric covariate was cut into quantile bins
    exchangeable_patient_count: int  # the patients whose label a permutation can change
    digest: str  # of all that determines the AUC of a permutation, other than the study

    def get_record_name(self, number: int) -> str:
        """Return the record name of the permutation with the 1-based `number`."""
        return f"permutation-{self.digest}-{number:04d}"


class LearningCurvePlan(Settings):
    """The design of a learning curve."""

    file_name: ClassVar[str] = "learning_curve.json"

    fractions: tuple[float, ...]  # of the training patients; ascending, and below 1

    def get_record_name(self, fraction: float, repeat: int) -> str:
        """Return the record name of one `repeat` that is fitted on `fraction` of the training patients."""
        return f"learning_curve-{fraction}-r{repeat:02d}"


class RefitStore(NamedTuple):
    """Reads and writes the refits/ directory of `run`."""

    run: RunDirectory

    def write_plan(self, plan: PermutationPlan | LearningCurvePlan) -> None:
        """Replace the stored plan of the same type by `plan`."""
        write_atomically(self._get_path(plan.file_name), plan.model_dump_json(indent=2))

    def read_plan[T: (PermutationPlan, LearningCurvePlan)](self, plan_type: type[T]) -> T | None:
        """Return the stored plan of `plan_type`, or None if there is none."""
        path = self._get_path(plan_type.file_name)
        try:
            return plan_type.model_validate_json(path.read_bytes()) if path.exists() else None
        except ValidationError as error:
            raise UserError(f"{path} is damaged. Rerun the experiment's command to regenerate it.") from error

    def list_records(self) -> set[str]:
        """Return the names of all stored records."""
        return {path.stem for path in self._get_path("").glob("*.safetensors")}

    def has_record(self, name: str) -> bool:
        """Return True if the record `name` is stored."""
        return self._get_path(f"{name}.safetensors").exists()

    def write_record(self, name: str, **arrays: np.ndarray) -> None:
        """Write `arrays` atomically as the record `name`."""
        write_arrays(self._get_path(f"{name}.safetensors"), arrays, {})

    def read_record(self, name: str) -> Arrays:
        """Return the arrays of the record `name`."""
        return read_arrays(self._get_path(f"{name}.safetensors"))[0]

    def _get_path(self, file_name: str) -> Path:
        return self.run.path / "refits" / file_name
