import numpy as np
import pytest

from edge.messages import EdgeReport, Envelope, Reply
from edge.transport.codec import decode, encode
from strategies.base import Verdict


def test_an_envelope_arrives_as_it_left():
    model = {"z": np.float32([[1, 2], [3, 4]]).T, "a": np.array(7), "empty": np.zeros((0, 2))}
    report = EdgeReport(verdicts=[(3, Verdict(kept=np.False_, score=np.inf))], means={"x": (1, 2)})
    sent = Envelope(replies={5: Reply(model=model, report=report)}, states={"a": b"\xff", "b": b""})
    arrived = decode(Envelope, encode(sent))
    assert (arrived.states, arrived.replies[5].report) == (sent.states, report)
    assert list(arrived.replies[5].model) == list(model)
    for name, values in model.items():
        np.testing.assert_array_equal(arrived.replies[5].model[name], values, strict=True)


@pytest.mark.parametrize(
    "reply", [{"model": {"w": [1, 2]}}, {"metrics": {"x": "high"}}, {"report": {"usable": -1}}]
)
def test_a_reply_of_the_wrong_types_is_refused(reply):
    with pytest.raises(ValueError, match="replies"):
        decode(Envelope, encode({"replies": {0: reply}}))
