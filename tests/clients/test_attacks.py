import numpy as np
import pytest

from clients.attacks.backdoor import Backdoor
from clients.attacks.base import Scene
from clients.attacks.blind_spot import BlindSpot
from clients.attacks.collusion import ALittleIsEnough, InnerProductManipulation, MinMax, papers_z
from clients.attacks.label_flip import LabelFlip
from clients.data.examples import Examples
from clients.errors import DataError

DATA = Examples(np.full((400, 4, 4, 1), 7, np.uint8), np.arange(400) % 4)


def flipped(**options):
    return LabelFlip(**options).poison(DATA, 4, np.random.default_rng(0)).labels


def scene(**given):
    return Scene(
        **dict.fromkeys(["model", "shapes", "labels", "seen", "rng"]) | given, honest=2, attackers=1
    )


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [3, 2, 1, 0]),
        ({"mapping": "shift"}, [1, 2, 3, 0]),
        ({"mapping": "pair", "source": 2, "target": 0}, [0, 1, 0, 3]),
    ],
)
def test_mappings(options, expected):
    assert flipped(**options)[:4].tolist() == expected


def test_random_labels_are_always_wrong_and_probability_is_kept():
    assert set((flipped(mapping="random") - DATA.labels) % 4) == {1, 2, 3}
    assert 0.2 < np.mean(flipped(probability=0.25) != DATA.labels) < 0.3


def test_alie():
    forged = ALittleIsEnough(z=2).forge(np.zeros(2), scene(seen=np.array([[0, 1], [2, 1]])))
    assert forged.tolist() == [-1, 1]
    assert papers_z(50, 24) == pytest.approx(1.75, abs=0.01)  # the paper's worked example


def test_backdoor_success_counts_only_other_classes():
    triggered = Backdoor(target=1, size=2).trigger(DATA)
    assert (len(triggered), set(triggered.labels)) == (300, {1})
    assert triggered.images[0, 2:, 1:, 0].tolist() == [[7, 255, 0], [7, 0, 255]]


def test_blind_spot_touches_only_the_rows_of_classes_that_it_lacks():
    known = scene(model=np.ones(7), shapes=[(1,), (3, 2)], labels=np.array([0, 2]))
    forged = BlindSpot(budget=3).forge(np.array([1.0, 0, 0, 0, 0, 0, 0]), known)
    assert forged == pytest.approx([1, 0, 0, -2, -2, 0, 0])


@pytest.mark.parametrize("direction", ["std", "unit", "sign"])
def test_min_max_lies_exactly_as_far_from_the_honest_as_they_do_from_each_other(direction):
    seen = np.random.default_rng(0).normal(1, 1, size=(6, 20))
    forged = MinMax(direction=direction).forge(np.zeros(20), scene(seen=seen))
    widest = np.linalg.norm(seen[:, None] - seen, axis=2).max()
    assert np.linalg.norm(seen - forged, axis=1).max() == pytest.approx(widest)
    assert (forged - seen.mean(axis=0)).sum() < 0


def test_ipm_agrees_with_byzfl():
    import byzfl

    seen = np.random.default_rng(0).normal(size=(6, 5))
    forged = InnerProductManipulation(epsilon=3).forge(np.zeros(5), scene(seen=seen))
    assert forged == pytest.approx(byzfl.InnerProductManipulation(tau=3.0)(seen))


def marked(examples):
    return np.argwhere((examples.images != 7).any(axis=(0, 3))).tolist()


def test_a_split_backdoor_plants_pieces_of_the_whole_trigger():
    attack = Backdoor(size=2, place=(0, 1), pieces=2)
    pieces = {str(marked(attack.poison(DATA, 4, np.random.default_rng(n)))) for n in range(8)}
    assert pieces == {"[[0, 1], [0, 2]]", "[[1, 1], [1, 2]]"}
    assert marked(attack.trigger(DATA)) == [[0, 1], [0, 2], [1, 1], [1, 2]]


def test_a_blended_backdoor_moves_every_pixel_a_little():
    images = Backdoor(blend=0.1).trigger(DATA).images.astype(int)
    assert np.abs(images - 7).max() <= 25 and np.mean(images != 7) > 0.8


@pytest.mark.parametrize("options", [{"place": (2, 0)}, {"pieces": 10}])
def test_a_trigger_that_does_not_fit_is_refused(options):
    with pytest.raises(DataError, match=f"attack.{next(iter(options))}"):
        Backdoor(**options).poison(DATA, 4, np.random.default_rng(0))
