"""The `hedgerow` command on Flower's real engine."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import psutil
import pytest

from fl_app.interface import child_processes
from fl_app.runs.folder import RunFolder
from tests import bare_flower
from tests.manual import write_examples
from tests.processes import HEDGEROW, assert_all_end, family, hedgerow, sets, started, wait_for
from tests.support import ROOT, SMALL, new_run, run_here, run_until, write_pictures

engine = pytest.mark.xdist_group("flower")
STATEFUL = f"{SMALL} rounds=30 topology.edges=3 edge=accuracy-filter server=server-momentum"
# Root writes anywhere, unless it gives that power up.
UNPRIVILEGED = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []


def assert_same_run(folder, reference):
    assert folder.summary()["status"] == "completed"
    assert folder.summary()["weights_sha256"] == reference.summary()["weights_sha256"]
    assert folder.decisions_file.read_bytes() == reference.decisions_file.read_bytes()
    numbers = [json.loads(line)["round"] for line in folder.rounds_file.read_text().splitlines()]
    assert numbers == [*range(1, folder.config.rounds + 1)]


@engine
def test_a_run_killed_on_one_worker_and_resumed_on_two_equals_an_unbroken_one(
    tmp_path, monkeypatch
):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    folder = RunFolder(tmp_path / "my run é")
    with started(
        "run", "quickstart", *sets(f"{STATEFUL} workers=1"), "--out", folder.path
    ) as process:
        wait_for(lambda: folder.completed_rounds() >= 3)
        assert json.loads(folder.summary_file.read_text())["status"] == "running"
        assert folder.summary()["rounds"] >= 2
        assert list(scratch.glob("hedgerow-*"))
        children = family(process)
        process.kill()
    assert_all_end(children)
    assert not list(scratch.glob("hedgerow-*"))
    assert folder.summary()["status"] == "interrupted"
    assert "hedgerow resume" in hedgerow("run", "--out", folder.path, status=2)

    folder.config_file.write_text(
        folder.config_file.read_text().replace("workers: 1", "workers: 2")
    )
    output = hedgerow("resume", folder.path)
    assert "round 30/30  accuracy" in output
    assert (folder.path / "report.html").exists()
    assert_same_run(folder, run_here(new_run(tmp_path, STATEFUL)))


@engine
def test_a_sweep_carries_on_past_a_failed_run_in_a_folder_with_our_package_names(tmp_path):
    (tmp_path / "clients").mkdir()
    (tmp_path / "clients/__init__.py").write_text("raise SystemExit('the wrong clients')\n")
    (tmp_path / "strategies.py").write_text(
        "from flwr.serverapp.strategy import FedAvg\n"
        "class Broken(FedAvg):\n"
        "    def aggregate_train(self, server_round, replies):\n"
        "        return 1 / 0\n"
    )
    grid = ["--set", "sweep.grid={server: [strategies:Broken, median]}"]
    arguments = ["sweep", "quickstart", *sets(f"{SMALL} topology.edges=0 workers=1"), *grid]
    output = hedgerow(*arguments, cwd=tmp_path, status=1)
    assert "strategies.py, line 4: return 1 / 0" in output
    home = tmp_path / "runs/quickstart-sweep"
    broken, sound = (RunFolder(run) for run in sorted((home / "runs").iterdir()))
    assert broken.summary()["status"] == "failed"
    assert_same_run(sound, run_here(new_run(tmp_path, "topology.edges=0 server=median")))
    assert "holds a sweep" in hedgerow("resume", home, status=2)
    assert "is left out" in (home / "report.html").read_text()

    shadowed = subprocess.run(
        [sys.executable, "-c", "import hedgerow"], cwd=tmp_path, capture_output=True
    )
    assert b"clients/__init__.py hides Hedgerow's own package" in shadowed.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "--set", "edge=fedavgg"], "Did you mean 'fedavg'"),
        (["run", "quikstart"], "Did you mean 'quickstart'"),
        (["resume", "."], "not a run's folder"),
        (["deploy", "start", "."], "not a bundle"),
    ],
)
def test_bad_input_exits_2_and_writes_nothing(tmp_path, arguments, message):
    assert message in hedgerow(*arguments, cwd=tmp_path, status=2)
    assert not list(tmp_path.iterdir())


def test_a_read_only_folder_is_named_and_stays_whole(tmp_path):
    run_until(folder := new_run(tmp_path), 2)
    saved = {file: file.read_bytes() for file in folder.path.iterdir()}
    folder.path.chmod(0o555)
    for arguments in (["run"], ["sweep", "quickstart"], ["resume", "."], ["report", "."]):
        done = subprocess.run(
            [*UNPRIVILEGED, HEDGEROW, *arguments], cwd=folder.path, capture_output=True, text=True
        )
        assert done.returncode == 2, done.stderr
        assert re.fullmatch(rf"Error: cannot write to {folder.path}.*denied\n", done.stderr)
    assert {file: file.read_bytes() for file in folder.path.iterdir()} == saved


def test_resuming_a_complete_run_needs_no_right_to_write(simulate):
    folder = simulate()
    folder.path.chmod(0o555)
    command = [*UNPRIVILEGED, HEDGEROW, "resume", folder.path]
    assert "complete already" in subprocess.check_output(command, text=True)


def test_windows_is_pointed_to_wsl():
    script = "import sys; sys.modules['fcntl'] = None; import fl_app.interface.cli"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert re.fullmatch(r"Hedgerow needs Linux.*WSL.*\n", done.stderr)


@engine
def test_the_readmes_command_for_own_data_attacks_nobody_and_says_what_it_read(tmp_path):
    for site in ("north", "south", "west"):
        write_pictures(tmp_path / "pictures/clients" / site, count=40)
    (tmp_path / "pictures/notes.txt").touch()
    [command] = re.findall(
        r"^hedgerow (run --set data.name=\S+)", (ROOT / "README.md").read_text(), re.M
    )[:1]
    output = hedgerow(*command.split(), cwd=tmp_path)
    before, after = output.split("round 1/20")
    [folder] = map(RunFolder, (tmp_path / "runs").iterdir())
    page = (folder.path / "report.html").read_text()
    for fact in ("2: dark, light", "3 clients (north, south, west)", "notes.txt", "8x8 colour"):
        assert fact in before and fact in page and fact in folder.federation_file.read_text()
    assert re.search(r"Attack: +none is simulated\nDevice: +cpu", before)
    assert folder.config.attack is None
    assert "Warning" not in after


def test_list():
    listed = hedgerow("list")
    assert all(
        name in listed
        for name in ("label-flip-cpu", "class-audit", "alie", "resnet56", "pathmnist")
    )
    assert "chestmnist" not in listed


def test_flowers_processes_get_every_outbound_call_switched_off(tmp_path, monkeypatch):
    monkeypatch.setenv("FLWR_TELEMETRY_ENABLED", "1")
    monkeypatch.setenv("RAY_ADDRESS", "elsewhere:6379")
    env = child_processes.environment(tmp_path)
    assert (env["FLWR_TELEMETRY_ENABLED"], env["RAY_USAGE_STATS_ENABLED"]) == ("0", "0")
    assert "RAY_ADDRESS" not in env
    assert Path(env["HOME"], "ray_bootstrap_config.yaml").exists()


def test_flowers_processes_find_the_users_cache_and_ray_token(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".ray").mkdir()
    (tmp_path / ".ray/auth_token").write_text("secret")
    with child_processes.private_home() as home:
        seen = Path(child_processes.environment(home)["HOME"])
        assert (seen / ".ray/auth_token").read_text() == "secret"
        (seen / ".cache/weights").write_text("downloaded")
    assert (tmp_path / ".cache/weights").read_text() == "downloaded"
    assert not (tmp_path / "ray_bootstrap_config.yaml").exists()


@pytest.fixture
def home():
    with child_processes.private_home() as folder:
        yield folder


@pytest.mark.slow
def test_flowers_own_cli_runs_the_quick_start_a_client_app_and_a_plain_app(home):
    from flwr.cli.app_cmd.publish import _collect_file_paths, _validate_files

    app = shutil.copytree(
        ROOT, home / "hedgerow", ignore=shutil.ignore_patterns(".*", "*.safetensors", "__pycache__")
    )
    _validate_files(_collect_file_paths(app))  # Flower Hub's rules, checked locally
    env, port = child_processes.environment(home), bare_flower.free_port()
    bare_flower.write_connection(home, port, insecure=True)
    subprocess.run(["flwr", "build"], cwd=app, env=env, check=True)
    with child_processes.guarded(
        ["flower-superlink", "--insecure", "--simulation", f"--port={port}"], home, env
    ) as link:
        bare_flower.wait_for_port(port, link, home)
        run = [
            "flwr",
            "run",
            ".",
            "--stream",
            "--run-config",
            f'set="seed=1" out="{home}/out"',
        ]
        subprocess.run(run, cwd=app, env=env, check=True, timeout=400)
        project = write_examples(home / "project")
        run[-1] = f'config="{project}/app.yaml" out="{home}/with-app"'
        subprocess.run(run, cwd=app, env=env, check=True, timeout=400)
        plain = ["flwr", "run", ".", "--stream", "--federation-config", "num-supernodes=8"]
        assert b"'num-dropped': 2" in subprocess.check_output(
            plain, cwd=project, env=env, timeout=400
        )
    rows = pd.read_csv(home / "with-app/decisions.csv")
    assert set(rows[(rows["round"] == 6) & (rows.kept == 0)].client) == {2, 5}
    summary = RunFolder(home / "out").summary()
    assert (summary["status"], summary["accuracy"] > 0.85) == ("completed", True)
    assert (home / "out/report.html").exists()


@pytest.mark.slow
def test_a_sweep_stopped_by_ctrl_c_and_hit_by_a_dead_worker_gives_the_unbroken_table(tmp_path):
    import hedgerow as api

    home = tmp_path / "sweep"
    arguments = ["sweep", "quickstart", *sets(f"{STATEFUL} workers=1"), "--out", home]

    def progress():
        return sum(RunFolder(run).completed_rounds() for run in home.glob("runs/*"))

    with started(*arguments) as process:
        wait_for(lambda: progress() >= 33)
        children = family(process)
        process.send_signal(signal.SIGINT)
        assert "The same command continues" in process.communicate(timeout=60)[0]
        assert process.returncode == 130
    assert_all_end(children)
    stopped_at = progress()

    with started(*arguments) as process:
        wait_for(lambda: progress() > stopped_at)
        [actor] = [child for child in family(process) if child.name().startswith("ray::ClientApp")]
        actor.kill()
        output = process.communicate(timeout=400)[0]
    assert process.returncode == 0, output
    assert "1 of 2 runs to do" in output
    assert "A worker died" in output
    unbroken = [run_here(new_run(tmp_path, STATEFUL, f"seed={seed}")).path for seed in (0, 1)]
    assert api.load(home).table.equals(api.load(*unbroken).table)


CLUSTER = """
import time
from ray.cluster_utils import Cluster
cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 1, "include_dashboard": False})
cluster.add_node(num_cpus=1)
open("address", "w").write(cluster.address)
time.sleep(900)
"""
WITNESS = """
import pathlib, ray
from strategies.fedavg import FedAvg
class Witness(FedAvg):
    def aggregate(self, model, updates):
        pathlib.Path({seen!r}, ray.get_runtime_context().get_node_id()).touch()
        return super().aggregate(model, updates)
