"""The AUC of training in bfloat16 and in float32, on the plantar dataset and on synthetic lesions.

On a CPU without bfloat16, each convolution runs in float32 on rounded inputs and weights, and its result is rounded.
This matches the arithmetic of the hardware instructions, so the AUCs are representative, but the run time is not.
"""

import contextlib
import io
from collections.abc import Iterator
from unittest import mock

import torch

from thermocnn.launch import compose
from thermocnn.study.runner import run_study
from thermocnn.utils.devices import supports_bfloat16

from .harness import REAL_DATA, create_temporary_directory, extract_dataset, format_header, format_row, read_patient_auc
from .planted import load_healthy_patients, run_planted_test

PRECISIONS = ("32-true", "bf16-mixed")


def _emulate_bfloat16_convolution(layer: torch.nn.Conv2d, x: torch.Tensor) -> torch.Tensor:
    if not torch.is_autocast_enabled("cpu"):
        return layer._conv_forward(x, layer.weight, layer.bias)
    with torch.autocast("cpu", enabled=False):
        return layer._conv_forward(x.bfloat16().float(), layer.weight.bfloat16().float(), layer.bias).bfloat16()


def run() -> Iterator[str]:
    emulation = mock.patch.object(torch.nn.Conv2d, "forward", _emulate_bfloat16_convolution)
    with create_temporary_directory() as directory, contextlib.nullcontext() if supports_bfloat16("cpu") else emulation:
        plantar, dmr_ir, regions = (extract_dataset(name, directory) for name in ("plantar", "dmr_ir", "dmr_regions"))
        if plantar is None or dmr_ir is None or regions is None:
            yield f"Skipped: {REAL_DATA} lacks plantar, dmr_ir or dmr_regions."
            return
        healthy_patients = load_healthy_patients(dmr_ir, regions / "boxes")
        yield format_header("AUC", "Plantar", "Planted, in cross-validation", "Planted, on other patients")
        for precision in PRECISIONS:
            overrides = [f"trainer.precision={precision}", "trainer.accelerator=cpu", "threads=1", "workers=1"]
            data = ["data=folder", f"data.root={plantar}", "data.positive=DM Group", "cv.repeats=1", "cv.folds=5"]
            with contextlib.redirect_stdout(io.StringIO()):
                study = run_study(compose([*overrides, *data, f"out={directory / precision / 'plantar'}"]))
            yield format_row(
                precision,
                read_patient_auc(study.path),
                *run_planted_test(overrides, healthy_patients, directory / precision),
            )
