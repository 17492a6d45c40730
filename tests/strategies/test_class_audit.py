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
        (Blobs(100, validation=8), [(0, 1), range(20, 25), range(30, 40)]),
    ],
    ids=["two classes", "iid", "binary", "hundred classes"],
)
def test_one_honest_client_is_told_from_a_majority_of_flippers(blobs, holdings):
    audit = blobs.audit()
    for _ in range(3):
        sent = updates(blobs.honest(holdings[0]), *map(blobs.flipper, holdings))
        outcome = audit.aggregate(blobs.model, sent)
    assert kept(outcome) == [True, False, False, False]
    assert all(verdict.reason for verdict in outcome.verdicts[1:])


def test_with_two_classes_a_slight_step_the_wrong_way_is_chance():
    blobs = Blobs(2)
    start, wrong = blobs.model["w"], blobs.flipper((0, 1))["w"]
    steps = [{"w": start + share * (wrong - start)} for share in (0.01, 1)]
    assert kept(blobs.judge(*steps)) == [True, False]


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


def test_a_free_rider_is_dropped_and_an_overflowing_model_does_no_harm():
    blobs = Blobs()
    huge = {"w": np.sign(blobs.model["w"]) * 3e38}
    with np.errstate(all="ignore"):
        outcome = blobs.judge(blobs.model, huge, blobs.honest(range(10)))
    assert outcome.verdicts[0].code == "unchanged"
    assert np.abs(outcome.model["w"]).max() < 10


def test_a_flipper_is_told_which_images_it_mislabelled():
    blobs = Blobs()
    [verdict] = blobs.judge(blobs.flipper((0, 1))).verdicts
    assert verdict.reason in (
        "mislabelled: what it calls 'j' looks like 'a'",
        "mislabelled: what it calls 'i' looks like 'b'",
    )


def test_a_verdict_does_not_depend_on_the_peers():
    blobs = Blobs()
    flipper, crowd = blobs.flipper((0, 1)), [{"w": 5 * blobs.flipper(range(10))["w"]}] * 3
    alone, among = blobs.judge(flipper), blobs.judge(flipper, *crowd)
    assert alone.verdicts[0].score == pytest.approx(among.verdicts[0].score, abs=1e-3)


def test_an_echo_of_the_model_hides_no_flip():
    blobs = Blobs()
    cloaked = {"w": blobs.flipper((0, 1))["w"] + 3 * blobs.model["w"]}
    assert kept(blobs.judge(cloaked)) == [False]


def test_a_class_without_validation_images_is_left_out():
    blobs = Blobs(validation=[30] * 4 + [0] + [30] * 5)
    outcome = blobs.judge(blobs.honest((5, 8)), blobs.flipper((1, 2)))
    assert kept(outcome) == [True, False]


def test_a_payload_that_the_audit_cannot_see_is_bounded():
    blobs = Blobs()
    honest = blobs.honest(range(10))
    loaded = {"w": honest["w"] + 1000}  # the same shift of every logit changes no prediction
    moved = blobs.judge(loaded).model["w"] - blobs.model["w"]
    assert np.linalg.norm(moved) < 8 * np.linalg.norm(honest["w"] - blobs.model["w"])


def test_a_good_record_runs_out():
    blobs = Blobs()
    audit = blobs.audit()
    for _ in range(9):
        audit.aggregate(blobs.model, updates(blobs.honest((0, 1))))
    turncoat = [
        kept(audit.aggregate(blobs.model, updates(blobs.flipper((0, 1))))) for _ in range(8)
    ]
    assert (turncoat[0], turncoat[-1]) == ([True], [False])


def test_example_counts_play_no_part():
    blobs = Blobs()
    pair = blobs.honest((0, 1)), blobs.honest((2, 3))
    modest, inflated = (
        blobs.audit().aggregate(blobs.model, updates(*pair, examples=[1, count]))
        for count in (1, 10**6)
    )
    assert modest.verdicts == inflated.verdicts
