"""A user's model is the same one in every process, whatever it keeps outside its weights."""

import random

import numpy as np
import pytest
import torch

import hedgerow
from fl_app.errors import InputError
from fl_app.runs.folder import read_tensors, write_tensors
from tests.fl_app.test_fine_tuning import predicted_accuracy, runtime_of
from tests.support import assert_resumes_exactly, weights_of

PROJECTION = """
import random
import numpy as np
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        w = torch.as_tensor({draw}).float().reshape(64, 64) / 8
        {keep}
        self.out = nn.Linear(64, 10)

    def forward(self, x):
        return self.out((x.flatten(1) @ self.w).tanh())
"""
CENTRED = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(32), persistent=False)
        self.register_buffer("constant", torch.ones(32), persistent=False)
        self.first, self.out = nn.Linear(64, 32), nn.Linear(32, 10)

    def forward(self, x):
        x = self.first(x.flatten(1)).relu()
        if self.training:
            self.mean.lerp_(x.detach().mean(0), 0.1)
        return self.out(x * self.constant - self.mean)
"""
UNSAVED = 'self.register_buffer("w", w, persistent=False)'
UNSEEDABLE = "np.random.default_rng().normal(size=4096)"


def model_of(home, source):
    (home / "own.py").write_text(source)
    return f"model={home}/own.py:Net attack=none training.lr=0.1"


@pytest.mark.parametrize(
    ("draw", "keep"),
    [
        ("np.random.randn(4096)", UNSAVED),
        ("np.random.randn(4096)", "self.w = w"),
        ("[random.gauss() for _ in range(4096)]", UNSAVED),
        (UNSEEDABLE, UNSAVED),
    ],
)
def test_what_a_constructor_draws_is_the_same_everywhere(simulate, tmp_path, draw, keep):
    folder = simulate(model_of(tmp_path, PROJECTION.format(draw=draw, keep=keep)))
    accuracy = folder.summary()["accuracy"]
    assert accuracy > 0.6
    assert predicted_accuracy(folder, tmp_path) == pytest.approx(accuracy, abs=0.004)


def test_building_a_model_leaves_the_callers_generators_alone(tmp_path):
    setting = model_of(tmp_path, PROJECTION.format(draw="np.random.randn(4096)", keep=UNSAVED))
    np.random.seed(5)
    before = random.getstate()
    runtime_of(setting)
    assert np.random.rand() == np.random.RandomState(5).rand()
    assert random.getstate() == before


def test_a_draw_that_can_be_neither_seeded_nor_saved_is_refused(tmp_path):
    with pytest.raises(InputError, match="register_buffer"):
        runtime_of(model_of(tmp_path, PROJECTION.format(draw=UNSEEDABLE, keep="self.w = w")))


def test_a_buffer_that_training_changes_is_saved(tmp_path):
    folder = assert_resumes_exactly(tmp_path, model_of(tmp_path, CENTRED))
    weights = weights_of(folder)
    assert weights["mean"].any() and "constant" not in weights
    assert torch.equal(hedgerow.load_model(folder.path).network.mean, torch.tensor(weights["mean"]))

    del weights["mean"]  # as release 0.2.0 stored it
    write_tensors(folder.model_file, weights, read_tensors(folder.model_file)[1])
    assert not hedgerow.load_model(folder.path).network.mean.any()
