"""The response time of a warm `thermocnn serve` page, for one 640×480 text file and ten fold models."""

import io
from collections.abc import Iterator

import numpy as np

from .harness import create_temporary_directory, format_header, format_row, measure_median_ms, run_command


def run() -> Iterator[str]:
    import thermocnn
    from thermocnn.cohort.phantom import simulate_visit
    from thermocnn.serving.app import create_app

    with create_temporary_directory() as directory:
        run_command(directory, "train", "data.patients=40", "cv.folds=10", "trainer.max_epochs=1", "out=run")
        client = create_app(thermocnn.load(directory / "run")).test_client()
        np.savetxt(content := io.BytesIO(), simulate_visit((99, 0), 1, 3, 0, 0, 1, 480).frames[0], "%.2f")

        def post_file(**form: str) -> None:
            page = client.post("/", data={"files": (io.BytesIO(content.getvalue()), "front.txt"), **form}).text
            assert "Prediction:" in page

        yield format_header("Request", "Seconds")
        yield format_row("One file", measure_median_ms(post_file) / 1e3)
        yield format_row("With its explanation", measure_median_ms(lambda: post_file(explain="on"), min_runs=3) / 1e3)
