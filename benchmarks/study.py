"""The full DMR-IR study, compared with an equivalent Lightning script."""

from collections.abc import Iterator

from thermocnn.utils.devices import supports_bfloat16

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
        yield format_header("DMR-IR, 5 folds, 30 epochs", "Seconds", "÷ ours", "Peak GB", "Patient AUC")
        arguments = ["train", "data=dmr_ir", f"data.root={root}", "cv.repeats=1", "cv.folds=5"]
        result = run_command(directory, *arguments, "out=run")
        yield format_row(
            "thermocnn, with checks and report",
            result.seconds,
            1.0,
            result.gigabytes,
            read_patient_auc(directory / "run"),
        )
        for mode in ("eager", "compiled", *(["autocast"] if supports_bfloat16("cpu") else [])):
            reference = run_python(directory, "-m", "benchmarks.plain_study", root, mode)
            auc = float(reference.output.split()[-1])
            yield format_row(
                f"Plain Lightning, {mode}",
                reference.seconds,
                reference.seconds / result.seconds,
                reference.gigabytes,
                auc,
            )
