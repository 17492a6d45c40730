"""Ray's workers import this as they start, while the server still reads its data."""

import gc
from importlib import import_module

gc.set_threshold(50_000)  # by default, garbage collection takes a fifth of import time
import_module("fl_app.simulation.worker")
gc.freeze()
