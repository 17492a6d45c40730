import numpy as np
import pytest
import torch

from strategies import registry
from strategies.boba import Boba, Subspace
from strategies.centred_clipping import CentredClipping
from strategies.context import StrategyContext
from strategies.fedgreed import FedGreed
from strategies.fedval import FedVal
from strategies.flame import Flame
from strategies.fltrust import FLTrust
from strategies.logits import calibration_bias, softmax
from strategies.state import Memory
from tests.support import configured, context, play, reply, updates, vector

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


def test_centred_clipping_remembers_each_senders_own_average():
    old, new = (CentredClipping(context(), tau=100, momentum=0.9) for _ in range(2))
    first = old.aggregate(vector(0), updates(vector(10), vector(30)))
    assert first.model["w"] == pytest.approx([(1 + 3) / 2])
    Memory(new, Memory(old).save())
    second = new.aggregate(vector(0), updates(vector(0), vector(20))[1:])
    assert second.model["w"] == pytest.approx([0.9 * 3 + 0.1 * 20])


@pytest.mark.parametrize(("options", "attackers"), [({"num_malicious_nodes": 3}, None), ({}, 3)])
def test_nnm_agrees_with_byzfl(options, attackers):
    import byzfl

    mixed = byzfl.NNM(f=3)(POINTS.copy())
    expected = byzfl.TrMean(f=3)(mixed)
    assert not np.allclose(expected, mixed.mean(axis=0), atol=1e-2)
    np.testing.assert_allclose(aggregate("nnm", options, attackers).model["w"], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("then", "options", "expected"),
    [("fedavg", {}, (1 + 1 + 51) / 3), ("server-momentum", {"mu": 0}, 1)],
)
def test_nnm_hands_on_the_mixed_updates_or_their_trimmed_mean(then, options, expected):
    following = registry.create(then, options, context())
    chain = registry.create("nnm", {}, context(), frozenset([2]), following)
    result = play(chain, vector(0), [reply(vector(value)) for value in (0, 2, 100)])
    assert result.model["w"] == pytest.approx([expected])


@pytest.mark.parametrize("name", ["boba", "nnm"])
def test_a_config_may_ask_for_the_true_attacker_count(name):
    assert configured(f"edge={name} edge.true_attacker_count=true").edge.true_attacker_count


def two_classes():
    """Class 0 alone gives the update (4, 0, 0), and class 1 alone gives (0, 4, 0)."""
    return context(train=lambda model, rows, steps: {"w": 4 * np.eye(3, dtype="f")[rows[0]]})


def test_boba_drops_what_no_mixture_of_classes_explains_and_projects_the_rest():
    honest = [vector(4, 0, 0), vector(3, 1, 0), vector(0, 4, 0)]
    beyond, aside = vector(8, -4, 1), vector(1, 3, 50)
    strategy = registry.create("boba", {}, two_classes(), frozenset([3, 4]))
    outcome = strategy.aggregate(vector(0, 0, 0), updates(*honest, beyond, aside))
    assert [v.score for v in outcome.verdicts] == pytest.approx([0, 0.25, 0, -1, 0.25], abs=1e-6)
    assert [v.code for v in outcome.verdicts] == ["", "", "", "outside-simplex", ""]
    assert outcome.model["w"] == pytest.approx([2, 2, 0], abs=1e-5)


def test_boba_follows_the_senders_subspace_and_keeps_at_least_the_honest_count():
    sent = updates(vector(8, -4, 1), vector(-8, 12, 1), vector(3e38, -3e38, 3e38))
    outcome = Boba(two_classes(), num_malicious_nodes=1).aggregate(vector(0, 0, 0), sent)
    assert [v.kept for v in outcome.verdicts] == [True, True, False]
    assert outcome.model["w"] == pytest.approx([0, 4, 1], abs=1e-5)


@pytest.mark.parametrize("senders", [1, 3])
def test_boba_takes_identical_updates_as_they_are(senders):
    sent = updates(*[vector(0.1, 0.7, 0.3)] * senders)
    outcome = Boba(two_classes(), num_malicious_nodes=5).aggregate(vector(0, 0, 0), sent)
    assert outcome.model["w"] == pytest.approx([0.1, 0.7, 0.3])


def test_bobas_subspace_agrees_with_scikit_learn():
    from sklearn.decomposition import PCA

    points, chosen = POINTS.astype(float), np.arange(2, 8)
    pca = PCA(2).fit(points[chosen])
    expected = pca.inverse_transform(pca.transform(points))
    found = Subspace.fitted(points @ points.T, chosen, 2)
    assert (found.centre + found.coordinates @ found.axes) @ points == pytest.approx(expected)
    assert found.squared_distances == pytest.approx(((points - expected) ** 2).sum(axis=1))


def test_boba_trains_each_class_on_as_many_examples_as_the_median_client_has():
    labels, taught = np.array([0, 2, 0]), []

    def train(model, rows, steps):
        taught.append(labels[rows].tolist())
        return model

    sent = updates(*[vector(1)] * 3, examples=[3, 4, 10**9])
    Boba(context(labels=labels, train=train)).aggregate(vector(0), sent)
    assert taught == [[0] * 4, [2] * 4]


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
