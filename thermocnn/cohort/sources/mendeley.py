"""`data=mendeley`: the Mendeley "Breast Thermography" dataset."""

import re
from dataclasses import replace
from typing import ClassVar, Literal

from ...errors import UserError
from ...io.tables import extract_covariates, read_table
from ..entries import Entry, Listing
from .base import BREAST_WINDOW
from .directory_source import DirectorySource

View = Literal["anterior", "oblleft", "oblright"]

_FILE_STEM = re.compile(r"(IIR\d+)_(anterior|oblleft|oblright)", re.IGNORECASE)
_CLASS_BY_DIAGNOSIS = {"N": "Benign", "PB": "Benign", "PM": "Malignant"}


class Mendeley(DirectorySource):
    """The Mendeley dataset. With `per_breast`, each anterior image gives two samples labeled by `Diagnostics.xlsx`."""

    kind: Literal["stills"] = "stills"
    body_window: ClassVar[tuple[float, float]] = BREAST_WINDOW
    views: tuple[View, ...] = ("anterior", "oblleft", "oblright")
    per_breast: bool = False

    def scan(self, listing: Listing) -> None:
        files = self.list_files(listing)
        workbooks = [file for file in files if file.name.casefold() == "diagnostics.xlsx"]
        rows = read_table(self.root / workbooks[0], [["image"], ["left"], ["right"]]) if workbooks else []
        diagnostics = {row.cells["image"].upper(): row.cells for row in rows}
        for file in files:
            match = _FILE_STEM.fullmatch(file.stem)
            if match is None:
                if file not in workbooks:
                    listing.add_exclusion(str(file), "not named like IIR0001_anterior.jpg")
                continue
            patient, view = match[1].upper(), match[2].lower()
            if view not in (("anterior",) if self.per_breast else self.views):
                listing.add_exclusion(str(file), "a view that is not used")
                continue
            values = diagnostics.get(patient, {})
            covariates = {
                "view": view,
                **extract_covariates(values, ("image", "left", "right")),
            }  # the sides are labels
            entry = Entry(str(file), patient, self.get_class_name(file), (self.root / file,), covariates=covariates)
            if not self.per_breast:
                listing.entries.append(entry)
                continue
            for side in ("left", "right"):
                class_name = _CLASS_BY_DIAGNOSIS.get(values.get(side, "").upper())
                if class_name is None:
                    raise UserError(f"Diagnostics.xlsx gives no N, PB or PM for the {side} breast of {patient}.")
                listing.entries.append(
                    replace(entry, sample=f"{file}#{side}", class_name=class_name, side=side, halve=True)
                )
