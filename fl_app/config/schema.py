"""Every setting, with its default and its meaning. docs/configuration.md is generated from this."""

import math
import os
from pathlib import PurePath
from typing import Annotated, Any, Literal

from platformdirs import user_cache_dir
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

MAX_CLIENTS = 100_000


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number, not true or false")
    return value


def _rising(span: tuple[float, float]) -> tuple[float, float]:
    if span[0] >= span[1]:
        raise ValueError("must be [low, high], with low below high")
    return span


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | int) else value


Text = Annotated[str, Field(coerce_numbers_to_str=True)]
_Number = BeforeValidator(_not_a_flag)
Count = Annotated[int, Field(ge=1, le=10**9), _Number]
Natural = Annotated[int, Field(ge=0, le=2**63 - 1), _Number]
Share = Annotated[float, Field(ge=0, le=1), _Number]
Positive = Annotated[float, Field(gt=0), _Number]
NonNegative = Annotated[float, Field(ge=0), _Number]


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )


class Component(Section):
    """A name, and the options of whatever it names."""

    model_config = ConfigDict(extra="allow")

    name: str
    """A built-in name, an entry point, `module:name` or `file.py:name`."""

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class Strategy(Component):
    true_attacker_count: bool = False
    """In a simulation, tell the strategy in each round how many of its senders attack.

    It is for `krum`, `multikrum`, `bulyan`, `trimmed-mean`, `boba` and `nnm`.
    """
    then: "Strategy | None" = None
    """The next strategy in a chain. It gets the updates that this one has kept."""

    @property
    def stages(self) -> list["Strategy"]:
        return [self, *(self.then.stages if self.then else ())]

    @property
    def label(self) -> str:
        return " then ".join(PurePath(stage.name).name for stage in self.stages)


class Model(Component):
    pretrained: bool | None = None
    """Start from the published weights. On by default for timm's models, off for torchvision's."""
    train: Text | list[Text] | None = None
    """What to train: `all` (the default), `head`, or name patterns. The rest is frozen."""
    input_size: Annotated[Count, Field(le=2048)] | None = None
    """Resize images to this side on the device. A pretrained model's default is its own."""
    input_interpolation: Literal["published", "bilinear", "bicubic"] | None = None
    """How images are resized to `input_size`: `bilinear`, `bicubic` or `published`.

    `published` is the way that a pretrained model was trained with, and is its default. For any
    other model the default is `bilinear`.
    """
    weights: str | None = None
    """A run's folder or a safetensors file to start from."""
    backbone: str | None = None
    """A frozen timm or torchvision model, whose features this model reads."""
    arguments: dict[str, Any] = {}
    """You need not set this.

    If your own model has an argument with the name of one of these settings, such as `input_size`,
    the value that you give goes to your model, and config.yaml records it here.
    """

    @property
    def options(self) -> dict[str, Any]:
        return super().options | self.arguments


def _default_data_folder() -> str:
    folder = os.environ.get("HEDGEROW_DATA") or user_cache_dir("hedgerow")
    return os.path.abspath(os.path.expanduser(folder))  # noqa: PTH100, PTH111


class Data(Section):
    model_config = ConfigDict(extra="allow")  # a plug-in's options

    name: str | None = "digits"
    """A data set from `hedgerow list`, a path, `flwr:NAME`, or a function as `file.py:name`."""
    dir: str = Field(default_factory=_default_data_folder)
    """Where named data sets are kept: `$HEDGEROW_DATA`, else the user's cache folder."""
    size: Annotated[Count, Field(le=1024)] | None = None
    """Resize the images to a square of this many pixels a side.

    By default, images of one size keep it. Images of mixed sizes get the model's input size if it
    has one, and otherwise 32.
    """
    range: Annotated[tuple[float, float], AfterValidator(_rising)] | None = None
    """The values that become black and white in images of over 8 bits. By default, their span."""
    mean: float | list[float] | None = None
    """Pixels run from 0 to 1, and the model sees (pixel - mean) / std.

    Give one number, or one for each channel. The default is 0.5, or a pretrained model's own.
    """
    std: Positive | list[Positive] | None = None
    """The divisor that goes with `mean`. The default is 0.25, or a pretrained model's own."""
    subfolders: bool = False
    """Folders inside a class's folder are never classes, even where their names repeat."""
    label: Text | None = None
    """The column to predict, in a table or a Flower Datasets set. By default `label`."""
    client: Text | None = None
    """The column that says whose each example is."""
    drop: Annotated[list[Text], BeforeValidator(_as_list)] = []
    """Columns of a table to leave out."""
    categorical: Annotated[list[Text], BeforeValidator(_as_list)] = []
    """Columns of a table that hold codes, whatever those look like."""
    group: Text | None = None
    """A column such as a patient's id. Rows with the same value all go to the same split.

    The model does not see this column.
    """
    time: Text | None = None
    """A column of dates or numbers. The latest rows are the test split, at each site too."""
    encoding: str | None = None
    """The text encoding of a CSV file that is not UTF-8, such as `cp1252`."""
    decimal: Literal[".", ","] | None = None
    """A table's decimal mark, where its numbers could be read either way."""
    image: Text | None = None
    """The column of images, where there are several."""
    subset: Text | None = None
    """The sheet of a workbook, the subset of a Flower Datasets set, or a MedMNIST file's side."""
    limit: Count | None = None
    """The clients share only this many examples."""
    validation: Annotated[Share, Field(lt=1)] = 0.1
    """Share of the training examples that the servers hold out for validation.

    If the data has a validation split of its own, that is used instead. 0 means no validation set
    at all, even then.
    """
    scoring: Count | None = None
    """Strategies, calibration and the screen see only this many of the validation examples."""
    local_test: Annotated[Share, Field(lt=1)] = 0.0
    """Share of each client's examples that it holds out: 20% where the data names its clients."""
    partition: Component = Component(name="iid")
    """How the examples are shared out. Ignored where the data names its clients."""


