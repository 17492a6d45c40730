"""Photographs of mixed sizes reach a deployed model in the detail that it reads."""

from dataclasses import replace

import numpy as np
from PIL import Image

from fl_app.deploy.stored_run import run_folder
from fl_app.runs.folder import RunFolder
from tests.rehearsal import Rehearsal, local_data


def write_stripes(folder, sides):
    """Stripes of one pixel, which any smaller size would blur."""
    for name in ("cat", "dog"):
        (folder / name).mkdir(parents=True)
        for n, side in enumerate(sides):
            pixels = np.tile(np.uint8([0, 255]), (side, side // 2))
            Image.fromarray(pixels).save(folder / name / f"{n}.png")


def deployed(home, servers_sides):
    model = {"model": "timm:test_resnet.r160_in1k", "model.input_size": 64}
    federation = Rehearsal(home, {})
    federation.plan |= {"experiment": {"rounds": 2}, "set": model | {"data.local_test": 0}}
    federation.give_paths()
    federation.issue()
    for kind in ("test", "validation"):
        write_stripes(federation.bundle("server").path / kind, servers_sides)
    write_stripes(federation.bundle("alice").path / "pictures", (64, 40))
    return federation


def test_the_server_takes_its_size_from_the_model_and_a_stored_run_keeps_its_own(tmp_path):
    server = local_data(deployed(tmp_path, (90, 50)), "server")
    assert server.of_server()[1].shape == (1, 64, 64)
    config = server.config
    earlier = {
        "data": config.data.model_copy(update={"size": None}),
        "model": config.model.model_copy(update={"input_interpolation": None}),
    }
    RunFolder.create(server.bundle.run, config.model_copy(update=earlier))
    stored = run_folder(server).config
    assert replace(server, config=stored).of_server()[1].shape == (1, 32, 32)


def test_a_site_reads_mixed_sizes_straight_to_the_servers(tmp_path):
    federation = deployed(tmp_path, (64, 64))
    source, spec, _ = local_data(federation, "server").of_server()
    examples, _, _ = local_data(federation, "alice").of_client(source.classes, spec)
    assert examples.images[0, 0, :4, 0].tolist() == [0, 255, 0, 255]
