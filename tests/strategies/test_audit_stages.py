"""The audit's bounds and weights, on a model whose two logits are w[0] * x and w[1] * x."""

import numpy as np
import pytest

from strategies.cohort import Cohort
from strategies.trusted_bounds import LimitEffect, LimitGrowth, LimitLength
from strategies.weighting import WeighByEffect, WeighByHarm
from tests.support import context, updates, vector

INPUTS = np.tile([1.0, -1.0], 50)
LABELS = np.tile([0, 1], 50)


def trusted(*step):
    """The server's own training adds `step`. A third weight moves no logit."""

    def logits(models, rows=slice(None)):
        return np.array([np.outer(INPUTS[rows], model["w"][:2]) for model in models])

    def train(model, **_):
        return {"w": model["w"] + np.float32(step)}

    return context(labels=LABELS, logits=logits, train=train)


def bounded(stage, start, *changes):
    sent = updates(*(vector(*np.add(start, change)) for change in changes))
    return stage.bound(Cohort.of(vector(*start), ["w"], sent))


def changes_of(cohort):
    return np.array([update.weights["w"] - cohort.model["w"] for update in cohort.kept_updates()])


def test_growth_is_held_near_the_trusted_steps():
    changes = [9, 0], [9, 1], [-9, 1], [0.2, 1]
    growing, shrinking = (
        changes_of(bounded(LimitGrowth(trusted(0.5, 2), sign), [10, 0], *changes))
        for sign in (1, -1)
    )
    assert growing[:, 0] == pytest.approx([0.5, 0.5 + 0.5, -9, 0.2], abs=1e-5)
    assert shrinking[:, 0] == pytest.approx([9, 9, -0.5, 0.2], abs=1e-5)


def test_an_update_is_halved_until_it_moves_the_logits_by_fifteen_at_most():
    cohort = bounded(LimitEffect(trusted()), [0, 0], [14, -14], [56, -56])
    np.testing.assert_allclose(changes_of(cohort), [[14, -14], [14, -14]])


def test_length_is_allowed_in_proportion_to_the_effect():
    stage = LimitLength(trusted(1, -1, 0), multiple=4)
    cohort = bounded(stage, [0, 0, 0], [50, -50, 0], [1, -1, 50], [0, 0, 50])
    lengths = np.linalg.norm(changes_of(cohort), axis=1) / np.sqrt(2)
    assert lengths == pytest.approx([50, 4, 0], abs=1e-4)


def test_a_sender_weighs_as_little_as_it_teaches():
    cohort = bounded(WeighByEffect(trusted(1, -1)), [0, 0], [9, -9], [0.5, -0.5], [0.25, -0.25])
    assert cohort.shares == pytest.approx([0.4, 0.4, 0.2])


def test_a_sender_that_harms_the_mean_loses_weight_and_equal_ones_keep_theirs():
    remembered = {}
    cohort = bounded(WeighByHarm(trusted(), remembered), [0, 0], [1, -1], [1, -1], [-3, 3])
    first, second, harmful = cohort.shares
    assert first == pytest.approx(second) and harmful < first / 2
    assert remembered[2] < remembered[0] == 0
