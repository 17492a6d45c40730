import hashlib
import urllib.error

import medmnist
import numpy as np
import pytest

from clients.data import medical, sources
from clients.data.flower_datasets import read_flower_dataset
from clients.data.npz import read_npz
from clients.data.options import ReadOptions
from clients.errors import DataError
from tests.support import write_pictures

IMAGES, LABELS = np.zeros((6, 4, 4), np.uint8), np.arange(6).reshape(6, 1) % 3


@pytest.fixture
def no_network(monkeypatch):
    def refuse(*arguments, **keywords):
        raise urllib.error.URLError("Network is unreachable")

    monkeypatch.setattr("urllib.request.urlopen", refuse)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"train_labels": LABELS - 1}, "holds -1"),
        ({"train_labels": LABELS + 0.5}, "holds 0.5"),
        ({"train_labels": LABELS + 1}, "holds 3, which is not a whole number from 0 to 2"),
        ({"train_labels": LABELS[:5]}, "one label for each of 6"),
        ({"test_images": IMAGES}, "test_labels is missing"),
        ({"train_labels": np.array([None] * 6)}, "train_labels holds Python objects"),
    ],
)
def test_a_wrong_npz_is_refused_with_the_cause(tmp_path, arrays, message):
    np.savez(tmp_path / "x.npz", **{"train_images": IMAGES, "train_labels": LABELS} | arrays)
    with pytest.raises(DataError, match=message):
        read_npz([tmp_path / "x.npz"], ReadOptions(), classes="abc")


def test_a_cut_off_npz_names_the_file_and_the_cure(tmp_path):
    (tmp_path / "cifar10").mkdir()
    np.savez(file := tmp_path / "cifar10/train-0.npz", train_images=IMAGES, train_labels=LABELS)
    assert len(sources.cifar10(tmp_path).train) == 6
    file.write_bytes(file.read_bytes()[:200])
    with pytest.raises(DataError, match=r"train-0\.npz is damaged, cut off.*again"):
        sources.cifar10(tmp_path)


@pytest.mark.parametrize("name", ["cifar10", "cifar100", "mnist", "fashion_mnist", "svhn"])
def test_no_network_names_the_place_the_cause_and_the_cure(tmp_path, no_network, name):
    with pytest.raises(DataError, match=f"{tmp_path}.*unreachable.*data.dir"):
        getattr(sources, name)(tmp_path)


def test_torchvisions_own_files_are_read(tmp_path, no_network):
    (raw := tmp_path / "MNIST/raw").mkdir(parents=True)
    for split in ("train", "t10k"):
        header = np.array([2051, 6, 4, 4], ">i4").tobytes()
        (raw / f"{split}-images-idx3-ubyte").write_bytes(header + IMAGES.tobytes())
        header = np.array([2049, 6], ">i4").tobytes()
        (raw / f"{split}-labels-idx1-ubyte").write_bytes(header + np.uint8(LABELS).tobytes())
    data = sources.mnist(tmp_path)
    assert (data.train.shape, data.test.labels.tolist()) == ((1, 4, 4), [0, 1, 2, 0, 1, 2])


def test_the_medmnist_names_and_obstacles_agree_with_the_package():
    assert medical.catalogue() == list(medmnist.INFO)
    for flag, info in medmnist.INFO.items():
        is_unusable = "multi-label" in info["task"] or info["python_class"].endswith("3D")
        assert bool(medical.obstacle(flag)) == is_unusable


def test_medmnist_is_held_to_its_checksum(tmp_path, no_network, monkeypatch):
    with pytest.raises(DataError, match=r"bloodmnist\.npz.*unreachable"):
        medical.read_medmnist("bloodmnist", ReadOptions(folder=tmp_path))
    splits = {}
    for split in ("train", "val", "test"):
        splits |= {f"{split}_images": IMAGES, f"{split}_labels": LABELS}
    np.savez(file := tmp_path / "bloodmnist.npz", **splits)
    with pytest.raises(DataError, match="MD5"):
        medical.read_medmnist("bloodmnist", ReadOptions(folder=tmp_path))
    checksum = hashlib.md5(file.read_bytes()).hexdigest()
    monkeypatch.setitem(medmnist.INFO["bloodmnist"], "MD5", checksum)
    data = medical.read_medmnist("bloodmnist", ReadOptions(folder=tmp_path))
    assert data.classes[0] == "basophil"


def test_real_cifar10(real_data):
    data = sources.cifar10(real_data("cifar10"))
    assert (len(data.train), len(data.test), data.train.shape) == (50_000, 10_000, (3, 32, 32))
    assert data.train.labels[:5].tolist() == [6, 9, 9, 4, 1]


