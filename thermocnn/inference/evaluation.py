"""`thermocnn evaluate`: external validation of a run's ensemble on another labeled cohort."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path

import numpy as np

from ..analysis.run_data import RunData
from ..analysis.stress import UNCHANGED
from ..cohort.build import build_cohort
from ..cohort.cohort import Cohort
from ..cohort.entries import DataIssue
from ..cohort.exams import get_exam_indices
from ..cohort.preprocessing.preprocessor import Preprocessor
from ..cohort.preprocessing.settings import Preprocessing
from ..cohort.preprocessing.workers import prefetch_entries
from ..cohort.sources.base import Source
from ..config.instantiation import validate_settings
from ..config.schema import StudyConfig
from ..errors import UserError, format_truncated_list
from ..launch import compose
from ..report.console_output import print_cohort, print_summary
from ..report.publish import publish_run
from ..runs.directory import RunDirectory
from ..runs.folds import TEST, FoldId
from ..runs.identity import compute_digest, get_defining_settings
from ..runs.lineage import validate_no_overlap
from ..runs.records import Arrays, Evaluation, FoldMetadata, FoldRecord
from ..study import provenance
from ..study.recording import compute_saliency_maps
from ..study.stress import compute_stress_scores, create_perturbations, select_offset_samples, select_stress_samples
from ..utils.process_setup import get_cpu_count
from .ensemble import Ensemble
from .loading import load_lazily
from .metadata import ModelMetadata

_FIXED_DATA_KEYS = ("kind", "size", "window", "full_length", "region", "markers", "relative", "body_finder", "align")
_OVERRIDABLE_KEYS = ("data", "out", "seed", "report", "threads", "workers", "name")
_ALLOW_SHARED_IDS = "different_people=true"


def evaluate_run(
    run_path: Path, overrides: Sequence[str], allow: Sequence[str], config_dir: Path | None
) -> RunDirectory:
    """Score a labeled cohort with the models of a study, and write the results as a run with a single test fold.

    Args:
        run_path: The run directory of the study.
        overrides: Hydra overrides that select the cohort and the output directory, and optionally `different_people`.
        allow: The user modules that the study may import.
        config_dir: An additional directory of Hydra configs.

    Returns:
        The run directory of the evaluation.
    """
    hydra_overrides = [override for override in overrides if not override.startswith("different_people=")]
    keys = [override.lstrip("+").partition("=")[0] for override in hydra_overrides]
    _validate_override_keys(keys)
    ensemble = load_lazily(run_path, None, allow)
    study, metadata = ensemble.run_data, ensemble.metadata
    if study is None:
        raise UserError(f"evaluate requires a run directory to check for patient overlap, but {run_path} is a file.")
    config = validate_settings(StudyConfig, compose(hydra_overrides, config_dir))
    config = config.replace(
        name=config.name if "name" in keys else metadata.name,
        target=study.config.target,
        data=config.data.replace(kind=study.config.data.kind, full_length=study.config.data.full_length),
        overrides=[override for override in study.config.overrides if not override.startswith("data")],
    )
    source = config.data.build("data")
    with _prefetch_source(source, metadata.preprocessing):
        _ = ensemble.predictors  # overlaps the import of torch with the prefetching
        cohort = build_cohort(source, metadata.preprocessing, metadata.classes, config.readings_directory)
    ensemble.validate_units(cohort.samples)
    validate_no_overlap(ensemble.lineage, cohort.samples, _ALLOW_SHARED_IDS in map(str.lower, overrides))
    cohort.findings += _check_compatibility(metadata, cohort, config.data.target)
    print_cohort(cohort)

    study_id = compute_digest([get_defining_settings(study.config, metadata.preprocessing), study.cohort.fingerprint])
    name = f"{config.name}-on-{config.source}-{compute_digest([study_id, cohort.fingerprint])}"
    run = RunDirectory(Path(config.out or f"runs/{name}").expanduser())
    run.validate_writable("evaluation")
    if run.exists() and (existing := run.read_metadata().evaluation) and existing.name != name:
        raise UserError(f"{run.path} contains the evaluation of another run or cohort. Set out= to another directory.")

    record = _score_cohort(ensemble, study, cohort, config)
    evaluation = Evaluation(name=name, trained=study.config, priors=dict(metadata.priors.items()))
    run_metadata = provenance.create_run_metadata("evaluation", config, cohort).replace(evaluation=evaluation)
    provenance.write_cohort_files(run, run_metadata, cohort)
    fold, sample_names = FoldId(0, 0), [sample.name for sample in cohort.samples]
    run.write_splits(sample_names, cohort.patients.tolist(), {fold: np.full(len(sample_names), TEST)})
    run.write_fold(fold, record)
    print_summary(publish_run(run))
    return run


def _validate_override_keys(keys: Sequence[str]) -> None:
    for key in keys:
        if key.removeprefix("data.") in _FIXED_DATA_KEYS or key.partition(".")[0] not in _OVERRIDABLE_KEYS:
            raise UserError(f"{key} cannot be overridden: evaluate uses the run's model and preprocessing.")
    if "data" not in keys:
        raise UserError("evaluate requires a test cohort, such as data=folder data.root=PATH.")


def _prefetch_source(source: Source, preprocessing: Preprocessing) -> AbstractContextManager[None]:
    """Return a context that prefetches the files of `source`. Errors are suppressed, as `build_cohort` repeats them."""
    if not source.has_custom_reader:
        with suppress(UserError):
            listing = source.create_listing()
            preprocessor = Preprocessor.from_listing(source, listing, preprocessing)
            return prefetch_entries(preprocessor, sorted(listing.entries, key=lambda entry: entry.sample))
    return nullcontext()


def _score_cohort(ensemble: Ensemble, study: RunData, cohort: Cohort, config: StudyConfig) -> FoldRecord:
    """Return the mean probabilities, stress test scores and saliency maps of `cohort`."""
    from ..utils.numba_utils import torch_threads

    methods = next(iter(study.finished_records.values())).metadata.methods
    fold_metadata = FoldMetadata(methods=methods, environment=provenance.get_environment())
    first_predictor = ensemble.predictors[0]
    with torch_threads(config.threads or get_cpu_count()):
        is_selected = select_stress_samples(first_predictor, cohort, np.ones(len(cohort.samples), bool), config.seed)
        probabilities = ensemble.predict_probabilities(cohort.samples)
        stress_scores = _run_stress_tests(ensemble, cohort, probabilities, is_selected, config.seed)
        selected_samples = {index: cohort.samples[index] for index in np.flatnonzero(is_selected).tolist()}
        maps = compute_saliency_maps(first_predictor, selected_samples)
    return FoldRecord(probabilities.mean(0), fold_metadata, stress=stress_scores, maps=maps)


def _run_stress_tests(
    ensemble: Ensemble, cohort: Cohort, probabilities: np.ndarray, is_selected: np.ndarray, seed: int
) -> Arrays:
    """Return the probabilities [samples, classes] under each perturbation, with NaN where not `is_selected`.

    As in cross-validation, one model scores each sample: exams are assigned to the models round-robin.
    `probabilities` [models, samples, classes] are those of the unperturbed samples.
    """
    perturbations, offset_mask = create_perturbations(cohort), select_offset_samples(cohort, is_selected, seed)
    model_indices = get_exam_indices([sample.entry for sample in cohort.samples]) % len(ensemble.predictors)
    stress_scores = {name: np.full(probabilities.shape[1:], np.nan) for name in (UNCHANGED, *perturbations)}
    for model_index, (predictor, unperturbed) in enumerate(zip(ensemble.predictors, probabilities, strict=True)):
        indices = np.flatnonzero(is_selected & (model_indices == model_index)).tolist()
        perturbed = compute_stress_scores(predictor, cohort, indices, perturbations, offset_mask)
        for name, scores in {UNCHANGED: unperturbed, **perturbed}.items():
            stress_scores[name][indices] = scores[indices]
    return stress_scores


def _check_compatibility(metadata: ModelMetadata, cohort: Cohort, source_target: str) -> list[DataIssue]:
    """Return the differences between `cohort` and the training data. Raise `UserError` if it lacks required regions."""
    samples, issues = cohort.samples, []
    has_regions = all(sample.entry.is_subregion or sample.facts.annotation for sample in samples)
    if (metadata.masked or metadata.halved) and not has_regions:
        raise UserError("The run was trained on regions (masks, crops or sides), but this cohort has whole images.")
    if metadata.custom_source and (training_target := metadata.custom_source["_target_"]) != source_target:
        message = f"The training files were read by {training_target}, and these files by {source_target}."
        issues.append(DataIssue("reader", message))
    if outliers := tuple(sample.name for sample in samples if metadata.ood_detector.describe_anomaly(sample)):
        message = f"Far from the training data, {len(outliers)} of {len(samples)}: {format_truncated_list(outliers)}."
        issues.append(DataIssue("far", message, outliers))
    return issues
