import re
from pathlib import Path

from omegaconf import OmegaConf

CONFIG_DIRECTORY = Path(__file__).parents[2] / "conf"


def test_help_has_one_line_for_each_model():
    template = OmegaConf.to_container(OmegaConf.load(CONFIG_DIRECTORY / "config.yaml"))["hydra"]["help"]["template"]
    described_models = re.findall(r"(?m)^  (\w+)  +\w.+$", template)
    assert sorted(described_models) == sorted(path.stem for path in CONFIG_DIRECTORY.glob("model/*.yaml"))
