"""What a client does in a round. Importing this does not import PyTorch."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor, nn

    from clients.training.context import ClientContext

HOOKS = ("loss", "optimizer", "train")


class Client:
    """Override `loss`, `optimizer` or `train`. Attributes last from one round to the next."""

    context: "ClientContext"
    """This client and round. It is there in the three methods, and not yet in a constructor."""

    def loss(self, model: "nn.Module", inputs: "Tensor", labels: "Tensor") -> "Tensor":
        """Return the loss on one batch."""
        return self.context.loss(model(inputs), labels)

    def optimizer(self, model: "nn.Module") -> Any:
        """Make the optimizer that `training.optimizer` names. It is made anew in each round."""
        from torch import optim

        settings = self.context.settings
        shared: dict[str, Any] = {"lr": settings.lr, "weight_decay": settings.weight_decay}
        if settings.optimizer == "sgd":
            return optim.SGD(model.parameters(), momentum=settings.momentum, **shared)
        kind = optim.Adam if settings.optimizer == "adam" else optim.AdamW
        return kind(model.parameters(), **shared)

    def train(self, model: "nn.Module") -> Mapping[str, float] | None:
        """Train the global `model` in place, and return any metrics."""
        optimizer = self.optimizer(model)
        examples = 0
        total: Any = 0.0  # a tensor, so that a GPU is not waited for in each step
        for inputs, labels in self.context.batches():
            with self.context.autocast():
                loss = self.loss(model, inputs, labels)
            optimizer.zero_grad()
            loss.backward()
            self.context.adjust_gradients(model)
            optimizer.step()
            total = total + loss.detach() * len(labels)
            examples += len(labels)
        return {"train_loss": float(total / examples)}
