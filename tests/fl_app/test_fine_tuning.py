"""Pretrained and frozen models. The published weights here are made up, so nothing is fetched."""

import numpy as np
import onnx
import pytest
import timm
import torch
import torchvision
from PIL import Image

import hedgerow
from clients.models.inputs import adapt_inputs
from clients.models.zoo import zoo_model
from clients.training.plain import load_weights, seeded
from edge.messages import RoundRequest
from fl_app.errors import InputError
from fl_app.experiment.data import federate
from fl_app.experiment.model_parts import ModelParts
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
                if "resnet" in name:
                    published = real(name, zero_init_last=False)
                    published(torch.randn(8, 3, 32, 32))  # which gives BatchNorm statistics
                else:
                    published = real(name, **options)
                    for parameter in published.parameters():  # many of which start at zero
                        parameter.detach().add_(0.05 * torch.randn_like(parameter))
            own = model.state_dict()
            body = {k: v for k, v in published.state_dict().items() if v.shape == own[k].shape}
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
    monkeypatch.setattr(ModelParts, "_features", None)
    again = simulate(TINY, "model.train=head")
    assert (again.summary()["weights_sha256"], hub.downloads) == (
        first.summary()["weights_sha256"],
        0,
    )


def test_training_on_features_is_training_the_whole_frozen_model(simulate, monkeypatch):
    settings = (TINY, "model.train=head attack=backdoor rounds=2")
    cached = simulate(*settings)
    start = runtime_of(*settings).trainer.initial_weights
    monkeypatch.setattr(ModelParts, "_extractor", lambda self: None)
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
    before = runtime.model_parts.frozen_arrays()
    request = RoundRequest(round=1, nodes=[])
    trained = runtime.context(request, None).train(runtime.trainer.initial_weights)
    assert_close(runtime.model_parts.frozen_arrays(), before, 0)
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
    first, values = next(iter(runtime.model_parts.frozen_arrays().items()))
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


@pytest.mark.parametrize("name", ["googlenet", "inception_v3", "timm:levit_128s"])
def test_a_worker_computes_the_published_models_own_function(monkeypatch, name):
    if ":" not in name:
        published = torchvision.models.get_model(name, init_weights=False).state_dict()
        monkeypatch.setattr(
            "torchvision.models._api.load_state_dict_from_url", lambda *a, **k: published
        )
    server = runtime_of(f"model={name} model.pretrained=true model.input_size=96")
    worker = tried_runtime(server.config, server.task, server.scoring, server.model_parts.base)
    weights, inputs = server.trainer.initial_weights, torch.randn(2, 1, 8, 8)
    with torch.no_grad():
        expected = server.trainer.path.model.train().eval()(inputs)
        found = load_weights(worker.trainer.path.model, weights)(inputs)
    assert torch.equal(found, expected)


def test_fbnetc_has_the_epsilon_that_timm_gives_its_published_weights():
    model, _ = zoo_model("timm:fbnetc_100", 2, {}, pretrained=True, load=False)
    assert model.bn1.eps == 1e-3


def test_every_head_of_a_distilled_model_trains_and_exports(simulate, tmp_path):
    settings = "model=timm:levit_128s model.train=head model.input_size=64 data.limit=80 rounds=1"
    folder = simulate(settings, "topology.clients=4 data.validation=0.02 edge=class-audit")
    start, trained = runtime_of(settings).trainer.initial_weights, weights_of(folder)
    for name in ("head.linear.weight", "head_dist.linear.weight"):
        assert not np.array_equal(trained[name], start[name])
    program = torch.export.load(hedgerow.export(folder.path, tmp_path / "m.pt2")).module()
    images = torch.randint(256, (2, 9, 9, 3), dtype=torch.uint8)
    torch.testing.assert_close(program(images), hedgerow.load_model(folder.path)(images))


