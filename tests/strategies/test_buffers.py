"""BatchNorm's statistics, held to the validation examples' own."""

import numpy as np
import torch

from strategies.buffers import TrustedBuffers
from strategies.cohort import Cohort
from strategies.context import StrategyContext
from tests.support import updates


def bounded_mean(*means):
    """The validation inputs are -1 and 1, and the model tells them apart by their sign."""
    net = torch.nn.Sequential(torch.nn.BatchNorm1d(1), torch.nn.Linear(1, 2))
    inputs, labels = torch.tensor([[-1.0], [1.0]] * 20), torch.tensor([0, 1] * 20)
    context = StrategyContext.from_torch(net, (inputs, labels), seed=0)
    model = {name: values.numpy().copy() for name, values in net.state_dict().items()}
    model["1.weight"] = np.float32([[-1], [1]])
    sent = updates(*(model | {"0.running_mean": np.float32([mean])} for mean in means))
    cohort = TrustedBuffers(context).bound(Cohort.of(model, context.parameters, sent))
    return cohort.buffers["0.running_mean"].item()


def test_sound_statistics_take_their_mean():
    assert bounded_mean(0.25, 0.75) == 0.5


def test_a_majority_cannot_move_them_far():
    assert abs(bounded_mean(0.1, 1e6, 1e6, 1e6)) < 3
