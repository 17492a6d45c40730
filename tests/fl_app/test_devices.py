"""GPUs, by Flower's own arithmetic and with PyTorch's devices mocked."""

import os

import pytest
import torch

from clients.errors import DataError
from clients.training.devices import choose_device, reveal_gpus, visible_gpus
from fl_app.errors import InputError, explanation
from fl_app.simulation.engine import Cluster
from fl_app.simulation.preflight import preflight
from fl_app.simulation.resources import Needs, actor_resources, pooled
from tests.fl_app.test_fine_tuning import runtime_of
from tests.support import SMALL, configured


@pytest.fixture
def gpus(monkeypatch):
    def install(count, gigabytes=80, capability=(9, 0), built="sm_75 sm_80 sm_90"):
        monkeypatch.setattr("torch.cuda.get_arch_list", built.split)
        monkeypatch.setattr("torch.cuda.get_device_capability", lambda gpu: capability)
        monkeypatch.setattr("torch.cuda.is_available", lambda: count > 0)
        monkeypatch.setattr("torch.cuda.device_count", lambda: count)
        monkeypatch.setattr("torch.cuda.mem_get_info", lambda gpu: (gigabytes * 1e9,) * 2)
        monkeypatch.setattr("torch.cuda.get_device_name", lambda gpu: "Mock 100")
        monkeypatch.setattr("fl_app.simulation.preflight.memory_limit", lambda: 128e9)

    return install


def pool_size(monkeypatch, needs, nodes=None):
    from flwr.simulation.ray_transport.ray_actor import pool_size_from_resources

    own = {"CPU": 2, "GPU": needs[0].gpus}
    monkeypatch.setattr("ray.nodes", lambda: [{"Resources": node} for node in nodes or [own]])
    return pool_size_from_resources(actor_resources(pooled(needs, False), None if nodes else 2))


@pytest.mark.parametrize("count", [0, 1, 2, 8])
def test_every_worker_gets_its_share_of_a_gpu(monkeypatch, count):
    for workers in range(1, 51):
        needs = Needs(workers=workers, threads=2, affordable=workers, gpus=count)
        assert pool_size(monkeypatch, [needs]) == workers


def test_workers_are_sized_to_the_gpus_memory(gpus, monkeypatch):
    config = configured("model=resnet18 topology.edges=5 data.size=32 training.batch_size=64")
    gpus(1)
    plan = preflight(config)
    assert pool_size(monkeypatch, [plan.needs]) == 5
    assert plan.overview.facts["Device"] == "cuda (Mock 100)"
    gpus(1, gigabytes=6)
    small = preflight(config).needs
    assert 1 <= pool_size(monkeypatch, [plan.needs, small]) == small.workers < 4


@pytest.mark.parametrize("device", ["auto", "cuda"])
def test_a_cluster_with_a_cpu_head_trains_on_its_gpus(gpus, monkeypatch, device):
    gpus(0)
    plan = preflight(configured(f"device={device} threads=1"), Cluster(cpus=16, gpus=2))
    assert pool_size(monkeypatch, [plan.needs], [{"CPU": 8}, {"CPU": 8, "GPU": 2}]) == 2
    assert "cuda" in plan.overview.facts["Device"]


def test_an_actor_that_asked_ray_for_no_gpu_gets_the_servers(gpus, monkeypatch):
    gpus(2)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    servers = visible_gpus()
    for given_by_ray, seen in (("", "0,1"), ("1", "1")):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", given_by_ray)
        reveal_gpus(servers)
        assert os.environ["CUDA_VISIBLE_DEVICES"] == seen


def test_the_summary_names_the_device_and_threads(simulate):
    summary = simulate("rounds=1").summary()
    assert (summary["device"], summary["threads"]) == ("cpu", 1)


def test_running_out_of_memory_fails_the_run_with_the_cause(simulate, monkeypatch):
    def train(self, weights, jobs, recipe):
        calls.append(len(jobs))
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB")

    calls = []
    monkeypatch.setattr("clients.training.stacked.StackedPath.train", train)
    with pytest.raises(torch.OutOfMemoryError) as caught:
        simulate()
    assert calls == [4]
    assert "Lower workers, training.batch_size" in explanation(caught.value)


def test_mps_is_never_chosen_and_refuses_what_it_gets_wrong(gpus, monkeypatch):
    gpus(0)
    monkeypatch.setattr("torch.mps.is_available", lambda: True)
    assert choose_device("auto").type == "cpu"
    assert preflight(configured(SMALL, "device=mps")).overview.facts["Device"] == "mps"
    with pytest.raises(InputError, match="mps fails or errs on a quantum circuit"):
        preflight(configured(SMALL, "device=mps model=quantum"))


@pytest.mark.parametrize(
    ("capability", "built", "chosen"),
    [
        ((7, 0), "sm_75 sm_80 sm_120 compute_120", "cpu"),
        ((6, 1), "sm_75 sm_80 sm_120 compute_120", "cpu"),
        ((12, 0), "sm_50 sm_90a", "cpu"),
        ((8, 9), "sm_75 sm_80 sm_120", "cuda"),
        ((12, 0), "sm_50 compute_90", "cuda"),
        ((9, 4), "gfx90a gfx942", "cuda"),
    ],
)
def test_a_gpu_is_chosen_only_if_pytorch_has_code_for_it(gpus, caplog, capability, built, chosen):
    gpus(1, capability=capability, built=built)
    assert choose_device("auto").type == chosen
    if chosen == "cpu":
        assert "Training on the CPU" in caplog.text and "no code for the Mock 100" in caplog.text
        with pytest.raises(DataError, match="no code for the Mock 100"):
            choose_device("cuda")


RECURRENT = """
from torch import nn

def refuse(gradient):
    raise RuntimeError("cudnn RNN backward can only be called in training mode")

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.{kind}(8, 16, num_layers=2, dropout=0.5, batch_first=True)
        self.out = nn.Linear(16, 10)

    def forward(self, x):
        states = self.rnn(x[:, 0])[0]
        if states.requires_grad and not self.rnn.training:
            states.register_hook(refuse)
        return self.out(states.mean(1))
"""


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_the_defence_differentiates_a_recurrent_model_as_cudnn_allows(simulate, tmp_path, kind):
    (tmp_path / "rnn.py").write_text(RECURRENT.format(kind=kind))
    settings = f"model={tmp_path}/rnn.py:Net edge=class-audit data.limit=300 rounds=2"
    assert simulate(settings).summary()["status"] == "completed"
    trainer, inputs = runtime_of(settings).trainer, torch.randn(4, 1, 8, 8)
    with trainer.lend(trainer.initial_weights) as model:
        lent = model(inputs)
    assert torch.equal(lent, model(inputs))
    assert (model.rnn.training, model.rnn.dropout) == (False, 0.5)


def test_a_run_says_why_it_passes_over_a_gpu(gpus):
    gpus(1, capability=(7, 0))
    plan = preflight(configured(SMALL, "device=auto"))
    assert (plan.needs.gpus, plan.overview.facts["Device"]) == (0, "cpu")
    assert "no code for the Mock 100" in plan.overview.remarks[-1]
    with pytest.raises(InputError, match="no code for the Mock 100"):
        preflight(configured(SMALL, "device=cuda"))
