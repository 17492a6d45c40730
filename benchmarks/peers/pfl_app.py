"""Federated averaging in pfl, with a process on each core. Start it with torchrun."""

import os
import sys
from functools import partial

import torch
import torch.nn.functional as F
from pfl.aggregate.simulate import SimulatedBackend
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
from pfl.callback.central_evaluation import CentralEvaluationCallback
from pfl.data.dataset import Dataset
from pfl.data.federated_dataset import FederatedDataset
from pfl.data.sampling import get_user_sampler
from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
from pfl.metrics import Weighted
from pfl.model.pytorch import PyTorchModel

from benchmarks.peers.workload import Workload


class _Network(torch.nn.Module):
    def __init__(self, workload: Workload) -> None:
        super().__init__()
        self.inner, self.precision = workload.model(), workload.precision

    def loss(self, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        with self.precision():
            return F.cross_entropy(self.train().inner(images), labels.long())

    @torch.no_grad()
    def metrics(self, images: torch.Tensor, labels: torch.Tensor) -> dict[str, Weighted]:
        with self.precision():
            correct = (self.eval().inner(images).argmax(1) == labels).sum()
        return {"accuracy": Weighted(int(correct), len(labels))}


class _Recorded(CentralEvaluationCallback):
    def __init__(self, workload: Workload) -> None:
        super().__init__(Dataset(workload.tensors("test")), NNEvalHyperParams(local_batch_size=500))
        self.workload = workload

    def after_central_iteration(self, *arguments, **keywords):
        stop, metrics = super().after_central_iteration(*arguments, **keywords)
        if os.environ["RANK"] == "0":
            # pfl skips the evaluation after its first round, which is not timed anyway.
            found = (
                value.overall_value for name, value in metrics if "accuracy" in str(name).lower()
            )
            self.workload.record(next(found, 0.0))
        return stop, metrics


def main(workload: Workload) -> None:
    def shuffled(client: int) -> Dataset:
        images, labels = workload.tensors(client)
        order = torch.randperm(len(labels))
        return Dataset((images[order], labels[order]), user_id=str(client))

    users = FederatedDataset(
        shuffled, get_user_sampler("minimize_reuse", list(range(workload.clients)))
    )
    network, sgd = _Network(workload), dict(workload.sgd)
    lr = sgd.pop("lr")
    FederatedAveraging().run(
        NNAlgorithmParams(
            central_num_iterations=workload.rounds,
            evaluation_frequency=10**6,  # of each client's model, which no other peer measures
            train_cohort_size=workload.sampled,
            val_cohort_size=0,
        ),
        SimulatedBackend(training_data=users, val_data=None),
        PyTorchModel(
            network,
            local_optimizer_create=partial(torch.optim.SGD, fused=True, **sgd),
            central_optimizer=torch.optim.SGD(network.parameters(), lr=1.0),
        ),
        NNTrainHyperParams(
            local_batch_size=workload.batch_size, local_num_epochs=1, local_learning_rate=lr
        ),
        NNEvalHyperParams(local_batch_size=500),
        callbacks=[_Recorded(workload)],
        send_metrics_to_platform=False,
    )


if __name__ == "__main__":
    for folder in sys.argv[1:]:
        main(Workload(folder))
