"""What a strategy may ask of the machine that it runs on."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from strategies.arrays import Weights
from strategies.updates import Update

if TYPE_CHECKING:
    from torch import Tensor, nn


@dataclass(frozen=True, kw_only=True)
class StrategyContext:
    """Given to a strategy whose constructor has a `context` argument."""

    labels: NDArray[np.int64]
    """The labels of the validation examples."""

    logits: Callable[..., NDArray[np.float32]]
    """Run a list of models on the validation examples, or on the `rows` given after it.

    The result is [model, example, class].
    """

    parameters: Sequence[str]
    """The arrays that training moves. The rest are buffers, such as BatchNorm statistics."""

    train: Callable[..., Weights]
    """Train weights on the validation examples as a client would on its own.

    The keywords `lr_factor`, `epochs` and `augment` change the client's settings. `steps` trains
    that many batches in place of epochs. `rows` has the indices of the examples to train on.
    """

    rng: np.random.Generator
    """The source of all of a strategy's randomness. In a simulation, it derives from the seed."""

    classes: Sequence[str] = ()
    """Their names, by label."""

    module: Callable[[Weights], AbstractContextManager["nn.Module"]] | None = None
    """Lends the PyTorch model with these weights, in evaluation mode, for a `with` block."""

    inputs: Callable[[NDArray[np.int64]], "Tensor"] | None = None
    """These rows of the validation examples, as that model takes them."""

    held_out: NDArray[np.int64] = field(default_factory=lambda: np.arange(0))
    """The examples on which the floor checks the model, which must not be trained on them."""

    count_attackers: Callable[[Sequence[Update]], int] | None = None
    """Given only to a simulated rival, under `true_attacker_count`."""

    @property
    def can_run_model(self) -> bool:
        """Whether there is a PyTorch model, and a batch of validation examples to run it on."""
        return bool(self.module and self.inputs) and len(self.labels) > 1

    def attackers_among(self, updates: Sequence[Update], assumed: int) -> int:
        """The true count if there is one, or else `assumed`. One sender is always left over."""
        count = self.count_attackers(updates) if self.count_attackers else assumed
        return min(count, len(updates) - 1)

    def sample(self, most: int) -> NDArray[np.int64]:
        """The rows of a random `most` of the validation examples, or of all if there are fewer."""
        return self.rng.permutation(len(self.labels))[:most]

    def class_name(self, label: int) -> str:
        name = self.classes[label] if label < len(self.classes) else str(label)
        return f"class {name}" if name.isdigit() else f"'{name}'"

    @classmethod
    def from_torch(
        cls,
        model: "nn.Module",
        data: Any,
        *,
        lr: float = 0.01,
        seed: int | None = None,
        classes: Sequence[str] = (),
    ) -> "StrategyContext":
        """For a plain Flower app, whose arrays are named as in the model's `state_dict`.

        `data` is the validation set: a DataLoader, a Dataset, or a pair of inputs and labels.
        `lr` is that of `train`, which makes one pass of SGD and does not augment.
        """
        from strategies.torch_context import TorchValidation

        rng = np.random.default_rng(seed)
        validation = TorchValidation(model, data, lr, rng)
        named = model.named_parameters(remove_duplicate=False)
        return cls(
            labels=validation.labels.cpu().numpy(),
            logits=validation.logits,
            parameters=[name for name, parameter in named if parameter.requires_grad],
            train=validation.train,
            rng=rng,
            classes=classes,
            module=validation.lend,
            inputs=lambda rows: validation.inputs[rows],
        )
