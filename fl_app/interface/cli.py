"""The `hedgerow` command."""

import logging
import os
import signal
import sys
import warnings
from pathlib import Path
from textwrap import fill
from typing import Annotated

import typer

from fl_app.errors import InputError, RunError
from fl_app.interface.child_processes import NO_SPINNING
from fl_app.interface.job import run_job
from fl_app.interface.terminal import terminal

# Each command imports what it needs, so that --help and a run's launcher stay light.

app = typer.Typer(
    help="Hierarchical federated learning on Flower that stays accurate when clients lie.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
deploy = typer.Typer(help="Run a federation on real machines.", no_args_is_help=True)
app.add_typer(deploy, name="deploy")

ConfigName = Annotated[str, typer.Argument(help="A preset's name or a YAML file.")]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a setting.")
]
Out = Annotated[Path | None, typer.Option(help="The folder to write. By default, one under runs/.")]
Best = Annotated[bool, typer.Option("--best", help="Take the best round by validation.")]
Personal = Annotated[
    str | None, typer.Option(metavar="NAME", help="Take this client's personal model.")
]
RayAddress = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", help="Run on this existing Ray cluster.")
]


@app.command()
def run(
    config: Annotated[
        str | None, typer.Argument(help="A preset's name or a YAML file. Without it, the defaults.")
    ] = None,
    assignments: Assignments = None,
    out: Out = None,
    ray_address: RayAddress = None,
) -> None:
    """Simulate one federation, and write its report."""
    _launch("run", config, assignments, out, ray_address)


@app.command()
def resume(
    folder: Path,
    rounds: Annotated[
        int | None, typer.Option(max=10**9, help="A new total, to extend the run.")
    ] = None,
    ray_address: RayAddress = None,
) -> None:
    """Continue a run from its checkpoint, or extend a finished one."""
    run_job("resume", {"path": str(folder), "rounds": rounds}, ray_address, terminal())


@app.command()
def sweep(
    config: ConfigName,
    assignments: Assignments = None,
    out: Out = None,
    ray_address: RayAddress = None,
) -> None:
    """Run a config's sweep: block. Called again, it does only what is missing."""
    _launch("sweep", config, assignments, out, ray_address)


def _launch(
    command: str,
    config: str | None,
    assignments: list[str] | None,
    out: Path | None,
    ray_address: str | None,
) -> None:
    folder = str(out) if out else None
    arguments = {"source": config, "overrides": assignments or [], "out": folder}
    run_job(command, arguments, ray_address, terminal())


@app.command()
def report(
    folders: Annotated[list[Path], typer.Argument(help="Folders of runs or of sweeps.")],
    out: Annotated[Path | None, typer.Option(help="The page to write.")] = None,
) -> None:
    """Compare runs on one self-contained page."""
    from fl_app.interface import api

    api.report(*folders, out=out, quiet=False)


@app.command()
def predict(
    folder: Path,
    files: list[Path],
    encoding: Annotated[str | None, typer.Option(help="Of CSV files that are not UTF-8.")] = None,
    best: Best = False,
    client: Personal = None,
) -> None:
    """Classify images, or the rows of tables, with a run's model. Prints CSV."""
    from fl_app.publish.prediction import predict
    from fl_app.runs.files import csv_text

    with warnings.catch_warnings(record=True) as remarks:
        table = predict(folder, files, encoding=encoding, best=best, client=client)
    for remark in remarks:
        terminal(stderr=True).print(f"Note: {remark.message}")
    shown = table.loc[:, :"probability"].round(4)
    sys.stdout.write(csv_text([list(shown), *shown.itertuples(index=False)]))


@app.command()
def export(
    folder: Path,
    out: Annotated[Path, typer.Option(help="The file to write: model.onnx or model.pt2.")],
    best: Best = False,
    client: Personal = None,
) -> None:
    """Write a run's model, with its preprocessing, as a file that runs without Hedgerow."""
    from fl_app.publish.export import export

    terminal().print(f"Wrote {export(folder, out, best=best, client=client)}")


@app.command("list")
def list_names() -> None:
    """Show the presets, strategies, attacks, models, data sets and partitions."""
    from clients.data import medical
    from fl_app.config.loading import presets
    from fl_app.config.names import ATTACKS, MODELS, PARTITIONS, data_set_names
    from strategies.registry import STRATEGIES

    usable = [
        n for n in data_set_names() if n not in medical.catalogue() or not medical.obstacle(n)
    ]
    groups = {
        "Strategies": STRATEGIES.references(),
        "Attacks": ATTACKS.references(),
        "Models": [*MODELS.references(), "torchvision:NAME", "timm:NAME"],
        "Data sets": [*usable, "flwr:NAME", "a folder", "a table", "an npz file"],
        "Partitions": PARTITIONS.references(),
    }
    print("Presets")
    for name, file in presets().items():
        print(f"  {name:<22}{file.read_text('utf-8').splitlines()[0].removeprefix('# ')}")
    for title, names in groups.items():
        listed = fill(
            ", ".join(names),
            96,
            initial_indent="  ",
            subsequent_indent="  ",
            break_on_hyphens=False,
        )
        print(f"\n{title}\n{listed}")


@deploy.command("init")
def deploy_init(
    federation: Annotated[Path, typer.Argument(help="The YAML file that describes everyone.")],
    out: Annotated[Path, typer.Option(help="The folder for the bundles.")],
) -> None:
    """Write a bundle for each participant. Called again, it keeps the keys of those who stay."""
    from fl_app.deploy.issuing import issue

    issued = issue(federation, out)
    print(*issued.bundles, sep="\n")
    if issued.revoked:
        print(
            f"Revoked once their server has its new participant.json: {', '.join(issued.revoked)}"
        )


@deploy.command("keygen")
def deploy_keygen(
    out: Annotated[Path, typer.Option(help="The folder that will be this site's bundle.")],
) -> None:
    """Make this site's own keys. Only node.pub is to leave this machine."""
    from fl_app.deploy.bundle import Bundle

    bundle = Bundle(out)
    bundle.make_own_keys()
    print(f"Send {bundle.public_half} to whoever keeps the federation file, and keep the rest.")
    print(f"The files of the bundle that you get back go into {bundle.path}.")


@deploy.command("start")
def deploy_start(
    bundle: Path,
    stay: Annotated[bool, typer.Option("--stay", help="Serve one run after another.")] = False,
) -> None:
    """Run one participant in the foreground."""
    from fl_app.deploy.process import start

    start(bundle, terminal(), stay=stay)


@deploy.command("status")
def deploy_status(
    bundle: Path,
    as_json: Annotated[bool, typer.Option("--json", help="For a program to read.")] = False,
) -> None:
    """Show the round, and who is connected, late or being dropped."""
    from fl_app.deploy.bundle import Bundle
    from fl_app.deploy.status import read_status

    status = read_status(Bundle(bundle))
    terminal().print(status.model_dump_json(indent=1) if as_json else "\n".join(status.lines()))


def main() -> None:
    for name, value in NO_SPINNING.items():  # before any command imports NumPy or PyTorch
        os.environ.setdefault(name, value)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):  # a path may hold bytes that are not valid text
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    logging.getLogger("flwr").setLevel(logging.ERROR)
    try:
        app()
    except (InputError, RunError, OSError) as error:
        terminal(stderr=True).print(f"Error: {error}")
        sys.exit(2 if isinstance(error, InputError) else 1)
