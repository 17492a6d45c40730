"""Finds state that a model keeps outside its `state_dict`, where no other process gets it."""

from contextlib import suppress

import torch
from torch import Tensor, nn

from clients.data.examples import Shape
from clients.training.plain import all_seeded

NOT_REPEATABLE = (
    "two copies with the same weights give different logits, so each process would have another "
    "model. Keep what it draws or learns in a parameter or a buffer (register_buffer), and not in "
    "a plain attribute"
)


@torch.no_grad()
def save_varying_buffers(model: nn.Module, twin: nn.Module, shape: Shape) -> set[str]:
    """Add to the `state_dict` each unsaved buffer that other processes could not make again.

    Those are drawn from a generator that cannot be seeded, or changed by training. `twin` was built
    as `model` was, and is changed here. Returns the buffers' names.
    """
    # One training pass shows which buffers change. It may fail for a model that a client method
    # calls with further arguments.
    with all_seeded(0), suppress(Exception):
        twin.train()(torch.randn(2, *shape))
    saved, others = model.state_dict(), dict(twin.named_buffers(remove_duplicate=False))
    added = set()
    for name, buffer in model.named_buffers(remove_duplicate=False):
        if name not in saved and name in others and _differs(buffer, others[name]):
            owner, _, own_name = name.rpartition(".")
            model.get_submodule(owner).register_buffer(own_name, buffer, persistent=True)
            twin.get_submodule(owner).register_buffer(own_name, others[name], persistent=True)
            added.add(name)
    return added


@torch.no_grad()
def is_repeatable(model: nn.Module, twin: nn.Module, shape: Shape) -> bool:
    """Whether `twin` answers as `model` does, once it has been given its weights."""
    twin.load_state_dict(model.state_dict())
    logits = []
    for each in (model, twin):
        with all_seeded(0):
            logits.append(each.eval()(torch.randn(2, *shape)))
    return not _differs(logits[0], logits[1])


def _differs(first: Tensor, second: Tensor) -> bool:
    # A tensor whose shape changed is a cache that follows the size of the inputs, and not state.
    if first.shape != second.shape or first.is_sparse:
        return False
    return not torch.allclose(first, second, rtol=1e-5, atol=1e-6, equal_nan=True)
