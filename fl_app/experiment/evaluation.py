"""Calibrates each round's model for publication, and measures it."""

from typing import Any

import numpy as np

from clients.data.examples import Examples
from clients.data.splits import Splits
from fl_app.experiment.builders import build_attack
from fl_app.experiment.runtime import Runtime
from strategies.arrays import Vector, Weights
from strategies.logits import finite


def measured_sets(runtime: Runtime, splits: Splits) -> dict[str, Examples]:
    sets = {"test": splits.test, "tuning": splits.tuning}
    if runtime.config.calibrate:
        sets["scoring"] = splits.scoring
    if trigger := getattr(build_attack(runtime.config, runtime.task.spec), "trigger", None):
        sets["triggered"] = trigger(splits.test)
    return sets


class Evaluator:
    def __init__(self, server: Runtime, splits: Splits) -> None:
        # A model of its own, since it scores one round while the server works on the next.
        self.runtime = Runtime(server.config, server.task, splits.scoring, server.model_parts.base)
        sets = {name: part for name, part in measured_sets(server, splits).items() if part}
        self.labels = {name: part.labels for name, part in sets.items()}
        self.inputs = {
            name: self.runtime.place(server.model_parts.encode(part)) for name, part in sets.items()
        }

    def measure(self, model: Weights, is_last: bool) -> tuple[dict[str, Any], Vector]:
        """Return the published model's figures, and the bias that it adds to its outputs."""
        task, metrics = self.runtime.task, self.runtime.task.metrics
        if not task.has_data:
            return metrics.unmeasured(), np.zeros(0)
        outputs = {
            name: finite(self.runtime.trainer.logits([model], inputs)[0])
            for name, inputs in self.inputs.items()
        }
        bias: Vector = np.zeros(task.outputs, np.float32)
        if self.runtime.config.calibrate:
            bias = task.calibration(outputs["scoring"], self.labels["scoring"]).astype(np.float32)
        calibrated = {name: (outputs[name] + bias, self.labels[name]) for name in outputs}
        scores = {name: task.score(*pair) for name, pair in calibrated.items()}
        figures = {
            metrics.main.key: scores["test"],
            metrics.uncalibrated: task.score(outputs["test"], self.labels["test"]),
            metrics.validation: scores.get("tuning"),
            **task.figures(*calibrated["test"]),
            "backdoor_success": scores.get("triggered"),
        }
        if is_last:
            figures |= task.final_figures(calibrated["test"], calibrated.get("tuning"))
        return figures, bias
