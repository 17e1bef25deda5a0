import hydra
import pytest
from hydra.core.global_hydra import GlobalHydra
from hydra.core.utils import JobRuntime

from thermocnn.errors import UserError
from thermocnn.launch import compose


def get_hydra_state():
    return GlobalHydra.instance(), GlobalHydra.instance().hydra, JobRuntime().get("name"), hydra.version.getbase()


def test_compose_leaves_hydra_uninitialized():
    previous_state = get_hydra_state()
    compose()
    assert get_hydra_state() == previous_state
    assert not GlobalHydra.instance().is_initialized()


def test_compose_restores_the_callers_hydra_after_success_and_failure(tmp_path):
    (tmp_path / "config.yaml").write_text("value: 1")
    with hydra.initialize_config_dir(str(tmp_path), job_name="caller", version_base="1.2"):
        previous_state = get_hydra_state()
        assert compose(["model=ltr"])["name"] == "ltr"
        with pytest.raises(UserError, match="cv.fold"):
            compose(["cv.fold=3"])
        assert get_hydra_state() == previous_state
        assert hydra.compose("config").value == 1
