import os
import unicodedata

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from clients.data.folders import read_folder
from clients.data.image_files import read_image
from clients.data.images import ImageSpec
from clients.data.layouts import FolderLayout
from clients.data.options import ReadOptions
from clients.errors import DataError
from tests.support import write_pictures

RAMP = np.linspace(0, 1, 48).reshape(4, 4, 3)


def read(root, **options):
    return read_folder(root, ReadOptions(**options))


def tree(root, folders):
    """Two images in each of these folders."""
    for folder in folders.split("|"):
        write_pictures(root, [folder], count=2)
    return root


def test_a_folder_as_people_really_keep_one(tmp_path):
    root = write_pictures(tmp_path / "my photos", ["10 chats", "2 chiens é"], count=2)
    cats = root / "10 chats"
    for name, mode in {"a.JPG": "CMYK", "b.gif": "P", "c.png": "RGBA", "d.bmp": "1"}.items():
        Image.new(mode, (20, 9)).save(cats / name)
    for stray in ("Thumbs.db", "._0.png", "notes.txt"):
        (cats / stray).write_text("not an image")
    write_pictures(root, [".ipynb_checkpoints", "__MACOSX"], count=1)
    data = read(root)
    assert data.classes == ["2 chiens é", "10 chats"]
    assert np.bincount(data.train.labels).tolist() == [2, 6]
    assert data.train.shape == (3, 32, 32)
    assert data.test is None


def test_split_folders_share_one_numbering(tmp_path):
    write_pictures(tmp_path / "Train", ["a", "b", "c"], count=3)
    write_pictures(tmp_path / "valid", ["a", "c"], count=1)
    write_pictures(tmp_path / "test", ["c"], count=2)
    data = read(tmp_path, size=4)
    assert (data.validation.labels.tolist(), data.test.labels.tolist()) == ([0, 2], [2, 2])
    write_pictures(tmp_path / "test", ["d"], count=1)
    with pytest.raises(DataError, match="d is a class with no training images"):
        read(tmp_path, size=4)


def test_a_class_called_train_is_a_class(tmp_path):
    assert read(write_pictures(tmp_path, ["bus", "train"])).classes == ["bus", "train"]


def test_a_folder_for_each_client(tmp_path):
    write_pictures(tmp_path / "clients/north", ["a", "b"], count=2)
    write_pictures(tmp_path / "clients/south", ["b"], count=3)
    data = read(tmp_path)
    assert data.owners.tolist() == [0, 0, 0, 0, 1, 1, 1]
    assert data.train.labels.tolist() == [0, 0, 1, 1, 1, 1, 1]


@pytest.mark.parametrize("length", [0, 70])
def test_a_cut_off_image_is_named(tmp_path, length):
    file = write_pictures(tmp_path) / "dark/3.png"
    file.write_bytes(file.read_bytes()[:length])
    with pytest.raises(DataError, match=r"dark/3\.png cannot be read"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("folders", "counts", "clients"),
    [
        ("training_set/cat|training_set/dog|testing_set/cat", (4, 0, 2), []),
        ("seg_train/seg_train/cat|seg_train/seg_train/dog|val2017/dog", (4, 2, 0), []),
        ("train/cat|train/dog|eval/cat", (4, 0, 2), []),
        ("train/cat|train/dog|eval/cat|test/cat|test/dog", (4, 2, 4), []),
        ("train/cat|train/dog|val/cat|valid/dog|test", (4, 4, 0), []),
        ("unpacked/cat|unpacked/dog", (4, 0, 0), []),
        ("cat/patient1|dog/patient2", (4, 0, 0), []),
        ("Clients/a/train/cat|Clients/a/test/cat|Clients/b/train/dog", (4, 0, 2), ["a", "b"]),
        ("train/clients/a/cat|train/clients/b/dog|test/dog", (4, 0, 2), ["a", "b"]),
    ],
)
def test_the_real_classes_are_found(tmp_path, folders, counts, clients):
    data = read(tree(tmp_path, folders))
    assert (data.classes, data.clients) == (["cat", "dog"], clients)
    assert tuple(len(part or ()) for part in (data.train, data.validation, data.test)) == counts


