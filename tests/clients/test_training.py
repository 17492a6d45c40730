from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from clients.models import zoo
from clients.models.cnn import cnn
from clients.models.resnet import resnet18, resnet56
from clients.quantum.model import QuantumModel
from clients.specs import ArraySpec
from clients.tasks.classification import Classification
from clients.training.client import Client
from clients.training.jobs import Job, Placed, Recipe, epochs, normalise
from clients.training.plain import PlainPath, seeded, weights_of
from clients.training.stacked import StackedPath
from clients.training.trainer import Trainer
from tests.support import assert_close

SHAPE = (3, 9, 8)
DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
MODELS = {
    "cnn": lambda: cnn(SHAPE, 4),
    "batch norm": lambda: cnn(SHAPE, 4, batch_norm=True),
    "pooling": lambda: nn.Sequential(
        *(nn.Conv2d(3, 5, (3, 2), dilation=2), nn.MaxPool2d(2), nn.Tanh(), nn.Flatten()),
        *(nn.Linear(30, 6), nn.BatchNorm1d(6), nn.Linear(6, 4, bias=False)),
    ),
    "hybrid": lambda: QuantumModel(qubits=5, reupload=True, channels=[4])(SHAPE, 4),
    "pure": lambda: QuantumModel(kind="pure", embedding="amplitude")(SHAPE, 4),
}


def trainer(make, device="cpu", stacked=True):
    with seeded(0):
        task = Classification(classes=tuple("abcd"), spec=ArraySpec(shape=SHAPE))
        return Trainer(make(), SHAPE, task, torch.device(device), batch_size=16, stacked=stacked)


def job(size, device="cpu"):
    rng = np.random.default_rng(size)
    images = torch.tensor(rng.integers(0, 256, (size, 9, 8, 3), dtype=np.uint8), device=device)
    return Job(Placed(images, torch.tensor(rng.integers(0, 4, size), device=device)), rng)


def train(using, jobs, **settings):
    recipe = Recipe(**{"lr": 0.02, "batch_size": 16} | settings)
    results = sorted(using.train(using.initial_weights, jobs, recipe))
    return [getattr(result, "weights", result) for _, result in results]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    "settings",
    [
        {"epochs": 2, "momentum": 0.9, "weight_decay": 0.01, "proximal_mu": 0.5},
        {"steps": 4, "augment": True, "balanced_loss": True},
    ],
)
def test_both_paths_compute_the_same_update_and_logits(model, settings, device):
    stacked, plain = (trainer(MODELS[model], device, stacked) for stacked in (True, False))
    assert (type(stacked.path), type(plain.path)) == (StackedPath, PlainPath)
    results = [
        train(using, [job(size, device) for size in (33, 7, 40, 48, 40)], **settings)
        for using in (stacked, plain)
    ]
    tolerance = 2e-5 if device == "cpu" else 2e-3
    for a, b in zip(*results, strict=True):
        assert_close(a, b, tolerance)
        assert any(not np.array_equal(a[name], stacked.initial_weights[name]) for name in a)
    images = job(150, device).examples
    logits = [using.logits(results[0], images) for using in (stacked, plain)]
    np.testing.assert_allclose(*logits, atol=tolerance)


@pytest.mark.parametrize("stacked", [True, False])
@pytest.mark.parametrize("name", ["sgd", "adam", "adamw"])
def test_the_update_is_that_of_pytorchs_optimisers_with_fedproxs_term_and_clipping(name, stacked):
    settings = {"lr": 0.01, "weight_decay": 0.1} | ({"momentum": 0.9} if name == "sgd" else {})
    recipe = Recipe(
        batch_size=16, epochs=2, optimizer=name, proximal_mu=2.0, clip_norm=0.4, **settings
    )
    with seeded(0):
        model = MODELS["cnn"]()
    start = [parameter.detach().clone() for parameter in model.parameters()]
    kinds = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}
    optimiser = kinds[name](model.parameters(), **settings)
    for batches in epochs(job(20), recipe):
        for images, labels in batches:
            loss = F.cross_entropy(model(normalise(images.permute(0, 3, 1, 2).float())), labels)
            loss += sum(
                (p - s).square().sum() for p, s in zip(model.parameters(), start, strict=True)
            )
            optimiser.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.4)
            optimiser.step()
    trained = train(trainer(MODELS["cnn"], stacked=stacked), [job(50), job(20)], **vars(recipe))
    assert_close(trained[1], weights_of(model), 1e-4)