def test_flower_datasets_as_a_source(tmp_path):
    write_pictures(tmp_path / "set/train", count=3)
    write_pictures(tmp_path / "set/test", count=2)
    data = read_flower_dataset(
        str(tmp_path / "set"), ReadOptions(folder=tmp_path / "cache", size=4)
    )
    assert (data.classes, len(data.train), len(data.test)) == (["dark", "light"], 6, 4)
    assert data.train.images[data.train.labels == 1].min() > 180


def test_an_npz_in_fortran_order_trains_as_the_c_ordered_one(simulate, tmp_path):
    digits = sources.digits(tmp_path).train[:300]
    hashes = set()
    for order in "CF":
        images = np.asarray(digits.images[..., 0], order=order)
        np.savez(tmp_path / f"{order}.npz", train_images=images, train_labels=digits.labels)
        hashes.add(simulate(f"data.name={tmp_path}/{order}.npz").summary()["weights_sha256"])
    assert len(hashes) == 1


def test_an_npz_with_other_keys_names_as_labels_and_deep_values(tmp_path):
    images = np.arange(96, dtype=">f8").reshape(6, 4, 4)
    names = np.array(["cat", "Cat", "dog"] * 2)
    splits = {"x_train": images, "y_train": names, "valid_images": images, "valid_labels": names}
    np.savez(tmp_path / "x.npz", **splits, extra_images=images)
    data = read_npz([tmp_path / "x.npz"], ReadOptions())
    assert (data.classes, data.validation.labels.tolist()) == (["cat", "dog"], [0, 0, 1] * 2)
    assert (data.train.images.min(), data.train.images.max()) == (0, 255)
    assert "Not used from x.npz: extra_images." in data.remarks


def test_a_single_array_is_called_one(tmp_path):
    np.save(tmp_path / "x.npy", IMAGES)
    with pytest.raises(DataError, match=r"holds a single array.*savez"):
        read_npz([tmp_path / "x.npy"], ReadOptions())


@pytest.mark.parametrize(("size", "side"), [(64, 64), (100, 128), (224, 224)])
def test_a_large_medmnist_size_reads_the_official_large_file(
    tmp_path, no_network, monkeypatch, size, side
):
    options = ReadOptions(folder=tmp_path, size=size)
    with pytest.raises(DataError, match=rf"bloodmnist_{side}\.npz.*data.subset: 28"):
        medical.read_medmnist("bloodmnist", options)
    file = tmp_path / f"bloodmnist_{side}.npz"
    np.savez(file, train_images=np.zeros((6, side, side), np.uint8), train_labels=LABELS)
    checksum = hashlib.md5(file.read_bytes()).hexdigest()
    monkeypatch.setitem(medmnist.INFO["bloodmnist"], f"MD5_{side}", checksum)
    assert medical.read_medmnist("bloodmnist", options).train.shape == (1, side, side)


def test_a_flower_datasets_columns_splits_and_subsets(tmp_path):
    import datasets

    features = {
        "domain": datasets.ClassLabel(names=["art", "photo"]),
        "label": datasets.ClassLabel(names=["a", "b", "c"]),
        "image": datasets.Image(),
        "writer": datasets.Value("string"),
    }
    columns = {
        "domain": [0, 1] * 3,
        "label": LABELS[:, 0],
        "image": list(IMAGES),
        "writer": ["w10", "w2", "w2"] * 2,
    }
    rows = datasets.Dataset.from_dict(columns, datasets.Features(features))
    listing = "---\nconfigs:\n"
    for subset, count in (("large", 6), ("small", 3)):
        listing += f"- {{config_name: {subset}, data_files: ["
        for split in ("train", "valid", "extra"):
            rows.take(count).to_parquet(tmp_path / f"set/{subset}-{split}.parquet")
            listing += f"{{split: {split}, path: {subset}-{split}.parquet}}, "
        listing += "]}\n"
    (tmp_path / "set/README.md").write_text(listing + "---\n")

    def read(**options):
        options = ReadOptions(folder=tmp_path / "cache", **options)
        return read_flower_dataset(str(tmp_path / "set"), options)

    data = read(subset="large", client="writer")
    assert (data.classes, len(data.validation)) == (["a", "b", "c"], 6)
    assert (data.clients, data.owners.tolist()) == (["w2", "w10"], [1, 0, 0] * 2)
    assert "extra" in data.remarks[-1]
    data = read(subset="small", label="domain")
    assert (data.classes, len(data.train)) == (["art", "photo"], 3)
    with pytest.raises(DataError, match=r"data\.label to one of: domain, label"):
        read(subset="small", label="kind")
