"""Each example has one class. The model gives a logit for each, and accuracy selects.

PyTorch, SciPy and scikit-learn are imported late, since checking a config needs none of them.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from clients.data.examples import DataSet
from clients.data.names import listed
from clients.errors import DataError
from clients.tasks.base import Labels, Outputs, Task
from clients.tasks.metrics import Metric, Metrics

if TYPE_CHECKING:
    from torch import Tensor

_MOST_NAMES = 20
_MOST_CLASSES_IN_CONFUSION = 200


class Classification(Task, frozen=True):
    kind: Literal["classification"] = "classification"

    answers_name = "probabilities"
    metrics = Metrics(
        main=Metric("accuracy", "accuracy", "Accuracy"),
        baseline=Metric("majority_accuracy", "the largest class", "Largest class"),
        others=(
            Metric("balanced_accuracy", "balanced accuracy", "Balanced"),
            Metric("macro_f1", "macro-F1", "Macro-F1"),
            Metric("auc", "AUC", "AUC", is_share=False),
        ),
        summary_only=("validation_auc",),
        rounds_only=("recall", "confusion"),
    )

    @staticmethod
    def check(source: DataSet, data_name: str) -> None:
        if len(source.classes) < 2:
            raise DataError(
                f"{data_name} has one class, {source.classes[0]!r}, and a classifier needs two"
            )

    def facts(self, data_name: str | None) -> dict[str, str]:
        return {
            "Data": f"{data_name}, as {self.spec.describe()}",
            "Classes": f"{len(self.classes)}: {listed(self.classes, _MOST_NAMES)}",
        }

    def remarks(self, labels_by_split: Mapping[str, Labels]) -> Iterator[str]:
        for split, labels in labels_by_split.items():
            absent = np.setdiff1d(np.arange(self.outputs), labels)
            if len(labels) and len(absent):
                yield f"No {split} example has the class {listed(self.classes[n] for n in absent)}."

    def client_facts(self, labels: Labels) -> dict[str, Any]:
        return {"classes": np.bincount(labels, minlength=self.outputs).tolist()}

    @property
    def outputs(self) -> int:
        return len(self.classes)

    def loss(self, outputs: "Tensor", labels: "Tensor", reduction: str = "mean") -> "Tensor":
        from torch.nn.functional import cross_entropy

        return cross_entropy(outputs, labels, reduction=reduction)

    def balancing_shift(self, labels: "Tensor") -> "Tensor":
        """The log of each class's share, so that a client need not learn its own skew."""
        import torch

        counts = torch.ones(self.outputs, device=labels.device)  # so that no share is zero
        counts.index_add_(0, labels, torch.ones_like(labels, dtype=counts.dtype))
        return (counts / counts.sum()).log()

    def calibration(self, outputs: Outputs, labels: Labels) -> Outputs:
        """With it, the mean prediction equals the labels' class shares. An absent class gets 0."""
        counts = np.bincount(labels, minlength=self.outputs)
        present = counts > 0
        chances = np.maximum(_probabilities(outputs[:, present]), 1e-100)
        # Sinkhorn's scaling: multiply each class's odds by its true count over its predicted one.
        scale = np.ones(present.sum())
        for _ in range(500):
            predicted = scale * ((1 / (chances @ scale)) @ chances)
            correction = counts[present] / predicted
            scale *= correction
            if np.abs(correction - 1).max() < 1e-6:
                break
        bias = np.zeros(self.outputs)
        bias[present] = np.log(scale) - np.log(scale).mean()
        return bias

    def score(self, outputs: Outputs, labels: Labels) -> float:
        return float(np.mean(outputs.argmax(axis=1) == labels))

    def figures(self, outputs: Outputs, labels: Labels) -> dict[str, Any]:
        from scipy.special import log_softmax
        from sklearn.metrics import precision_recall_fscore_support

        # A class with no test example has a recall of NaN, and an F1 of NaN if never predicted.
        _, recall, f1, _ = precision_recall_fscore_support(
            labels, outputs.argmax(axis=1), labels=range(self.outputs), zero_division=np.nan
        )
        losses = -log_softmax(outputs, axis=1)[np.arange(len(labels)), labels]
        return {
            "loss": float(losses.mean(dtype=np.float64)),
            "balanced_accuracy": float(np.nanmean(recall)),
            "macro_f1": float(np.nanmean(f1)),
            "recall": [None if np.isnan(share) else float(share) for share in recall],
        }

    def final_figures(
        self, test: tuple[Outputs, Labels], validation: tuple[Outputs, Labels] | None
    ) -> dict[str, Any]:
        from sklearn.metrics import confusion_matrix

        outputs, labels = test
        figures: dict[str, Any] = {"auc": auc(outputs, labels)}
        if self.outputs <= _MOST_CLASSES_IN_CONFUSION:
            counts = confusion_matrix(labels, outputs.argmax(axis=1), labels=range(self.outputs))
            figures["confusion"] = counts.tolist()
        if validation:
            figures["validation_auc"] = auc(*validation)
        return figures

    @staticmethod
    def baseline_score(labels: Labels) -> float:
        return float(np.bincount(labels).max() / len(labels))

    @staticmethod
    def guessing_loss(record: Mapping[str, Any]) -> float:
        class_count = len(record["recall"])
        return math.log(class_count)

    def answers(self, outputs: "Tensor") -> "Tensor":
        return outputs.softmax(1)

    def decode(self, answers: Outputs, skipped: Sequence[str]) -> dict[str, Any]:
        likeliest = [
            f"skipped: {reason}" if reason else self.classes[label]
            for label, reason in zip(answers.argmax(axis=1), skipped, strict=True)
        ]
        by_class = {f"p({name})": answers[:, n] for n, name in enumerate(self.classes)}
        return {"class": likeliest, "probability": answers.max(axis=1)} | by_class


def auc(logits: Outputs, labels: Labels) -> float | None:
    """As MedMNIST defines it: the mean over classes of one against the rest."""
    from sklearn.metrics import roc_auc_score

    scores, present = _probabilities(logits), np.unique(labels)
    if len(present) < 2:
        return None
    judged = [1] if logits.shape[1] == 2 else present
    return float(np.mean([roc_auc_score(labels == label, scores[:, label]) for label in judged]))


def _probabilities(logits: Outputs) -> Outputs:
    from scipy.special import log_softmax

    return np.exp(log_softmax(logits.astype(np.float64), axis=1))