"""


@pytest.mark.slow
def test_an_existing_ray_cluster_of_two_nodes(tmp_path, home):
    (seen := tmp_path / "nodes").mkdir()
    (tmp_path / "witness.py").write_text(WITNESS.format(seen=str(seen)))
    settings = f"{SMALL} rounds=5 topology.edges=4"
    with child_processes.guarded(
        [sys.executable, "-c", CLUSTER], home, child_processes.environment(home)
    ):
        file = home / "address"
        address = wait_for(
            lambda: file.exists() and file.read_text(),
            explain=lambda: child_processes.log_tail(home),
        )
        arguments = sets(f"{settings} edge=witness.py:Witness")
        hedgerow(
            "run", "quickstart", *arguments, "--out", "out", "--ray-address", address, cwd=tmp_path
        )
    assert len(list(seen.iterdir())) == 2
    assert_same_run(
        RunFolder(tmp_path / "out"), run_here(new_run(tmp_path, settings, "edge=fedavg"))
    )


INTRUDER = """
import os, sys, ray
from ray._raylet import GcsClient
os.setuid(int(sys.argv[2]))
print(len(GcsClient(address=sys.argv[1]).get_all_node_info(timeout=5)), "nodes answered")
"""


@engine
@pytest.mark.skipif(os.geteuid(), reason="only root can become another user")
def test_another_user_is_refused_by_a_runs_ray_and_finds_no_superlink(tmp_path):
    def join(user, **settings):
        with child_processes.private_home() as home:
            env = (
                child_processes.environment(home) | {"RAY_py_gcs_connect_timeout_s": "8"} | settings
            )
            command = [sys.executable, "-c", INTRUDER, f"127.0.0.1:{port}", str(user)]
            done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
        return done.stdout + done.stderr

    folder = RunFolder(tmp_path / "run")
    with started("run", *sets(f"{SMALL} rounds=99999 workers=1"), "--out", folder.path) as process:
        wait_for(folder.completed_rounds)
        children, commands = family(process), {}
        for child in children:
            with contextlib.suppress(psutil.NoSuchProcess):  # Ray's helpers come and go
                commands[child] = " ".join(child.cmdline())
        assert not any("flower-superlink" in command for command in commands.values())
        [head] = [
            child for child in commands if commands[child].split(" ")[0].endswith("gcs_server")
        ]
        [port] = {link.laddr.port for link in head.net_connections() if link.status == "LISTEN"}
        token = head.environ()["RAY_AUTH_TOKEN"]
        assert not any(token in command for command in commands.values())
        assert "1 nodes answered" in join(0, RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=token)
        refusal = join(65534)
        assert "nodes answered" not in refusal
        assert "uthentication" in refusal
    assert_all_end(children)
