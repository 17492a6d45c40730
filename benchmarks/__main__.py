"""Runs the benchmarks. They need CIFAR-10, in $HEDGEROW_DATA or by download."""

import argparse
import importlib
import logging
import subprocess
import sys
import tempfile
from pathlib import Path

PARTS = {
    "speed": "speed:small_model",
    "sweep": "speed:sweep",
    "flower": "speed:flower",
    "audit": "speed:audit",
    "resnet": "speed:resnet",
    "crowds": "scale:crowds",
    "memory": "scale:memory",
    "quantum": "quantum:measure",
    "commands": "breadth:commands",
    "strategies": "breadth:strategies",
    "robustness": "robustness:measure",
    "deployment": "deployment:measure",
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of: {', '.join(PARTS)}")
parser.add_argument("--repeats", type=int, default=3)
arguments = parser.parse_args()
if unknown := set(arguments.parts) - set(PARTS):
    parser.error(f"no such part: {', '.join(unknown)}")

if len(parts := arguments.parts or list(PARTS)) > 1:
    for part in parts:  # a process each, so that one part's memory is not charged to the next
        subprocess.run(
            [sys.executable, "-m", "benchmarks", f"--repeats={arguments.repeats}", part], check=True
        )
else:
    module, function = PARTS[parts[0]].split(":")
    measure = getattr(importlib.import_module(f"benchmarks.{module}"), function)
    logging.getLogger("flwr").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory(prefix="bench-") as scratch:
        measure(Path(scratch), arguments.repeats)
