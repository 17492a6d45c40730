"""How stages run, on numbers that can be checked by eye."""

import numpy as np
import pytest

from strategies.base import Role
from strategies.chain import Chain
from strategies.codes import Code
from strategies.cohort import Cohort
from strategies.pipeline import Bound, Filter, MeanOfChanges, MeanOfModels, Pipeline, Stages, Step
from strategies.server_momentum import ServerMomentum
from strategies.server_training import ServerTraining
from strategies.updates import Update
from strategies.vectors import clipping_factors
from tests.support import context, updates, vector


class DropNegative(Filter):
    def judge(self, cohort):
        return cohort.dropping(cohort.changes[:, 0] < 0, Code.POINTS_AWAY)


class ClipToFour(Bound):
    def bound(self, cohort):
        return cohort.rescaled(clipping_factors(cohort.lengths, 4))


class AddHundred(Step):
    def step(self, cohort, combined):
        return combined and {"w": combined["w"] + 100}


class Made(Pipeline):
    chain_role = Role.FILTER

    def __init__(self, *screens, steps=()):
        self.screens, self.steps = screens, steps

    def stages(self):
        return Stages(screens=self.screens, combiner=MeanOfChanges(), steps=self.steps)


def run(strategy, *values):
    return strategy.aggregate(vector(10), updates(*map(vector, values)))


def test_filters_then_bounds_then_the_mean_then_steps():
    outcome = run(Made(DropNegative(), ClipToFour(), steps=[AddHundred()]), 11, 3, 50)
    assert outcome.model["w"] == [100 + (11 + 14) / 2]
    assert [(v.kept, v.weight, v.code) for v in outcome.verdicts] == [
        (True, 0.5, ""),
        (False, 0, "points-away"),
        (True, 0.5, ""),
    ]


def test_in_a_chain_every_screen_runs_before_any_step():
    chain = Chain(Made(ClipToFour(), steps=[AddHundred()]), Made(DropNegative()))
    outcome = run(chain, 11, 3, 50)
    assert outcome.model["w"] == [100 + (11 + 14) / 2]
    assert [verdict.kept for verdict in outcome.verdicts] == [True, False, True]


def test_when_nobody_is_kept_only_server_training_moves_the_model():
    training = ServerTraining(context(train=lambda model, **_: {"w": model["w"] + 1}))
    momentum = ServerMomentum(mu=0, eta=2)
    assert run(Chain(Made(DropNegative()), momentum), 3).model is None
    assert run(Chain(Made(DropNegative()), Chain(training, momentum)), 3).model["w"] == [12]


@pytest.mark.parametrize("mean", [MeanOfModels(), MeanOfChanges()])
def test_a_mean_counts_an_edge_by_its_clients_and_covers_buffers(mean):
    def model(w, buffer):
        return vector(w) | {"buffer": np.float32([buffer])}

    sent = [Update(0, model(1, 8), examples=900), Update(1, model(5, 4), 1, client_count=3)]
    combined = mean.combine(Cohort.of(model(0, 0), ["w"], sent)).model
    assert (combined["w"], combined["buffer"]) == (4, 5)


def test_what_stages_share_is_computed_once():
    calls, cohort = [], Cohort.of(vector(0), ["w"], updates(vector(1)))
    cohort.once(calls.append, "first")
    cohort.rescaled(np.ones(1)).once(calls.append, "second")
    assert calls == ["first"]
