import os
import tarfile
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock
from hypothesis import settings

os.environ["OMP_WAIT_POLICY"] = "passive"  # tests run in parallel, and idle threads would spin
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

REAL_DATA = Path(os.environ.get("THERMOCNN_DATA", Path(__file__).parents[2] / "shared" / "data"))
DIRECTORIES_WITHOUT_CHARTS = ("analysis", "cohort", "commands", "inference", "lightning", "models", "study")
CALLBACK_CONNECTOR = "pytorch_lightning.trainer.connectors.callback_connector"
MODEL_CHARTS = ("roc", "precision_recall", "calibration", "confusion", "decision_curve")
SLOWEST_FILES = (
    "test_docs",
    "test_installed",
    "test_ensemble",
    "test_resuming",
    "test_sweeps",
    "test_ltr",
    "test_runner",
)


def pytest_collection_modifyitems(items):
    """Long files start first, so that no worker is left to finish one alone."""
    items.sort(key=lambda item: item.path.stem not in SLOWEST_FILES)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Skip the rendering of charts and the stress tests, half of a small study's time, where neither is tested."""
    with pytest.MonkeyPatch.context() as patch:
        # Each Trainer scans the entry points of all installed packages for callbacks.
        patch.setattr(f"{CALLBACK_CONNECTOR}._load_external_callbacks", lambda group: [])
        if item.path.parent.name in DIRECTORIES_WITHOUT_CHARTS and item.path.stem != "test_experiments":
            patch.setattr("thermocnn.report.publish.save_figure", lambda *arguments: b"")
            for module in ("publish", "tensorboard"):
                patch.setattr(f"thermocnn.report.{module}.plot_model_charts", lambda run: dict.fromkeys(MODEL_CHARTS))
            patch.setattr("thermocnn.report.tensorboard.render_to_array", lambda _: np.zeros((1, 1, 3), np.uint8))
        if item.path.parent.name in ("commands", "lightning", "models") or item.path.stem == "test_runner":
            patch.setattr("thermocnn.study.recording.create_perturbations", lambda cohort: {})
        return (yield)


@pytest.fixture(scope="session")
def shared_directory(tmp_path_factory, worker_id):
    """A temporary directory that all pytest-xdist workers share."""
    return tmp_path_factory.getbasetemp() if worker_id == "master" else tmp_path_factory.getbasetemp().parent


@pytest.fixture(scope="session", autouse=True)
def _isolate_cache(shared_directory):
    os.environ["THERMOCNN_CACHE"] = str(shared_directory / "cache")


@pytest.fixture(scope="session")
def real(shared_directory):
    """Return a function that gives the path of a real data set, extracted if necessary, or skips the test."""

    def find_dataset(name):
        if (REAL_DATA / name).exists():
            return REAL_DATA / name
        if not (REAL_DATA / f"{name}.tar.bz2").exists():
            pytest.skip(f"no real data in {REAL_DATA}")
        with FileLock(shared_directory / f"{name}.lock"):
            if not (shared_directory / "real" / name).exists():
                with tarfile.open(REAL_DATA / f"{name}.tar.bz2") as archive:
                    archive.extractall(shared_directory / "real", filter="data")
        return shared_directory / "real" / name

    return find_dataset
