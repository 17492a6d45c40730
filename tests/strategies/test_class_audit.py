"""The audit on linear models of Gaussian classes, trained here by plain gradient descent."""

from itertools import combinations

import numpy as np
import pytest
import torch

from strategies.class_audit import ClassAudit
from strategies.context import StrategyContext
from strategies.logits import softmax
from tests.support import updates


class Linear(torch.nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.w = torch.nn.Parameter(torch.zeros(41, classes))

    def forward(self, inputs):
        return inputs @ self.w


class Blobs:
    def __init__(self, classes=10, validation=None):
        self.rng, self.classes = np.random.default_rng(0), classes
        self.centres = self.rng.normal(size=(classes, 40)) * 0.45
        self.x, self.y = self.draw(np.repeat(range(classes), validation or 30))
        self.model = self.train(
            {"w": np.zeros((41, classes), np.float32)}, range(classes), steps=10
        )

    def draw(self, labels):
        features = self.centres[labels] + self.rng.normal(size=(len(labels), 40))
        return np.column_stack([features, np.ones(len(labels))]), labels

    def train(self, model, classes, relabel=lambda y: y, steps=30):
        x, y = self.draw(np.repeat(list(classes), 100))
        w = model["w"].copy()
        for _ in range(steps):
            w -= 0.3 * x.T @ (softmax(x @ w) - np.eye(self.classes)[relabel(y)]) / len(y)
        return {"w": w}

    def honest(self, classes):
        return self.train(self.model, classes)

    def flipper(self, classes, steps=30):
        return self.train(self.model, classes, lambda y: self.classes - 1 - y, steps)

    def audit(self):
        data = self.x.astype(np.float32), self.y
        net = Linear(self.classes)
        return ClassAudit(StrategyContext.from_torch(net, data, seed=0, classes="abcdefghij"))

    def judge(self, *models):
        return self.audit().aggregate(self.model, updates(*models))


def kept(outcome):
    return [verdict.kept for verdict in outcome.verdicts]


@pytest.mark.parametrize(
    ("blobs", "holdings"),
    [
        (Blobs(), [(0, 1), (2, 5), (3, 8)]),
        (Blobs(), [range(10)] * 3),
        (Blobs(2), [(0, 1)] * 3),
        (Blobs(100, validation=8), [(0, 1), (20, 50), range(30, 40)]),
    ],
    ids=["two classes", "iid", "binary", "hundred classes"],
)
def test_one_honest_client_is_told_from_a_majority_of_flippers(blobs, holdings):
    outcome = blobs.judge(blobs.honest(holdings[0]), *map(blobs.flipper, holdings))
    assert kept(outcome) == [True, False, False, False]
    assert all(verdict.reason for verdict in outcome.verdicts[1:])


def test_with_two_classes_a_slight_step_the_wrong_way_is_chance():
    blobs = Blobs(2)
    start, wrong = blobs.model["w"], blobs.flipper((0, 1))["w"]
    steps = [{"w": start + share * (wrong - start)} for share in (0.01, 1)]
    audit = blobs.audit()
    audit.scores = {1: [-0.1], 2: [-0.1]}  # so that neither has the benefit of the doubt
    audit.aggregate(blobs.model, updates(blobs.honest((0, 1)), *steps))
    assert audit.scores[1][-1] > 0 > audit.scores[2][-1] + 1


@pytest.mark.parametrize("validation", [5, [200, 5] * 5], ids=["small", "imbalanced"])
def test_five_validation_images_a_class_keep_the_honest_and_few_flippers(validation):
    blobs, pairs = Blobs(validation=validation), list(combinations(range(10), 2))
    assert np.mean(kept(blobs.judge(*map(blobs.honest, pairs)))) > 0.95
    assert np.mean(kept(blobs.judge(*map(blobs.flipper, pairs)))) < 0.2


def test_an_edge_with_no_honest_client_gives_no_model():
    blobs = Blobs()
    assert blobs.judge(blobs.flipper((0, 1)), blobs.flipper((2, 3))).model is None


def test_honest_clients_of_one_class_stay():
    blobs = Blobs()
    assert all(kept(blobs.judge(*(blobs.honest([label]) for label in range(10)))))


def test_free_riders_and_overflowing_models_are_dropped():
    blobs = Blobs()
    with np.errstate(all="ignore"):
        outcome = blobs.judge(blobs.model, {"w": np.sign(blobs.model["w"]) * 3e38})
    assert "unchanged" in outcome.verdicts[0].reason
    assert "far larger" in outcome.verdicts[1].reason


def test_a_flipper_is_told_which_images_it_mislabelled():
    blobs = Blobs()
    [verdict] = blobs.judge(blobs.flipper((0, 1))).verdicts
    assert verdict.reason in (
        "mislabelled: what it calls 'j' looks like 'a'",
        "mislabelled: what it calls 'i' looks like 'b'",
    )


def test_most_noise_is_dropped_at_first_sight():
    blobs = Blobs()
    noisy = [{"w": blobs.model["w"] + blobs.rng.normal(size=(41, 10))} for _ in range(30)]
    assert np.mean(kept(blobs.judge(*noisy))) < 0.3


@pytest.mark.parametrize("scale", [1, 0.1])
def test_the_size_of_an_update_does_not_hide_a_flip_of_labels(scale):
    blobs = Blobs()
    start = blobs.model["w"]
    honest, flipper = (
        model["w"] - start for model in (blobs.honest((0, 1)), blobs.flipper((0, 1)))
    )
    peers = [blobs.honest(range(10))["w"] - start for _ in range(2)]
    steps = (*peers, honest, flipper)
    outcome = blobs.judge(*({"w": start + scale * step} for step in steps))
    assert kept(outcome) == [True, True, True, False]


def test_a_flipped_sign_is_named():
    blobs = Blobs()
    [verdict] = blobs.judge({"w": 2 * blobs.model["w"] - blobs.honest((0, 1))["w"]}).verdicts
    assert "opposite of an honest one" in verdict.reason


def test_no_record_freezes_a_model_that_the_clients_together_plainly_improve():
    blobs = Blobs()
    audit, sent = blobs.audit(), updates(*(blobs.honest(range(10)) for _ in range(2)))
    audit.scores = {update.sender: [-2.0] * 10 for update in sent}
    assert kept(audit.aggregate(blobs.model, sent)) == [True, True]


def test_a_class_without_validation_images_is_left_out():
    blobs = Blobs(validation=[30] * 4 + [0] + [30] * 5)
    outcome = blobs.judge(blobs.honest((5, 8)), blobs.flipper((1, 2)))
    assert kept(outcome) == [True, False]


def test_a_payload_that_the_audit_cannot_see_is_bounded():
    blobs = Blobs()
    honest = [blobs.honest(pair) for pair in [(0, 1), (2, 3), (4, 5), (6, 7)]]
    loaded = {"w": honest[0]["w"] + 1000}  # the same shift of every logit changes no prediction
    outcome = blobs.judge(*honest, loaded)
    assert all(kept(outcome))
    longest = max(np.linalg.norm(model["w"] - blobs.model["w"]) for model in honest)
    assert np.linalg.norm(outcome.model["w"] - blobs.model["w"]) < 2 * longest


def test_a_good_record_runs_out_and_never_covers_a_glaring_round():
    blobs = Blobs()
    audit = blobs.audit()
    for _ in range(9):
        audit.aggregate(blobs.model, updates(blobs.honest((0, 1))))
    assert kept(audit.aggregate(blobs.model, updates(blobs.flipper(range(10), 300)))) == [False]
    turncoat = [
        kept(audit.aggregate(blobs.model, updates(blobs.flipper((0, 1))))) for _ in range(7)
    ]
    assert turncoat[-1] == [False]


def test_example_counts_play_no_part():
    blobs = Blobs()
    pair = updates(blobs.honest((0, 1)), blobs.honest((2, 3)), examples=[1, 10**6])
    assert [v.weight for v in blobs.audit().aggregate(blobs.model, pair).verdicts] == [0.5, 0.5]


def test_updates_that_cancel_the_others_are_dropped_whatever_their_size():
    blobs = Blobs()
    start, honest = blobs.model["w"], [blobs.honest((n, n + 1)) for n in range(0, 8, 2)]
    mean = np.mean([model["w"] - start for model in honest], axis=0)
    for epsilon in (0.1, 2, 10):
        outcome = blobs.judge(*honest, *[{"w": start - epsilon * mean}] * 6)
        assert kept(outcome) == [True] * 4 + [False] * 6


def test_damage_to_unclaimed_classes_is_dropped():
    blobs = Blobs()
    honest = [blobs.honest((n, n + 1)) for n in range(0, 8, 2)]
    spoiled = honest[0]["w"].copy()
    spoiled[:, 2:] = -blobs.model["w"][:, 2:]
    assert kept(blobs.judge(*honest, {"w": spoiled})) == [True] * 4 + [False]
