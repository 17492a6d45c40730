"""The papers' rules, on numbers that can be checked by eye."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from strategies import registry
from strategies.accuracy_filter import EdgeStrategy, filter_by_accuracy
from strategies.fedavg import FedAvg, WeightedFedAvg
from strategies.server_momentum import ServerMomentum
from tests.support import context, play, reply, updates, vector

THREE = updates(vector(0), vector(3), vector(12), examples=[1, 1, 2])


def test_fedavg_ignores_example_counts():
    assert FedAvg().aggregate(vector(0), THREE).model["w"] == pytest.approx([5])


def test_weighted_fedavg_follows_example_counts():
    outcome = WeightedFedAvg().aggregate(vector(0), THREE)
    assert outcome.model["w"] == pytest.approx([6.75])
    assert [verdict.weight for verdict in outcome.verdicts] == [0.25, 0.25, 0.5]


@given(st.lists(st.tuples(st.floats(-9, 9, width=32), st.integers(1, 999)), min_size=1, max_size=8))
def test_weighted_fedavg_equals_flowers_fedavg(replies):
    answers = [reply(vector(value, 1), examples) for value, examples in replies]
    flowers = registry.create("flwr.serverapp.strategy:FedAvg", {}, context())
    ours, theirs = (play(s, vector(0, 0), answers).model for s in (WeightedFedAvg(), flowers))
    np.testing.assert_allclose(ours["w"], theirs["w"], atol=1e-5)


def test_server_momentum_over_two_rounds():
    strategy = ServerMomentum(mu=0.5, eta=2)
    first = strategy.aggregate(vector(10), updates(vector(4), vector(8))).model
    assert first["w"] == pytest.approx([6])  # delta 4, m 2
    second = strategy.aggregate(first, updates(vector(0))).model
    assert second["w"] == pytest.approx([-2])  # delta 6, m 4


def test_server_momentum_without_momentum_is_fedavg():
    assert ServerMomentum(mu=0, eta=1).aggregate(vector(7), THREE).model["w"] == pytest.approx([5])


@pytest.mark.parametrize("given_context", [context(), None])
def test_server_momentum_gives_buffers_the_mean(given_context):
    def model(value):
        return vector(value) | {"running_var": np.float32([value])}

    stepped = (
        ServerMomentum(given_context, mu=0, eta=5).aggregate(model(2), updates(model(1))).model
    )
    assert (stepped["w"], stepped["running_var"]) == (-3, 1)


def test_filter_threshold_and_weights():
    histories = [[0.1, 0.9], [0.8], [0.1, 0.7], [0.64], [0.9, 0.63]]
    verdicts = filter_by_accuracy(histories, top_n=3, threshold_percent=80)
    assert verdicts[0].threshold == pytest.approx(0.64)
    assert [verdict.kept for verdict in verdicts] == [True, True, True, True, False]
    expected = np.array([0.5, 0.8, 0.4, 0.64, 0]) / 2.34
    assert [verdict.weight for verdict in verdicts] == pytest.approx(expected)


def test_filter_with_fewer_replies_than_top_n():
    assert filter_by_accuracy([[0.2], [0.6]], 3, 100)[0].threshold == pytest.approx(0.4)


def test_filter_weighs_equally_when_all_score_zero():
    assert [verdict.weight for verdict in filter_by_accuracy([[0], [0]], 3, 80)] == [0.5, 0.5]


def test_filter_remembers_dropped_rounds_and_forgets_old_ones():
    def logits(models):  # a model with w = k gets k of ten images right
        return np.array([np.eye(2)[(np.arange(10) >= model["w"]).astype(int)] for model in models])

    strategy = EdgeStrategy(context(labels=np.zeros(10, int), logits=logits), top_n=1, history=2)
    for second_client in (9, 2):
        outcome = strategy.aggregate(vector(0), updates(vector(10), vector(second_client)))
    assert not outcome.verdicts[1].kept
    outcome = strategy.aggregate(vector(0), updates(vector(10), vector(8), examples=[1, 999]))
    assert [verdict.weight for verdict in outcome.verdicts] == pytest.approx([2 / 3, 1 / 3])
    assert outcome.model["w"] == pytest.approx([28 / 3])
