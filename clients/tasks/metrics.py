"""What a task's figures are called in a run's files, and how they are shown to people."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Metric:
    key: str
    """Its field in a run's files."""
    name: str
    """What a sentence calls it."""
    title: str
    """The heading of its column."""
    is_share: bool = True
    """A share is stored as a fraction, and shown in %."""

    @property
    def scale(self) -> int:
        return 100 if self.is_share else 1

    @property
    def digits(self) -> int:
        return 1 if self.is_share else 3

    def is_possible(self, value: float) -> bool:
        return 0 <= value <= 1 if self.is_share else math.isfinite(value)

    def with_unit(self, label: str) -> str:
        return f"{label}, %" if self.is_share else label

    def number(self, value: float, sign: str = "") -> str:
        """Without a unit, as in `93.1`. `sign` is as in a format specification."""
        return f"{self.scale * value:{sign}.{self.digits}f}"

    def text(self, value: float) -> str:
        """As in `93.1%`."""
        return f"{self.number(value)}%" if self.is_share else self.number(value)

    def gap(self, difference: float, digits: int = 1) -> str:
        """As in `1.2 points`, with this many `digits` of a point."""
        return f"{100 * difference:.{digits}f} points" if self.is_share else self.number(difference)


@dataclass(frozen=True, kw_only=True)
class Metrics:
    main: Metric
    """It selects the best model and leads the report. Higher is better, and 1 is perfect."""
    baseline: Metric
    """The main metric of the best guess that ignores the inputs."""
    others: tuple[Metric, ...]
    """The summary and the report's table have these, from the last round."""
    summary_only: tuple[str, ...] = ()
    """Fields that the summary has, and the report's table does not."""
    rounds_only: tuple[str, ...] = ()
    """Fields that only the rounds' records have, for the report's figures."""

    @property
    def validation(self) -> str:
        """The field of the main metric on the validation examples."""
        return f"validation_{self.main.key}"

    @property
    def uncalibrated(self) -> str:
        return f"uncalibrated_{self.main.key}"

    @property
    def local(self) -> tuple[str, str, str]:
        """The fields of a client's local test: of the published, personal and lone models."""
        return self.main.key, f"personal_{self.main.key}", f"alone_{self.main.key}"

    @property
    def summarised(self) -> tuple[str, ...]:
        """The fields that the summary copies from the last measured round."""
        others = [metric.key for metric in self.others]
        return self.main.key, self.uncalibrated, self.validation, *others, *self.summary_only

    def unmeasured(self) -> dict[str, None]:
        """The record of a round whose model was not measured."""
        return dict.fromkeys((self.main.key, self.validation, "loss"))
