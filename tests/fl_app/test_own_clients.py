"""Client methods, attacks with hooks, and data sets as plug-ins."""

import itertools
import random
import threading
from collections import Counter, OrderedDict, defaultdict
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import hedgerow
from fl_app.errors import InputError, RunError
from fl_app.experiment.data import federate
from fl_app.report.study import Run
from fl_app.tiers.client import recall
from strategies.state import Memory, StateError
from tests.manual import write_examples
from tests.support import assert_close, assert_resumes_exactly, configured, weights_of

CODE = """
import collections, numpy as np, torch, hedgerow

class Counts(hedgerow.Client):
    def __init__(self):
        self.seen, self.spec, self.honest = collections.Counter(), 0, 0
    def train(self, model):
        self.seen["rounds"] += 1
        self.spec, self.honest = self.spec + 1, self.honest + 1
        super().train(model)
        return {"seen": self.seen["rounds"], "spec": self.spec, "honest": self.honest}

class CountingAttack(hedgerow.Attack):
    def __init__(self):
        self.spec = 0
    def train(self, model):
        self.spec += 1
        return {"attacks": self.spec}

class OwnContext(hedgerow.Client):
    def __init__(self):
        self.context = []

class Same(hedgerow.Client):
    pass

class Frozen(hedgerow.Client):
    def optimizer(self, model):
        model[0].requires_grad_(False)
        return torch.optim.SGD(model[2:].parameters(), 0.1)

class Tells(hedgerow.Client):
    def train(self, model):
        said = {"who": self.context.client, "accuracy": -1, "broken": float("nan")}
        return super().train(model) | said | ({"rare": 5} if self.context.client == 0 else {})

class Ascent(hedgerow.Attack):
    def __init__(self):
        self.rounds, self.forged = 0, 0
    def loss(self, model, inputs, labels):
        return -super().loss(model, inputs, labels)
    def train(self, model):
        self.rounds += 1
        return super().train(model) | {"attacked": self.rounds, "forged": self.forged}
    def forge(self, update, scene):
        self.forged += 1
        return update / self.forged

class Broken(hedgerow.Attack):
    def loss(self, model, inputs, labels):
        return 1 / 0

def blobs(count: int = 300, sites: int = 0):
    labels = np.arange(count) % 3
    inputs = np.random.default_rng(0).normal(size=(count, 5)) + 3 * np.eye(5)[labels]
    owners = [f"site {n % sites}" for n in range(count)] if sites else None
    return hedgerow.DataSet(train=hedgerow.Examples(inputs, labels), classes="abc", owners=owners)

def line(shape, classes):
    return torch.nn.Sequential(torch.nn.Linear(shape[0], classes))

def wrong():
    return hedgerow.DataSet(train=hedgerow.Examples(np.zeros((2, 3)), [0, 7]), classes="ab")
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (write_examples(tmp_path) / "own.py").write_text(CODE)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "training",
    [
        "edge=fedprox edge.proximal_mu=1 training.clip_norm=0.3 training.balanced_loss=true",
        "edge=fedavg training.optimizer=adamw training.lr=0.002 training.weight_decay=0.5",
    ],
)
def test_a_client_that_overrides_nothing_trains_as_the_built_in_one(simulate, training):
    built_in, own = simulate(training), simulate(training, "client=own.py:Same")
    assert_close(weights_of(built_in), weights_of(own), 1e-3)
    assert own.summary()["train_loss"] == pytest.approx(built_in.summary()["train_loss"], 1e-3)


def test_distillation_changes_the_training_and_still_learns(simulate):
    plain, distilled = (simulate(f"client=distil.py:Distil client.weight={w}") for w in (0, 1))
    assert plain.summary()["weights_sha256"] != distilled.summary()["weights_sha256"]
    assert distilled.summary()["accuracy"] > 0.5


def test_an_optimiser_of_ones_own(simulate):
    first, later = (weights_of(simulate(f"client=own.py:Frozen rounds={n}")) for n in (1, 2))
    assert np.allclose(first["0.weight"], later["0.weight"])
    assert not np.allclose(first["2.weight"], later["2.weight"])


@pytest.mark.parametrize(
    "topology", ["topology.edge_rounds=2 edge=fedavg", "topology.edges=0 server=fedavg"]
)
def test_the_state_of_clients_and_attackers_lasts_and_resumes(tmp_path, topology):
    settings = "client=personal.py:PersonalHead attack.name=own.py:Ascent training.lr=0.001"
    last = assert_resumes_exactly(tmp_path, settings, topology).rounds()[-1]
    steps = 8 if "edge_rounds" in topology else 4
    assert (last["rounds_trained"], last["attacked"], last["forged"]) == pytest.approx(
        (steps, steps, steps - 1)
    )


def test_an_attacks_loss_replaces_the_attackers_alone(simulate):
    rows = Run(simulate("attack.name=own.py:Ascent data.partition=iid")).decisions
    assert rows[rows.tier == "edge"].groupby("malicious").kept.mean().tolist() == [1, 0]
    with pytest.raises(RunError, match=r"the attack failed.*return 1 / 0"):
        simulate("attack.name=own.py:Broken")


@pytest.mark.parametrize(
    "tiers", ["edge=oracle topology.edges=3", "topology.edges=0 server=oracle"]
)
def test_metrics_are_means_over_the_kept_clients_examples(simulate, tiers):
    folder = simulate("client=own.py:Tells", tiers)
    federation, record = federate(folder.config), folder.rounds()[0]
    sizes = [
        len(s) * (n not in federation.hierarchy.attackers) for n, s in enumerate(federation.shares)
    ]
    assert record["who"] == pytest.approx(np.average(range(8), weights=sizes))
    assert record["client_accuracy"] == pytest.approx(-1) and record["accuracy"] > 0
    assert record.get("rare") == (5 if sizes[0] else None) and "broken" not in record


@pytest.mark.parametrize(
    "strategies",
    [
        "edge.then=median server=qfedavg attack.name=free-rider",
        "edge=dp-adaptive-clipping edge.noise_multiplier=0.05 edge.then=server-momentum",
        "edge=accuracy-filter edge.then=geometric-median edge.then.then=server-momentum",
    ],
)
def test_chains_and_wrappers_resume_exactly(tmp_path, strategies):
    run = Run(assert_resumes_exactly(tmp_path, strategies))
    assert run.rounds.updated.all()
    is_private = "dp-" in strategies  # nothing in a private chain may score the senders
    assert run.decisions.score.notna().any() != is_private


def test_a_data_set_as_a_plug_in(simulate):
    settings = "data=own.py:blobs data.sites=4 model=own.py:line attack=none topology.clients=4"
    run = Run(simulate(settings, "training.epochs=3"))
    assert run.summary["accuracy"] > 0.85
    assert run.manifest["clients"][3]["name"] == "site 3"


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("data=own.py:wrong", "one label from 0 to 1"),
        ("data=own.py:blobs data.cuont=3", "data.cuont: unknown key. Did you mean 'count'"),
        ("data.szie=3", "data.szie: unknown key. Did you mean 'size'"),
        ("data=own.py:blobs data.size=3", "data.size: is for images"),
        ("client=own.py:line", "neither a subclass of hedgerow.Client nor a Flower ClientApp"),
        ("client=distil.py:Distil client.wieght=1", "Did you mean 'weight'"),
        ("edge.then=mediam", "edge.then.name: .*'median'"),
        ("edge.then=fedavgm", "cannot run at an edge"),
    ],
)
def test_mistakes_are_named(setting, message):
    with pytest.raises(InputError, match=message):
        federate(configured(setting))


def test_a_counter_and_attributes_of_any_name_last(simulate):
    last = simulate("client=own.py:Counts edge=fedavg attack=none").rounds()[-1]
    assert [last[key] for key in ("seen", "spec", "honest")] == pytest.approx([3, 3, 3])
    last = simulate("attack.name=own.py:CountingAttack edge=fedavg").rounds()[-1]
    assert last["attacks"] == pytest.approx(3)
    with pytest.raises(StateError, match=r"OwnContext\.context .* another name"):
        simulate("client=own.py:OwnContext")


def closure():
    calls = []
    return lambda: calls.append(1)


@pytest.mark.parametrize(
    ("base", "remember"),
    [(hedgerow.Client, recall), (hedgerow.Attack, recall), (hedgerow.FedAvg, Memory)],
)
@pytest.mark.parametrize(
    ("make", "use"),
    [
        (lambda: SimpleNamespace(n=0), lambda own: setattr(own.thing, "n", 1)),
        (lambda: defaultdict(lambda: 0), lambda own: own.thing[1]),
        (random.Random, lambda own: own.thing.random()),
        (torch.Generator, lambda own: torch.rand(1, generator=own.thing)),
        (lambda: itertools.cycle("ab"), lambda own: next(own.thing)),
        (lambda: (n for n in range(9)), lambda own: next(own.thing)),
        (closure, lambda own: own.thing()),
        (lambda: torch.relu, lambda own: setattr(own, "thing", torch.tanh)),
        (lambda: None, lambda own: setattr(own, "thing", torch.tanh)),
        (lambda: None, lambda own: setattr(own, "thing", np.ma.masked_less([1, 2], 2))),
        (torch.nn.ReLU, lambda own: setattr(own, "thing", torch.nn.Tanh())),
    ],
)
def test_a_change_that_cannot_be_kept_is_refused_by_name(base, remember, make, use):
    own = base()
    own.thing = make()
    with pytest.raises(StateError, match=r"\.thing holds .* state_dict"):
        memory = remember(own, b"")
        use(own)
        memory.save()


def test_what_the_constructor_makes_and_nothing_changes_needs_no_saving():
    from torchvision import transforms

    own = hedgerow.Client()
    own.path, own.lock, own.library = Path("a"), threading.Lock(), np
    own.transform = transforms.Compose([transforms.Normalize([0], [1]), lambda x: x + own.step])
    memory, own.step = recall(own, b""), 1
    with own.lock:
        own.transform(torch.zeros(1, 2, 2)), str(own.path)
    del own.step
    assert memory.save() == b""


def test_slots_deletions_and_trainable_tensors_last():
    @dataclass(slots=True)
    class Own(hedgerow.Client):
        rounds: int = 0

        def __post_init__(self):
            self.first, self.order = True, OrderedDict(a=1, b=2)
            self.scale = torch.nn.Parameter(torch.zeros(1))
            self.stepper = torch.optim.SGD([self.scale], 1.0)
            self.tallies = defaultdict(Counter)

        def play(self):
            self.rounds += 1
            self.order.move_to_end("a")
            self.tallies[0]["x"] += 1
            self.scale.sum().backward()
            self.stepper.step()
            vars(self).pop("first", None)

    saved = b""
    for number in (1, 2, 3):
        own = Own()
        memory = recall(own, saved)
        assert hasattr(own, "first") == (number == 1)
        own.play()
        saved = memory.save()
    assert (own.rounds, own.scale.item(), own.tallies[0]["x"]) == (3, -3, 3)
