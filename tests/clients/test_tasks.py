import numpy as np
import pytest
from pydantic import TypeAdapter

from clients.specs import ArraySpec
from clients.tasks import AnyTask
from clients.tasks.classification import Classification
from clients.tasks.client_app import ClientAppTask
from clients.tasks.metrics import Metric
from strategies.logits import calibration_bias

SPEC = ArraySpec(shape=(2,))
PETS = Classification(classes=("cat", "dog", "eel"), spec=SPEC)


@pytest.mark.parametrize("task", [PETS, ClientAppTask(spec=SPEC)])
def test_a_task_is_read_back_as_its_own_kind(task):
    assert TypeAdapter(AnyTask).validate_json(task.model_dump_json()) == task


def test_a_classifier_is_measured_by_example_and_by_class():
    logits, labels = 5 * np.eye(3)[[0, 0, 0, 1]], np.array([0, 0, 1, 1])
    figures = PETS.figures(logits, labels)
    assert PETS.score(logits, labels) == 0.75
    assert figures["recall"] == [1, 0.5, None]
    assert figures["loss"] == pytest.approx(np.log(np.exp(5) + 2) - 0.75 * 5)
    assert PETS.baseline_score(labels) == 0.5


def test_the_published_model_is_calibrated_as_strategies_calibrate_their_candidates():
    rng = np.random.default_rng(0)
    logits, labels = rng.normal([3, 0, 1], size=(50, 3)), rng.integers(2, size=50)
    bias = PETS.calibration(logits, labels)
    assert bias[0] < -1 and bias[2] == 0
    np.testing.assert_allclose(bias, calibration_bias(logits, labels), atol=1e-9)


def test_a_skipped_row_has_its_reason_in_place_of_a_class():
    columns = PETS.decode(np.array([[0.1, 0.7, 0.2], [np.nan] * 3]), ["", "totals"])
    assert list(columns) == ["class", "probability", "p(cat)", "p(dog)", "p(eel)"]
    assert columns["class"] == ["dog", "skipped: totals"]
    assert columns["probability"][0] == 0.7


def test_only_a_share_is_shown_in_per_cent():
    share, area = Metric("a", "a", "A"), Metric("b", "b", "B", is_share=False)
    assert (share.text(0.9312), share.gap(0.012)) == ("93.1%", "1.2 points")
    assert (area.text(0.9312), area.gap(0.012)) == ("0.931", "0.012")
