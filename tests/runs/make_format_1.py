"""Writes format_1.tar.xz: small synthetic runs, and what their release predicts with them.

Run it in an empty folder, with commit de04fae installed.
"""

import json
import platform
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np

import thermocnn
from thermocnn.cohort.phantom import simulate

DATA = ["data.patients=12", "data.height=48", "data.size=16"]
SHORT = [*DATA, "trainer.max_epochs=2", "cv.folds=2", "threads=1"]
CNN = [*SHORT, "model.channels=[4,4]", "model.hidden=8"]
COMMANDS = {
    "cnn": ["train", *CNN],
    "ltr": ["train", "model=ltr", "model.descriptor=hog2", "model.hidden=4", "data.frames=3", *SHORT],
    "nested": ["train", "cv=nested", "cv.inner_folds=2", "cv.candidates=model=cnn_bd,cnn_bde", *CNN],
    "check": ["check", *DATA],
    "evaluation": ["evaluate", "cnn", "data=phantom", "data.seed=1", *DATA[:2], "different_people=true"],
}

for name, arguments in COMMANDS.items():
    subprocess.run([Path(sys.executable).with_name("thermocnn"), *arguments, f"out={name}"], check=True)
    shutil.rmtree(f"{name}/figures", ignore_errors=True)
    shutil.rmtree(f"{name}/tensorboard/summary", ignore_errors=True)
    Path(name, "report.html").unlink()
    description = Path(name, "run.json")
    description.write_text(description.read_text().replace(platform.platform(), platform.system()))

shutil.copytree("cnn", "unfinished")
Path("unfinished/folds/r00_f01.safetensors").unlink()
for written_after_a_repeat in ("predictions.csv", "metrics.json", "controls.csv"):
    Path("unfinished", written_after_a_repeat).unlink()

np.save("still.npy", simulate((99, 1), 1, 3, 0, 0, 1, 48).frames[0])
np.save("sequence.npy", simulate((99, 2), 1, 3, 0, 0, 3, 48).frames)
inputs = {"cnn": "still.npy", "nested": "still.npy", "unfinished": "still.npy", "ltr": "sequence.npy"}
scores = {name: thermocnn.load(name).predict(file)[0].score for name, file in inputs.items()}
Path("expected.json").write_text(json.dumps({"commands": COMMANDS, "inputs": inputs, "scores": scores}))


def anonymous(member):
    member.uname = member.gname = ""
    return None if ".locks" in member.name else member


members = sorted(Path().iterdir())
with tarfile.open("format_1.tar.xz", "w:xz") as archive:
    for member in members:
        archive.add(member, filter=anonymous)
