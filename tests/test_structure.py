"""Imports run one way, and one module alone knows Flower's private names."""

import ast
import importlib

import pytest

from tests.support import ROOT

MAY_IMPORT = {
    "strategies": {"strategies"},
    "clients": {"clients"},
    "edge": {"edge", "strategies"},
    "fl_app": {"fl_app", "edge", "strategies", "clients"},
}
FLOWERS_PUBLIC = {"flwr.app", "flwr.clientapp", "flwr.common", "flwr.serverapp"}
FLOWERS_PUBLIC |= {"flwr.serverapp.strategy"}


def imports(package):
    for file in (ROOT / package).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from ((file, alias.name, None) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ((file, node.module, alias.name) for alias in node.names)


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_imports_run_one_way(package):
    used = {module.partition(".")[0] for _, module, _ in imports(package)}
    assert used & {*MAY_IMPORT, "hedgerow", "tests", "benchmarks"} == MAY_IMPORT[package]


def test_one_module_touches_flowers_private_names():
    def is_public(module, name):
        return module in FLOWERS_PUBLIC and name in importlib.import_module(module).__all__

    touching = {
        str(file.relative_to(ROOT))
        for package in MAY_IMPORT
        for file, module, name in imports(package)
        if module.partition(".")[0] == "flwr" and not is_public(module, name)
    }
    assert touching == {"strategies/flower_private.py"}
