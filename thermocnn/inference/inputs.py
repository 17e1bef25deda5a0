"""Resolution of the inputs of `predict` to entries, with the preprocessing of the training data."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypedDict

import numpy as np

from ..cohort.entries import Entry, Listing
from ..cohort.preprocessing.preprocessor import Preprocessor
from ..cohort.preprocessing.workers import prefetch_entries
from ..cohort.sources.arrays import Arrays, unbatch_samples
from ..cohort.sources.auxiliary_files import find_masks
from ..cohort.sources.base import Source
from ..cohort.sources.dmr_ir import DmrIr, is_dmr_ir_name
from ..cohort.sources.folder import Folder, group_into_sequences
from ..cohort.sources.table import UnlabeledTable
from ..config.imports import locate_if_allowed
from ..config.instantiation import validate_settings
from ..errors import UserError, format_truncated_list
from ..io.thermogram import Thermogram
from ..utils.terminal import console
from ..utils.text import format_count
from .metadata import ModelMetadata
from .patient_ids import PatientRule, assign_array_patients, assign_file_patients

PathLike = str | os.PathLike[str]
Input = PathLike | np.ndarray | Thermogram


class ReaderOptions(TypedDict, total=False):
    """The `data` settings that can be overridden at prediction time. None is equivalent to a missing key."""

    unit: str | None
    scale: PathLike | Sequence[float | str] | None
    gain: float | None
    offset: float | None
    emissivity: float | None
    reflected: float | None
    air_temperature: float | None
    window_transmission: float | None
    distance: float | None
    variable: str | None
    frame_axis: str | None
    palette: str | None
    annotations: PathLike | None
    annotation_labels: Sequence[str] | None


class InputSpec(NamedTuple):
    """The arguments of `Ensemble.predict` that specify which samples to read, and how."""

    inputs: Input | Iterable[Input]
    table: PathLike | None
    patient_rule: PatientRule
    reader_options: ReaderOptions


def resolve_inputs(
    metadata: ModelMetadata, spec: InputSpec, allow: Sequence[str], require_patients: bool
) -> list[tuple[Entry, Preprocessor]]:
    """List the samples of `spec` without preprocessing them.

    Args:
        metadata: The metadata of the model that will score them.
        spec: The files, directories, arrays and table to list.
        allow: The modules from which a custom source may be imported.
        require_patients: Whether to assign patient ids, and raise `UserError` if they cannot be inferred.

    Returns:
        Each sample's entry and preprocessor. Files precede arrays.
    """
    supported_options = ReaderOptions.__annotations__
    if unknown := sorted(spec.reader_options.keys() - supported_options.keys()):
        raise UserError(f"predict has no option {unknown[0]}. The reader options are {', '.join(supported_options)}.")
    overrides = {name: value for name, value in spec.reader_options.items() if value is not None}
    settings = {"kind": metadata.preprocessing.kind, **overrides}
    inputs = spec.inputs
    items = [inputs] if isinstance(inputs, str | os.PathLike | Thermogram) or hasattr(inputs, "shape") else list(inputs)
    paths = [Path(item).expanduser() for item in items if isinstance(item, str | os.PathLike)]
    images = [item for item in items if not isinstance(item, str | os.PathLike)]
    if not (items or spec.table):
        raise UserError("predict requires at least one file, directory or array, or --table.")

    entries_by_source: list[tuple[Source, list[Entry]]] = []
    if paths or spec.table:
        entries = _list_file_entries(metadata, paths, settings, spec.patient_rule, require_patients)
        if spec.table is not None:
            entries += (
                validate_settings(UnlabeledTable, {**settings, "root": Path(spec.table)}).create_listing().entries
            )
        entries_by_source.append((_create_file_source(metadata, settings, allow), entries))
    if images:
        samples = [sample for image in images for sample in unbatch_samples(image, metadata.preprocessing.kind)]
        array_source = validate_settings(Arrays, {**settings, "images": samples})
        entries = array_source.create_listing().entries
        entries_by_source.append(
            (array_source, assign_array_patients(entries, spec.patient_rule) if require_patients else entries)
        )
    resolved = []
    for source, entries in entries_by_source:
        listing = Listing(_match_training_regions(metadata, entries, has_annotations="annotations" in overrides))
        preprocessor = Preprocessor.from_listing(source, listing, metadata.preprocessing)
        resolved += [(entry, preprocessor) for entry in listing.entries]
        for issue in listing.issues:
            console.print(issue.message)
    return resolved


def prefetch_inputs(metadata: ModelMetadata, spec: InputSpec) -> AbstractContextManager[None]:
    """Return a context that prefetches the files of `spec`. Errors are suppressed, as `resolve_inputs` repeats them."""
    if metadata.custom_source is None:
        with suppress(UserError), console.capture():
            if resolved := resolve_inputs(metadata, spec, allow=(), require_patients=False):
                entries, preprocessors = zip(*resolved, strict=True)
                return prefetch_entries(preprocessors[0], list(entries))
    return nullcontext()


def _create_file_source(metadata: ModelMetadata, settings: Mapping[str, object], allow: Sequence[str]) -> Source:
    """Instantiate the custom source that read the training files, or the default source if there was none."""
    if metadata.custom_source is None:
        return validate_settings(Source, settings)
    arguments = dict(metadata.custom_source)
    source_class = locate_if_allowed(target := arguments.pop("_target_"), allow)
    if not (isinstance(source_class, type) and issubclass(source_class, Source)):
        raise UserError(f"The run's data source, {target}, is not a subclass of Source.")
    return validate_settings(source_class, {**arguments, **settings}, "data")


def _list_file_entries(
    metadata: ModelMetadata,
    paths: Sequence[Path],
    settings: Mapping[str, object],
    patient_rule: PatientRule,
    require_patients: bool,
) -> list[Entry]:
    """Return the entries in the directories among `paths`, followed by those of the individual files."""
    directories = [path for path in paths if path.is_dir()]
    directory_entries, roots = [], []
    for path in directories:
        if metadata.custom_source:
            entries = _scan_by_suffix(path, set(metadata.formats))
        else:
            entries = _scan_directory(path, settings, metadata.has_masks)
        directory_entries += entries
        roots += [path.absolute().parent if len(directories) > 1 else path] * len(entries)  # a name may be an id
    file_entries = [Entry(path.as_posix(), path.as_posix(), "", (path,)) for path in paths if path not in directories]
    if metadata.preprocessing.kind == "sequences":
        file_entries = list(group_into_sequences(file_entries, by_patient=False))
    roots += [entry.files[0].parent for entry in file_entries]
    entries = directory_entries + file_entries
    if not (require_patients and entries):
        return entries
    return assign_file_patients(entries, roots, patient_rule, metadata.classes)


def _scan_by_suffix(root: Path, suffixes: set[str]) -> list[Entry]:
    paths = sorted(path for path in root.rglob("[!.]*") if path.suffix.lower() in suffixes and path.is_file())
    if not paths:
        raise UserError(
            f"{root} has no file with a suffix of the training data: {format_truncated_list(sorted(suffixes))}."
        )
    return [Entry(path.as_posix(), path.parent.as_posix(), "", (path,)) for path in paths]


def _scan_directory(root: Path, settings: Mapping[str, object], has_masks: bool) -> list[Entry]:
    listing, settings = Listing(root=root), {**settings, "root": root}
    paths = validate_settings(Folder, settings).list_files(listing)
    if paths and all(is_dmr_ir_name(path.stem) for path in paths):  # these names encode the view, protocol and mask
        listing = validate_settings(DmrIr, {**settings, "masks": "cutouts" if has_masks else "body"}).create_listing()
    else:
        masks = find_masks(root, paths)
        listing.entries = [
            Entry(str(path), str(path.parent), "", (root / path,)) for path in paths if path not in masks
        ]
        if settings["kind"] == "sequences":
            listing.entries = list(group_into_sequences(listing.entries, by_patient=False))
    if not listing.entries:
        raise UserError(f"No thermograms were found in {root}.")
    if listing.excluded:
        name, reason, *_ = listing.excluded[0]
        console.print(f"Skipped {format_count(len(listing.excluded), 'file')} in {root}, such as {name}: {reason}.")
    return [replace(entry, sample=(root / entry.sample).as_posix()) for entry in listing.entries]


def _match_training_regions(metadata: ModelMetadata, entries: list[Entry], has_annotations: bool) -> list[Entry]:
    """Split `entries` into halves if the training images were split, and require masks or crops if they had them."""
    if metadata.halved:
        entries = [half for entry in entries for half in _split_into_halves(entry)]
    unmasked = [entry.sample for entry in entries if not entry.is_subregion]
    if metadata.masked and unmasked and not has_annotations:
        raise UserError(
            f"This run was trained on masked or cropped images, but {unmasked[0]} has no mask or crop box. "
            "List the files with their masks or crop boxes in a table, and pass it with --table."
        )
    return entries


def _split_into_halves(entry: Entry) -> list[Entry]:
    if entry.is_subregion:
        return [entry]
    sides = [entry.side] if entry.side else ["left", "right"]
    return [replace(entry, sample=f"{entry.sample}#{side}", side=side, halve=True) for side in sides]
