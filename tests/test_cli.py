import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("arguments", "exit_code"), [(["--help"], 0), (["trian"], 2), (["train", "--help"], 0), (["predict", "missing"], 2)]
)
def test_help_and_usage_errors_do_not_import_torch(arguments, exit_code):
    script = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); from thermocnn.cli import main; main()"
    result = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)
    assert result.returncode == exit_code
    assert "torch" not in result.stdout.split()
