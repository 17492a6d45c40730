"""The how-to pages, followed as written from an empty folder and an installed package."""

import os
import re
import shlex
import subprocess
import sys
import sysconfig

import pytest

from tests.manual import blocks, write_examples
from tests.support import ROOT, write_pictures


@pytest.mark.parametrize(
    "setting",
    [
        "attack.name=invert.py:Invert",
        "model=net:build edge=best.py:KeepBest",
        "model=quantum model.qubits=2 model.qnode=circuit.py:own model.weight_shape=[2]",
        "model=shufflenet_v2_x0_5 edge=fedavg",
    ],
)
def test_the_examples_train(simulate, tmp_path, monkeypatch, setting):
    write_examples(tmp_path)
    monkeypatch.chdir(tmp_path)
    folder = simulate(setting, "rounds=1 data.limit=32 data.partition=iid data.scoring=20")
    assert folder.rounds()[0]["usable_replies"] == 8


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for path, _, anchor in (
            link.partition("#") for link in re.findall(r"\]\((?!http)(.*?)\)", page.read_text())
        ):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                assert anchor in [title.lower().replace(" ", "-") for title in headings], anchor


def install(source, home):
    """Into a new environment that borrows this one's dependencies, but not its checkout."""
    subprocess.run([sys.executable, "-m", "venv", home], check=True)
    [packages] = home.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed"]
    subprocess.run([home / "bin/pip", "install", "--quiet", *offline, source], check=True)
    for tool in ("flwr", "flwr-simulation", "flower-superlink", "flower-superexec"):
        _, script = (ROOT / sysconfig.get_path("scripts") / tool).read_text().split("import sys", 1)
        (home / "bin" / tool).write_text(f"#!{home}/bin/python\nimport re\nimport sys{script}")
        (home / "bin" / tool).chmod(0o755)
    env = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
    env["PATH"] = f"{home}/bin:/usr/bin:/bin"

    def run(command, cwd):
        done = subprocess.run(
            shlex.split(command), cwd=cwd, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    assert str(home) in run("python -c 'import fl_app; print(fl_app.__file__)'", home)
    return run


@pytest.mark.slow
def test_the_wheel_follows_the_manual(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT],
        check=True,
    )
    run = install(next(tmp_path.glob("*.whl")), tmp_path / "env")
    folder = tmp_path / "my project"
    write_pictures(folder / "pictures", ["cats", "dogs"], count=60, size=(20, 24))
    (folder / "pictures/dogs/0.png").rename(folder / "new.png")
    write_examples(folder)
    output = [
        run(line, folder)
        for language, text in blocks()
        if language == "sh"
        for line in text.splitlines()
    ]
    assert "new.png,dogs," in output[1]
    assert all(name in (folder / "third/report.html").read_text() for name in ("keep=1", "keep=2"))
    assert "dogs" in run("python explore.py", folder)
    assert "class-audit reached" in run("hedgerow run quickstart", folder)


@pytest.mark.slow
def test_a_git_install_runs_the_quick_start_and_sweeps_it_with_a_plug_in(tmp_path):
    run = install(f"git+file://{ROOT}", tmp_path / "env")
    (folder := tmp_path / "empty").mkdir()
    write_examples(folder)
    grid = "'sweep.grid={edge: [class-audit, best.py:KeepBest]}'"
    assert "class-audit reached" in run("hedgerow run quickstart", folder)
    assert "best.py:KeepBest" in run(f"hedgerow sweep quickstart --set {grid}", folder)
