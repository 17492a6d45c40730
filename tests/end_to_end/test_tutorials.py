"""The tutorials, followed as written in an empty folder."""

import os
import re
import signal
import subprocess
import sysconfig
from contextlib import suppress

import onnxruntime
import pandas as pd
import pytest

import hedgerow
from tests.bare_flower import free_port
from tests.manual import blocks, write_examples
from tests.support import ROOT

pytestmark = pytest.mark.slow


def follow(page, folder):
    """Run each `sh` block. Every line of a `text` block must be in the output before it."""
    # The page's own port may be taken on the machine that runs the tests.
    text = (ROOT / "docs" / page).read_text().replace(":9092", f":{free_port()}")
    write_examples(folder, text)
    for language, block in blocks(text):
        if language == "sh":
            output = shell(block, folder)
        elif language == "text":
            for line in block.splitlines():
                pattern = ".*".join(map(re.escape, line.split("...")))
                assert re.search(pattern, output), f"{line!r} is not in:\n{output}"


def shell(script, folder):
    path = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
    with subprocess.Popen(
        ["sh", "-ec", script],
        cwd=folder,
        env=os.environ | {"PATH": path},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        process_group=0,
    ) as process:
        try:
            output, _ = process.communicate(timeout=600)
        finally:  # A script that fails leaves its background jobs running.
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    assert process.returncode == 0, output
    return output


def test_a_consortium_finds_the_bad_site_exports_the_model_and_deploys(tmp_path):
    follow("tutorial-consortium.md", tmp_path)
    for run in ("trial", "bundles/server/run"):
        assert "Client “west” was excluded" in (tmp_path / run / "report.html").read_text()
    assert hedgerow.load(tmp_path / "trial").table.accuracy.item() > 0.9
    exported = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert "malignant" in exported.get_modelmeta().custom_metadata_map["classes"]
    for site in ("north", "east", "south", "west"):
        assert (tmp_path / "bundles" / site / "result/model.safetensors").exists()
    assert "mislabelled" in (tmp_path / "west.log").read_text()


def test_a_researcher_sweeps_and_adds_a_method(tmp_path):
    follow("tutorial-researcher.md", tmp_path)
    curves = pd.read_csv(tmp_path / "curves.csv")
    final = curves[curves["round"] == 10].groupby("method").accuracy.mean()
    assert final["weigh.py:ByAccuracy"] > final["fedavg"] + 0.1
    assert (tmp_path / "comparison/report-files/results.tex").exists()
