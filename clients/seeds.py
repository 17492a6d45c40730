"""Where randomness comes from: a seed in simulation, and the operating system at real sites."""

import random
import secrets
import zlib

import numpy as np
from numpy.typing import NDArray

_TWISTER_WORDS = 624
"""The size of a Mersenne Twister's state, in numbers of 32 bits."""
_TORCH_STATE_BYTES, _TORCH_HEADER_BYTES = 5056, 24


def derive(seed: int, purpose: str, *place: int) -> np.random.Generator:
    """Make a generator that depends only on the arguments, not on the order of calls or on workers.

    `place` holds whatever tells one draw from another, such as the round and the client.
    """
    key = (zlib.crc32(purpose.encode()), *place)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


def seed_from_system() -> None:
    """Give Python's, NumPy's and PyTorch's global generators states that nobody can guess."""
    import torch

    random.seed()
    np.random.seed(_random_words())
    torch.seed()
    # PyTorch's CPU generator uses only 32 bits of a seed, and an attacker could try them all.
    # So its whole state is replaced, provided that it has the layout that we know.
    state = torch.get_rng_state()
    if len(state) == _TORCH_STATE_BYTES:
        words = torch.from_numpy(_random_words().astype(np.uint64).view(np.uint8))
        state[_TORCH_HEADER_BYTES : _TORCH_HEADER_BYTES + len(words)] = words
        torch.set_rng_state(state)


def _random_words() -> NDArray[np.uint32]:
    return np.frombuffer(secrets.token_bytes(4 * _TWISTER_WORDS), np.uint32)