@pytest.mark.parametrize(
    "folders",
    [
        "hospA/cat|hospA/dog|hospB/cat",
        "train/hospA/cat|train/hospA/dog|train/hospB/dog",
        "hospA/train/cat|hospB/train/dog",
        "cat/train|cat/test|dog/train",
        "cat|dog|test",
        "train|test",
        "clients/a/cat|clients/a/dog|clients/b",
    ],
)
def test_a_layout_that_hides_the_classes_is_refused_with_the_layouts(tmp_path, folders):
    with pytest.raises(DataError, match="clients/NAME/CLASS"):
        read(tree(tmp_path, folders))


def test_repeating_subfolders_can_be_declared_as_such(tmp_path):
    tree(tmp_path, "cat/2023|cat/2024|dog/2023")
    assert read(tmp_path, subfolders=True).classes == ["cat", "dog"]


def test_every_file_is_read_or_counted(tmp_path):
    root = tree(tmp_path / "set", "train/cat|train/dog|extra/cat")
    picture = Image.new("RGB", (8, 8), "red")
    (root / "train/emu").mkdir()
    picture.save(root / "train/emu/a.jp2")
    picture.save(root / "train/cat/pages.tif", save_all=True, append_images=[picture])
    picture.save(root / "train/loose.png")
    (root / "train/dog/more").symlink_to(tree(tmp_path / "store", "x") / "x")
    (root / "train/dog/loop").symlink_to(root / "train")
    (root / "train/dog/gone.png").symlink_to("nowhere.png")
    (root / "train/dog/scan.dcm").write_text("x")
    data = read(root)
    assert np.bincount(data.train.labels).tolist() == [3, 4, 1]
    remarks = " ".join(data.remarks)
    for words in ("gone.png", "scan.dcm", "loose.png", "2 files (outside", "first page"):
        assert words in remarks


def test_a_class_with_no_readable_file_is_an_error(tmp_path):
    (tree(tmp_path, "cat|dog") / "emu").mkdir()
    (tmp_path / "emu/a.dcm").write_text("x")
    with pytest.raises(DataError, match=r"emu is a class with no image.*a\.dcm"):
        read(tmp_path)


def test_a_runs_figures_inside_the_data_are_no_class(tmp_path):
    tree(tmp_path, "cat|dog|runs/first/report-files")
    for name in ("config.yaml", "summary.json"):
        (tmp_path / "runs/first" / name).touch()
    assert read(tmp_path).classes == ["cat", "dog"]


def test_spellings_of_one_class_are_one_class_but_letters_keep_their_case(tmp_path):
    twin = unicodedata.normalize("NFD", "émeu")
    folders = f"a/cat|b/Cat|a/dog|b/dog |a/émeu|a/{twin}"
    data = read(tree(tmp_path / "set/clients", folders).parent)
    assert data.classes == ["cat", "dog", "émeu"]
    assert np.bincount(data.train.labels).tolist() == [4, 4, 4]
    assert "'cat' = 'Cat'" in data.remarks[0]
    assert read(tree(tmp_path / "letters", "a|A|b")).classes == ["A", "a", "b"]


def test_a_folder_name_in_latin_1_is_named(tmp_path):
    with pytest.raises(DataError, match=r"caf\\xe9 is not UTF-8"):
        read(tree(tmp_path, os.fsdecode(b"caf\xe9|tea")))


