from statistics import NormalDist

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from clients.attacks.backdoor import Backdoor
from clients.attacks.base import Scene
from clients.attacks.blind_spot import BlindSpot
from clients.attacks.collusion import ALittleIsEnough, InnerProductManipulation, MinMax, papers_z
from clients.attacks.echoes import Cloak, Inflate
from clients.attacks.label_flip import LabelFlip
from clients.attacks.somersault import Somersault
from clients.data.examples import Examples
from clients.errors import DataError
from clients.tables.spec import TableSpec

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


@pytest.mark.parametrize(
    ("clients", "attackers", "share"),
    [(50, 24, 24 / 26), (10, 4, 4 / 6), (4, 3, 0.5), (4, 4, 0.75)],
)
def test_alies_z_leaves_just_enough_honest_supporters_beyond_it(clients, attackers, share):
    assert NormalDist().cdf(papers_z(clients, attackers)) == pytest.approx(share)


def test_alie_agrees_with_byzfl():
    import byzfl

    seen = np.random.default_rng(0).normal(size=(6, 5))
    forged = ALittleIsEnough(z=2).forge(np.zeros(5), scene(seen=seen))
    # ByzFL adds its deviations, and divides their squares by n - 1.
    assert forged == pytest.approx(byzfl.ALittleIsEnough(tau=-2 * (5 / 6) ** 0.5)(seen))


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


@pytest.mark.parametrize("channels", [1, 3])
def test_stripes_shift_alternate_columns_and_stay_within_the_grey_levels(channels):
    row = np.array([100, 100, 250, 5], np.uint8)
    data = Examples(np.tile(row[:, None], (2, 3, 1, channels)), np.arange(2))
    [image] = Backdoor(stripes=16).trigger(data).images
    assert (image == np.array([116, 84, 255, 0])[:, None]).all()


@pytest.mark.parametrize("options", [{"blend": 0.1}, {"place": (0, 0)}])
def test_stripes_are_refused_with_another_trigger(options):
    with pytest.raises(DataError, match="stripes cannot be used with"):
        Backdoor(stripes=16, **options).poison(DATA, 4, np.random.default_rng(0))


def test_stripes_are_refused_for_a_table():
    attack = Backdoor(stripes=16)
    vars(attack)["spec"] = TableSpec.model_construct()
    with pytest.raises(DataError, match=r"stripes.* are for images"):
        attack.poison(DATA, 4, np.random.default_rng(0))


def test_inflate_and_cloak_echo_the_model():
    update, known = np.array([2.0, 0]), scene(model=np.array([0, 10.0]))
    assert Inflate().forge(update, known) == pytest.approx([2, 9])
    assert Inflate(rate=0.5, honest=0).forge(update, known) == pytest.approx([0, 5])
    assert Cloak(scale=2).forge(update, known) == pytest.approx([4, 12])
    assert Cloak().poison(DATA, 4, np.random.default_rng(0)).labels[:4].tolist() == [3, 2, 1, 0]


@pytest.mark.parametrize("norm", [nn.Identity, nn.BatchNorm1d])
@pytest.mark.parametrize("bias", [True, False])
@torch.no_grad()
def test_somersault_prepares_unseen_then_reverses_the_logits_and_then_is_honest(bias, norm):
    torch.manual_seed(0)
    hidden = [nn.Linear(4, 6, bias), norm(6), nn.ReLU(), nn.Linear(6, 5, bias), nn.ReLU()]
    net, inputs = nn.Sequential(*hidden, nn.Linear(5, 3, bias)).double(), torch.randn(9, 4).double()
    net(inputs)  # BatchNorm gathers statistics
    model = parameters_to_vector(net.eval().parameters()).numpy()
    known = scene(model=model, shapes=[tuple(each.shape) for each in net.parameters()])

    def logits(change):
        vector_to_parameters(torch.tensor(model + change), net.parameters())
        found = net[:-1](inputs) @ net[-1].weight.T
        return (found - found.mean(dim=1, keepdim=True)).numpy()

    attack, honest = Somersault(prepare=1), np.ones_like(model)
    attack.check({name: values.numpy() for name, values in net.state_dict().items()})
    ballast, strike, later = (attack.forge(honest, known) for _ in range(3))
    assert logits(0).any()
    assert ballast @ ballast == pytest.approx(0.98 * model @ model)
    assert logits(ballast) == pytest.approx(1.3 * logits(0))
    assert logits(0.04 * strike) == pytest.approx(1.24 * 0.84 * logits(0))
    assert logits(0.5 * strike) == pytest.approx(4 * -1 * logits(0))
    assert later is honest


def test_somersault_reverses_a_model_with_no_hidden_layer():
    known = scene(model=np.array([1.0, -1]), shapes=[(2, 1)])
    assert Somersault(prepare=0).forge(np.zeros(2), known).tolist() == [-4, 4]


@pytest.mark.parametrize("attack", [BlindSpot(), Somersault()])
@pytest.mark.parametrize("shapes", [[(3, 2, 1, 1), (3,)], [(4, 2), (3, 4, 1, 1)]])
def test_a_model_that_does_not_end_in_a_linear_layer_is_refused(attack, shapes):
    with pytest.raises(DataError, match="ends in a linear layer"):
        attack.check({str(shape): np.zeros(shape) for shape in shapes})
