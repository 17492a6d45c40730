"""Pretrained and frozen models. The published weights here are made up, so nothing is fetched."""

import numpy as np
import pytest
import timm
import torch
import torchvision
from PIL import Image

import hedgerow
from clients.training.plain import seeded
from edge.messages import RoundRequest
from fl_app.errors import InputError
from fl_app.experiment.data import federate
from fl_app.experiment.network import Network
from fl_app.experiment.runtime import tried_runtime
from fl_app.runs.folder import read_tensors
from fl_app.simulation.preflight import preflight
from tests.support import assert_close, assert_resumes_exactly, configured, weights_of

TINY = "model=timm:test_resnet.r160_in1k model.input_size=32 data.limit=300 edge=fedavg attack=none"
FROZEN = """
from torch import nn
def build(classes, input_size: int = 8):
    body = nn.Sequential(nn.Flatten(), nn.Linear(input_size**2, 50), nn.BatchNorm1d(50), nn.ReLU())
    return nn.Sequential(body.requires_grad_(False), nn.Linear(50, classes))
"""


@pytest.fixture(autouse=True)
def hub(monkeypatch, tmp_path):
    """Counts downloads, and serves the weights of seed `hub.version`."""

    def create_model(name, pretrained, real=timm.create_model, **options):
        model = real(name, **options)
        if pretrained:
            hub.downloads += 1
            with seeded(hub.version):
                published = real(name, zero_init_last=False)
                published(torch.randn(8, 3, 32, 32))  # which gives BatchNorm statistics
            body = {k: v for k, v in published.state_dict().items() if not k.startswith("fc.")}
            model.load_state_dict(body, strict=False)
        return model

    hub = type("Hub", (), {"downloads": 0, "version": 1})
    monkeypatch.setattr(timm, "create_model", create_model)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return hub


def runtime_of(*assignments):
    federation = federate(config := configured(*assignments))
    return tried_runtime(config, federation.task, federation.splits.scoring)


def predicted_accuracy(folder, home):
    test = federate(folder.config).splits.test
    for n, image in enumerate(test.images):
        Image.fromarray(image[..., 0]).save(home / f"{n}.png")
    found = hedgerow.predict(folder.path, [home / f"{n}.png" for n in range(len(test))])
    return np.mean(found["class"].astype(int) == test.labels)


def test_only_the_head_travels_and_features_are_computed_once(simulate, hub, tmp_path, monkeypatch):
    first = simulate(TINY, "model.train=head")
    assert set(weights_of(first)) == {"fc.weight", "fc.bias"}
    assert first.rounds()[0]["bytes_edge_up"] == 8 * 4 * 10 * (96 + 1)
    assert predicted_accuracy(first, tmp_path) == pytest.approx(
        first.summary()["accuracy"], abs=0.004
    )
    hub.downloads = 0
    monkeypatch.setattr(Network, "_features", None)
    again = simulate(TINY, "model.train=head")
    assert (again.summary()["weights_sha256"], hub.downloads) == (
        first.summary()["weights_sha256"],
        0,
    )


def test_training_on_features_is_training_the_whole_frozen_model(simulate, monkeypatch):
    settings = (TINY, "model.train=head attack=backdoor rounds=2")
    cached = simulate(*settings)
    start = runtime_of(*settings).trainer.initial_weights
    monkeypatch.setattr(Network, "_cut", lambda self: None)
    monkeypatch.setattr("fl_app.tiers.global_server.first_model", lambda runtime: start)
    assert_close(weights_of(cached), weights_of(simulate(*settings)), 1e-4)


def test_named_parts_train_and_frozen_statistics_never_change(tmp_path):
    settings = (TINY, "model.train=[layer4,fc]")
    folder = assert_resumes_exactly(tmp_path, *settings)
    names = {
        name.partition(".")[0] for name in read_tensors(folder.checkpoint_file)[0] if "." in name
    }
    assert names == {"model/layer4", "model/fc"}
    runtime = runtime_of(*settings)
    before = runtime.network.frozen_arrays()
    request = RoundRequest(round=1, nodes=[])
    trained = runtime.context(request, None).train(runtime.trainer.initial_weights)
    assert_close(runtime.network.frozen_arrays(), before, 0)
    assert trained["layer4.0.bn1.num_batches_tracked"] > 1 and "bn1.running_mean" in before