def test_an_onnx_files_free_axes_have_names(simulate, tmp_path):
    graph = onnx.load(hedgerow.export(simulate("rounds=1").path, tmp_path / "m.onnx")).graph
    given, returned = (each[0].type.tensor_type.shape.dim for each in (graph.input, graph.output))
    assert [axis.dim_param for axis in given] == ["examples", "height", "width", ""]
    assert returned[0].dim_param == "examples"


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize("sides", [(8, 12), (40, 30), (7, 7)])
def test_images_are_resized_for_a_model_as_pillow_would(sides, interpolation):
    model, pixels = torch.nn.Identity(), torch.rand(sides) * 4 - 2
    usual = {"channels": None, "mean": None, "std": None}
    adapt_inputs(model, (1, 8, 12), size=20, interpolation=interpolation, **usual)
    expected = Image.fromarray(pixels.numpy()).resize(
        (20, 20), Image.Resampling[interpolation.upper()]
    )
    np.testing.assert_allclose(model(pixels[None, None])[0, 0], np.clip(expected, -2, 2), atol=1e-5)


def test_each_device_has_its_own_cached_features(monkeypatch):
    network = runtime_of(TINY, "model.train=head").model_parts
    on_cpu = network._cache("weights")
    monkeypatch.setattr("torch.cuda.get_device_name", lambda gpu: "Mock 100")
    network.device = torch.device("cuda")
    assert network._cache("weights") != on_cpu


def write_photographs(folder, sides):
    for name in ("cat", "dog"):
        (folder / name).mkdir(parents=True)
        for n in range(20):
            side = sides[n % len(sides)]
            Image.new("RGB", (side, side - 9), (n, 9 * len(name), 0)).save(
                folder / name / f"{n}.png"
            )
    return folder


@pytest.mark.parametrize(
    ("setting", "sides", "stored"),
    [
        ("model=timm:test_resnet.r160_in1k", (90, 300), 160),
        ("model=timm:test_resnet.r160_in1k", (50, 70), 70),
        ("model=timm:test_resnet.r160_in1k model.input_size=96", (90, 300), 96),
        ("model=timm:test_resnet.r160_in1k data.size=20", (90, 300), 20),
        ("model=timm:test_resnet.r160_in1k", (90,), None),
        ("model=mlp model.backbone=mobilenet_v3_small", (90, 300), 224),
        ("model=cnn model.input_size=48", (90, 300), 48),
        ("model=cnn", (90, 300), None),
    ],
)
def test_mixed_sizes_are_stored_at_the_size_the_model_reads(tmp_path, setting, sides, stored):
    config = configured(f"data={write_photographs(tmp_path / 'photos', sides)}", setting)
    assert config.data.size == stored


def test_mixed_sizes_in_a_flower_dataset_are_too(tmp_path):
    write_photographs(tmp_path / "photos/train", (50, 70))
    config = configured(f"data=flwr:{tmp_path}/photos data.dir={tmp_path} model.input_size=64")
    assert config.data.size == 64


def test_a_run_on_mixed_sizes_records_its_size_and_predicts_with_it(simulate, tmp_path):
    photos = write_photographs(tmp_path / "photos", (50, 70))
    folder = simulate(TINY, f"data={photos} model.input_size=48 data.limit=20 topology.clients=4")
    assert folder.config.data.size == 48
    assert hedgerow.load_model(folder.path).task.spec.shape == (3, 48, 48)


@pytest.mark.parametrize(("stored", "used"), [("published", "BICUBIC"), (None, "BILINEAR")])
def test_the_published_interpolation_is_used_unless_a_stored_run_had_none(stored, used):
    server = runtime_of(TINY, "model.name=timm:resnet10t.c3_in1k")
    assert server.config.model.input_interpolation == "published"
    section = server.config.model.model_copy(update={"input_interpolation": stored})
    config = server.config.model_copy(update={"model": section})
    model, seen = tried_runtime(config, server.task, server.scoring).trainer.path.model, []
    model.conv1.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    pixels = 0.4 + 0.2 * torch.rand(8, 8)
    model(4 * pixels[None, None] - 2)
    resized = Image.fromarray(pixels.numpy()).resize((32, 32), Image.Resampling[used])
    mean, std = (model.pretrained_cfg[key][0] for key in ("mean", "std"))
    np.testing.assert_allclose(seen[0][0, 0], (np.asarray(resized) - mean) / std, atol=1e-5)
