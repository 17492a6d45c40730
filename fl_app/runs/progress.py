"""How a run tells of its progress: the callbacks that it makes, and the words for a round."""

from typing import Any, Protocol

from clients.data.names import listed
from fl_app.config.names import task_kind
from fl_app.config.schema import Config
from fl_app.runs.folder import RunFolder

LOCAL_TESTS = "Each client now fine-tunes the model, trains one alone, and tests them"


class Observer(Protocol):
    def show_round(self, folder: RunFolder, record: dict[str, Any], dropped: list[str]) -> None: ...

    def show_local_tests(self) -> None: ...


def round_line(record: dict[str, Any], config: Config, dropped: list[str]) -> str:
    """`dropped` lists the clients that were dropped, where clients have names."""
    counted = "replies" if config.topology.edge_rounds > 1 else "clients"
    line = (
        f"round {record['round']}/{config.rounds}  {main_figures(record, config)}  "
        f"dropped {record['dropped']} of {record['clients']} {counted}"
    )
    return f"{line} ({listed(dropped, 3)})" if dropped else line


def main_figures(figures: dict[str, Any], config: Config) -> str:
    """The task's main metric or, where that was not measured, what the clients report."""
    metric = task_kind(config).metrics.main
    if figures[metric.key] is not None:
        return f"{metric.name} {metric.text(figures[metric.key])}"
    shown = [key for key in figures if key == "train_loss" or key.startswith("eval_")]
    return "  ".join(f"{key} {figures[key]:.4g}" for key in shown[:3] if figures[key] is not None)