def test_33_examples_at_batch_32_train_with_batch_norm():
    [weights] = train(trainer(MODELS["pooling"], stacked=False), [job(33)], batch_size=32)
    assert weights["5.num_batches_tracked"] == 1


@pytest.mark.parametrize("sizes", [(1, 16), (5, 1)], ids=["one example", "batches of one"])
def test_single_examples_train_with_batch_norms_running_statistics(sizes):
    count, batch_size = sizes
    trainers = [trainer(MODELS["pooling"], stacked=stacked) for stacked in (True, False)]
    stacked, plain = (train(using, [job(count)], batch_size=batch_size)[0] for using in trainers)
    assert_close(stacked, plain, 1e-5)
    start = trainers[0].initial_weights
    assert not np.array_equal(plain["0.weight"], start["0.weight"])
    assert np.array_equal(plain["5.running_var"], start["5.running_var"])
    assert train(trainers[1], [job(16)])[0]["5.num_batches_tracked"] == 1


def test_one_clients_failure_spares_its_stack():
    using, broken = trainer(MODELS["pooling"]), job(20)
    broken.labels[0] = 99
    failed, other = train(using, [broken, job(20)])
    assert isinstance(failed, Exception)
    assert_close(other, train(using, [job(20)])[0], 0)


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        ({"recall": np.ones(4)}, "'recall' must be one number, and has type ndarray of shape (4,)"),
        ({"loss": 1, "recall": torch.ones(4)}, "'recall' must be one number"),
        ({"recall": [0.5, 1]}, "'recall' must be one number, and has type list"),
        ({"mood": "good"}, "'mood' must be one number"),
        (np.ones(4), "must return a dict of metrics or None"),
    ],
)
def test_a_metric_that_is_no_number_is_named(returned, message):
    class Reporting(Client):
        def train(self, model):
            return returned

    [error] = train(trainer(MODELS["cnn"]), [replace(job(8), method=Reporting())])
    assert message in str(error)


class Custom(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution = nn.Conv2d(3, 2, 1)
        self.linear = nn.Linear(144, 4)
        self.unused = nn.Linear(1, 1)

    def forward(self, x):
        return self.linear(F.dropout(self.convolution(x).view(len(x), -1), 0.5, self.training))


def test_any_module_takes_the_plain_path_and_its_dropout_repeats():
    using = trainer(Custom)
    assert isinstance(using.path, PlainPath)
    assert_close(train(using, [job(20)])[0], train(using, [job(30), job(20)])[1], 0)


@pytest.mark.parametrize(
    "customise",
    [
        lambda model: model.register_forward_pre_hook(lambda _, inputs: -inputs[0]),
        lambda model: model[0].register_full_backward_pre_hook(lambda _, g: (0 * g[0],)),
        lambda model: model[0].weight.register_hook(torch.zeros_like),
        lambda model: setattr(model[1], "forward", torch.sin),
    ],
)
@pytest.mark.filterwarnings("ignore:Full backward hook")
def test_hooks_on_a_sequential_model_are_obeyed(customise):
    def make():
        model = MODELS["cnn"]()
        customise(model)
        return model

    chosen, plain, unhooked = trainer(make), trainer(make, stacked=False), trainer(MODELS["cnn"])
    [a], [b], [c] = (train(using, [job(20)]) for using in (chosen, plain, unhooked))
    assert_close(a, b, 0)
    assert np.abs(a["0.weight"] - c["0.weight"]).max() > 1e-5


@pytest.mark.parametrize("stacked", [True, False])
def test_bf16_is_near_float32_but_not_it(stacked):
    exact, rough = (
        train(trainer(MODELS["cnn"], stacked=stacked), [job(32)], bf16=on)[0]
        for on in (False, True)
    )
    assert_close(exact, rough, 5e-3)
    assert not np.array_equal(exact["0.weight"], rough["0.weight"])


@pytest.mark.parametrize(("make", "count"), [(resnet18, 11_173_962), (resnet56, 853_018)])
def test_resnets_have_their_published_sizes(make, count):
    model = make((3, 32, 32), 10)
    assert sum(parameter.numel() for parameter in model.parameters()) == count
    assert model(torch.zeros(2, 3, 32, 32)).shape == (2, 10)


def test_the_classifiers_leave_out_torchvisions_other_models():
    assert "resnet50" in zoo.classifiers()
    assert not {"fcn_resnet50", "quantized_resnet50"} & set(zoo.classifiers())
