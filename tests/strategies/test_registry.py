import threading
from collections import defaultdict, deque

import numpy as np
import pytest
import torch
from flwr.app import Array, ArrayRecord, Error, RecordDict
from flwr.serverapp.strategy import FedAvg as FlowerFedAvg

from strategies import registry
from strategies.arrays import pack, unpack
from strategies.fedavg import FedAvg, WeightedFedAvg
from strategies.plugins import PluginError
from strategies.server_momentum import ServerMomentum
from strategies.state import Memory, StateError
from tests.support import InProcessGrid, content, context, play, reply, vector


@pytest.mark.parametrize("name", ["fedavg", "FedAvg", "strategies.fedavg:FedAvg"])
def test_names(name):
    assert registry.strategy_class(name) is FedAvg


def test_entry_point(tmp_path, monkeypatch):
    (info := tmp_path / "extra-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: extra\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[hedgerow.strategies]\nmine = strategies.fedavg:WeightedFedAvg\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert registry.strategy_class("mine") is WeightedFedAvg


def test_an_error_in_a_file_shows_its_line(tmp_path):
    (file := tmp_path / "strategies.py").write_text("x = 1\ny = x / 0\n")
    with pytest.raises(PluginError, match=r"ZeroDivisionError.*strategies.py, line 2: y = x / 0"):
        registry.strategy_class(f"{file}:Mine")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("fedadam", {}),
        ("fedyogi", {}),
        ("fedavgm", {"server_momentum": 0.9}),
        ("server-momentum", {}),
        ("centred-clipping", {}),
    ],
)
def test_a_rebuilt_strategy_carries_on_bit_for_bit(name, options):
    def new():
        return registry.create(name, options, context())

    def step(strategy, model, number):
        return play(strategy, model, [reply(vector(number * 3, -number))], number=number).model

    whole = new()
    model = step(whole, step(whole, vector(0, 0), 1), 2)
    rebuilt = new()
    Memory(rebuilt, Memory(whole).save())
    expected = step(whole, model, 3)["w"]
    assert step(rebuilt, model, 3)["w"].tobytes() == expected.tobytes()
    assert step(new(), model, 3)["w"].tobytes() != expected.tobytes()


def test_everyday_attributes_survive():
    old, new = FlowerFedAvg(), FlowerFedAvg()
    old.history = defaultdict(list, {3: [deque([np.float32(1)], 2), {(1, 2)}]})
    old.rng, old.tensor = np.random.default_rng(1), torch.arange(3)
    Memory(new, Memory(old).save())
    assert new.history == old.history
    assert (new.history[9], new.history[3][0].maxlen) == ([], 2)
    assert new.rng.random() == old.rng.random()
    assert torch.equal(new.tensor, old.tensor)


@pytest.mark.parametrize("value", [threading.Lock(), torch.nn.Linear(1, 1), np.array([None])])
def test_state_that_cannot_be_kept_is_refused_not_reset(value):
    strategy = FedAvg()
    memory, strategy.memory = Memory(strategy), value
    with pytest.raises(StateError, match=r"FedAvg.memory .* state_dict"):
        memory.save()


def test_options_come_from_the_config_unless_the_strategy_changed_them():
    memory = Memory(old := ServerMomentum(mu=0.1, eta=2))
    old.eta /= 2
    Memory(new := ServerMomentum(mu=0.5, eta=2), memory.save())
    assert (new.mu, new.eta) == (0.5, 1)


def unreadable():
    bad = content(vector(0))
    bad["arrays"]["w"] = Array("float32", (1,), "numpy.ndarray", b"\x80\x04junk")
    return bad


@pytest.mark.parametrize(
    "bad", [lambda: content(vector(np.nan)), unreadable, RecordDict, lambda: Error(0, "lost")]
)
def test_ours_run_under_flowers_own_loop_and_skip_a_bad_reply(bad):
    def answer(message):
        if (node := message.metadata.dst_node_id) == 2:
            return bad()
        return content({"w": unpack(message.content["arrays"])["w"] + [1, 3][node]})

    result = FedAvg().start(InProcessGrid(range(3), answer), pack(vector(0)), num_rounds=3)
    assert unpack(result.arrays)["w"] == pytest.approx([6])


@pytest.mark.parametrize(
    "values", [np.array(7), np.float32([[1, 2], [3, 4]]).T, np.zeros((0, 3)), np.array([True])]
)
def test_arrays_are_flowers_own_format_both_ways(values):
    for result in (pack({"0": values})["0"].numpy(), unpack(ArrayRecord([values]))["0"]):
        np.testing.assert_array_equal(result, values, strict=True)
