"""Reshape a label table to one row per image and side."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path, PurePath, PurePosixPath

from ...errors import UserError, format_truncated_list
from ...io.api import has_multiple_frames
from ...io.tables import MISSING_VALUES, Row
from ...utils.text import format_count
from ..entries import Exclusion, Listing
from .auxiliary_files import find_masks
from .directory_source import FRAME_NUMBER
from .table_join import IdIndex, get_file_aliases, get_word_prefixes, split_id_suffix

SIDES = {"l": "left", "left": "left", "r": "right", "right": "right"}

_SIDE_COLUMN_TEMPLATES = ("{}", "label{}", "{}label", "{}breast", "{}foot")


def find_side_columns(available_columns: Collection[str]) -> list[str]:
    """Return the conventional left and right label columns among `available_columns`, or an empty list."""
    pairs = ([template.format("left"), template.format("right")] for template in _SIDE_COLUMN_TEMPLATES)
    return next((pair for pair in pairs if all(name in available_columns for name in pair)), [])


def unpivot_sides(rows: Sequence[Row], columns: Sequence[str]) -> list[Row]:
    """Unpivot two label columns into one row per side.

    Args:
        rows: The table's rows.
        columns: The names of the left and right label columns.

    Returns:
        Rows with `side` and `label` columns. A row whose `side` or file name specifies a side yields only that side.
    """
    if columns[0].startswith("r") and columns[1].startswith("l"):
        columns = columns[::-1]
    side_rows = []
    for row in rows:
        common_values = {name: value for name, value in row.cells.items() if name not in columns}
        visible_side = SIDES.get(common_values.get("side", "").lower()) or parse_side(
            Path(common_values.get("path", ""))
        )
        for side, column in zip(("left", "right"), columns, strict=True):
            if visible_side in (None, side):
                side_rows.append(
                    row._replace(cells={**common_values, "side": side, "label": row.cells.get(column, "")})
                )
    return side_rows


def parse_side(file: PurePath) -> str | None:
    """Return "left" or "right" if exactly one of them, or its initial, is a word of the name of `file`."""
    sides = {SIDES[word] for word in re.split(r"[\s_.-]+", file.stem.lower()) if word in SIDES}
    return sides.pop() if len(sides) == 1 else None


def match_rows_to_files(
    rows: Sequence[Row], column: str, directory: Path, files: Sequence[Path], kind: str, listing: Listing
) -> list[Row]:
    """Match rows to the files whose name, directory or a prefix of either equals the row's id.

    Args:
        rows: The rows of a table without a `path` column.
        column: The id column.
        directory: The image directory.
        files: The candidate files under `directory`.
        kind: `stills` or `sequences`.
        listing: Receives the exclusions and data issues for unmatched files and ids.

    Returns:
        One row per matched file, with its absolute `path`.

    Raises:
        UserError: If no file matches, or the match is ambiguous.
    """
    names = [PurePosixPath(file.relative_to(directory).as_posix()) for file in files]
    masks = find_masks(directory, names)
    listing.ignored += [Exclusion(str(name), "a mask; list it in a column mask") for name in sorted(masks)]
    names = [name for name in names if name not in masks]
    ids = [row.cells.get(column, "") for row in rows]
    valid_ids = [row_id for row_id in ids if row_id.lower() not in MISSING_VALUES]
    if not (files_by_id := _match_files(names, IdIndex(valid_ids), column)):
        files_by_id = _match_files(names, IdIndex(valid_ids, ignore_suffix=True), column)
        sides = (SIDES.get(split_id_suffix(row_id)[1], "") for row_id in ids)
        rows = [row._replace(cells={"side": side, **row.cells}) for row, side in zip(rows, sides, strict=True)]
    if not files_by_id:
        raise UserError(
            f"The table has no column path, and no file in {directory} is named like its {column} "
            f"({format_truncated_list(ids)}). Set the image directory with data.images=DIR, "
            "or another column with data.id_column=NAME."
        )
    _record_unmatched(names, ids, files_by_id, listing)

    matched_rows = []
    for row, row_id in zip(rows, ids, strict=True):
        side = SIDES.get(row.cells.get("side", "").lower())
        for name in files_by_id.get(row_id, []):
            path = (directory / name).absolute()
            if side is None or parse_side(path) in (None, side):
                frame_values = (
                    _parse_frame_columns(name) if kind == "sequences" and not has_multiple_frames(path) else {}
                )
                matched_rows.append(row._replace(cells={**row.cells, **frame_values, "path": str(path)}))
    _validate_unique_rows(matched_rows, column)
    return matched_rows


def _match_files(names: Sequence[PurePosixPath], ids: IdIndex, column: str) -> dict[str, list[PurePosixPath]]:
    """Map ids to files by the one rule that matches most ids. Mixing rules would match frame `3.png` to patient 3."""
    rules = (
        lambda name: name.parts[:-1],
        get_file_aliases,
        lambda name: get_word_prefixes(name.stem),
        lambda name: [prefix for part in name.parts[:-1] for prefix in get_word_prefixes(part)],
    )
    results = []
    for rule in rules:
        files_by_id = defaultdict(list)
        for name in names:
            for row_id in ids.find_matches(rule(name)):
                files_by_id[row_id].append(name)
        results.append(files_by_id)
    best = max(results, key=len)
    if best is results[1]:
        for row_id, matched_files in best.items():
            if len({name.parent for name in matched_files}) > 1:
                raise UserError(
                    f"The {column} {row_id} matches files in several directories: "
                    f"{format_truncated_list(matched_files)}. Add a column path."
                )
    return best


def _record_unmatched(
    names: Sequence[PurePosixPath], ids: Sequence[str], files_by_id: dict[str, list[PurePosixPath]], listing: Listing
) -> None:
    matched_names = {name for matched_files in files_by_id.values() for name in matched_files}
    unmatched_names = [name for name in names if name not in matched_names]
    for name in unmatched_names:
        listing.add_exclusion(str(name), "the table has no row for it")
    if unmatched_names:
        listing.add_issue(
            "table",
            f"The table has no row for {format_count(len(unmatched_names), 'file')}: "
            f"{format_truncated_list(unmatched_names)}.",
        )
    if unmatched_ids := [row_id for row_id in dict.fromkeys(ids) if row_id not in files_by_id]:
        listing.add_issue(
            "table",
            f"No image was found for {format_count(len(unmatched_ids), 'id')} of the table: "
            f"{format_truncated_list(unmatched_ids)}.",
        )


def _parse_frame_columns(name: PurePosixPath) -> dict[str, str]:
    """Return the `frame` and `sequence` columns for a file whose name contains a frame number."""
    match = FRAME_NUMBER.fullmatch(name.stem)
    return {"frame": match[2], "sequence": str(name.parent / f"{match[1]}*{match[3]}")} if match else {}


def _validate_unique_rows(rows: Sequence[Row], column: str) -> None:
    first_rows: dict[tuple[str, str], Row] = {}
    for row in rows:
        first_row = first_rows.setdefault((row.cells["path"], row.cells.get("side", "")), row)
        if first_row is not row:
            raise UserError(
                f"The {column} {row.cells[column]} occurs in {first_row.location} and {row.location}, which both "
                f"match {row.cells['path']}. Add a column path, or name another with data.id_column=NAME."
            )
