"""Assignment of patient ids to the inputs of `predict`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..cohort.entries import Entry
from ..cohort.patient_ids.readings import AmbiguousIdsError
from ..cohort.patient_ids.resolver import resolve_patient_ids
from ..cohort.sources.folder import Folder, locate_unlabeled_file
from ..config.instantiation import validate_settings
from ..errors import UserError

PatientRule = str | Sequence[object] | None  # the `patient` argument of `Ensemble.predict`


def assign_file_patients(
    entries: list[Entry], roots: Sequence[Path], rule: PatientRule, class_names: Sequence[str]
) -> list[Entry]:
    """Return `entries` with the ids that training finds in their paths below `roots`, which has one per entry.

    As in a study's results, an id that occurs under several of the directories `class_names` is one unit per class.
    """
    rule = validate_settings(Folder, {"root": ".", "patient": rule}).patient if isinstance(rule, str) else None
    locations = [
        locate_unlabeled_file(entry, root, class_names, rule) for entry, root in zip(entries, roots, strict=True)
    ]
    try:
        rule = rule or (None if len(entries) > 1 or locations[0].directories else "file")
        ids = resolve_patient_ids(locations, rule, merge=True, for_prediction=True)
    except AmbiguousIdsError as error:
        lines = [
            f"  {reading.describe()}" + (f": --patient '{reading.settings[0]}'" if reading.settings else "")
            for reading in error.readings.values()
        ]
        hint = "Pass --patient folder, --patient file, a regular expression, or --table with a patient column."
        raise UserError("\n".join([f"{error}. The readings are:", *lines, hint])) from None
    units = [(location.class_name, patient) for location, patient in zip(locations, ids, strict=True)]
    class_counts = Counter(patient for _, patient in set(units))
    ids = ["/".join(filter(None, unit)) if class_counts[unit[1]] > 1 else unit[1] for unit in units]
    return [replace(entry, patient=patient) for entry, patient in zip(entries, ids, strict=True)]


def assign_array_patients(entries: list[Entry], patient_ids: PatientRule) -> list[Entry]:
    """Return `entries` with `patient_ids`, which must have one id per entry. A single entry requires no id."""
    if patient_ids is None and len(entries) == 1:
        return entries
    if patient_ids is None or isinstance(patient_ids, str) or len(patient_ids) != len(entries):
        raise UserError(f"patient must be a list of {len(entries)} ids, one per array.")
    return [replace(entry, patient=str(patient)) for entry, patient in zip(entries, patient_ids, strict=True)]
