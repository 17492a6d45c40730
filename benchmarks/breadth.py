"""Every command and every strategy, on a small input and on one ten times as large."""

import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from PIL import Image

from benchmarks.contenders import cli, command
from benchmarks.printing import print_table
from clients.models.resnet import resnet18
from clients.training.plain import weights_of
from strategies import registry
from strategies.arrays import unflatten
from tests.support import context, play, reply

_ONE_ROUND = ("--set", "rounds=1")
_PRIVACY: dict[str, float] = {"noise_multiplier": 0.1, "num_sampled_clients": 10}
_OPTIONS = {
    "dp-fixed-clipping": _PRIVACY | {"clipping_norm": 1.0},
    "dp-adaptive-clipping": _PRIVACY,
    "qfedavg": {"client_learning_rate": 0.1},
}


def commands(scratch: Path, repeats: int) -> None:
    rows = []
    for repeat in range(repeats + 1):  # the first fills the system's caches
        run = scratch / f"run-{repeat}"
        rows.append(
            {
                '`python -c "import torch"`': command("-c", "import torch"),
                "`hedgerow --help`": cli("--help"),
                "`hedgerow list`": cli("list"),
                "`run quickstart` for one round, with its report": cli(
                    "run", "quickstart", *_ONE_ROUND, "--out", run
                ),
            }
        )
        settings = yaml.safe_load((run / "config.yaml").read_text())
        (run / "config.yaml").write_text(yaml.safe_dump(settings | {"rounds": 2}))
        rows[-1]["`resume` for one more round"] = cli("resume", run)
    medians = pd.DataFrame(rows[1:]).median()
    print_table(["Command", "Seconds"], [[name, f"{s:.1f}"] for name, s in medians.items()])
    small = dict(_time_commands(scratch / "small", 1, run))
    large = dict(_time_commands(scratch / "large", 10, run))
    print_table(
        ["Command", "Seconds", "Ten times the input"],
        [[name, f"{small[name]:.1f}", f"{large[name]:.1f}"] for name in small],
    )


def _time_commands(home: Path, times: int, run: Path) -> Iterator[tuple[str, float]]:
    """Each command's seconds, on an input that is `times` as large as its name says."""
    rng = np.random.default_rng(0)
    for label in range(4):
        (folder := home / "images" / str(label)).mkdir(parents=True)
        for n in range(2_500 * times):
            pixels = rng.integers(0, 100, (32, 32, 3), np.uint8) + 50 * label
            Image.fromarray(pixels).save(folder / f"{n}.jpg")
    run_on = ("run", *_ONE_ROUND, "--set")
    yield "`run` on 10,000 JPEG files", cli(*run_on, f"data={home}/images", "--out", home / "a")
    yield "`predict` 250 of them", cli("predict", home / "a", *sorted(folder.iterdir())[::10])

    table = pd.DataFrame(rng.normal(size=(100_000 * times, 20)).round(3)).add_prefix("x")
    table["town"] = rng.choice(list("abcdefgh"), len(table))
    table.assign(label=table["x0"] > table["x1"]).to_csv(file := home / "table.csv", index=False)
    yield "`run` on a CSV of 100,000 rows", cli(*run_on, f"data={file}", "--out", home / "b")
    yield "`predict` its rows", cli("predict", home / "b", file)

    settings = yaml.safe_load((run / "config.yaml").read_text())
    copies = [shutil.copytree(run, home / f"copy-{n}") for n in range(20 * times)]
    for n, copy in enumerate(copies):
        varied = {"seed": n // 4, "training": settings["training"] | {"lr": 0.01 * (1 + n % 4)}}
        (copy / "config.yaml").write_text(yaml.safe_dump(settings | varied))
    yield "`report` on 20 runs", cli("report", *copies, "--out", home / "report.html")


def strategies(scratch: Path, repeats: int) -> None:
    """Only aggregation. Those that score or train at the server are timed within whole rounds."""
    model, rng = weights_of(resnet18((3, 32, 32), 10)), np.random.default_rng(0)
    trained = [name for name in model if name.endswith(("weight", "bias"))]
    # The updates are overlapping slices of one array. That leaves enough memory for Flower's Krum,
    # which copies them four times.
    size = sum(model[name].size for name in trained)
    values = rng.random(11 * size, np.float32) / 100
    starts = rng.permutation(100) * (size // 10)
    replies = [reply(unflatten(values[n:], model, trained), train_loss=1.0) for n in starts]
    rows = []
    for name in registry.STRATEGIES.references():
        if getattr(registry.strategy_class(name), "needs_validation", False):
            continue
        seconds, options = [], _OPTIONS.get(name, {})
        for count in (10, 100):
            strategy = registry.create(name, options, context(parameters=trained))
            began = time.perf_counter()
            play(strategy, model, replies[:count])
            seconds.append(f"{time.perf_counter() - began:.1f}")
        rows.append([f"`{name}`", *seconds])
        print(*rows[-1], file=sys.stderr)
    print_table(["Strategy", "10 updates of ResNet-18, s", "100 updates, s"], rows)
