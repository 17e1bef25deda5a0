"""The TensorBoard run that summarizes a study."""

import io
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image
from tensorboard.compat.proto.summary_pb2 import Summary

from ..analysis.metrics import Metric
from ..analysis.run_data import RunData
from ..analysis.summary import RunSummary
from ..runs.identity import compute_digest, get_defining_settings, is_incidental
from ..runs.records import Arrays
from ..utils.files import write_atomically
from ..utils.tensorboard_events import (
    FILE_PREFIX,
    create_curve_events,
    create_event,
    create_header_event,
    serialize_events,
    truncate_curves,
)
from .plot_output import render_to_array
from .plots import plot_model_charts
from .terminology import get_model_name

_HPARAM_PREFIXES = (
    "seed",
    "model.",
    "augment.",
    "balance.covariate",
    "cv.",
    "data.size",
    "trainer.max_epochs",
)
_EXAMPLES_FILE = f"{FILE_PREFIX}0.examples"  # separate, as `thermocnn report` has no data to regenerate it
_CHART_NAMES = ("roc", "precision_recall", "calibration", "confusion")


def write_summary(summary: RunSummary) -> None:
    """Write the mean curves, the charts and the HParams row of `summary`, if it has a model."""
    run, metrics = summary.run, summary.metrics
    if not metrics:
        return
    kept_epochs = [record.metadata.kept_epoch for record in run.records.values() if record.metadata.kept_epoch]
    final = {
        "auc/test_patient": metrics.patient_auc.mean,
        "auc/test_image": metrics.image[Metric.AUC].mean,
        "auc/validation_patient": metrics.validation_auc,
        "mean/kept_epoch": np.mean(kept_epochs) if kept_epochs else None,
    }
    scalars = [Summary.Value(tag=name, simple_value=value) for name, value in final.items() if value is not None]
    charts = [
        Summary.Value(tag=name, image=_create_image(render_to_array(plot_model_charts(run)[name])))
        for name in _CHART_NAMES
    ]
    events = [
        create_header_event(),
        create_event(_create_hparams_summary(run).value),
        *create_curve_events(_compute_mean_curves(run)),
    ]
    directory = _get_summary_directory(run.path)
    path = directory / f"{FILE_PREFIX}{time.time_ns()}"  # a running TensorBoard reloads only new files
    write_atomically(path, serialize_events([*events, create_event([*scalars, *charts])]), durable=False)
    for stale_path in set(directory.glob(f"{FILE_PREFIX}*")) - {path, directory / _EXAMPLES_FILE}:
        stale_path.unlink()


def write_examples(run_path: Path, augmentations: np.ndarray | None) -> None:
    """Write `augmentations`, a uint8 image [H, W, 3] of an augmented sample, to `run_path`. None deletes it."""
    path = _get_summary_directory(run_path) / _EXAMPLES_FILE
    if augmentations is None:
        path.unlink(missing_ok=True)
    else:
        image = Summary.Value(tag="augmentations", image=_create_image(augmentations))
        write_atomically(path, serialize_events([create_header_event(), create_event([image])]), durable=False)


def _get_summary_directory(run_path: Path) -> Path:
    return run_path / "tensorboard" / "summary"


def _compute_mean_curves(run: RunData) -> Arrays:
    """Average each curve over the folds. A shorter curve is padded with its last value."""
    by_name = defaultdict(list)
    for record in run.records.values():
        for name, curve in truncate_curves(record.curves, record.metadata.kept_epoch).items():
            if len(curve):
                by_name[name].append(curve)
    means = {}
    for name, curves in by_name.items():
        epochs = np.unique(np.concatenate(curves)[:, 0])
        means[f"mean/{name}"] = np.stack([epochs, np.mean([np.interp(epochs, *curve.T) for curve in curves], 0)], 1)
    return means


def _create_hparams_summary(run: RunData) -> Summary:
    from tensorboard.plugins.hparams.summary_v2 import hparams_pb

    settings = {
        key.removesuffix("._target_"): str(value).rpartition(".")[2] if key.endswith("._target_") else value
        for key, value in get_defining_settings(run.config, run.metadata.preprocessing).items()
        if key.startswith(_HPARAM_PREFIXES) and key not in ("model._target_", "cv.candidates") and value is not None
    }
    for override in run.config.overrides:  # these select samples, and so are not among the defining settings
        key, _, value = override.lstrip("+").partition("=")
        if key.startswith("data.") and not is_incidental(key):
            settings.setdefault(key, value)
    hparams = {key: value if isinstance(value, bool | int | float) else str(value) for key, value in settings.items()}
    directory = run.path.resolve()
    return hparams_pb(
        {"name": get_model_name(run), "source": run.config.source, "augment": "none", **hparams},
        # HParams averages the rows that have one id.
        trial_id=f"{directory.parent.name}/{directory.name} {compute_digest(str(directory))}",
    )


def _create_image(pixels: np.ndarray) -> Summary.Image:
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, "png", compress_level=1)
    height, width, channels = pixels.shape
    return Summary.Image(height=height, width=width, colorspace=channels, encoded_image_string=content.getvalue())
