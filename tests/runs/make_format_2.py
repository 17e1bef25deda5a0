"""Write format_2.tar.xz: small synthetic runs, a .thermocnn file, and their predictions.

Run it in an empty directory, with commit e4d14da installed.
"""

import json
import platform
import shutil
import tarfile
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

import thermocnn
from thermocnn.cli import main
from thermocnn.cohort.phantom import simulate

DATA = ["data.patients=12", "data.height=48", "data.size=16"]
PROTOCOL = [*DATA, "cv.folds=2", "threads=1"]
SHORT = [*PROTOCOL, "trainer.max_epochs=2", "trainer.precision=32-true"]
CNN = [*SHORT, "model.channels=[4,4]", "model.hidden=8"]
COMMANDS = {
    "cnn": ["train", *CNN, "final=true"],
    "best": ["train", "experiment=best", *SHORT],
    "custom": ["train", "model=custom", "model.network={_target_:tests.models.own_code.Net}", *SHORT],
    "ltr": ["train", "model=ltr", "model.descriptor=hog2", "model.hidden=4", "data.frames=3", *SHORT],
    "crsvm": ["train", "model=crsvm", *PROTOCOL],
    "smmp": ["train", "model=smmp", *PROTOCOL],
    "nested": ["train", "cv=nested", "cv.inner_folds=2", "cv.candidates=model=cnn_bd,cnn_bde", *CNN],
    "check": ["check", *DATA],
    "evaluation": ["evaluate", "cnn", "data=phantom", "data.seed=1", *DATA[:2], "different_people=true"],
}

for name, arguments in COMMANDS.items():
    main([*arguments, f"out={name}"])
main(["export", "cnn", "--out", "cnn.thermocnn"])
main(["export", "crsvm", "--out", "crsvm.thermocnn"])
main(["train", *CNN])  # under its default name, with one fold missing
(unfinished,) = Path("runs").iterdir()
for name in ("folds/r00_f01.safetensors", "predictions.csv", "metrics.json"):
    (unfinished / name).unlink()

for run in (*map(Path, COMMANDS), unfinished):
    for name in ("figures", "tensorboard", ".locks"):
        shutil.rmtree(run / name, ignore_errors=True)
    (run / "report.html").unlink()
    (run / "run.json").write_text((run / "run.json").read_text().replace(platform.platform(), platform.system()))
    for path in run.glob("folds/**/*.safetensors"):
        with safetensors.safe_open(path, "numpy") as file:
            metadata = {
                key: text.replace(platform.platform(), platform.system()) for key, text in file.metadata().items()
            }
        path.write_bytes(safetensors.numpy.save(safetensors.numpy.load(path.read_bytes()), metadata))

np.save("still.npy", simulate((99, 1), 1, 3, 0, 0, 1, 48).frames[0])
np.save("sequence.npy", simulate((99, 2), 1, 3, 0, 0, 3, 48).frames)
models = ("cnn", "best", "custom", "crsvm", "smmp", "nested", "cnn.thermocnn", "crsvm.thermocnn")
inputs = dict.fromkeys(models, "still.npy") | {"ltr": "sequence.npy"}
scores = {name: thermocnn.load(name, allow=["tests"]).predict(file)[0].score for name, file in inputs.items()}
commands = COMMANDS | {"unfinished": ["train", *CNN]}
Path("expected.json").write_text(json.dumps({"commands": commands, "inputs": inputs, "scores": scores}))


def remove_owner(member):
    member.uname = member.gname = ""
    return member


paths = sorted(Path().iterdir())
with tarfile.open("format_2.tar.xz", "w:xz") as archive:
    for path in paths:
        archive.add(path, filter=remove_owner)
