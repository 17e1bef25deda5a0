"""`thermocnn annotate`: write each frame with its regions, for correction in LabelMe."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..cohort.preprocessing.preprocessor import Preprocessor
from ..config.instantiation import validate_settings
from ..config.schema import StudyConfig
from ..errors import format_truncated_list
from ..measurement.labelme_export import export_annotations
from ..measurement.named_regions import RegionSelector
from ..measurement.output import prepare_output_directory
from ..measurement.results import RegionOrigin, sort_for_review
from ..utils.files import write_csv
from ..utils.terminal import console
from ..utils.text import format_count, quote_for_shell


def annotate_dataset(resolved_config: Mapping[str, Any]) -> Path:
    """Export the samples of `resolved_config`, a result of `compose`, and return the output directory.

    Samples that a study would exclude are exported too, because an annotation can keep them.
    """
    config = validate_settings(StudyConfig, resolved_config)
    source = config.data.build("data", full_length=False, requires_labels=False)
    listing = source.create_listing()
    preprocessor = Preprocessor.from_listing(source, listing)
    selector = RegionSelector(preprocessor.source, preprocessor.preprocessing, listing.entries)
    directory = prepare_output_directory(Path(config.out or f"runs/annotate-{config.source}"), listing.entries)
    files = export_annotations(listing.entries, selector.select_regions, directory)
    origins = sort_for_review([origin for file in files for origin in file.origins])
    write_csv(directory / "regions.csv", RegionOrigin._fields, origins)

    for issue in listing.issues:
        if issue.kind in ("annotations", "atlas", "unreliable atlas"):
            console.print(issue.message)
    edited_count = sum(file.is_edited for file in files)
    console.print(f"Wrote {format_count(len(files) - edited_count, 'LabelMe file')} to {directory}.")
    if edited_count:
        console.print(f"Kept {format_count(edited_count, 'edited file')}.")
    if uncertain := [row.sample for row in origins if row.confidence not in (None, 1)]:
        console.print(f"Check the least confident regions first (regions.csv): {format_truncated_list(uncertain)}.")
    console.print(
        f"Edit them with: labelme {quote_for_shell(str(directory))}\n"
        f"Then add {quote_for_shell(f'data.annotations={directory}')} to use all files, or "
        f"{quote_for_shell(f'data.atlas={directory}')} to transfer the regions of the edited ones."
    )
    return directory
