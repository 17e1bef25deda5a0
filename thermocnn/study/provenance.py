"""The cohort data and environment that a run stores, so that reports need no access to the source files."""

import datetime
import functools
import importlib.metadata
import platform
from collections.abc import Sequence

import numpy as np

from ..cohort.cohort import Cohort
from ..cohort.frames import create_preview
from ..cohort.manifest import MANIFEST_NAME
from ..cohort.samples import Sample
from ..config.schema import StudyConfig
from ..runs.directory import RunDirectory
from ..runs.identity import compute_digest
from ..runs.records import Arrays, CohortSummary, Environment, RunKind, RunMetadata, SampleArrays
from ..runs.region_overviews import write_region_overviews
from ..utils.files import write_csv
from ..utils.process_setup import get_cpu_count
from ..utils.text import format_count
from .user_code import compute_code_digests

_LIBRARIES = ("thermocnn", "torch", "pytorch-lightning", "numpy", "numba", "scikit-learn", "albumentations", "timm")
_MAX_EXCLUDED_PREVIEWS = 300


def compute_data_fingerprint(config: StudyConfig, cohort: Cohort) -> str:
    """Return a digest of the training data, which includes a covariate only if it is `balance.covariate`."""
    name = config.balance.covariate
    return cohort.fingerprint + (
        compute_digest(cohort.covariate(name, "balance.covariate").values.tolist()) if name else ""
    )


@functools.cache
def get_environment(accelerator: str | None = None) -> Environment:
    """Return the current environment. `accelerator` is the name of the GPU, if one was used."""
    return Environment(
        versions={
            "python": platform.python_version(),
            **{name: importlib.metadata.version(name) for name in _LIBRARIES},
        },
        platform=platform.platform(),
        device=accelerator or format_count(get_cpu_count(), "CPU core"),
    )


def create_run_metadata(kind: RunKind, config: StudyConfig, cohort: Cohort) -> RunMetadata:
    """Return the contents of run.json for a new run of `kind`, dated today."""
    samples = cohort.samples
    covariates, traits = _get_column_names(samples)
    data = CohortSummary(
        fingerprint=compute_data_fingerprint(config, cohort),
        synthetic=cohort.source.is_synthetic,
        classes=cohort.class_names,
        unit=samples[0].facts.unit,
        covariates=list(covariates.values()),
        traits=list(traits.values()),
        masked=all(sample.entry.masks or sample.entry.crop for sample in samples),
        halved=any(sample.entry.halve for sample in samples),
        findings=cohort.findings,
        own_source=cohort.source.has_custom_reader and not type(cohort.source).__module__.startswith("thermocnn."),
    )
    return RunMetadata(
        kind=kind,
        created=datetime.date.today().isoformat(),
        config=config,
        preprocessing=cohort.preprocessing,
        data=data,
        environment=get_environment(),
        code_digests=compute_code_digests(config) if kind == "study" else None,
    )


def write_cohort_files(run: RunDirectory, metadata: RunMetadata, cohort: Cohort) -> None:
    """Write run.json, cohort.csv, excluded.csv, manifest.csv and samples.safetensors."""
    samples = cohort.samples
    run.write_metadata(metadata)
    covariates, traits = _get_column_names(samples)
    rows = [
        _get_standard_columns(sample)
        | {column: sample.facts.traits.get(name, "") for name, column in traits.items()}
        | {column: sample.entry.covariates.get(name, "") for name, column in covariates.items()}
        for sample in samples
    ]
    write_csv(run.path / "cohort.csv", list(rows[0]), (list(row.values()) for row in rows))
    write_csv(
        run.path / "excluded.csv",
        ["sample", "reason", "stage", "patient", "label"],
        (
            (item.sample, item.reason, item.stage, item.entry and item.entry.patient, item.label)
            for item in cohort.excluded
        ),
    )
    if cohort.manifest:
        cohort.manifest.write(run.path / MANIFEST_NAME, getattr(cohort.source, "root", None))
    if metadata.kind == "check":
        write_region_overviews(run.path, samples, cohort.set_aside)
    run.write_samples(
        SampleArrays(
            np.stack([create_preview(sample.pixels[0], cohort.window) for sample in samples]),
            _stack_arrays([sample.features for sample in samples]),
            _stack_arrays([sample.fingerprint for sample in samples]) if metadata.kind == "study" else {},
            [sample.facts.frame_digests for sample in samples],
            {
                sample.name: create_preview(sample.pixels[0], cohort.window)
                for sample in cohort.set_aside[:_MAX_EXCLUDED_PREVIEWS]
            },
        )
    )


def _get_standard_columns(sample: Sample) -> dict[str, object]:
    entry, metadata = sample.entry, sample.facts
    return {
        "sample": sample.name,
        "patient": sample.patient,
        "label": sample.label,
        "class": entry.class_name,
        "side": entry.side,
        "listed_patient": entry.patient,
        "format": entry.files[0].suffix.lower() if entry.files else "",
        "frames": len(sample.pixels),
        "masks": min(len(entry.masks), 1),
        **metadata.model_dump(include={"digest", "width", "height", "decimals"}),
        **dict(zip(("x0", "y0", "x1", "y1"), metadata.box, strict=True)),
    }


def _get_column_names(samples: Sequence[Sample]) -> tuple[dict[str, str], dict[str, str]]:
    """Return the column names in cohort.csv of the covariates and of the traits."""
    standard_columns = _get_standard_columns(samples[0])
    covariate_names = sorted({name for sample in samples for name in sample.entry.covariates})
    trait_names = sorted({name for sample in samples for name in sample.facts.traits})
    covariates = {name: f"{name}_covariate" if name in standard_columns else name for name in covariate_names}
    return covariates, {
        name: f"file_{name}" if name in standard_columns or name in covariates else name for name in trait_names
    }


def _stack_arrays(rows: Sequence[Arrays]) -> Arrays:
    return {name: np.stack([row[name] for row in rows]) for name in rows[0]}
