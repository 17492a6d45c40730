import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clients.data.examples import DataSet, Examples
from clients.data.outliers import add_outliers
from clients.data.partitions import by_classes, dirichlet, iid
from clients.data.splits import split
from clients.errors import DataError

LABELS = np.repeat(np.arange(10), 100)


def rng(seed=0):
    return np.random.default_rng(seed)


def numbered(count, offset=0):
    """Images that spell out their own row."""
    rows = np.arange(count) + offset
    return Examples(np.uint8([rows // 256, rows % 256]).T.reshape(-1, 1, 2, 1), rows % 10)


def rows_of(examples):
    return (examples.images[:, 0, :, 0] @ [256, 1]).tolist()


@given(
    st.sampled_from(
        [
            (iid, {}),
            (iid, {"amounts": "random"}),
            (by_classes, {"per_client": 2}),
            (by_classes, {"per_client": 5, "amounts": "random"}),
            (dirichlet, {"alpha": 0.01}),
            (dirichlet, {"alpha": 1.0}),
        ]
    ),
    st.integers(5, 60),
    st.integers(0, 99),
)
def test_every_image_is_used_once_and_no_client_is_empty(rule, clients, seed):
    partition, options = rule
    parts = partition(LABELS, clients, rng(seed), **options)
    assert sorted(np.concatenate(parts)) == list(range(1000))
    assert len(parts) == clients
    assert min(map(len, parts)) > 0
    if "per_client" in options:
        assert {len(set(LABELS[part])) for part in parts} == {options["per_client"]}


def test_a_class_that_runs_out_is_refused():
    with pytest.raises(DataError, match="class 1 has 2 examples"):
        by_classes(np.array([0] * 50 + [1] * 2), 5, rng(), per_client=2)


def test_dirichlet_with_a_huge_alpha_is_close_to_iid():
    for part in dirichlet(LABELS, 5, rng(), alpha=1e9):
        assert np.abs(np.bincount(LABELS[part]) - 20).max() <= 1


def test_the_splits_are_disjoint_and_the_test_split_is_the_same_for_every_seed():
    source = DataSet(train=numbered(1000), classes=list("0123456789"))
    first, second = (split(source, seed, 0.25, scoring=50, limit=None) for seed in (0, 1))
    held = [rows_of(part) for part in (first.scoring, first.tuning, first.test)]
    assert [len(part) for part in held] == [50, 150, 200]
    assert sorted([*first.pool, *np.concatenate(held)]) == list(range(1000))
    assert set(np.bincount(first.scoring.labels)) == {5}
    assert rows_of(first.test) == rows_of(second.test)
    assert rows_of(first.scoring) != rows_of(second.scoring)


def test_outliers_are_added_to_the_chosen_and_never_reused():
    def add(ratio):
        settings = {"ratio": ratio, "labels": "source", "classes": 10, "rng": rng()}
        settings["encode"] = lambda examples: examples
        return add_outliers([numbered(40)] * 3, [0, 2], numbered(50, offset=500), **settings)

    mixed = add(0.5)
    assert [len(share) for share in mixed] == [60, 40, 60]
    assert len({row for share in mixed for row in rows_of(share) if row >= 500}) == 40
    with pytest.raises(DataError, match="needs 80 outlier examples, and there are 50"):
        add(1.0)
