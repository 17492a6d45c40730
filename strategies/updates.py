"""What a reply must hold before any strategy may use it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from flwr.app import Message
from numpy.typing import NDArray

from strategies.arrays import Weights, cast_like, unpack
from strategies.codes import Code
from strategies.metrics import CLIENT_COUNT, EXAMPLES, merged, own_means, values_of

MAX_EXAMPLES = 10**9


class UnusableReplyError(ValueError):
    def __init__(self, code: Code, **details: object) -> None:
        super().__init__(code.reason(**details))
        self.code, self.details = code, details


def _malformed(fault: str) -> UnusableReplyError:
    return UnusableReplyError(Code.MALFORMED, fault=fault)


@dataclass(frozen=True)
class Update:
    """One sender's checked model."""

    sender: int
    weights: Weights
    examples: int
    """As the sender reports them."""
    client_count: int = 1
    """The clients that an edge speaks for."""
    metrics: Mapping[str, float] = field(default_factory=dict)
    counts_clients: bool = False
    """Whether it comes from an edge that counts its clients equally, whatever they report."""
    trust: float = 1.0
    """What an audit earlier in the chain multiplies its share by."""

    @property
    def size(self) -> int:
        """What it counts for in a weighted mean."""
        return self.client_count if self.counts_clients else self.examples


def checked_update(
    sender: int, weights: Weights, metrics: Mapping[str, float], model: Weights
) -> Update:
    """Hold a reply to the `model` that it answers, or raise `UnusableReplyError`."""
    return Update(
        sender,
        conformed(weights, model),
        examples=_count(metrics.get(EXAMPLES), "example"),
        client_count=_count(metrics.get(CLIENT_COUNT, 1), "client"),
        metrics=values_of(own_means(metrics)),
    )


def mean_metrics(updates: Iterable[Update]) -> dict[str, float]:
    return values_of(merged(own_means({**u.metrics, EXAMPLES: u.size}) for u in updates))


def model_in(reply: Message) -> Weights:
    if reply.has_error():
        raise UnusableReplyError(Code.FAILED, error=reply.error.reason)
    if len(records := list(reply.content.array_records.values())) != 1:
        raise _malformed(f"sent {len(records)} models instead of one")
    try:
        return unpack(records[0])
    except Exception as error:  # a sender's bytes can trip NumPy in any way
        raise _malformed("sent unreadable arrays") from error


def metrics_in(reply: Message) -> dict[str, float]:
    records = reply.content.metric_records.values()
    return {k: v for record in records for k, v in record.items() if not isinstance(v, list)}


def conformed(weights: Weights, model: Weights) -> Weights:
    """`weights` with the order and dtypes of `model`, or an `UnusableReplyError`."""
    if odd := sorted(weights.keys() ^ model.keys()):
        raise _malformed(f"wrong keys: {odd[0]!r:.80} is missing or unknown")
    sound = {}
    for name, expected in model.items():
        values = np.asarray(weights[name])
        if values.shape != expected.shape:
            raise _malformed(f"wrong shape: {name} is {values.shape}, not {expected.shape}")
        if values.dtype != expected.dtype:
            values = _converted(name, values, expected.dtype)
        if not np.isfinite(values).all():
            raise UnusableReplyError(Code.NON_FINITE, array=name)
        if name.endswith("running_var") and (values < 0).any():
            raise _malformed(f"negative variance in {name}")
        sound[name] = values
    return sound


def _converted(name: str, values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Flower's own strategies return float32 as float64, and a counter of 7 as 6.999."""
    if values.dtype not in (np.float32, np.float64):
        raise _malformed(f"wrong type: {name} is {values.dtype}, not {dtype}")
    if not np.isfinite(values).all():
        raise UnusableReplyError(Code.NON_FINITE, array=name)
    with np.errstate(all="ignore"):
        return cast_like({name: values}, {name: np.empty(0, dtype)})[name]


def _count(value: object, what: str) -> int:
    if isinstance(value, int | float) and 1 <= value <= MAX_EXAMPLES and value == int(value):
        return int(value)
    raise _malformed(f"impossible {what} count: {value!r:.40}")
