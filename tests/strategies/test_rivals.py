import numpy as np
import pytest
import torch

from strategies import registry
from strategies.centred_clipping import CentredClipping
from strategies.context import StrategyContext
from strategies.fedgreed import FedGreed
from strategies.fedval import FedVal
from strategies.flame import Flame
from strategies.fltrust import FLTrust
from strategies.logits import calibration_bias, softmax
from tests.support import context, play, reply, updates, vector

POINTS = np.random.default_rng(0).exponential(size=(9, 5)).astype(np.float32)


def aggregate(name, options=None, attackers=None):
    told = attackers and frozenset(range(attackers))
    strategy = registry.create(name, options or {}, context(), told)
    return play(strategy, vector(*[0] * 5), [reply({"w": point}) for point in POINTS])


@pytest.mark.parametrize(
    ("name", "options", "attackers", "peer", "arguments"),
    [
        ("median", {}, None, "Median", {}),
        ("trimmed-mean", {}, 2, "TrMean", {"f": 2}),
        ("geometric-median", {}, None, "GeometricMedian", {"nu": 1e-6, "T": 100}),
        (
            "centred-clipping",
            {"tau": 0.5, "iterations": 2},
            None,
            "CenteredClipping",
            {"tau": 0.5, "L": 2},
        ),
        # ByzFL's Krum counts one more neighbour than Flower's, so it is told of one more attacker.
        ("krum", {}, 2, "Krum", {"f": 3}),
        ("multikrum", {"num_nodes_to_select": 6}, 2, "MultiKrum", {"f": 3}),
    ],
)
def test_agrees_with_byzfl(name, options, attackers, peer, arguments):
    import byzfl

    expected = getattr(byzfl, peer)(**arguments)(POINTS.copy())
    assert not np.allclose(expected, POINTS.mean(axis=0), atol=1e-2)
    np.testing.assert_allclose(aggregate(name, options, attackers).model["w"], expected, atol=1e-4)


def test_multikrum_keeps_all_but_the_attackers_and_says_whom():
    verdicts = aggregate("multikrum", attackers=3).verdicts.values()
    assert sum(verdict.kept for verdict in verdicts) == 6


def test_trimmed_mean_told_of_a_majority_becomes_the_median():
    np.testing.assert_allclose(
        aggregate("trimmed-mean", attackers=7).model["w"], np.median(POINTS, 0)
    )


def test_fltrust_rescales_and_weighs_by_cosine():
    strategy = FLTrust(context(train=lambda model: vector(2, 0)))
    outcome = strategy.aggregate(vector(0, 0), updates(vector(100, 0), vector(3, 4), vector(-1, 0)))
    assert [verdict.weight for verdict in outcome.verdicts] == pytest.approx(
        [1 / 1.6, 0.6 / 1.6, 0]
    )
    assert outcome.model["w"] == pytest.approx([(2 + 0.6 * 1.2) / 1.6, 0.6 * 1.6 / 1.6])


def test_fltrust_trusting_nobody_keeps_the_model():
    strategy = FLTrust(context(train=lambda model: vector(1)))
    assert strategy.aggregate(vector(0), updates(vector(-1))).model is None


def test_fedgreed_stops_when_the_loss_stops_falling():
    def logits(models):  # the loss grows with the distance from w = 0
        return np.array([[[0.0, abs(model["w"][0])]] for model in models])

    strategy = FedGreed(context(labels=np.array([0]), logits=logits))
    outcome = strategy.aggregate(vector(0), updates(vector(-3), vector(2), vector(-5), vector(6)))
    assert [verdict.kept for verdict in outcome.verdicts] == [True, True, False, False]
    assert outcome.model["w"] == pytest.approx([-0.5])


def test_fedgreed_carries_on_past_identical_free_riders():
    def logits(models):
        return np.array([[[0.0, np.linalg.norm(model["w"])]] for model in models])

    replies = updates(*[vector(0.7, 0)] * 3, vector(0, 0.8))
    outcome = FedGreed(context(labels=np.array([0]), logits=logits)).aggregate(
        vector(0.7, 0), replies
    )
    assert all(verdict.kept for verdict in outcome.verdicts)


def test_centred_clipping_centres_on_its_last_step():
    strategy = CentredClipping(context(), tau=1)
    steps = [strategy.aggregate(vector(0), updates(vector(10))).model["w"][0] for _ in range(3)]
    assert steps == [1, 2, 3]


def test_calibration_matches_the_class_shares_and_spares_unseen_classes():
    logits = np.random.default_rng(0).normal(size=(100, 4)) + np.array([6, 0, -6, -30])
    labels = np.repeat([0, 1, 2], [20, 30, 50])
    bias = calibration_bias(logits, labels)
    assert softmax(logits + bias).mean(axis=0) == pytest.approx([0.2, 0.3, 0.5, 0], abs=1e-4)
    assert bias[3] == 0


def test_fedval_gives_points_for_each_class_and_overall():
    def logits(models):  # w is the margin on the one example of each class
        return np.array([np.diag(model["w"]) for model in models])

    strategy = FedVal(context(logits=logits), baseline=2)
    outcome = strategy.aggregate(vector(0, 0), updates(vector(2, 2), vector(-2, -2)))
    # Each lies one mean absolute deviation from the mean: 2 * (3 + 2) + (2 + 2), and the opposite.
    assert [verdict.score for verdict in outcome.verdicts] == pytest.approx([14, -2])
    assert outcome.model["w"] == pytest.approx([2, 2])


def test_flame_keeps_the_majoritys_cluster_clipped_to_the_median_length():
    rng, start = np.random.default_rng(0), np.ones(50, np.float32)
    steps = [*(1 + 0.01 * rng.normal(size=(6, 50))), *(20 * rng.normal(size=(3, 50)))]
    sent = updates(*({"w": (start + step).astype(np.float32)} for step in steps))
    quiet, noisy = (Flame(context(), noise=n).aggregate({"w": start}, sent) for n in (0, 0.1))
    assert sum(v.kept for v in quiet.verdicts[:6]) >= 5
    assert not any(v.kept for v in quiet.verdicts[6:])
    assert quiet.model["w"] == pytest.approx(2 * start, abs=0.05)
    assert np.std(noisy.model["w"] - quiet.model["w"]) == pytest.approx(0.1 * 50**0.5, rel=0.3)


def test_a_context_trains_on_the_given_rows_for_the_given_steps():
    # With inputs of zero only the biases learn, by the labels' shares less the predicted ones.
    data = (torch.zeros(4, 1), torch.tensor([0, 1, 0, 1]))
    trusted = StrategyContext.from_torch(torch.nn.Linear(1, 2), data, lr=0.001)
    model = {"weight": np.zeros((2, 1), np.float32), "bias": np.zeros(2, np.float32)}
    assert trusted.train(model, steps=4)["bias"] == pytest.approx([0, 0])
    trained = trusted.train(model, rows=np.array([1, 3]), steps=4)
    assert trained["bias"] == pytest.approx([-0.002, 0.002], rel=0.01)
