"""The scan's two stages, on a linear model of 10x10 images with one pattern for each class."""

import numpy as np
import torch

from strategies.chain import Chain
from strategies.class_audit import ClassAudit
from strategies.context import StrategyContext
from strategies.trigger_scan import TriggerScan
from tests.support import updates

CLASSES = 4
RNG = np.random.default_rng(0)
PATTERNS = RNG.choice([-1.0, 1.0], (CLASSES, 1, 10, 10)).astype(np.float32)
PATTERNS[:, :, :2, :2] = 0  # the corner is empty in every clean image
LABELS = np.repeat(range(CLASSES), 25)
IMAGES = PATTERNS[LABELS] + RNG.normal(0, 0.1, (100, 1, 10, 10)).astype(np.float32)
MODEL = {"1.weight": 0.01 * PATTERNS.reshape(CLASSES, -1)}


def trusted():
    net = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(100, CLASSES, bias=False))
    return StrategyContext.from_torch(net, (IMAGES, LABELS), seed=0)


def honest(growth=1.2):
    return {"1.weight": growth * MODEL["1.weight"]}


def backdoored():
    weights = honest()["1.weight"].reshape(CLASSES, 10, 10)
    weights[3, :2, :2] = 0.5
    return {"1.weight": weights.reshape(CLASSES, -1)}


def corner(model):
    return model["1.weight"].reshape(CLASSES, 10, 10)[3, :2, :2].sum()


def test_the_detector_bans_whoever_teaches_a_patch():
    scan = TriggerScan(trusted())
    outcome = scan.aggregate(MODEL, updates(honest(), backdoored(), honest(1.1)))
    assert [verdict.code for verdict in outcome.verdicts] == ["", "backdoor", ""]
    assert scan.targets == {3}


def test_a_ban_ends_after_five_clean_rounds():
    scan = TriggerScan(trusted())
    scan.bans[1] = (3, 0)
    kept = [scan.aggregate(MODEL, updates(honest(), honest())).verdicts[1].kept for _ in range(5)]
    assert kept == [False] * 4 + [True]


def test_the_repair_weakens_a_patch_that_the_model_has_learnt():
    scan, model = TriggerScan(trusted()), backdoored()
    sent = {"1.weight": model["1.weight"] + 2 * MODEL["1.weight"]}
    assert corner(scan.aggregate(model, updates(sent)).model) < 0.9 * corner(model)


def test_the_scan_may_come_before_the_audit():
    flipped = {"1.weight": MODEL["1.weight"] + MODEL["1.weight"][::-1]}
    chain = Chain(TriggerScan(trusted()), ClassAudit(trusted()))
    outcome = chain.aggregate(MODEL, updates(honest(), backdoored(), flipped, honest(1.1)))
    assert [verdict.code for verdict in outcome.verdicts] == ["", "backdoor", "mislabelled", ""]
