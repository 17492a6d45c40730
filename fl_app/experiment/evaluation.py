"""Calibrates each round's model for publication, and measures it."""

from typing import Any

import numpy as np

from clients.data.examples import Examples, Indices
from clients.data.splits import Splits
from fl_app.config.schema import Config
from fl_app.experiment.builders import build_attack
from fl_app.experiment.runtime import Runtime
from strategies.arrays import Vector, Weights
from strategies.logits import calibration_bias, cross_entropy, softmax


class Evaluator:
    def __init__(self, config: Config, classes: int, splits: Splits) -> None:
        self.calibrates, self.classes = config.calibrate, classes
        self.runtime = Runtime(config, classes, splits.scoring)
        self.sets: dict[str, Examples] = {"test": splits.test, "tuning": splits.tuning}
        if config.calibrate:
            self.sets["scoring"] = splits.scoring
        if trigger := getattr(build_attack(config), "trigger", None):
            self.sets["triggered"] = trigger(splits.test)
        self.inputs = {k: self.runtime.trainer.place(v.inputs) for k, v in self.sets.items() if v}

    def measure(self, model: Weights, is_last: bool) -> tuple[dict[str, Any], Vector]:
        """Return the published model's figures, and the bias that it adds to its logits."""
        if not self.inputs:
            return dict.fromkeys(("accuracy", "validation_accuracy", "loss")), np.zeros(0)
        trainer = self.runtime.trainer
        raw = {
            # A diverged model overflows. It is then wrong, which the figures should simply show.
            name: np.nan_to_num(trainer.logits([model], inputs)[0]).clip(-1e30, 1e30)
            for name, inputs in self.inputs.items()
        }
        bias: Vector = np.zeros(self.classes, np.float32)
        if self.calibrates:
            bias = calibration_bias(raw["scoring"], self.sets["scoring"].labels).astype(np.float32)

        def accuracy(name: str, shift: Vector | float = bias) -> float | None:
            if name not in raw:
                return None
            return float(np.mean((raw[name] + shift).argmax(axis=1) == self.sets[name].labels))

        logits, labels = raw["test"] + bias, self.sets["test"].labels
        counts = np.bincount(labels, minlength=self.classes)
        hits = np.bincount(labels[logits.argmax(axis=1) == labels], minlength=self.classes)
        figures = {
            "accuracy": accuracy("test"),
            "uncalibrated_accuracy": accuracy("test", 0.0),
            "validation_accuracy": accuracy("tuning"),
            "loss": float(cross_entropy(logits, labels).mean(dtype=np.float64)),
            "balanced_accuracy": float(np.mean(hits[counts > 0] / counts[counts > 0])),
            "recall": [
                hit / n if n else None
                for hit, n in zip(hits.tolist(), counts.tolist(), strict=True)
            ],
            "backdoor_success": accuracy("triggered"),
        }
        if is_last:
            figures["auc"] = auc(logits, labels)
            if "tuning" in raw:
                figures["validation_auc"] = auc(raw["tuning"] + bias, self.sets["tuning"].labels)
        return figures, bias


def auc(logits: Vector, labels: Indices) -> float | None:
    """As MedMNIST defines it: the mean over classes of one against the rest."""
    from sklearn.metrics import roc_auc_score

    scores, present = softmax(logits.astype(np.float64)), np.unique(labels)
    if len(present) < 2:
        return None
    judged = [1] if logits.shape[1] == 2 else present
    return float(np.mean([roc_auc_score(labels == label, scores[:, label]) for label in judged]))
