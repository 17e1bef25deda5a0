"""The prediction page, through Flask's test client and in headless Chromium."""

import base64
import csv
import io
import re
import socket
import tempfile
import threading

import numpy as np
import pytest
from werkzeug.serving import make_server

import thermocnn
from thermocnn.serving import app

from ..helpers import get_error_message, save_matrix, simulate_torso


@pytest.fixture(scope="module")
def ensemble(cnn_run):
    return thermocnn.load(cnn_run, [(0, 0)])


@pytest.fixture
def torso_path(tmp_path):
    return save_matrix(tmp_path / "front.txt", simulate_torso(70))


def post_files(ensemble, files, **form):
    uploads = [(io.BytesIO(content), name) for name, content in files]
    return app.create_app(ensemble).test_client().post("/", data={"files": uploads, **form})


def read_downloaded_table(page):
    content = base64.b64decode(re.search(r'data:text/csv;base64,([^"]*)', page)[1])
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"))))


def test_page_matches_predict_reports_bad_files_and_stores_nothing(ensemble, torso_path, tmp_path, monkeypatch):
    (expected,), content = ensemble.predict(torso_path), torso_path.read_bytes()
    (storage := tmp_path / "storage").mkdir()
    monkeypatch.setenv("THERMOCNN_CACHE", str(storage))
    monkeypatch.setattr(tempfile, "tempdir", str(storage))
    monkeypatch.setattr(app, "MAX_FILE_BYTES", len(content))
    files = [("large.txt", content * 2), ("../=<b>.txt", content), ("broken.png", b"\0"), ("../=<b>.txt", content)]
    page = post_files(ensemble, files, explain="on").text
    large, first, broken, second = read_downloaded_table(page)
    assert [float(row["score"]) for row in (first, second)] == pytest.approx([expected.score] * 2)
    assert (first["sample"], first["call"]) == ("'=_b_.txt", expected.call)
    assert all(row["flags"].startswith("not scored") and not row["score"] for row in (large, broken))
    assert np.median(simulate_torso(70)[20:30, 24:40]) == pytest.approx(float(first["mean_left_breast"]), abs=1)
    assert page.count('alt="Attribution maps"') == page.count("region outlined") == 2
    assert str(storage) not in page
    assert not list(storage.iterdir())


def test_server_refuses_other_hosts_other_paths_and_too_many_files(ensemble):
    client = app.create_app(ensemble).test_client()
    assert "not a medical device" in client.get("/").text
    assert client.get("/", headers={"Host": "example.org"}).status_code == 400
    assert client.get("/static/app.py").status_code == 404
    response = post_files(ensemble, [("a.txt", b"")] * (app.MAX_FILE_COUNT + 2))
    assert (response.status_code, str(app.MAX_FILE_COUNT) in response.text) == (413, True)


def test_occupied_port_is_reported(cnn_run):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert "--port" in get_error_message("serve", cnn_run, "--port", listener.getsockname()[1])


@pytest.mark.parametrize("width", [1280, 390])
def test_upload_and_download_in_a_browser(ensemble, browser, torso_path, width):
    server = make_server("127.0.0.1", 0, app.create_app(ensemble), threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
    page, problems, url = (
        browser.new_page(viewport={"width": width, "height": 800}),
        [],
        f"http://127.0.0.1:{server.port}/",
    )
    page.on("pageerror", problems.append)
    page.on("request", lambda request: request.url.startswith((url, "data:")) or problems.append(request.url))
    try:
        page.goto(url)
        page.set_input_files("input[type=file]", torso_path)
        page.wait_for_selector("article img")
        with page.expect_download() as download:
            page.click("a[download]")
        assert "front.txt" in download.value.path().read_text("utf-8-sig")
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    finally:
        page.close()
        server.shutdown()
    assert not problems
