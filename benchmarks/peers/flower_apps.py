"""Two stock Flower apps: one in the manner of the tutorial, and one written with care for speed."""

from functools import cache

import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset

from benchmarks.peers.workload import Workload, workload_in

server = ServerApp()
tutorial = ClientApp()
careful = ClientApp()


@server.main()
def main(grid: Grid, context: Context) -> None:
    workload = workload_in(str(context.run_config["workload"]))
    model = workload.model()

    def evaluate(number: int, arrays: ArrayRecord) -> None:
        model.load_state_dict(arrays.to_torch_state_dict())
        if number:
            workload.record(workload.correct(model) / len(workload.tensors("test")[1]))

    strategy = FedAvg(
        fraction_train=workload.sampled / workload.clients,
        fraction_evaluate=0.0,
        min_train_nodes=workload.sampled,
        min_available_nodes=workload.clients,
    )
    strategy.start(grid, ArrayRecord(model.state_dict()), workload.rounds, evaluate_fn=evaluate)


class _Pictures(Dataset):
    def __init__(self, workload: Workload, client: int) -> None:
        from torchvision.transforms import Compose, Normalize, ToTensor

        self.images, self.labels = workload.raw(client)
        self.transform = Compose([ToTensor(), Normalize([0.5] * 3, [0.25] * 3)])

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return self.transform(Image.fromarray(self.images[index])), self.labels[index]


def _train_as_the_tutorial(message: Message, context: Context) -> Message:
    workload = workload_in(str(context.run_config["workload"]))
    model = workload.architecture(workload.shape, 10)
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    pictures = _Pictures(workload, int(context.node_config["partition-id"]))
    optimizer, criterion = (
        torch.optim.SGD(model.parameters(), **workload.sgd),
        nn.CrossEntropyLoss(),
    )
    for images, labels in DataLoader(pictures, workload.batch_size, shuffle=True):
        optimizer.zero_grad()
        criterion(model(images), labels).backward()
        optimizer.step()
    return _reply(message, model, len(pictures))


@cache
def _kept_model(workload: Workload) -> nn.Module:
    return workload.model()


def _train_with_care(message: Message, context: Context) -> Message:
    workload = workload_in(str(context.run_config["workload"]))
    model = _kept_model(workload)
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    return _reply(message, model, workload.train(model, int(context.node_config["partition-id"])))


def _reply(message: Message, model: nn.Module, examples: int) -> Message:
    metrics = MetricRecord({"num-examples": examples})
    content = RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics})
    return Message(content, reply_to=message)


# Registered this way so that Ray pickles them by name, and their caches last between messages.
tutorial.train()(_train_as_the_tutorial)
careful.train()(_train_with_care)
