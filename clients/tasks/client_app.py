"""A Flower ClientApp that brings its own data. Hedgerow sees only its arrays and its metrics."""

from typing import Literal

from clients.tasks.base import Task
from clients.tasks.classification import Classification


class ClientAppTask(Task, frozen=True):
    kind: Literal["client-app"] = "client-app"

    has_data = False
    # Its files have the same fields as a classifier's, which stay empty, so one script reads both.
    metrics = Classification.metrics

    def facts(self, data_name: str | None) -> dict[str, str]:
        return {"Data": "the ClientApp's own, with no test set at the server"}
