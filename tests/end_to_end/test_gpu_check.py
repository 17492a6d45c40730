import subprocess
import sys

import pytest

from tests.support import ROOT

WITHOUT_RAY = """
import runpy, sys
sys.modules["ray"] = None
runpy.run_module("benchmarks.gpu_check", run_name="__main__")
"""


@pytest.mark.slow
def test_the_gpu_check_passes_on_this_device_without_ray():
    command = [sys.executable, "-c", WITHOUT_RAY]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("| yes | yes |") == 10
    assert "| outliers | bfloat16 |" in done.stdout
