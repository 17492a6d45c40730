"""Today's how-to pages and those of 0.2.0, followed as written from an empty folder."""

import os
import re
import shlex
import subprocess
import sys
import sysconfig

import pytest
import yaml

import hedgerow
from fl_app.config.loading import presets, read_document
from fl_app.deploy.issuing import issue
from fl_app.experiment.configs import load_config, load_sweep
from tests.end_to_end.releases import Release, today
from tests.manual import PAGES, blocks, write_examples
from tests.support import ROOT, new_run, patients, run_here, write_pictures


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


def anchor_of(heading):
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for path, _, anchor in (
            link.partition("#") for link in re.findall(r"\]\((?!http)(.*?)\)", page.read_text())
        ):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                assert anchor in map(anchor_of, headings), f"{page.name}: {anchor}"


def write_project(folder, text=None):
    """The pages' example files, and the data that they expect a reader to have."""
    write_examples(folder, text)
    write_pictures(folder / "pictures", ["cats", "dogs"], count=60, size=(20, 24))
    (folder / "pictures/dogs/0.png").rename(folder / "new.png")
    table = patients(300).rename(columns={"site": "hospital", "outcome": "disease"})
    table.to_csv(folder / "heart.csv", index=False)
    table[:5].drop(columns="disease").to_csv(folder / "new-patients.csv", index=False)
    return table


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
    write_project(folder)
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


@pytest.fixture(scope="module")
def old_pages(tmp_path_factory):
    source = Release("59818c6", "fl_app.interface.cli", tmp_path_factory.mktemp("release")).source
    return {page.name: page.read_text() for page in source.glob("docs/*.md")}


@pytest.mark.slow
def test_each_yaml_block_in_the_manual_of_0_2_0_still_loads(old_pages, tmp_path):
    write_project(tmp_path, "\n".join(old_pages.values()))
    found = [text for kind, text in blocks("\n".join(old_pages.values())) if kind == "yaml"]
    assert len(found) == 10
    for number, text in enumerate(found):
        file = tmp_path / f"{number}.yaml"
        file.write_text(text)
        keys = yaml.safe_load(text)
        if "experiment" in keys:
            issue(file, tmp_path / f"bundles-{number}")
        elif "sweep" in keys:
            assert load_sweep(read_document(file), {})
        else:
            load_config(read_document(file), {})


@pytest.mark.slow
def test_the_examples_of_0_2_0_that_are_too_long_to_repeat_here(old_pages):
    """Presets take hours and need downloads, and test_commands runs today's plain Flower app."""
    text = "\n".join(old_pages.values())
    named = set(re.findall(r"hedgerow (?:run|sweep) ([a-z][a-z-]+)[`\s]", text))
    assert "label-flip-cpu" in named
    assert named <= set(presets())
    for page in ("flower-app.md", "plain-flower.md"):
        assert set(blocks(old_pages[page])) <= set(blocks())


@pytest.mark.slow
def test_the_examples_in_the_manual_of_0_2_0_still_run(old_pages, tmp_path, monkeypatch):
    table = write_project(tmp_path, "\n".join(old_pages.values()))
    monkeypatch.chdir(tmp_path)

    def examples(page, language):
        return [text for kind, text in blocks(old_pages[page]) if kind == language]

    def follow(scripts):
        lines = "".join(scripts).splitlines()
        return [today(*shlex.split(line, comments=True)[1:]) for line in lines]

    assert "new.png,dogs," in follow(text for page in PAGES for text in examples(page, "sh"))[1]
    assert b"dogs" in subprocess.check_output([sys.executable, "explore.py"])

    # These plug-ins are named in the pages' prose, and in no command.
    for setting in (
        "attack.name=invert.py:Invert",
        "client=personal.py:PersonalHead",
        "data=shades.py:load",
        "model=quantum model.qubits=2 model.qnode=circuit.py:own model.weight_shape=[2]",
    ):
        small = "rounds=1 data.limit=32 data.partition=iid data.scoring=20"
        assert run_here(new_run(tmp_path, setting, small)).rounds()[0]["usable_replies"] == 8

    # The page on exports expects this run under runs/. The page on tables uses its name again.
    (tmp_path / "runs").mkdir(exist_ok=True)
    (tmp_path / "first").rename(tmp_path / "runs/first")
    follow(examples("export.md", "sh"))
    today("export", "runs/first", "--out", "model.pt2")
    # Its third block encodes a table. It fits only that release's models: see test_second_release.
    in_onnx, in_pytorch, _ = examples("export.md", "python")
    names = {}
    for example in (in_onnx, in_pytorch):
        exec(example, names)
        assert names["probabilities"][0].argmax() == 1

    assert "new-patients.csv,5," in follow(examples("tables.md", ""))[1]
    [from_a_frame] = examples("tables.md", "python")
    names = {"hedgerow": hedgerow, "frame": table, "new_frame": table[:5]}
    exec(from_a_frame, names)
    assert names["run"].summary["accuracy"] > 0.7
