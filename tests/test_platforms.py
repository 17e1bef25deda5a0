"""Behavior on other hardware and operating systems, which are mocked."""

import io
import json
import re
import subprocess
import sys

import pytest
import torch
from thermocnn.models.cnn import CNN
from thermocnn.models.lightning import learner

from thermocnn.utils import devices
from thermocnn.utils.terminal import console
from thermocnn.utils.text import quote_for_shell

from .helpers import TINY_PHANTOM, get_error_message, run_command


@pytest.fixture
def unsupported_gpu(monkeypatch):
    ones = torch.ones

    def create_ones_except_on_cuda(*shape, **options):
        if options.get("device") == "cuda":
            raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nand advice")
        return ones(*shape, **options)

    with monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "is_available", lambda: True)
        patch.setattr(torch, "ones", create_ones_except_on_cuda)
        devices.get_cuda_error.cache_clear()
        devices.get_cuda_error()
    monkeypatch.setattr(devices.shutil, "which", lambda name: name)
    yield
    devices.get_cuda_error.cache_clear()


def test_unsupported_gpu_is_reported_and_training_falls_back_to_cpu(unsupported_gpu, tmp_path, capsys):
    run_command("train", *TINY_PHANTOM, f"out={tmp_path}")
    output = capsys.readouterr().out
    assert "Device: the CPU at precision 32-true, with 1 thread a fold." in output
    assert "NVIDIA card that torch cannot use: CUDA error: no kernel image" in output
    assert "no kernel image" in get_error_message(
        "train", *TINY_PHANTOM, "trainer.accelerator=cuda", f"out={tmp_path / 'b'}"
    )


def test_mps_accelerator_is_rejected(tmp_path):
    message = get_error_message("train", *TINY_PHANTOM, "trainer.accelerator=mps", f"out={tmp_path}")
    assert re.search("mps.*auto.*cpu.*cuda", message)


def raise_cuda_out_of_memory(*_):
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")


@pytest.mark.parametrize("logits", [raise_cuda_out_of_memory, lambda *_: torch.empty(2**60, dtype=torch.uint8)])
def test_out_of_memory_error_names_batch_size_and_image_size(monkeypatch, tmp_path, logits):
    monkeypatch.setattr(CNN, "compute_logits", logits)
    message = get_error_message("train", *TINY_PHANTOM, f"out={tmp_path}")
    assert re.search("memory.*datamodule.batch_size.*32.*data.size.*32", message)


def test_auto_precision_depends_on_cpu_and_is_preserved_on_resume(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for repeats, has_bfloat16 in ((1, True), (2, False)):
        monkeypatch.setattr(learner, "supports_bfloat16", lambda _, result=has_bfloat16: result)
        run_command(
            "train", *TINY_PHANTOM, "trainer.accelerator=cpu", "trainer.precision=auto", f"cv.repeats={repeats}"
        )
    (metadata_path,) = tmp_path.glob("runs/*/run.json")
    config = json.loads(metadata_path.read_text())["config"]
    assert (config["trainer"]["precision"], config["cv"]["repeats"]) == ("bf16-mixed", 2)
    overrides = ["trainer.accelerator=cpu", "trainer.precision=32-true", f"out={metadata_path.parent}"]
    assert re.search("trainer.precision.*bf16-mixed", get_error_message("train", *TINY_PHANTOM, *overrides))


@pytest.mark.parametrize(
    ("encoding", "expected"),
    [("ascii", r"0.8-0.9 10x10 \u0416"), ("cp1251", "0.8-0.9 10x10 Ж"), ("cp932", "0.8-0.9 10x10 Ж")],
)
def test_console_transliterates_characters_that_the_encoding_lacks(monkeypatch, encoding, expected):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding))
    console.print("0.8–0.9 10×10 Ж")
    assert sys.stdout.buffer.getvalue().decode(encoding).strip() == expected


def test_shell_arguments_are_double_quoted_on_windows(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    arguments = (r"out=C:\runs\a", r"data.root=C:\my data", "clinical=[age,sex]")
    assert [quote_for_shell(argument) for argument in arguments] == [
        arguments[0],
        f'"{arguments[1]}"',
        f'"{arguments[2]}"',
    ]


@pytest.mark.slow
def test_kernels_run_without_a_writable_cache_directory():
    script = """
from numba.core import caching
def raise_permission_error(self): raise PermissionError
caching._CacheLocator.ensure_cache_path = raise_permission_error
import torch, thermocnn.texture
from thermocnn.ops import rank_weighted_pool2d
assert rank_weighted_pool2d(torch.ones(1, 1, 2, 2)).item() == 0.9375
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_triton_prints_no_leak_warnings_at_exit():
    pytest.importorskip("triton")
    script = """
from thermocnn.utils.process_setup import configure_process
configure_process()
import triton
raise SystemExit("Stopped.")
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr == "Stopped.\n"
