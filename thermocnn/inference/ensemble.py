"""The ensemble of a run's models, which scores new samples."""

import functools
import re
import statistics
import warnings
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from typing import Any, Protocol, Unpack, runtime_checkable

import numpy as np
import polars as pl

from ..analysis.run_data import RunData
from ..analysis.study_result import StudyResult
from ..cohort.checks.file_metadata import check_file_metadata
from ..cohort.entries import Entry
from ..cohort.exams import batch_by_exam, detach_from_exam
from ..cohort.parallel import limit_native_threads, map_in_threads
from ..cohort.preprocessing.preprocessor import Preprocessor
from ..cohort.samples import PreprocessedSample
from ..errors import UserError, format_truncated_list
from ..learning import Explanation, Exportable, Fusing, Predictor, restore_predictor
from ..runs.lineage import CohortDigest, TrainingCohort, find_training_duplicates, read_lineage
from ..runs.records import State
from ..utils.terminal import console
from ..utils.text import escape_unprintable
from .attribution import compute_attributions
from .inputs import Input, InputSpec, PathLike, ReaderOptions, resolve_inputs
from .metadata import ModelMetadata
from .patient_ids import PatientRule
from .predictions import EnsembleOutput, Flag, Prediction, build_predictions, get_scoring_errors

_BATCH_SIZE = 512  # preprocessed samples in memory at a time
_UNIT_DESCRIPTIONS = {"celsius": "temperatures", "rendered": "rendered images"}


@runtime_checkable
class SharedFeatures(Protocol):
    """A predictor whose feature extractor may equal that of other folds, so that an ensemble runs it once."""

    @property
    def shared_features_key(self) -> Hashable | None:
        """A key that is equal for predictors that compute equal features, or None if the features are not shared."""

    def compute_features(self, samples: Sequence[PreprocessedSample]) -> object:
        """Return the features of `samples`, in any form that `predict_from_features` accepts."""

    def predict_from_features(self, features: object) -> np.ndarray:
        """Return the same probabilities [samples, classes] as `predict`."""


