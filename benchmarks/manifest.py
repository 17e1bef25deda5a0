"""The time that the manifest adds to a cohort of 20,000 files, beside listing them."""

from collections.abc import Iterator

from thermocnn.cohort.manifest import Manifest, ManifestSettings
from thermocnn.cohort.sources.folder import Folder
from thermocnn.cohort.sources.table import Table

from .harness import create_temporary_directory, format_header, format_row, measure_median_ms


def run() -> Iterator[str]:
    with create_temporary_directory() as directory:
        for index in range(10_000):
            (patient := directory / "data" / ("healthy", "sick")[index % 2] / f"BC{index:05d}").mkdir(parents=True)
            for name in ("left_2020-01-05.npy", "right_2020-01-05.npy"):
                (patient / name).touch()
        source, path = Folder(root=directory / "data"), directory / "manifest.csv"
        listing = source.create_listing()
        steps = {
            "Listing the directory, with the patient ids": source.create_listing,
            "Writing the manifest": lambda: Manifest.from_listing(listing, listing.entries, ManifestSettings()).write(
                path
            ),
            "Listing from the manifest instead": Table(root=path).create_listing,
        }
        yield format_header("20,000 files", "Seconds")
        for title, step in steps.items():
            yield format_row(title, measure_median_ms(step, seconds=0, warmup_runs=0, min_runs=3) / 1e3)
