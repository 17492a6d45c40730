"""Exported models answer as `predict` does, given only their own notes."""

import json
import subprocess
import sys

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from PIL import Image

import hedgerow
from clients.data.images import ImageSpec, fit
from fl_app.errors import InputError
from fl_app.publish.preprocessing import ImagePreprocessing
from tests.fl_app.test_fine_tuning import TINY, hub  # noqa: F401
from tests.manual import blocks
from tests.support import ROOT, patients, write_pictures

pytestmark = pytest.mark.filterwarnings("ignore:.* has (no value|a value|an unknown)")


def assert_exports_agree(folder, given, inputs, home, **which):
    """`inputs` makes the exported model's from its notes."""
    expected = hedgerow.predict(folder.path, given, **which).filter(like="p(")
    session = onnxruntime.InferenceSession(hedgerow.export(folder.path, home / "m.onnx", **which))
    notes = dict.fromkeys(("classes", "inputs"), "")
    program = torch.export.load(
        hedgerow.export(folder.path, home / "m.pt2", **which), extra_files=notes
    )
    assert notes == session.get_modelmeta().custom_metadata_map
    assert [f"p({name})" for name in json.loads(notes["classes"])] == list(expected)
    batches = inputs(json.loads(notes["inputs"]))
    for answer in (
        lambda batch: session.run(None, {"inputs": batch})[0],
        lambda batch: program.module()(torch.from_numpy(batch)).detach(),
        hedgerow.load_model(folder.path, **which),
    ):
        np.testing.assert_allclose(
            np.concatenate([*map(answer, batches)]), expected, rtol=0, atol=1e-4
        )
    assert expected.std().max() > 1e-3
    for file in home.glob("m.*"):
        assert str(ROOT).encode() not in file.read_bytes()


def photographs(home):
    rng, files = np.random.default_rng(0), []
    for n, shape in enumerate([(8, 8), (16, 16), (5, 21, 3), (70, 33, 3), (1, 9, 3)]):
        pixels = rng.integers(0, 50 * (n + 1), shape, np.uint8)
        Image.fromarray(pixels).save(file := home / f"{n}.png")
        files.append(file)
    return files, lambda _: [np.array(Image.open(file).convert("RGB"))[None] for file in files]


@pytest.mark.parametrize(
    "setting",
    [
        "model.batch_norm=true data.mean=0.2 training.lr=0.1",
        f"{TINY} model.train=head",
        "model=mlp model.backbone=timm:test_resnet.r160_in1k model.input_size=32 "
        "data.limit=300 edge=fedavg",
    ],
)
def test_image_models(simulate, tmp_path, setting):
    assert_exports_agree(simulate(setting), *photographs(tmp_path), tmp_path, best=True)


def test_a_model_of_16_bit_images_takes_their_own_values(simulate, tmp_path):
    files = sorted(write_pictures(tmp_path / "scans", count=40).glob("*/*.png"))
    for file in files:
        Image.fromarray(np.asarray(Image.open(file))[..., 0].astype(np.uint16) * 9 + 500).save(file)
    folder = simulate(f"data={tmp_path / 'scans'} attack=none training.epochs=5")
    values = np.stack([np.asarray(Image.open(file), np.float32) for file in files])
    assert_exports_agree(folder, files, lambda _: [values[..., None].repeat(3, 3)], tmp_path)


def test_a_table_model_and_the_manuals_way_to_feed_it(simulate, tmp_path):
    def dated(frame):
        days = pd.to_datetime("2024-01-01") + pd.to_timedelta(frame.smokes * 1, "D")
        grades, wards = ["1", "2", "3b", ""], [f"Ward_{n}" for n in range(25)]
        return frame.assign(
            day=days, grade=np.resize(grades, len(frame)), ward=np.resize(wards, len(frame))
        )

    dated(patients(600)).to_csv(tmp_path / "all.csv", index=False)
    folder = simulate(
        f"data={tmp_path / 'all.csv'} data.label=outcome data.client=site",
        "model=mlp topology.clients=3",
    )
    new = dated(patients(50)).assign(grade=np.resize([1, 2, np.nan], 50))
    new.loc[:3, "town"], new.loc[3:6, "cost"] = (
        ["Oslo", "KÖLN", None, "são paulo"],
        [-5, 1e30, np.inf, np.nan],
    )
    manual = dict(enumerate(block for _, block in blocks((ROOT / "docs/export.md").read_text())))
    exec(next(block for block in manual.values() if "def as_inputs" in block), found := {})
    assert_exports_agree(
        folder, new, lambda notes: [found["as_inputs"](new, notes)], tmp_path, client="north"
    )
    note = hedgerow.load_model(folder.path).inputs
    marked = new.astype(object)
    for row, mark in enumerate(["?", "NA", "n/a", "#DIV/0!", ""]):
        marked.loc[10 + row, ["age", "day", "grade", "town"]] = mark
    marked.to_csv(file := tmp_path / "new.csv", index=False)
    inputs = found["as_inputs"](pd.read_csv(file, dtype=str, keep_default_na=False), note)
    expected = hedgerow.predict(folder.path, file).filter(like="p(")
    assert (marked["town"] == "None").any()
    np.testing.assert_allclose(hedgerow.load_model(folder.path)(inputs), expected, atol=1e-4)
    assert [column["kind"] for column in note["columns"][2:4]] == ["dates", "categories"]
    script = "import sys, torch; torch.export.load(sys.argv[1]); assert 'fl_app' not in sys.modules"
    subprocess.run([sys.executable, "-c", script, tmp_path / "m.pt2"], check=True)


@pytest.mark.parametrize("shape", [(3, 4, 6), (3, 20, 9), (1, 7, 7)])
def test_images_are_resized_as_in_training(shape):
    images = np.random.default_rng(0).integers(0, 256, (9, 12, 18, 3), np.uint8)
    levels = (ImagePreprocessing(ImageSpec(shape=shape))(torch.tensor(images)) + 2) * 255 / 4
    gaps = np.abs(levels.permute(0, 2, 3, 1).round().numpy() - fit(images, shape))
    assert gaps.max() <= (shape[0] == 1)  # a grey level that is a tie may round either way
    assert gaps.mean() < 0.01


def test_what_cannot_be_exported_is_refused_and_leaves_the_file_alone(simulate, tmp_path):
    (tmp_path / "own.py").write_text(
        "from torch import nn\n"
        "class Net(nn.Linear):\n"
        "    def __init__(self): super().__init__(64, 10)\n"
        "    def forward(self, x): return super().forward(x.flatten(1) if x.max() < 9 else x)\n"
    )
    folder = simulate(f"model={tmp_path}/own.py:Net rounds=1")
    (file := tmp_path / "m.onnx").write_text("earlier")
    with pytest.raises(InputError, match=r"cannot be exported as \.onnx"):
        hedgerow.export(folder.path, file)
    with pytest.raises(InputError, match=r"\.onnx or a \.pt2"):
        hedgerow.export(folder.path, tmp_path / "m.pth")
    assert file.read_text() == "earlier"
