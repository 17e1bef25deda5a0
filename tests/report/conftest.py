import shutil

import pytest

from ..helpers import TINY_PHANTOM, run_command, train_study
from .helpers import FAST_OVERRIDES, FAST_PHANTOM_OVERRIDES, write_edge_case_dataset


@pytest.fixture(scope="module")
def browser():
    """Headless Chromium, without background requests."""
    if not (executable := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("no Chromium on the path")
    flags = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync"]
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=flags)


@pytest.fixture(scope="session")
def cnn_run(tmp_path_factory):
    """The directory of a CNN study with three repeats."""
    return train_study(tmp_path_factory.mktemp("cnn") / "run", *TINY_PHANTOM, "data.patients=40", "cv.repeats=3")


@pytest.fixture(scope="session")
def confounded_run(tmp_path_factory):
    """The directory of a study in which the date predicts the label. Its name requires shell quoting."""
    return train_study(
        tmp_path_factory.mktemp("confounded") / "it's a run", *FAST_PHANTOM_OVERRIDES, "data.shortcut=date"
    )


@pytest.fixture(scope="session")
def edge_case_directory(tmp_path_factory):
    """A directory with data/, check/, run/ and compared/ for the edge-case data set."""
    directory = tmp_path_factory.mktemp("edge_cases")
    data = write_edge_case_dataset(directory / "data")
    run_command("check", *data, "data.size=32", f"out={directory / 'check'}")
    run = train_study(
        directory / "run", *data, *FAST_OVERRIDES, "cv.repeats=2", "selected=on this cohort", "name=<b>&$_"
    )
    run_command("compare", run, shutil.copytree(run, directory / "a#b"), "--out", directory / "compared")
    return directory
