"""Finding a study's run directory, and starting or continuing the run in it."""

import contextlib
import glob
import math
import re
from pathlib import Path

import numpy as np

from ..cohort.cohort import Cohort
from ..cohort.exams import get_exam_indices
from ..cohort.patient_ids.readings import get_partition
from ..config.schema import StudyConfig
from ..errors import UserError, format_truncated_list
from ..runs.directory import RunDirectory
from ..runs.folds import Splits
from ..runs.identity import compute_digest, get_defining_settings
from ..runs.records import FORMAT, RunMetadata
from .provenance import compute_data_fingerprint, create_run_metadata, write_cohort_files
from .scheduler import Study
from .user_code import compute_code_digests
from .workers import choose_thread_count

_MAX_LISTED_DIFFERENCES, _MAX_LABEL_LENGTH = 8, 80
_HOLDOUT_FOLD_COUNT = 10  # a repeat of a holdout is one fold, so its thread count is chosen for this many


def find_run_directory(
    config: StudyConfig, requested: StudyConfig, cohort: Cohort, parent: Path | None, label: str
) -> RunDirectory:
    """Return `out`; or else the directory of this study in `parent` or runs/, which need not exist yet.

    `requested` is `config` before defaults were applied. Its precision names the directory, on any machine.
    """
    if config.out and parent is None:
        return RunDirectory(Path(config.out).expanduser())
    settings = get_defining_settings(_copy_precision(requested, config, requested), cohort.preprocessing)
    parent, prefix = parent or Path("runs"), f"{config.name}-{config.source}-"
    inputs: list[object] = [FORMAT, settings, compute_data_fingerprint(config, cohort)]
    if code_digests := compute_code_digests(config):
        inputs.append(code_digests)
    if config.cv.column:
        inputs.append([roles.tolist() for fold, roles in _create_splits(config, cohort).items() if fold.repeat == 0])
    if _uses_exams(config):
        inputs.append(get_exam_indices([sample.entry for sample in cohort.samples]).tolist())
    words = re.findall(r"[A-Za-z\d_.]+", label[:_MAX_LABEL_LENGTH])
    run = RunDirectory(parent / (prefix + "-".join([*words, compute_digest(inputs)])))
    # The same study may exist under another label.
    for other in map(RunDirectory, [] if run.exists() else sorted(parent.glob(f"{glob.escape(prefix)}*"))):
        with contextlib.suppress(UserError):
            if _read_study_metadata(other):
                restore_stored_settings(other, config, requested, cohort)
                return other
    return run


def restore_stored_settings(
    run: RunDirectory, config: StudyConfig, requested: StudyConfig, cohort: Cohort
) -> StudyConfig:
    """Return `config` with the precision, threads and repeats of the study in `run`, if it holds one.

    Raises:
        UserError: If `run` holds a different study.
    """
    if not (metadata := _read_study_metadata(run)):
        return config
    stored = metadata.config
    config = _copy_precision(stored, config, requested)
    _validate_same_study(run, metadata, config, cohort)
    return config.replace(
        threads=stored.threads,
        final=config.final or stored.final,
        selected=config.selected or stored.selected,
        cv=config.cv.replace(repeats=max(config.cv.repeats, stored.cv.repeats)),
    )


def initialize_run(study: Study) -> Study:
    """Write the metadata, cohort and splits of `study`. Return it with its thread count set."""
    run, cohort = study.run, study.cohort
    with run.lock():
        # Another process may have started the run since it was last read.
        config, stored = restore_stored_settings(run, study.config, study.config, cohort), _read_study_metadata(run)
        if stored and run.find_lost_folds():  # these files would be stale until those folds are fitted again
            for name in ("predictions.csv", "metrics.json"):
                (run.path / name).unlink(missing_ok=True)
        fold_count = sum(fold.repeat == 0 for fold in study.splits)
        fold_count = fold_count if fold_count > 1 else min(len(study.splits), _HOLDOUT_FOLD_COUNT)
        threads = config.threads or choose_thread_count(math.ceil(fold_count / study.group_size))
        study = Study(run, config.replace(threads=threads), cohort)
        metadata = create_run_metadata("study", study.config, cohort)
        if stored:
            metadata = metadata.replace(created=stored.created, environment=stored.environment)
        write_cohort_files(run, metadata, cohort)
        run.write_splits([sample.name for sample in cohort.samples], cohort.patients.tolist(), study.splits)
    return study


