"""Models with the layers that behave differently on a GPU, for `gpu_check`."""

from torch import Tensor, nn

from clients.data.examples import Shape


class Recurrent(nn.Module):
    """Reads an image row by row."""

    def __init__(self, shape: Shape, classes: int) -> None:
        super().__init__()
        self.rnn, self.head = nn.LSTM(shape[2], 32, batch_first=True), nn.Linear(32, classes)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.rnn(x.mean(1))[0].mean(1))


class Convolutional(nn.Module):
    """Pools over windows that overlap, whose gradients CUDA adds in any order."""

    def __init__(self, shape: Shape, classes: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(shape[0], 8, 3, padding=1), nn.ReLU(), nn.AdaptiveAvgPool2d(3), nn.Flatten()
        )
        self.head = nn.Linear(8 * 3 * 3, classes)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.body(x))
