import shutil

import pytest

from ..helpers import TINY, read_scores, save_matrix, simulate_torso, train_study, write_class_directories


@pytest.fixture(scope="session")
def stills_root(tmp_path_factory):
    return write_class_directories(tmp_path_factory.mktemp("stills"), 8)


@pytest.fixture(scope="session")
def trained_run(stills_root, tmp_path_factory):
    """A two-fold run that was moved after training, and whose training data was deleted."""
    directory = tmp_path_factory.mktemp("run")
    data_root = shutil.copytree(stills_root, directory / "data")
    run = train_study(directory / "trained", "data=folder", f"data.root={data_root}", *TINY)
    shutil.rmtree(data_root)
    return run.rename(directory / "moved")


@pytest.fixture(scope="session")
def views_root(tmp_path_factory):
    """16 patients with two views each, except patient 3, who has one."""
    root = tmp_path_factory.mktemp("views")
    for index in range(16):
        directory = root / ("healthy", "sick")[index % 2] / f"Garcia{index}"
        for view in range(1 if index == 3 else 2):
            save_matrix(directory / f"{('front', 'again')[view]}.txt", simulate_torso(index + 100 * view))
    return root


@pytest.fixture(scope="session")
def final_run(views_root, tmp_path_factory):
    """A run to which a final model was added, which must not change its cross-validated scores."""
    run, overrides = tmp_path_factory.mktemp("final") / "run", ["data=folder", f"data.root={views_root}", *TINY]
    expected = read_scores(train_study(run, *overrides))
    assert read_scores(train_study(run, *overrides, "final=true")) == expected
    return run
