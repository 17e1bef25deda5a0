import pytest

from ..helpers import TINY
from .helpers import run_study_with_age


@pytest.fixture(scope="session")
def clinical_run(tmp_path_factory):
    """A study to which `clinical` was added after it had finished."""
    directory = tmp_path_factory.mktemp("clinical") / "run"
    original_predictions = run_study_with_age(directory, *TINY).predictions
    run = run_study_with_age(directory, *TINY, "clinical=[Age]")
    assert run.predictions.equals(original_predictions)
    return run
