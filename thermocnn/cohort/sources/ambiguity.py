"""The stop for ambiguous patient ids: each reading with its counts, its settings and its manifest."""

from collections.abc import Callable
from pathlib import Path

from ...errors import UserError
from ...utils.files import write_atomically
from ...utils.text import quote_for_shell
from ..entries import Listing
from ..manifest import Manifest, ManifestSettings
from ..patient_ids.readings import AmbiguousIdsError, Reading


class AmbiguousListingError(UserError):
    """A source's patient ids have several readings.

    Args:
        cause: The resolver's error.
        create_listing: Returns the source's listing under the ids of one reading.
    """

    def __init__(self, cause: AmbiguousIdsError, create_listing: Callable[[list[str]], Listing]) -> None:
        self.cause, self.create_listing = cause, create_listing
        super().__init__(self._describe(None))

    def write_manifests(self, output_directory: Path) -> None:
        """Write a manifest for each reading to `output_directory`, and add their paths to the message."""
        write_atomically(output_directory / ".thermocnn-output", "")  # so that a scan of its parent skips it
        self.args = (str(self).replace(self._describe(None), self._describe(output_directory)),)

    def _describe(self, output_directory: Path | None) -> str:
        lines = [f"{self.cause}. A patient in both the training and the test set inflates every metric, so choose:"]
        for index, reading in enumerate(self.cause.readings.values(), 1):
            options = [_format_settings(*reading.settings)] if reading.settings else []
            if output_directory and (path := self._write_manifest(reading, output_directory, index)):
                options.append(f"data=table data.root={quote_for_shell(str(path))}")
            lines += [
                f"  {reading.describe()}",
                *(f"    {'or ' * bool(position)}{option}" for position, option in enumerate(options)),
            ]
        lines.append("Or correct the ids in a table, or set data.patient=REGEX, whose first group is the id.")
        return "\n".join(lines)

    def _write_manifest(self, reading: Reading, output_directory: Path, index: int) -> Path | None:
        try:
            listing = self.create_listing(reading.ids)
        except UserError:  # for example, this reading repeats a frame number
            return None
        if not all(entry.files for entry in listing.entries):
            return None
        path = output_directory / f"manifest-{index}-{len(set(reading.ids))}-patients.csv"
        Manifest.from_listing(listing, listing.entries, ManifestSettings(merge_ids=False)).write(path)
        return path


def _format_settings(rule: str | None, merge: bool) -> str:
    settings = [f"data.patient={rule}" if rule.isalnum() else f"data.patient='{rule}'"] if rule else []
    return " ".join(settings + ["data.merge_ids=false"] * (not merge))
