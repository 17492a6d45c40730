"""Imports run one way, and few modules know Flower's private names."""

import ast
import importlib
from collections import defaultdict
from graphlib import TopologicalSorter

import pytest

from tests.support import ROOT

MAY_IMPORT = {
    "strategies": {"strategies"},
    "clients": {"clients"},
    "edge": {"edge", "strategies"},
    "fl_app": {"fl_app", "edge", "strategies", "clients"},
}
LAYERS = [
    {"interface"},
    {"simulation", "deploy"},
    {"report", "publish"},
    {"tiers"},
    {"experiment"},
    {"runs"},
    {"config"},
    {"errors"},
]
"""A package of fl_app imports only from the layers after its own."""
FLOWERS_PUBLIC = {"flwr.app", "flwr.clientapp", "flwr.common", "flwr.serverapp"}
FLOWERS_PUBLIC |= {"flwr.serverapp.strategy"}


def imports(package):
    for file in (ROOT / package).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from ((file, alias.name, None) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{file} has a relative import, which these tests would miss"
                yield from ((file, node.module, alias.name) for alias in node.names)


def ties_inside(package):
    """For each package or module directly inside this one, the others there that it imports."""
    ties = defaultdict(set)
    for file, module, name in imports(package):
        importer = file.relative_to(ROOT / package).parts[0].removesuffix(".py")
        top, imported, *_ = f"{module}.{name}".split(".")
        if top == package and imported != importer:
            ties[importer].add(imported)
    return ties


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_imports_run_one_way(package):
    used = {module.partition(".")[0] for _, module, _ in imports(package)}
    assert used & {*MAY_IMPORT, "hedgerow", "tests", "benchmarks"} == MAY_IMPORT[package]


def test_fl_app_runs_one_way():
    depth = {package: number for number, layer in enumerate(LAYERS) for package in layer}
    ties = ties_inside("fl_app")
    assert ties.keys() == depth.keys() - {"errors"}
    upward = [(a, b) for a, imported in ties.items() for b in imported if depth[b] <= depth[a]]
    assert upward == []
    assert ties["report"] <= {"runs", "config", "errors"}, "a report reads a run's folder alone"


def test_the_packages_of_clients_form_no_circle():
    order = list(TopologicalSorter(ties_inside("clients")).static_order())  # raises on a circle
    assert {"attacks", "data", "models", "quantum", "tables", "training"} <= set(order)


def test_flowers_private_names_stay_beside_their_users():
    def is_public(module, name):
        return module in FLOWERS_PUBLIC and name in importlib.import_module(module).__all__

    touching = {
        str(file.relative_to(ROOT))
        for package in MAY_IMPORT
        for file, module, name in imports(package)
        if module.partition(".")[0] == "flwr" and not is_public(module, name)
    }
    homes = ("strategies", "edge/transport", "fl_app/tiers", "fl_app/simulation")
    assert touching == {f"{home}/flower_private.py" for home in homes}
