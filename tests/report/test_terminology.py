"""Display names that depend on the kind of data."""

import numpy as np
from PIL import Image

from ..helpers import run_command, simulate_torso
from .helpers import ParsedPage


def test_rendered_images_use_brightness_label(tmp_path, capsys):
    for index in range(24):
        path = tmp_path / "data" / ("healthy", "sick")[index % 2] / f"p{index}/a.png"
        path.parent.mkdir(parents=True)
        intensities = (simulate_torso(index) - 20) * 10 + 60 * (index % 2)
        Image.fromarray(intensities.clip(0, 255).astype(np.uint8)).save(path)
    run_command("check", "data=folder", f"data.root={tmp_path / 'data'}", "data.size=32", f"out={tmp_path / 'check'}")
    for text in (capsys.readouterr().out, ParsedPage(tmp_path / "check/report.html").text):
        assert "overall brightness alone separates" in text
        assert "skin temperature" not in text.replace("_", " ")
