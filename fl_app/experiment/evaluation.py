"""Calibrates each round's model for publication, and measures it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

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
        counts, guesses, hits = (
            np.bincount(each, minlength=self.classes)
            for each in (labels, predicted, labels[predicted == labels])
        )
        occurs = counts + guesses > 0
        figures: dict[str, Any] = {
            "accuracy": accuracy("test"),
            "uncalibrated_accuracy": accuracy("test", 0.0),
            "validation_accuracy": accuracy("tuning"),
            "loss": float(cross_entropy(logits, labels).mean(dtype=np.float64)),
            "balanced_accuracy": float(np.mean(hits[counts > 0] / counts[counts > 0])),
            "macro_f1": float(np.mean(2 * hits[occurs] / (counts + guesses)[occurs])),
            "recall": [
                hit / n if n else None
                for hit, n in zip(hits.tolist(), counts.tolist(), strict=True)
            ],
            "backdoor_success": accuracy("triggered"),
        }
        if is_last:
            figures["auc"] = auc(logits, labels)
            if self.classes <= _MOST_CONFUSED:
                pairs = np.bincount(labels * self.classes + predicted, minlength=self.classes**2)
                figures["confusion"] = pairs.reshape(self.classes, -1).tolist()
            if "tuning" in raw:
                figures["validation_auc"] = auc(raw["tuning"] + bias, self.sets["tuning"].labels)
        return figures, bias


def auc(logits: Vector, labels: Indices) -> float | None:
    """As MedMNIST defines it: the mean over classes of one against the rest."""
    scores, present = softmax(logits.astype(np.float64)), np.unique(labels)
    if len(present) < 2:
        return None
    judged = [1] if logits.shape[1] == 2 else present
    return float(np.mean([_rank_sum(scores[:, label], labels == label) for label in judged]))


def _rank_sum(scores: Vector, is_positive: NDArray[np.bool_]) -> float:
    """Mann and Whitney's share of rightly ordered pairs. scikit-learn takes seconds to import."""
    negatives, positives = np.sort(scores[~is_positive]), scores[is_positive]
    below = negatives.searchsorted(positives, "left") + negatives.searchsorted(positives, "right")
    return float(below.mean() / 2 / len(negatives))
