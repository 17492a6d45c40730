"""Ray's workers import this as they start, while the server still reads its data."""

import gc
from importlib import import_module

gc.set_threshold(50_000)  # or a fifth of the imports' time goes to looking for cycles
import_module("fl_app.simulation.worker")
gc.freeze()
