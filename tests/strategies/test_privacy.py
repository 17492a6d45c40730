"""The noise covers what one sender can do, and nothing of a sender's goes round it."""

import numpy as np
import pytest
import torch

from fl_app.errors import InputError
from fl_app.experiment.builders import build_strategy
from strategies.context import StrategyContext
from tests.support import configured, context, play, reply, vector

FIXED = "{name: dp-fixed-clipping, noise_multiplier: %s, clipping_norm: 1%s}"
WIDE = {"w": np.zeros(20_000, np.float32)}


def built(section, given=None):
    config = configured(f"topology.edges=0 'server={section}'", preset=None)
    return build_strategy(config.server, given or context())


def adaptive(options):
    return built("{name: dp-adaptive-clipping, " + options + "}")


def batch_norm(w=0.0, mean=0.0, variance=1.0, batches=0, scale=3.0):
    return vector(w) | {
        "bn.running_mean": np.full(500, mean, np.float32),
        "bn.running_var": np.full(500, variance, np.float32),
        "bn.num_batches_tracked": np.array(batches),
        "scale": np.float32([scale]),
    }


def test_every_reply_is_clipped_and_counts_once():
    answers = [reply(vector(30, 40), 1000), reply(vector(0.3, 0.1)), reply(vector(0, 0)), None]
    result = play(built(FIXED % (0, "")), vector(0, 0), answers)
    assert result.model["w"] == pytest.approx([0.3, 0.3])


@pytest.mark.parametrize("then", ["", ", then: fedprox", ", then: {name: server-momentum, mu: 0}"])
def test_the_noise_fits_the_mean_of_those_who_replied(then):
    strategy = built(FIXED % (1, then))
    result = play(strategy, WIDE, [reply(WIDE, 10**n) for n in range(4)] + [None] * 6)
    assert result.model["w"].std() == pytest.approx(0.25, rel=0.02)


def test_the_noise_comes_from_the_contexts_generator_alone():
    def noise(seed):
        strategy = built(FIXED % (1, ""), context(rng=np.random.default_rng(seed)))
        return play(strategy, vector(0), [reply(vector(1))]).model["w"]

    assert noise(1) == noise(1) != noise(2)


@pytest.mark.parametrize("tier", ["edge", "server"])
@pytest.mark.parametrize(
    "other", ["class-audit", "weighted-fedavg", "krum", "median", "qfedavg", "centred-clipping"]
)
@pytest.mark.parametrize(
    "chain",
    [
        FIXED % (1, ", then: OTHER"),
        FIXED % (1, ", strategy: OTHER"),
        FIXED % (1, ", then: {name: fedavg, then: OTHER}"),
        "{name: OTHER, then: {name: dp-adaptive-clipping, noise_multiplier: 0.1}}",
    ],
)
def test_a_filter_or_a_weighted_mean_beside_the_noise_is_refused(tier, other, chain):
    with pytest.raises(InputError, match=f"{tier}: {other} cannot .* dp-.* equal mean"):
        configured(f"'{tier}={chain.replace('OTHER', other)}'")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("edge.accountant=rdp", "edge.accountant: dp-fixed-clipping has none"),
        ("server=qfedavg", "qfedavg weighs edges by their clients' losses"),
        (
            "server=flwr.serverapp.strategy:DifferentialPrivacyClientSideAdaptiveClipping "
            "server.noise_multiplier=0.01",
            "Use dp-fixed-clipping or dp-adaptive-clipping",
        ),
        (
            "server=dp-adaptive-clipping server.noise_multiplier=1 server.clipped_count_stddev=0.5",
            "more than half of noise_multiplier",
        ),
    ],
)
def test_what_the_noise_cannot_cover_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        configured(f"'edge={FIXED % (1, '')}'", settings)


@pytest.mark.parametrize("start", [0.1, 30])
@pytest.mark.parametrize(("quantile", "length"), [(0.25, 5.5), (0.5, 10.5), (0.9, 18.5)])
def test_the_adaptive_norm_settles_at_the_quantile_of_the_lengths(start, quantile, length):
    strategy = adaptive(
        f"noise_multiplier: 0.1, initial_clipping_norm: {start}, "
        f"target_clipped_quantile: {quantile}, clipped_count_stddev: 0.2"
    )
    for _ in range(200):
        play(strategy, vector(0), [reply(vector(n)) for n in range(1, 21)])
    assert strategy.clipping_norm == pytest.approx(length, abs=0.7)


def test_adaptive_noise_fits_the_norm_that_clipped_and_pays_for_the_count():
    strategy = adaptive(
        "noise_multiplier: 0.6, clipped_count_stddev: 0.5, initial_clipping_norm: 2"
    )
    result = play(strategy, WIDE, [reply(WIDE)] * 3)
    multiplier = 0.75  # (0.6^-2 - 1^-2)^-0.5
    assert result.model["w"].std() == pytest.approx(multiplier * 2 / 3, rel=0.02)


def test_counters_and_constants_neither_count_in_the_norm_nor_come_through():
    sent = reply(batch_norm(w=0.5, batches=60, scale=9))
    model = play(built(FIXED % (0, "")), batch_norm(), [sent]).model
    assert (model["w"], model["bn.num_batches_tracked"], model["scale"]) == (0.5, 0, 3)


def test_with_no_validation_set_statistics_are_clipped_and_noised_and_variances_stay_positive():
    sent = reply(batch_norm(mean=50, variance=0.01))
    model = play(built(FIXED % (2, "")), batch_norm(variance=0.01), [sent] * 2).model
    assert abs(model["bn.running_mean"].mean()) < 0.2
    assert model["bn.running_mean"].std() == pytest.approx(1, rel=0.1)
    assert model["bn.running_var"].min() > 0


def test_variances_stay_positive_where_arrays_have_only_numbers():
    model = {"0": np.zeros(99, np.float32), "1": np.ones(99, np.float32), "2": np.array(0)}
    strategy = built(FIXED % (5, ""), context(parameters=["0", "1"]))
    noisy = play(strategy, model, [reply(model)]).model
    assert noisy["0"].min() < 0 < noisy["1"].min()


def test_with_a_validation_set_statistics_are_its_own():
    net = torch.nn.Sequential(torch.nn.BatchNorm1d(1), torch.nn.Linear(1, 2))
    trusted = StrategyContext.from_torch(net, (torch.tensor([[1.0], [3.0]]), torch.arange(2)))
    start = {name: values.numpy().copy() for name, values in net.state_dict().items()}
    sent = start | {"0.running_mean": np.float32([70]), "0.bias": np.float32([0.5])}
    model = play(built(FIXED % (0, ""), trusted), start, [reply(sent)]).model
    assert (model["0.running_mean"], model["0.running_var"], model["0.bias"]) == (2, 2, 0.5)
