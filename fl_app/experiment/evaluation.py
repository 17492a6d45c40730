"""Calibrates each round's model for publication, and measures it."""

from typing import Any

import numpy as np

from clients.data.examples import Examples, Indices
from clients.data.splits import Splits
from fl_app.experiment.builders import build_attack
from fl_app.experiment.runtime import Runtime
from strategies.arrays import Vector, Weights
from strategies.logits import calibration_bias, cross_entropy, finite, softmax

FIGURES = (
    *("accuracy", "uncalibrated_accuracy", "validation_accuracy", "balanced_accuracy", "macro_f1"),
    *("loss", "recall", "backdoor_success", "auc", "validation_auc", "confusion"),
)
UNMEASURED: dict[str, Any] = dict.fromkeys(("accuracy", "validation_accuracy", "loss"))
_MOST_CONFUSED = 200


def measured_sets(runtime: Runtime, splits: Splits) -> dict[str, Examples]:
    sets = {"test": splits.test, "tuning": splits.tuning}
    if runtime.config.calibrate:
        sets["scoring"] = splits.scoring
    if trigger := getattr(build_attack(runtime.config, runtime.task.spec), "trigger", None):
        sets["triggered"] = trigger(splits.test)
    return sets


class Evaluator:
    def __init__(self, server: Runtime, splits: Splits) -> None:
        config, self.classes = server.config, server.classes
        self.calibrates, self.sets = config.calibrate, measured_sets(server, splits)
        # A model of its own, since it scores one round while the server works on the next.
        self.runtime = Runtime(config, server.task, splits.scoring, server.model_parts.base)
        self.inputs = {
            name: self.runtime.place(server.model_parts.encode(part))
            for name, part in self.sets.items()
            if part
        }

    def measure(self, model: Weights, is_last: bool) -> tuple[dict[str, Any], Vector]:
        """Return the published model's figures, and the bias that it adds to its logits."""
        if not self.inputs:
            return dict(UNMEASURED), np.zeros(0)
        from sklearn import metrics  # late, so that its slow import overlaps the second round

        trainer = self.runtime.trainer
        raw = {
            name: finite(trainer.logits([model], inputs)[0]) for name, inputs in self.inputs.items()
        }
        bias: Vector = np.zeros(self.classes, np.float32)
        if self.calibrates:
            bias = calibration_bias(raw["scoring"], self.sets["scoring"].labels).astype(np.float32)

        def accuracy(name: str, shift: Vector | float = bias) -> float | None:
            if name not in raw:
                return None
            return float(np.mean((raw[name] + shift).argmax(axis=1) == self.sets[name].labels))

        logits, labels = raw["test"] + bias, self.sets["test"].labels
        predicted = logits.argmax(axis=1)
        # NaN marks a class with no test example (in recall) that is never predicted either (in F1).
        _, recall, f1, _ = metrics.precision_recall_fscore_support(
            labels, predicted, labels=range(self.classes), zero_division=np.nan
        )
        figures: dict[str, Any] = {
            "accuracy": accuracy("test"),
            "uncalibrated_accuracy": accuracy("test", 0.0),
            "validation_accuracy": accuracy("tuning"),
            "loss": float(cross_entropy(logits, labels).mean(dtype=np.float64)),
            "balanced_accuracy": float(np.nanmean(recall)),
            "macro_f1": float(np.nanmean(f1)),
            "recall": [None if np.isnan(share) else float(share) for share in recall],
            "backdoor_success": accuracy("triggered"),
        }
        if is_last:
            figures["auc"] = auc(logits, labels)
            if self.classes <= _MOST_CONFUSED:
                confusion = metrics.confusion_matrix(labels, predicted, labels=range(self.classes))
                figures["confusion"] = confusion.tolist()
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
