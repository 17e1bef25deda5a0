"""Every `sh` and `python` block of the manual runs, on a small scale."""

import re
import runpy
import shlex
import shutil
from fnmatch import fnmatch
from pathlib import Path

import pytest

import thermocnn
from thermocnn.runs.outputs import OUTPUT_FILES

from .helpers import (
    SHORT_TRAINING,
    SMALL_COHORT,
    read_patient_auc,
    run_command,
    save_matrix,
    simulate_torso,
    write_class_directories,
)

PROJECT = Path(__file__).parents[1]
PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"), key=lambda page: (page.stem != "tutorial", page))]
SETUP_COMMANDS = ("make", "pip", "git", "source", "cd", "tensorboard")
REDUCED_WORK = {"experiment=permutation": "permutation.count=2", "experiment=auto": "model.members.probe=null"}


def run_line(line):
    words = shlex.split(line.replace("python train.py", "thermocnn train"), comments=True)
    if words[0] == "make":
        assert f"\n{words[1]}:" in (PROJECT / "Makefile").read_text()
    if words[0] in SETUP_COMMANDS:
        return
    assert words[0] == "thermocnn"
    if words[1] == "train":
        has_data = any(word.startswith("data=") for word in words)
        words += [*SHORT_TRAINING, *filter(None, map(REDUCED_WORK.get, words))]
        words += [] if has_data else [*SMALL_COHORT, "data.frames=3"]
    run_command(*words[1:])


def find_blocks(page):
    return re.findall(r"(?ms)^```(sh|python)\n(.*?)^```", page.read_text(encoding="utf-8"))


@pytest.mark.slow
def test_documented_commands_on_real_data_run(real, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("plantar").symlink_to(real("plantar"))
    for line in (line for page in PAGES for _, block in find_blocks(page) for line in block.splitlines()):
        if "data.root=plantar" in line:
            run_line(line)
    assert read_patient_auc(Path("runs/feet")) > 0.8


@pytest.mark.filterwarnings("ignore")
def test_documented_commands_and_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("webbrowser.open", lambda url: None)
    monkeypatch.setattr("werkzeug.serving.BaseWSGIServer.serve_forever", lambda server: server.server_close())
    shutil.copy(PROJECT / "examples/my_nets.py", tmp_path)
    write_class_directories(tmp_path / "my_data", 6)
    for number in range(6):
        save_matrix(
            tmp_path / "new_data" / ("healthy", "sick")[number % 2] / f"q{number}/a.txt", simulate_torso(50 + number)
        )
    for page in PAGES:
        for language, block in find_blocks(page):
            if language == "python":
                exec(block, {})
            else:
                for line in block.splitlines():
                    if "data.root=plantar" not in line:
                        run_line(line)
    assert all((tmp_path / name).exists() for name in ("scores.csv", "model.onnx", "runs/nested/report.html"))
    names = {
        f"{path.name}/" if path.is_dir() else path.name
        for run in tmp_path.glob("runs/*/run.json")
        for path in run.parent.glob("[!.]*")
    }
    assert {name for name in names if not any(fnmatch(name, pattern) for pattern in OUTPUT_FILES)} == set()


def test_generated_reference_pages_are_current():
    for path, text in runpy.run_path(PROJECT / "docs/generate_reference.py")["generate_pages"]().items():
        assert path.read_text("utf-8") == text, "Run make docs."


def test_documented_learner_trains_and_predicts(tmp_path, monkeypatch):
    blocks = dict(
        re.findall(r"(?ms)^```(python|yaml)\n(.*?)^```", (PROJECT / "docs/architecture.md").read_text("utf-8"))
    )
    monkeypatch.chdir(tmp_path)
    Path("my_learner.py").write_text(blocks["python"])
    Path("model").mkdir()
    Path("model/hot_spot.yaml").write_text(blocks["yaml"])
    run_command(
        "train", "--config-dir", ".", "model=hot_spot", "data.patients=40", "data.height=48", "data.lesion=8", "out=run"
    )
    assert read_patient_auc(Path("run")) > 0.8
    ensemble = thermocnn.load("run", allow=["my_learner"])
    healthy, sick = ensemble.predict([simulate_torso(1), simulate_torso(1, lesion=8)])
    assert sick.score > healthy.score


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text(encoding="utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