def write_png(file, values):
    file.write_bytes(imagecodecs.png_encode(values))


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    ("ending", "write", "values"),
    [
        ("png", write_png, np.uint16(RAMP * 4095)),
        ("tif", tifffile.imwrite, np.uint16(RAMP * 4095)),
        ("tif", tifffile.imwrite, np.int16(RAMP * 3000 - 1000)),
        ("tif", tifffile.imwrite, np.int8(RAMP * 254 - 127)),
        ("tif", tifffile.imwrite, np.uint32(RAMP * 4e9)),
        ("tif", tifffile.imwrite, np.float32(RAMP)),
        ("tif", tifffile.imwrite, RAMP * 1e-6),
    ],
)
def test_deep_images_share_one_scale(tmp_path, ending, write, values, channels):
    values, expected = (each[..., :channels] for each in (values, RAMP))
    for name, rows in (("low", slice(2)), ("high", slice(2, 4))):
        (tmp_path / name).mkdir()
        colour = {"photometric": "rgb"} if channels == 3 and ending == "tif" else {}
        write(tmp_path / name / f"0.{ending}", values[rows].squeeze().copy(), **colour)
    data = read(tmp_path)
    expected = 255 * expected / expected.max()
    np.testing.assert_allclose(np.vstack(data.train.images[::-1]), expected, atol=2)
    spec = ImageSpec(shape=data.train.shape, ranges=data.ranges)
    assert (read_image(tmp_path / f"low/0.{ending}", spec) == data.train.images[1]).all()


def test_a_hot_pixel_does_not_darken_the_set(tmp_path):
    values = np.uint16(np.linspace(0, 4095, 400).reshape(20, 20))
    values[0, 0] = 65535
    (tmp_path / "a").mkdir()
    write_png(tmp_path / "a/0.png", values)
    assert read(tmp_path).ranges["integer"][1] == 4095


def test_a_deep_file_for_an_8_bit_run_is_read_only_if_its_scale_is_plain(tmp_path):
    spec = ImageSpec(shape=(1, 1, 1))
    write_png(file := tmp_path / "deep.png", np.full((2, 2), 32768, np.uint16))
    assert read_image(file, spec).item() == 128
    write_png(file, np.full((2, 2), 4000, np.uint16))
    with pytest.raises(DataError, match=r"deep\.png holds integer values.*data\.range"):
        read_image(file, spec)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_photos_are_upright_in_content_and_size(tmp_path, orientation):
    grey = np.uint8(np.arange(6).reshape(2, 3) * 51)
    exif = Image.Exif()
    exif[0x0112] = orientation
    (tmp_path / "a").mkdir()
    for name in ("0.png", "1.tif"):
        Image.fromarray(grey).save(tmp_path / "a" / name, exif=exif)
    tifffile.imwrite(
        tmp_path / "a/2.tif", np.uint16(grey) * 257, extratags=[(0x0112, "H", 1, orientation)]
    )
    images = read(tmp_path).train.images
    assert images.shape[1:3] == ((3, 2) if orientation > 4 else (2, 3))
    assert (images == images[0]).all()
    assert (orientation == 1) == np.array_equal(images[0, ..., 0], grey)


def test_a_huge_image_is_thinned_before_it_becomes_floats(tmp_path):
    Image.new("L", (5200, 5000), 90).save(tree(tmp_path, "a|b") / "a/huge.png")
    assert (read(tmp_path, size=4).train.images[2] == 90).all()


def test_images_that_cannot_fit_in_memory_are_refused_before_they_are_read(tmp_path, monkeypatch):
    monkeypatch.setattr("clients.data.images.memory_limit", lambda: 10**6)
    with pytest.raises(DataError, match=r"4 images of 1000x1000 need.*data\.size"):
        read(tree(tmp_path, "a|b"), size=1000)


@pytest.mark.parametrize(
    ("image", "mask"), [("{}.png", "{}_mask_1.png"), ("images/{}.png", "masks/{}.png")]
)
def test_masks_beside_their_images_are_no_examples(tmp_path, image, mask):
    for name in ("with_mask", "without"):
        for file in (tmp_path / name / form.format(n) for form in (image, mask) for n in range(3)):
            file.parent.mkdir(parents=True, exist_ok=True)
            Image.new("L", (4, 4)).save(file)
    Image.new("L", (4, 4)).save(tmp_path / "with_mask/alone_mask.png")
    layout = FolderLayout(tmp_path)
    assert [len(found.folder.all_images) for found in layout.classes] == [4, 3]
    assert "6 files (a mask" in layout.remarks[0]
