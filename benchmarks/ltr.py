"""The LTR demo, and the paper's 2,800 fits on synthetic files of the real size."""

from collections.abc import Iterator

from .harness import create_temporary_directory, format_header, format_row, run_command
from .synthetic import write_ltr_paper_dataset


def run() -> Iterator[str]:
    yield format_header("From a cold cache", "Seconds", "Peak GB")
    with create_temporary_directory() as directory:
        yield format_row("`model=ltr` demo", *run_command(directory, "train", "model=ltr")[:2])
        root = write_ltr_paper_dataset(directory / "data")
        result = run_command(directory, "train", "experiment=paper_ltr", "data=dmr_ir", f"data.root={root}")
        yield format_row("`experiment=paper_ltr`, 56×20 text files with cut-outs", *result[:2])
