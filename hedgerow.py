"""Hierarchical federated learning on Flower that stays accurate when clients lie."""

from importlib.util import find_spec as _find_spec
from pathlib import Path as _Path

# This check cannot live in our packages, since any of them may be the one that is hidden.
for _package in ("clients", "edge", "fl_app", "strategies"):
    _spec = _find_spec(_package)
    if _spec and _spec.origin and _Path(_spec.origin).parents[1] != _Path(__file__).parent:
        raise ImportError(
            f"{_spec.origin} hides Hedgerow's own package `{_package}`. Rename it, start Python "
            "with -P, or use the `hedgerow` command, which is not affected."
        )

import fl_app  # noqa: F401  (first, since it turns Windows away)
from clients.attacks.base import Attack, Scene
from clients.data.examples import DataSet, Examples
from clients.training.client import Client
from fl_app.errors import InputError, RunError
from fl_app.interface.api import Results, load, report, resume, run, sweep
from fl_app.publish.export import export
from fl_app.publish.model import load_model
from fl_app.publish.prediction import predict
from fl_app.report.study import Run
from strategies.accuracy_filter import EdgeStrategy
from strategies.arrays import Weights, flatten, unflatten, weighted_mean
from strategies.base import Aggregator, Outcome, Verdict, average
from strategies.boba import Boba
from strategies.centred_clipping import CentredClipping
from strategies.chain import Chain
from strategies.class_audit import ClassAudit
from strategies.context import StrategyContext
from strategies.fedavg import FedAvg, WeightedFedAvg
from strategies.fedgreed import FedGreed
from strategies.fedval import FedVal
from strategies.flame import Flame
from strategies.fltrust import FLTrust
from strategies.geometric_median import GeometricMedian
from strategies.nnm import NearestNeighbourMixing
from strategies.server_momentum import ServerMomentum
from strategies.server_training import ServerTraining
from strategies.trigger_scan import TriggerScan
from strategies.updates import Update

__all__ = [
    "Aggregator",
    "Attack",
    "Boba",
    "CentredClipping",
    "Chain",
    "ClassAudit",
    "Client",
    "DataSet",
    "EdgeStrategy",
    "Examples",
    "FLTrust",
    "FedAvg",
    "FedGreed",
    "FedVal",
    "Flame",
    "GeometricMedian",
    "InputError",
    "NearestNeighbourMixing",
    "Outcome",
    "Results",
    "Run",
    "RunError",
    "Scene",
    "ServerMomentum",
    "ServerTraining",
    "StrategyContext",
    "TriggerScan",
    "Update",
    "Verdict",
    "WeightedFedAvg",
    "Weights",
    "average",
    "export",
    "flatten",
    "load",
    "load_model",
    "predict",
    "report",
    "resume",
    "run",
    "sweep",
    "unflatten",
    "weighted_mean",
]