def test_a_pretrained_model_sees_its_own_size_and_normalisation():
    model, seen = runtime_of("model=timm:resnet10t.c3_in1k").trainer.path.model, []
    model.conv1.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    model(torch.full((1, 1, 8, 8), 2.0))  # white
    assert seen[0].shape == (1, 3, 176, 176)
    assert seen[0][0, :, 0, 0].tolist() == pytest.approx([2.2489, 2.4286, 2.64], abs=1e-3)


@pytest.mark.parametrize("name", ["squeezenet1_1", "googlenet"])
def test_torchvisions_published_weights_get_a_new_head(monkeypatch, name):
    options = {"init_weights": False} if name == "googlenet" else {}
    published = torchvision.models.get_model(name, **options).state_dict()
    monkeypatch.setattr(
        "torchvision.models._api.load_state_dict_from_url", lambda *a, **k: published
    )
    runtime = runtime_of(f"model={name} model.pretrained=true model.train=head model.input_size=64")
    assert [len(values) for values in runtime.trainer.initial_weights.values()] == [10, 10]
    first, values = next(iter(runtime.network.frozen_arrays().items()))
    assert np.array_equal(values, published[first])


def test_a_model_of_ones_own_keeps_its_arguments_and_is_saved_whole(simulate, tmp_path):
    (tmp_path / "own.py").write_text(FROZEN)
    folder = simulate(f"model={tmp_path}/own.py:build model.input_size=8 edge=fedavg")
    assert (folder.config.model.input_size, folder.config.model.options) == (
        None,
        {"input_size": 8},
    )
    assert folder.rounds()[0]["bytes_server_up"] == 2 * 4 * 510
    assert weights_of(folder)["0.2.num_batches_tracked"] == 0
    assert predicted_accuracy(folder, tmp_path) == pytest.approx(
        folder.summary()["accuracy"], abs=0.004
    )


def test_a_run_starts_from_an_earlier_one_and_takes_its_model(simulate, tmp_path):
    first = simulate("model.hidden=20 attack=none")
    start = runtime_of(f"model={{weights:\\ {first.path}}}").trainer.initial_weights
    assert_close(start, weights_of(first), 0)
    np.savez(
        tmp_path / "two.npz",
        train_images=np.zeros((99, 8, 8), "u1"),
        train_labels=np.arange(99) % 2,
    )
    other = runtime_of(
        f"model.weights={first.path} data.name={tmp_path}/two.npz"
    ).trainer.initial_weights
    assert np.array_equal(other["5.weight"], start["5.weight"]) and len(other["7.bias"]) == 2
    with pytest.raises(InputError, match=r"5\.bias.* do not fit this model"):
        runtime_of(f"model.weights={first.path} model.hidden=21")


def test_another_base_is_noticed(simulate, hub, tmp_path):
    head = simulate(TINY, "model.train=head rounds=1")
    whole = runtime_of(TINY, f"model.weights={head.path}").trainer.initial_weights
    assert np.array_equal(whole["fc.weight"], weights_of(head)["fc.weight"])
    hub.version = 2
    with pytest.raises(InputError, match="Is it the same model"):
        runtime_of(TINY, f"model.weights={head.path}")
    with pytest.raises(InputError, match="code or base has changed"):
        predicted_accuracy(head, tmp_path)


@pytest.mark.parametrize("kind", ["hybrid", "twin"])
def test_the_quantum_models_sit_on_a_backbone(simulate, tmp_path, kind):
    model = f"model=quantum model.kind={kind} model.backbone=timm:test_resnet.r160_in1k"
    folder = simulate(TINY, model)
    assert weights_of(folder)["1.weight"].shape == (4, 96)
    assert predicted_accuracy(folder, tmp_path) == pytest.approx(
        folder.summary()["accuracy"], abs=0.01
    )


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("model.pretrained=true", "cnn has no published weights"),
        ("model.backbone=cnn", "model.backbone: unknown model"),
        ("model=timm:resnet19", "timm has no model 'resnet19'. It has resnet1"),
        (f"{TINY} model.train=[layer9]", "'layer9' matches no parameter. Its parts are: conv1"),
        ("model.weights=nowhere", "neither a run's folder"),
    ],
)
def test_mistakes_are_named(setting, message):
    with pytest.raises(InputError, match=message):
        preflight(configured(setting))