class Topology(Section):
    clients: Annotated[Count, Field(le=MAX_CLIENTS)] = 10
    """Where the data names its clients, their number."""
    edges: Natural = 2
    """0 is a flat federation."""
    edge_rounds: Count = 1
    """Edge aggregations for each global one."""
    assignment: Literal["random", "by-class"] = "random"
    """`by-class` puts similar clients under one edge."""
    participation: Annotated[Share, Field(gt=0)] = 1.0
    """Share of each edge's clients sampled in a round, at least one."""
    dropout: Share = 0.0
    """Simulated chance that a sampled client fails to reply."""


class Schedule(Section):
    name: Literal["constant", "cosine", "step"] = "constant"
    """How the learning rate changes with the round."""
    final: Share = 0.05
    """`cosine`: the rate at the end, as a share of the first round's."""
    rounds: Count | None = None
    """`cosine`: the round in which the rate reaches `final` and stays. By default the last."""
    every: Count = 10
    """`step`: rounds between two cuts."""
    factor: Share = 0.5
    """`step`: what each cut multiplies the rate by."""

    def share(self, number: int, rounds: int) -> float:
        """The learning rate in round `number` of `rounds`, as a share of the first round's."""
        if self.name == "cosine":
            progress = min(1, (number - 1) / max(1, (self.rounds or rounds) - 1))
            wave = (1 + math.cos(math.pi * progress)) / 2
            return self.final + (1 - self.final) * wave
        return self.factor ** ((number - 1) // self.every) if self.name == "step" else 1.0


class Training(Section):
    epochs: Count = 1
    """Passes over a client's data in each round."""
    steps: Count | None = None
    """Batches in each round, in place of `epochs`."""
    batch_size: Count = 32
    """A last batch of one example joins the batch before it."""
    optimizer: Literal["sgd", "adam", "adamw"] = "sgd"
    """The clients' optimiser. Its state, such as momentum, is reset in each round."""
    lr: Positive = 0.02
    """The learning rate in round 1."""
    schedule: Schedule = Schedule()
    momentum: Annotated[Share, Field(lt=1)] = 0.9
    """For `sgd`."""
    weight_decay: NonNegative = 0.0
    """L2 penalty on all parameters. `adamw` applies it apart from the gradient."""
    clip_norm: Positive | None = None
    """Scale each batch's gradient down to at most this length."""
    balanced_loss: bool = False
    """Add the log of the client's class shares to the logits in its loss."""
    augment: bool = False
    """Random crops and horizontal flips, made on the device."""
    bf16: bool = False
    """Train under bfloat16 autocast."""
    stacked: bool = True
    """Train and score many clients as one model where that is faster."""


class Attack(Component):
    clients: Share = 0.2
    """Share of the clients that attack."""
    placement: Literal["random", "concentrated"] = "random"
    """`concentrated` fills one edge after another."""
    edges: Share = 0.0
    """Share of the edges that are compromised: all their clients attack, and they filter none."""
    start: Count = 1
    """The first round of the attack. Until then the attackers are honest."""
    rounds_on: Count = 1
    """With `rounds_off`: attack for this many rounds at a time."""
    rounds_off: Natural = 0
    """Honest rounds between two spells of attack."""
    inflate: Positive = 1.0
    """Attackers multiply the example count that they report by this."""

    def is_on(self, number: int) -> bool:
        since = number - self.start
        return since >= 0 and since % (self.rounds_on + self.rounds_off) < self.rounds_on


class Outliers(Section):
    data: str | None = None
    """The data set that outliers come from, named as in `data.name`. None injects nothing."""
    clients: Share = 1.0
    """Share of the clients that get outliers."""
    ratio: NonNegative = 0.1
    """Outliers added, relative to the client's clean size."""
    labels: Literal["source", "client"] = "source"
    """An outlier keeps its label (modulo the class count), or takes one of the client's."""
    screen: bool = False
    """Before training, each client sets aside the images that do not fit the validation set."""


class Link(Section):
    mbps: Annotated[Positive, Field(ge=1e-6)] = 1000.0
    """Megabits a second, each way."""


class Uplink(Link):
    latency_ms: Annotated[NonNegative, Field(le=1e9)] = 5.0
    """One way, to the server above."""


class ClientLink(Uplink):
    mbps: Annotated[Positive, Field(ge=1e-6)] = 20.0
    """Megabits a second, each way. These links only give `simulated_seconds`: nothing waits."""
    latency_ms: Annotated[NonNegative, Field(le=1e9)] = 30.0
    """One way, to its edge or, in a flat federation, the server."""


class Links(Section):
    client: ClientLink = ClientLink()
    edge: Uplink = Uplink()
    server: Link = Link()


class Config(Section):
    seed: Natural = 0
    """Fixes all randomness in a simulation.

    Real sites draw their batches, noise and client samples from the operating system instead.
    """
    rounds: Count = 20
    """Global rounds."""
    evaluate_every: Count = 1
    """Measure and publish the model only in every so many rounds, and in the last five."""
    workers: Literal["auto"] | Annotated[Count, Field(le=1024)] = "auto"
    """Ray actors. The result does not depend on it."""
    threads: Literal["auto"] | Annotated[Count, Field(le=1024)] = "auto"
    """Threads of one worker. `auto` is 1, unless a large model has fewer clients than cores."""
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    """`auto` takes a CUDA GPU where there is one, and else the CPU."""
    data: Data = Field(default_factory=Data)
    topology: Topology = Topology()
    model: Model | None = Model(name="cnn")
    """The model and its options. The default is `mlp` for a table."""
    client: Component | None = None
    """Your own `hedgerow.Client` or Flower ClientApp, and its options.

    If you name none, the clients use the built-in training.
    """
    training: Training = Training()
    edge: Strategy | None = None
    """The edges' strategy: `class-audit` unless named. A flat federation has none."""
    server: Strategy = Strategy(name="fedavg")
    """The global server's strategy: usually `class-audit`, or `median` with no validation set.

    The default is `fedavg` only where the edges neither run `class-audit` nor add noise.
    """
    attack: Attack | None = None
    """The simulated attack and its options. Without this section, nobody attacks.

    If the section has no name, the attack is `label-flip`.
    """
    outliers: Outliers | None = None
    network: Links = Links()
    calibrate: bool = True
    """Fit one bias a class to the published model. Off by default without a validation set."""
    floor: bool = False
    """Never publish a model that is plainly worse than an earlier one, or than one trained on the
    validation examples alone. On by default where either tier runs `class-audit`."""
    weight_averaging: Annotated[Share, Field(lt=1)] = 0.0
    """Publish a moving average of the rounds' models. 0 publishes the last model.

    With 0.7, each round's average is 0.7 times the one before, plus 0.3 times the new model.
    """
    tensorboard: bool = False
    """Also log each round under `tensorboard/` in the run's folder.

    It needs `pip install ".[tensorboard]"`.
    """
    paper_accuracy: Share | None = None
    """A published figure for this setting, which reports show beside the result."""

    def lasting(self, rounds: int) -> "Config":
        """With another number of rounds, and each round's learning rate as it was."""
        settings: dict[str, Any] = self.model_dump() | {"rounds": rounds}
        if (schedule := self.training.schedule).name == "cosine" and rounds != self.rounds:
            settings["training"]["schedule"]["rounds"] = schedule.rounds or self.rounds
        return Config.model_validate(settings)

    @model_validator(mode="after")
    def _refuse_contradictions(self) -> "Config":
        topology, attack = self.topology, self.attack
        if topology.edges > topology.clients:
            raise ValueError(
                f"topology.edges: {topology.edges} edges need as many clients, "
                f"and there are {topology.clients}"
            )
        if not topology.edges:
            lack = "a flat federation (topology.edges: 0) has none."
            if self.edge:
                raise ValueError(f"edge: {lack} Its defence goes under server:")
            if topology.edge_rounds > 1:
                raise ValueError(f"topology.edge_rounds: {lack}")
            if attack and attack.edges:
                raise ValueError(f"attack.edges: {lack}")
        if not self.data.validation:
            needs_validation = {
                "calibrate": self.calibrate,
                "floor": self.floor,
                "data.scoring": self.data.scoring,
                "outliers.screen": self.outliers and self.outliers.screen,
            }
            for key, is_set in needs_validation.items():
                if is_set:
                    raise ValueError(f"{key}: needs a validation set, and data.validation is 0")
        return self
