"""Join table rows to files and patients by id."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from ...errors import UserError, format_truncated_list
from ...io.tables import MISSING_VALUES, PATIENT_COLUMNS, Row, extract_covariates, normalize_column_name, read_table
from ...utils.text import normalize_name
from ..covariates import find_column_name
from ..entries import Entry, Listing
from ..patient_ids.normalization import normalize_id

IMAGE_COLUMNS = ("image", "imageid", "imagename", "stem", "id", "name")

_ID_COLUMNS = ("sample", "path", *PATIENT_COLUMNS, *IMAGE_COLUMNS)  # most specific first
_WORD_SEPARATOR = re.compile(r"[\s_.-]+")
_ID_SUFFIX = re.compile(r"(?<=[^\W_])[\s_.-]+([^\W\d_]+)$")  # letters only, because `1_2` is not the id `1`


class IdIndex:
    """An index of a table's ids, for exact and normalized lookup. With `ignore_suffix`, `A1` finds `A1_right`."""

    def __init__(self, ids: Iterable[str], ignore_suffix: bool = False) -> None:
        self._ids = set(ids)
        self._ids_by_key = defaultdict(list)
        for row_id in sorted(self._ids):
            self._ids_by_key[_normalize_path_id(split_id_suffix(row_id)[0] if ignore_suffix else row_id)].append(row_id)

    def find_matches(self, names: Iterable[str]) -> list[str]:
        """Return the ids that match the first of `names` with any match. An exact match takes precedence."""
        for name in names:
            if name in self._ids:
                return [name]
            if _normalize_path_id(name) in self._ids_by_key:
                return self._ids_by_key[_normalize_path_id(name)]
        return []


def split_id_suffix(row_id: str) -> tuple[str, str]:
    """Return `row_id` without its last word, and that word in lower case. A word with digits is not split off."""
    match = _ID_SUFFIX.search(row_id)
    return (row_id[: match.start()], match[1].lower()) if match else (row_id, "")


def _normalize_path_id(name: str) -> str:
    return "/".join(map(normalize_id, PurePosixPath(name.replace("\\", "/")).parts))


def get_file_aliases(file: PurePosixPath) -> list[str]:
    """Return the names that a table may use for `file`: each trailing subpath, with and without the suffix."""
    subpaths = [PurePosixPath(*file.parts[start:]) for start in range(len(file.parts))]
    return [str(name) for subpath in subpaths for name in (subpath, subpath.with_suffix(""))]


def get_word_prefixes(name: str) -> list[str]:
    """Return the word-boundary prefixes of `name`, longest first: `CG001_M_L` gives `CG001_M` and `CG001`."""
    return [name[: separator.start()] for separator in reversed(list(_WORD_SEPARATOR.finditer(name)))]


def join_covariates(listing: Listing, path: Path, id_column: str | None, encoding: str | None = None) -> None:
    """Add the columns of a table to the covariates of the matching entries.

    Args:
        listing: The entries to update in place.
        path: The CSV or XLSX file (`data.covariates`).
        id_column: The column to join on; None to detect it by name.
        encoding: The encoding of a CSV file, or None for Unicode.

    Raises:
        UserError: If no id matches, or an entry matches conflicting rows.
    """
    keys = [normalize_column_name(id_column)] if id_column else _ID_COLUMNS
    hint = "Name the column of ids with data.id_column=NAME"
    rows = read_table(path, [keys if id_column else ("patient", *keys)], hint, encoding)
    column = next((name for name in keys if any(name in row.cells for row in rows)), keys[0])
    # Exclude identifying columns, because covariates are stored in the run and shown in the report.
    table = _index_covariates(path, rows, column, (*_ID_COLUMNS, "label", column))
    matched_ids = _match_entries(listing.entries, IdIndex(table), column)
    if not any(matched_ids):
        matches = _match_entries(listing.entries, IdIndex(table, ignore_suffix=True), column)
        matched_ids = [_filter_by_suffix(ids, entry) for entry, ids in zip(listing.entries, matches, strict=True)]
    unmatched = sorted({entry.patient for entry, ids in zip(listing.entries, matched_ids, strict=True) if not ids})
    if not any(matched_ids):
        raise UserError(
            f"No {column} in {path} matches the data: the table has {format_truncated_list(table)}, "
            f"and the data has {format_truncated_list(unmatched)}. {hint}."
        )
    for entry, ids in zip(listing.entries, matched_ids, strict=True):
        if any(table[row_id] != table[ids[0]] for row_id in ids):
            raise UserError(
                f"{path} has differing rows for {format_truncated_list(ids)}, which all match {entry.sample}."
            )
        entry.covariates.update(table[ids[0]] if ids else {})
    if unmatched:
        listing.add_issue("covariates", f"{path.name} has no row for {format_truncated_list(unmatched)}.")


def _index_covariates(
    path: Path, rows: Sequence[Row], column: str, reserved: Collection[str]
) -> dict[str, dict[str, str]]:
    """Map each id to its covariates, merging sheets. Rows without an id, such as summary rows, are skipped."""
    table: dict[str, dict[str, str]] = {}
    for row in rows:
        name = row.cells.get(column, "")
        if name.lower() not in MISSING_VALUES:
            covariates = table.setdefault(name, {})
            if any(
                covariates.setdefault(key, value) != value
                for key, value in extract_covariates(row.cells, reserved).items()
            ):
                raise UserError(f"{path} has differing rows for {name}; the second is {row.location}.")
    return table


def _match_entries(entries: Sequence[Entry], ids: IdIndex, column: str) -> list[list[str]]:
    """Return each entry's matching ids under the one rule with most matches. Mixing rules would match `1_2` to `1`."""
    by_file = [get_file_aliases(PurePosixPath(entry.sample.partition("#")[0])) for entry in entries]
    by_patient = [[entry.patient] for entry in entries]
    rules = [by_file] if column in ("sample", "path") else [by_patient, by_file]
    matched_ids = max(
        ([ids.find_matches(names) for names in rule] for rule in rules), key=lambda matches: sum(map(bool, matches))
    )
    return (
        matched_ids if any(matched_ids) else [ids.find_matches(get_word_prefixes(entry.patient)) for entry in entries]
    )


def _filter_by_suffix(ids: list[str], entry: Entry) -> list[str]:
    """Return the `ids` whose suffix is a word in the name of `entry`, or all `ids` if there is none."""
    words = {entry.side, *re.split(r"[\W_]+", entry.sample.lower())}
    return [row_id for row_id in ids if split_id_suffix(row_id)[1] in words] or ids


def select_covariates(listing: Listing, columns: Sequence[str]) -> None:
    """Keep only the covariates `columns` in `listing`. `age` selects and renames a column such as `Age (years)`."""
    available = sorted({name for entry in listing.entries for name in entry.covariates})
    new_names = {}
    for column in columns:
        if (name := find_column_name(column, available)) is None:
            raise UserError(f"data.covariate_columns has {column!r}, but the covariates are: {', '.join(available)}.")
        new_names[name] = normalize_name(column)
    listing.entries = [
        replace(
            entry, covariates={new_names[name]: value for name, value in entry.covariates.items() if name in new_names}
        )
        for entry in listing.entries
    ]