class Ensemble:
    """The return value of `thermocnn.load`.

    Args:
        metadata: The preprocessing, classes and decision rule.
        states: The stored state of each model.
        allow: The user modules that may be imported to restore the models and the data source.
        run_data: The training run, or None for a .thermocnn file.
    """

    def __init__(
        self, metadata: ModelMetadata, states: Sequence[State], allow: Sequence[str], run_data: RunData | None
    ) -> None:
        self.metadata, self.states, self.allow, self.run_data = metadata, states, allow, run_data
        # Models with equal keys differ only in their weights.
        self.architecture_keys = [repr((state.architecture, state.arguments)) for state in states]

    @functools.cached_property
    def predictors(self) -> list[Predictor]:
        """The models. They are restored on first access, which imports torch for a network."""
        return [restore_predictor(state, self.allow) for state in self.states]

    @functools.cached_property
    def _study_result(self) -> StudyResult:
        if self.run_data is None:
            raise UserError("A .thermocnn file contains no per-patient predictions. Load the run directory instead.")
        return StudyResult(self.run_data.path)

    @property
    def metrics(self) -> dict[str, Any]:
        """The cross-validated metrics, as in metrics.json. A .thermocnn file has only the patient-level ones."""
        return self._study_result.metrics if self.run_data else self.metadata.metrics

    @property
    def predictions(self) -> pl.DataFrame:
        """The cross-validated predictions, as in predictions.csv. Raises `UserError` for a .thermocnn file."""
        return self._study_result.predictions

    @functools.cached_property
    def lineage(self) -> list[TrainingCohort]:
        """The cohorts that trained the weights: the run's own, then those of `init_from`."""
        if self.run_data:
            return read_lineage(self.run_data.directory)
        return [TrainingCohort(digest) for digest in self.metadata.lineage or [CohortDigest(name=self.metadata.name)]]

    def preprocess(
        self,
        paths: Input | Iterable[Input] = (),
        *,
        table: PathLike | None = None,
        **reader_options: Unpack[ReaderOptions],
    ) -> np.ndarray:
        """Return the input `image` of the exported ONNX model: float32 [N, 3, size, size] in [0, 1].

        The arguments are those of `predict`, and so is the order of the samples. A sequence has a row for each frame.

        Raises:
            UserError: If any sample cannot be read.
        """
        import torch

        from ..ops.images import encode_frames

        spec = InputSpec(paths, table, None, reader_options)
        with warnings.catch_warnings():  # libraries add warning filters on import
            inputs = resolve_inputs(self.metadata, spec, self.allow, require_patients=False)
            results = map_in_threads("Reading", lambda pair: self._try_preprocess(*pair), inputs)
        if errors := get_scoring_errors([result for result in results if isinstance(result, EnsembleOutput)]):
            raise UserError("\n".join(errors))
        frames = np.concatenate([result.pixels for result in results if isinstance(result, PreprocessedSample)])
        encode = functools.partial(encode_frames, window=self.metadata.window)
        if isinstance(self.predictors[0], Exportable):  # a network has its own encoding
            encode = getattr(self.predictors[0], "encode_frames", encode)
        return encode(torch.from_numpy(frames)).expand(-1, 3, -1, -1).contiguous().numpy()

    def predict(
        self,
        paths: Input | Iterable[Input] = (),
        *,
        table: PathLike | None = None,
        explain: PathLike | None = None,
        per_patient: bool = False,
        patient: PatientRule = None,
        **reader_options: Unpack[ReaderOptions],
    ) -> list[Prediction]:
        """Score new thermograms with the preprocessing of the training run.

        Args:
            paths: A file, a directory, a `Thermogram` or an array, or a list of them. An array contains temperatures
                [H, W] or colors [H, W, 3], with a leading frame axis if the run was trained on sequences. One more
                leading axis makes it a batch of samples.
            table: A table of files with their masks, crop boxes, sides or patient ids.
            explain: The output directory for attribution maps.
            per_patient: Return one row per patient, with the mean over that patient's samples.
            patient: How to derive patient ids that cannot be inferred from the paths: "folder", "file" or a regular
                expression. For arrays, a list of ids.
            **reader_options: Overrides of the `data` settings `unit`, `scale`, `gain`, `offset`, `emissivity`,
                `reflected`, `air_temperature`, `window_transmission`, `distance`, `variable`, `frame_axis`, `palette`,
                `annotations` and `annotation_labels`.

        Returns:
            One `Prediction` per sample or patient. An unreadable sample has a NaN score and its error in `flags`.

        Raises:
            UserError: If no sample can be scored.
        """
        outputs = self.score_inputs(InputSpec(paths, table, patient, reader_options), explain, per_patient)
        if len(errors := get_scoring_errors(outputs)) == len(outputs):
            raise UserError("\n".join(errors))
        return build_predictions(outputs, self.metadata, "patient" if per_patient else "image")

    def score_inputs(
        self, spec: InputSpec, explanation_directory: PathLike | None, require_patients: bool
    ) -> list[EnsembleOutput]:
        """Read, preprocess and score the samples of `spec` in batches.

        Args:
            spec: The samples to score.
            explanation_directory: The output directory for attribution maps, or None to compute none.
            require_patients: Whether to assign patient ids. Models that fuse views always require them.

        Returns:
            One output per sample, in the order of `resolve_inputs`.
        """
        fuses_views = any(isinstance(predictor, Fusing) and predictor.fuse for predictor in self.predictors)
        inputs = resolve_inputs(self.metadata, spec, self.allow, require_patients or fuses_views)
        outputs: dict[int, EnsembleOutput] = {}
        with warnings.catch_warnings():  # libraries add warning filters on import
            for indices in batch_by_exam([entry for entry, _ in inputs], _BATCH_SIZE):
                results = map_in_threads("Reading", lambda index: self._try_preprocess(*inputs[index]), indices)
                samples = {}
                for index, result in zip(indices, results, strict=True):
                    if isinstance(result, EnsembleOutput):
                        outputs[index] = result
                    else:
                        samples[index] = result
                outputs |= zip(samples, self._score_samples(list(samples.values())), strict=True)
                if explanation_directory is not None:
                    for index, sample in samples.items():
                        self._write_explanation(Path(explanation_directory), index + 1, sample, outputs[index])
        return [outputs[index] for index in range(len(inputs))]

    def _try_preprocess(self, entry: Entry, preprocessor: Preprocessor) -> PreprocessedSample | EnsembleOutput:
        """Return the preprocessed sample, or on a `UserError` an output with `Flag.NOT_SCORED`."""
        try:
            if missing := [path for path in entry.files if not path.exists()]:
                raise UserError(f"{missing[0]} does not exist.")
            sample = preprocessor.preprocess_entry(entry)
            self.validate_units([sample])
        except UserError as error:
            return EnsembleOutput(escape_unprintable(entry.sample), entry.patient, None, {Flag.NOT_SCORED: str(error)})
        return sample

    def _score_samples(self, samples: Sequence[PreprocessedSample]) -> list[EnsembleOutput]:
        if not samples:
            return []
        for issue in check_file_metadata(samples):
            console.print(issue.message)
        with limit_native_threads():
            duplicates = self.find_training_duplicates(samples)
        sample_flags, model_inputs = [], []
        for sample, duplicate in zip(samples, duplicates, strict=True):
            flags = {}
            if anomaly := self.metadata.ood_detector.describe_anomaly(sample):
                flags[Flag.OUT_OF_DISTRIBUTION] = anomaly
            if sample.facts.is_transferred:
                flags[Flag.REGION_TRANSFERRED] = (
                    "the breast finder was unreliable, so the training cohort's box is used"
                )
            if duplicate:
                flags[Flag.TRAINED_ON] = f"it is {duplicate} or a duplicate of it"
            sample_flags.append(flags)
            # An out-of-distribution view must not affect the fused score of its exam.
            model_inputs.append(detach_from_exam(sample, sample.name) if anomaly else sample)
        probabilities = self.predict_probabilities(model_inputs)
        return [
            EnsembleOutput(escape_unprintable(sample.name), sample.entry.patient, probabilities[:, index], flags)
            for index, (sample, flags) in enumerate(zip(samples, sample_flags, strict=True))
        ]

    def predict_probabilities(self, samples: Sequence[PreprocessedSample]) -> np.ndarray:
        """Return the probabilities [models, samples, classes] of `samples`."""
        feature_cache: dict[Hashable, object] = {}
        probabilities = []
        for predictor in self.predictors:
            if isinstance(predictor, SharedFeatures) and (key := predictor.shared_features_key) is not None:
                if key not in feature_cache:
                    feature_cache[key] = predictor.compute_features(samples)
                probabilities.append(predictor.predict_from_features(feature_cache[key]))
            else:
                probabilities.append(predictor.predict(samples))
        return np.stack(probabilities)

    def find_training_duplicates(self, samples: Sequence[PreprocessedSample]) -> list[str | None]:
        """Return, for each of `samples`, the name of the training sample that it duplicates, or None.

        A .thermocnn file stores no fingerprints, so it finds only duplicates with equal pixels.
        """
        return find_training_duplicates(self.lineage, samples)

    def validate_units(self, samples: Sequence[PreprocessedSample]) -> None:
        """Raise `UserError` if the unit of any of `samples` differs from that of the training data."""
        if mismatched := [sample for sample in samples if sample.facts.unit != self.metadata.unit]:
            raise UserError(
                f"This run was trained on {_UNIT_DESCRIPTIONS[self.metadata.unit]}, so it cannot score "
                f"{_UNIT_DESCRIPTIONS[mismatched[0].facts.unit]}: "
                f"{format_truncated_list(sample.name for sample in mismatched)}."
            )

    def explain(self, sample: PreprocessedSample) -> Explanation:
        """Return the attribution maps of `sample`.

        The folds of a nested run can differ in architecture. Only the most common one is then used.
        """
        most_common_key = statistics.mode(self.architecture_keys)
        keyed_predictors = zip(self.architecture_keys, self.predictors, strict=True)
        return compute_attributions([model for key, model in keyed_predictors if key == most_common_key], sample)

    def _write_explanation(
        self, output_directory: Path, row_number: int, sample: PreprocessedSample, output: EnsembleOutput
    ) -> None:
        from .attribution_plot import write_explanation  # imports Matplotlib

        name = Path(output.sample_name).name
        (prediction,) = build_predictions([output], self.metadata, "image")
        stem = re.sub(r"[^\w.-]+", "_", name)[-100:]
        title = f"{name}: score {prediction.score:.3f}, {prediction.call or 'no prediction'}"
        path = output_directory / f"{row_number:04d}_{stem}.png"
        left, top, right, bottom = sample.facts.box
        aspect_ratio = (right - left) / (bottom - top)
        write_explanation(path, self.explain(sample), title, self.metadata.preprocessing.relative, aspect_ratio)
