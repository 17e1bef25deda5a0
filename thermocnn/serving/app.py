"""The Flask application: one page, which stores nothing and serves no file."""

import base64
import math
import os
import re
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

import flask
from werkzeug.datastructures import FileStorage
from werkzeug.exceptions import RequestEntityTooLarge

from ..errors import UserError
from ..inference.ensemble import Ensemble
from ..inference.predictions import Flag, Prediction, tabulate_predictions
from ..io.limits import MAX_FILE_BYTES
from ..report.gallery import encode_data_url
from ..report.narrative import SYNTHETIC_NOTICE
from ..report.pages import render_page
from ..utils.files import format_csv
from .scoring import UploadResult, remove_directory, score_uploads

MAX_FILE_COUNT = 500
MAX_REQUEST_BYTES = 4 * 2**30

_MAX_NAME_LENGTH = 60  # characters, each of up to four bytes; the suffix is kept
_RESPONSE_HEADERS = {"Cache-Control": "no-store", "X-Frame-Options": "DENY", "Referrer-Policy": "no-referrer"}


def create_app(ensemble: Ensemble) -> flask.Flask:
    """Return a WSGI application that scores uploaded files with `ensemble`, for requests to the loopback host only."""
    app = flask.Flask(__name__, static_folder=None)
    app.config.update(
        TRUSTED_HOSTS=["127.0.0.1", "localhost"],  # refuses a website that points its own name at this machine
        MAX_CONTENT_LENGTH=MAX_REQUEST_BYTES,
        MAX_FORM_PARTS=MAX_FILE_COUNT + 1,
    )
    model_lock = threading.Lock()

    @app.get("/")
    def show_form() -> str:
        return _render_results(ensemble)

    @app.post("/")
    def show_results() -> str:
        explain = "explain" in flask.request.form
        uploads = [upload for upload in flask.request.files.getlist("files") if upload.filename]
        with model_lock, tempfile.TemporaryDirectory(prefix="thermocnn-") as name:
            paths, refused = _save_uploads(uploads, directory := Path(name))
            try:
                results = score_uploads(ensemble, paths, directory, explain) if paths else []
            except UserError as error:
                return _render_results(ensemble, refused, explain, remove_directory(str(error), directory))
        return _render_results(ensemble, [*refused, *results], explain)

    @app.errorhandler(RequestEntityTooLarge)
    def show_limits(_: RequestEntityTooLarge) -> tuple[str, int]:
        message = f"Choose at most {MAX_FILE_COUNT} files and {MAX_REQUEST_BYTES // 2**30} GiB at a time."
        return _render_results(ensemble, error=message), 413

    @app.after_request
    def add_headers(response: flask.Response) -> flask.Response:
        response.headers.update(_RESPONSE_HEADERS)
        return response

    return app


def _save_uploads(uploads: Sequence[FileStorage], directory: Path) -> tuple[list[Path], list[UploadResult]]:
    """Save `uploads` in `directory`. Return their paths, and a result for each one that is too large."""
    paths, refused = [], []
    for index, upload in enumerate(uploads, 1):
        name = re.sub(r'[\x00-\x1f<>:"|?*]', "_", PureWindowsPath(upload.filename or "").name)
        name = name[-_MAX_NAME_LENGTH:].lstrip(".") or "unnamed"
        if (byte_count := upload.stream.seek(0, os.SEEK_END)) > MAX_FILE_BYTES:
            reason = f"it has {byte_count / 2**20:,.0f} MiB, and the limit is {MAX_FILE_BYTES / 2**20:,.0f} MiB"
            refused.append(UploadResult(Prediction(name, math.nan, math.nan, "", f"{Flag.NOT_SCORED}: {reason}")))
            continue
        path = directory / name
        if path.exists():  # files from different directories can have one name
            path = directory / f"file {index}" / name
            path.parent.mkdir()
        upload.stream.seek(0)
        upload.save(path)
        paths.append(path)
    return paths, refused


def _render_results(
    ensemble: Ensemble, results: Sequence[UploadResult] = (), explain: bool = True, error: str = ""
) -> str:
    header, rows = tabulate_predictions([result.prediction for result in results], ensemble.metadata, "image")
    regions = list(dict.fromkeys(row.region for result in results for row in result.measurements))
    for row, result in zip(rows, results, strict=True):
        means = {measurement.region: round(measurement.mean, 2) for measurement in result.measurements}
        row += map(means.get, regions)
    table = format_csv([*header, *(f"mean_{region}" for region in regions)], rows).encode("utf-8-sig", "replace")
    return render_page(
        "serve.html",
        "serve.js",
        model=ensemble.metadata,
        synthetic_notice=SYNTHETIC_NOTICE,
        results=results,
        explain=explain,
        error=error,
        table_url=f"data:text/csv;base64,{base64.b64encode(table).decode()}",
        encode_data_url=encode_data_url,
    )
