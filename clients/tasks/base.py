"""What generic code may ask of a task."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from clients.data.examples import DataSet
from clients.specs import InputSpec
from clients.tasks.metrics import Metrics

if TYPE_CHECKING:
    from torch import Tensor

Outputs = NDArray[np.floating[Any]]
"""A model's outputs, as [example, output]."""
Labels = NDArray[Any]


class Task(BaseModel, frozen=True):
    """Its fields are what every participant must agree on, and are saved with the model.

    A kind with `has_data` overrides every method. Any other is asked only for its `facts`.
    """

    kind: str
    spec: InputSpec
    classes: tuple[str, ...] = ()
    """The names of the labels, where they have names."""

    has_data: ClassVar[bool] = True
    """Whether Hedgerow has examples, and so can build the model, run it and measure it."""
    metrics: ClassVar[Metrics]
    answers_name: ClassVar[str]
    """What an exported model calls its output."""

    @classmethod
    def of(cls, source: DataSet, spec: InputSpec) -> Self:
        return cls.model_validate({"spec": spec, "classes": source.classes})

    # The data

    @staticmethod
    def check(source: DataSet, data_name: str) -> None:
        """Raise a `DataError` if nothing can be learned from these labels."""
        raise NotImplementedError

    def facts(self, data_name: str | None) -> dict[str, str]:
        """The lines about the data in a run's overview, by topic."""
        raise NotImplementedError

    def remarks(self, labels_by_split: Mapping[str, Labels]) -> Iterator[str]:
        """What the user should know about the labels in these splits."""
        raise NotImplementedError

    def client_facts(self, labels: Labels) -> dict[str, Any]:
        """What a simulated run's folder keeps about one client's labels."""
        raise NotImplementedError

    # Training

    @property
    def outputs(self) -> int:
        """How many numbers the model gives for one example."""
        raise NotImplementedError

    def loss(self, outputs: "Tensor", labels: "Tensor", reduction: str = "mean") -> "Tensor":
        """`outputs` is [example, output] or, for a stack of clients, [client, output, example].

        With the reduction `none`, the result has one loss for each example.
        """
        raise NotImplementedError

    def balancing_shift(self, labels: "Tensor") -> "Tensor":
        """What `training.balanced_loss` adds to each output, at a client with these labels."""
        raise NotImplementedError

    # Measuring

    def calibration(self, outputs: Outputs, labels: Labels) -> Outputs:
        """The bias that the published model adds to each output, fitted on these examples."""
        raise NotImplementedError

    def score(self, outputs: Outputs, labels: Labels) -> float:
        """The main metric."""
        raise NotImplementedError

    def figures(self, outputs: Outputs, labels: Labels) -> dict[str, Any]:
        """The `loss` on the test examples, and whatever else each measured round records."""
        raise NotImplementedError

    def final_figures(
        self, test: tuple[Outputs, Labels], validation: tuple[Outputs, Labels] | None
    ) -> dict[str, Any]:
        """The figures that are too slow or too large to record in every round."""
        raise NotImplementedError

    @staticmethod
    def baseline_score(labels: Labels) -> float:
        """The value of `metrics.baseline`."""
        raise NotImplementedError

    @staticmethod
    def guessing_loss(record: Mapping[str, Any]) -> float:
        """The loss of a model that has learned nothing, given a measured round's record."""
        raise NotImplementedError

    # Predicting

    def answers(self, outputs: "Tensor") -> "Tensor":
        """What the published model returns. Use tensor operations only, since it is exported."""
        raise NotImplementedError

    def decode(self, answers: Outputs, skipped: Sequence[str]) -> dict[str, Any]:
        """The columns of `predict`. A skipped row has NaN answers, and its reason in `skipped`."""
        raise NotImplementedError
