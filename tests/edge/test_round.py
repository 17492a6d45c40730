import numpy as np
import pytest

from edge.messages import Reply
from edge.round import edge_reply
from strategies import registry
from strategies.fedavg import FedAvg, WeightedFedAvg
from tests.support import context, play, reply, vector

FLOWERS = ["median", "trimmed-mean", "krum", "multikrum", "fedadam", "fedprox", "fedavgm"]


def named(name, **options):
    return registry.create(name, options, context())


BAD_REPLIES = {
    "non-finite": lambda: reply(vector(np.nan, 0)),
    "non-finite values": lambda: reply({"w": np.array([1e300, 0])}),
    "wrong shape": lambda: reply(vector(1)),
    "wrong keys": lambda: reply({"v": np.float32([1, 2])}),
    "wrong type": lambda: reply({"w": np.array(["a", "b"])}),
    "impossible example count: -5": lambda: reply(vector(9, 9), -5),
    "impossible example count: 0": lambda: reply(vector(9, 9), 0),
    "impossible example count: nan": lambda: reply(vector(9, 9), float("nan")),
    "impossible example count: None": lambda: Reply(model=vector(9, 9)),
    "failed: out of memory": lambda: Reply(error="out of memory"),
    "no reply": lambda: None,
}


@pytest.mark.parametrize("reason", BAD_REPLIES)
@pytest.mark.parametrize("name", ["fedavg", "median", "fedprox"])
def test_a_bad_reply_costs_only_its_sender(name, reason):
    answers = [reply(vector(1, 2)), BAD_REPLIES[reason](), reply(vector(3, 4), extra=1.5)]
    result = play(named(name), vector(0, 0), answers)
    assert result.model["w"] == pytest.approx([2, 3])
    assert [verdict.kept for verdict in result.verdicts.values()] == [True, False, True]
    assert reason in result.verdicts[1].reason


@pytest.mark.parametrize("name", ["fedavg", "weighted-fedavg", *FLOWERS])
def test_the_order_of_replies_does_not_matter(name):
    def result(order):
        answers = [reply(vector(value), 3) for value in (1e8, 1, -1e8, 0.3)]
        return play(named(name), vector(0), answers, order=order).model["w"].tobytes()

    assert result(list) == result(reversed)


@pytest.mark.parametrize("name", ["fedavg", "server-momentum", "geometric-median", *FLOWERS])
def test_batch_norm_buffers_keep_their_shape_type_and_sign(name):
    def model(w, variance, batches):
        return vector(w) | {"running_var": np.float32([variance]), "batches": np.array(batches)}

    options = {"fedadam": {"eta": 9.0}, "fedavgm": {"server_learning_rate": 9.0}}.get(name, {})
    answers = [reply(model(n, 0.01, 7), examples=n) for n in (1, 2, 4)]
    result = play(named(name, **options), model(0, 1, 0), answers).model
    np.testing.assert_array_equal(result["batches"], np.array(7), strict=True)
    assert result["running_var"] == pytest.approx([0.01])
    assert result["w"].dtype == np.float32


@pytest.mark.parametrize("answer", [None, reply(vector(1), examples=0)])
def test_with_no_usable_reply_there_is_no_model_and_the_edge_abstains(answer):
    result = play(named("fedadam"), vector(0), [answer, answer])
    assert result.model is None
    above = play(FedAvg(), vector(0), [edge_reply([result]), reply(vector(4))])
    assert above.model["w"] == [4]
    assert "abstained" in above.verdicts[0].reason
    assert len(above.reports[0].verdicts) == 2


def test_an_aggregate_that_overflows_is_discarded():
    result = play(named("server-momentum", mu=0, eta=10), vector(0), [reply(vector(3e38))])
    assert result.model is None
    assert "non-finite" in result.verdicts[0].reason


def test_a_client_cannot_count_for_many_and_an_edge_not_beyond_its_size():
    answers = [
        reply(vector(0), **{"num-clients": 1}),
        reply(vector(12), 999, **{"num-clients": 50}),
    ]
    assert play(FedAvg(), vector(0), answers).model["w"] == [6]
    for strategy in (FedAvg(), WeightedFedAvg()):
        assert play(strategy, vector(0), answers, edge_sizes={0: 3, 1: 3}).model["w"] == [9]


def test_an_edges_examples_and_clients_reach_the_strategy_apart():
    class Looks(FedAvg):
        def aggregate(self, model, updates):
            self.seen = [(update.examples, update.client_count) for update in updates]
            return super().aggregate(model, updates)

    play(
        looks := Looks(), vector(0), [reply(vector(1), 70, **{"num-clients": 2})], edge_sizes={0: 3}
    )
    assert looks.seen == [(70, 2)]


def test_the_strategy_sees_only_the_sample():
    result = play(
        named("fedprox"), vector(0), [reply(vector(n)) for n in range(10)], participation=0.3
    )
    assert len(result.verdicts) == 3
    assert result.model["w"] == pytest.approx([np.mean(list(result.verdicts))])


def test_short_of_the_quorum_nothing_is_aggregated():
    result = play(FedAvg(), vector(0), [reply(vector(1)), None], quorum=2)
    assert result.model is None
    assert "no quorum" in result.verdicts[0].reason
