"""A custom data source for files such as sick-p017.raw, with uint16 values in centikelvin. Run in this directory:

thermocnn train --config-dir conf data=raw data.root=MY_FILES out=runs/raw
thermocnn predict runs/raw NEW_FILES --allow my_source
"""

from pathlib import Path

import numpy as np

from thermocnn import Thermogram
from thermocnn.cohort.entries import Entry, Listing
from thermocnn.cohort.sources.base import Source


class RawFiles(Source):
    root: Path  # each field is a `data.` setting
    width: int = 160

    def scan(self, listing: Listing) -> None:
        for path in sorted(self.root.glob("*.raw")):
            class_name, patient = path.stem.split("-")[:2]
            if self.wanted(path.name, listing):  # applies data.exclude
                listing.entries.append(Entry(path.name, patient, class_name, files=(path,)))

    def read(self, entry: Entry) -> Thermogram:
        centikelvin = np.fromfile(entry.files[0], "<u2").reshape(-1, self.width)
        return Thermogram((centikelvin / 100 - 273.15).astype(np.float32), "celsius")