def _read_study_metadata(run: RunDirectory) -> RunMetadata | None:
    return metadata if run.exists() and (metadata := run.read_metadata()).kind == "study" else None


def _copy_precision(source: StudyConfig, config: StudyConfig, requested: StudyConfig) -> StudyConfig:
    """Return `config` with the precision of `source` wherever `requested` has auto, which depends on the machine."""
    if len(source.training_configs) != len(config.training_configs):
        return config
    configs = [
        training.replace(trainer=training.trainer.replace(precision=origin.trainer.precision))
        if request.trainer.precision == "auto"
        else training
        for training, origin, request in zip(
            config.training_configs, source.training_configs, requested.training_configs, strict=True
        )
    ]
    return config.replace(candidates=configs) if config.candidates else config.replace(trainer=configs[0].trainer)


def _validate_same_study(run: RunDirectory, stored: RunMetadata, config: StudyConfig, cohort: Cohort) -> None:
    if stored.first_format < FORMAT:  # its folds were preprocessed and trained differently
        raise UserError(
            f"{run.path} has format {stored.first_format}: it reports and predicts, but cannot be continued. "
            "Choose another out=."
        )
    previous = get_defining_settings(stored.config, stored.preprocessing)
    current = get_defining_settings(config, cohort.preprocessing)
    differences = [
        f"{key} was {previous.get(key)} and is now {current.get(key)}"
        for key in sorted(previous.keys() | current.keys(), key=lambda key: ("." in key, key))
        if previous.get(key) != current.get(key)
    ]
    if config.threads not in (None, stored.config.threads):
        differences.append(f"threads was {stored.config.threads} and is now {config.threads}")
    if stored.data.fingerprint != compute_data_fingerprint(config, cohort):  # inferred settings may differ as a result
        differences = _describe_data_changes(run, cohort) + differences or ["the values of balance.covariate differ"]
    if stored.code_digests is not None:
        digests = compute_code_digests(config)
        changed_modules = sorted({name for name, _ in digests.items() ^ stored.code_digests.items()})
        differences += [f"the code of {name} has changed" for name in changed_modules]
    if differences := differences or _describe_grouping_changes(run, config, cohort):
        listed = "; ".join(differences[:_MAX_LISTED_DIFFERENCES])
        raise UserError(f"{run.path} holds another study: {listed}. Choose another out=.")


def _create_splits(config: StudyConfig, cohort: Cohort) -> Splits:
    return config.cv.build("cv").split_cohort(cohort, config.seed)


def _uses_exams(config: StudyConfig) -> bool:
    """Return True if a model scores the views of an exam together, so that the dates affect its results."""
    return any(training.model.arguments.get("fuse") for training in config.training_configs)


def _describe_grouping_changes(run: RunDirectory, config: StudyConfig, cohort: Cohort) -> list[str]:
    """Describe how the splits and exams of `cohort` differ from those in `run`, which has the same samples."""
    names = np.array([sample.name for sample in cohort.samples])
    try:
        stored_splits, rows = run.read_splits(), run.read_table("cohort")
    except KeyError, ValueError:  # damaged tables are regenerated
        return []
    if [row.get("sample") for row in rows] != names.tolist():
        return []
    if _uses_exams(config):
        stored_exams = get_partition([(row.get("listed_patient"), row.get("date", "")) for row in rows])
        if stored_exams != get_partition(get_exam_indices([sample.entry for sample in cohort.samples]).tolist()):
            return ["the dates group the samples into other exams"]
    cause = f" (see cv.column={config.cv.column})" if config.cv.column else ""
    for fold, roles in _create_splits(config, cohort).items():
        if fold in stored_splits and (is_changed := stored_splits[fold] != roles).any():
            return [f"the splits differ for {format_truncated_list(names[is_changed])}{cause}"]
    return []


def _describe_data_changes(run: RunDirectory, cohort: Cohort) -> list[str]:
    previous = {row["sample"]: (row["patient"], int(row["label"]), row["digest"]) for row in run.read_table("cohort")}
    current = {sample.name: (sample.patient, sample.label, sample.facts.digest) for sample in cohort.samples}
    changes = {
        "gained": current.keys() - previous.keys(),
        "lost": previous.keys() - current.keys(),
        "changed": {name for name in previous.keys() & current.keys() if previous[name] != current[name]},
    }
    return [f"the data has {verb} {format_truncated_list(sorted(names))}" for verb, names in changes.items() if names]
