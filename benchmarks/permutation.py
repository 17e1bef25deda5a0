"""The permutation test of classical models, compared with scikit-learn's `permutation_test_score`.

Both run in this process, on one thread, from the same features. Our time includes writing each permutation's record.
scikit-learn permutes and splits images, as it cannot permute labels between patients.
"""

import time
from collections.abc import Callable, Iterator
from pathlib import Path

from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, permutation_test_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from thermocnn.cohort.build import build_cohort
from thermocnn.config.instantiation import validate_settings
from thermocnn.config.schema import StudyConfig
from thermocnn.features.catalog import compute_feature_matrix
from thermocnn.launch import compose
from thermocnn.runs.directory import RunDirectory
from thermocnn.study.defaults import apply_model_defaults
from thermocnn.study.experiments import RefitScheduler
from thermocnn.study.scheduler import Study

from .harness import create_temporary_directory, extract_dataset, format_header, format_row

_FOLD_COUNT = 10
_CASES = (  # our model, the equivalent estimator, and the number of permutations
    ("classical", LogisticRegression(), 200),
    ("crsvm", CalibratedClassifierCV(SVC(), cv=3, ensemble=False), 20),
)


def create_study(directory: Path, *overrides: str) -> Study:
    """Return a validated study of `overrides` in `directory`, with no fold fitted."""
    config = apply_model_defaults(validate_settings(StudyConfig, compose([*overrides, "threads=1", "workers=1"])))
    study = Study(RunDirectory(directory), config, build_cohort(config.data.build("data")))
    study.validate()  # also caches the features
    return study


def _measure_seconds(function: Callable[..., object], *arguments: object, **options: object) -> float:
    start = time.perf_counter()
    with threadpool_limits(1):
        function(*arguments, **options)
    return time.perf_counter() - start


def run() -> Iterator[str]:
    with create_temporary_directory() as directory:
        root = extract_dataset("plantar", directory)
        if root is None:
            yield "Skipped: THERMOCNN_DATA has no plantar.tar.bz2."
            return
        data = ("data=folder", f"data.root={root}", "data.positive=DM Group", "data.size=64")
        yield format_header(f"plantar, {_FOLD_COUNT} folds", "Permutations", "Ours, s", "scikit-learn, s", "÷ ours")
        for model, estimator, count in _CASES:
            overrides = (f"model={model}", f"cv.folds={_FOLD_COUNT}", "cv.repeats=1", f"permutation.count={count}")
            study = create_study(directory / model, *data, *overrides)
            cohort = study.cohort
            seconds = _measure_seconds(lambda study: RefitScheduler(study).run_experiments(), study)
            reference_seconds = _measure_seconds(
                permutation_test_score,
                make_pipeline(StandardScaler(), estimator),
                compute_feature_matrix(cohort.samples, study.config.model.arguments["features"], cohort.window),
                cohort.labels,
                cv=StratifiedKFold(_FOLD_COUNT, shuffle=True, random_state=0),
                n_permutations=count - 1,  # it also fits the true labels
                scoring="roc_auc",
            )
            yield format_row(f"`model={model}`", count, seconds, reference_seconds, reference_seconds / seconds)
