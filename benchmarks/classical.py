"""10×10 folds of one classical baseline on DMR-IR, compared with an equivalent scikit-learn script."""

from collections.abc import Iterator

from .harness import (
    create_temporary_directory,
    extract_dataset,
    format_header,
    format_row,
    read_patient_auc,
    run_command,
    run_python,
)


def run() -> Iterator[str]:
    with create_temporary_directory() as directory:
        root = extract_dataset("dmr_ir", directory)
        if root is None:
            yield "Skipped: THERMOCNN_DATA has no dmr_ir.tar.bz2."
            return
        yield format_header("CRSVM on DMR-IR, 10×10 folds", "Seconds", "÷ ours, warm", "Peak GB", "Patient AUC")
        arguments = ("train", "model=crsvm", "data=dmr_ir", f"data.root={root}")
        cold, warm = (run_command(directory, *arguments, f"out={name}") for name in ("cold", "warm"))
        reference = run_python(directory, "-m", "benchmarks.plain_classical", root)
        for title, result, auc in (
            ("thermocnn from a warm cache, with checks and report", warm, read_patient_auc(directory / "warm")),
            ("thermocnn from a cold cache", cold, read_patient_auc(directory / "cold")),
            ("scikit-image and `cross_val_predict`", reference, float(reference.output.split()[-1])),
        ):
            yield format_row(title, result.seconds, result.seconds / warm.seconds, result.gigabytes, auc)
