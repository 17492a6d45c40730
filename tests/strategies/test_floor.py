"""The floor, on models that are only the share of 100 examples which they get right."""

import numpy as np

from strategies.comparison import lead
from strategies.floor import Floor
from tests.support import context, vector

LABELS = np.tile([0, 1], 50)


def floor(reserve):
    """Training on the validation examples gives a model with `reserve` of them right."""

    def logits(models):
        right = np.array([np.arange(100) < model["w"] for model in models])
        return np.eye(2)[np.where(right, LABELS, 1 - LABELS)]

    trusted = context(labels=LABELS, logits=logits, train=lambda *_, **__: vector(reserve))
    return Floor(trusted, folds=np.arange(100) % 5)


def choices(floor, *scores):
    return [floor.choose(n, vector(50), vector(score)) for n, score in enumerate(scores, 1)]


def test_a_lead_is_counted_in_standard_errors():
    assert lead(np.zeros(8), over=np.ones(8)) == 8 / 3


def test_the_reserve_is_published_until_the_federation_overtakes_it():
    first, second = choices(floor(reserve=80), 60, 90)
    assert (first.from_round, first.stand_in["w"], first.back_to) == (0, 80, None)
    assert (second.from_round, second.stand_in) == (2, None)


def test_a_dip_publishes_the_best_model_and_a_fall_goes_back_to_it():
    _, dip, fall = choices(floor(reserve=50), 90, 86, 60)
    assert (dip.from_round, dip.stand_in["w"], dip.back_to) == (1, 90, None)
    assert (fall.from_round, fall.back_to["w"]) == (1, 90)


def test_slow_drift_counts_against_the_best_round():
    assert choices(floor(reserve=50), *range(90, 70, -2))[-1].from_round == 1


def test_each_return_waits_twice_as_long_as_the_last():
    went_back = [bool(choice.back_to) for choice in choices(floor(reserve=50), 90, *[60] * 7)]
    assert np.flatnonzero(went_back).tolist() == [1, 3, 7]
