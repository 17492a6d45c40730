"""When an override takes the edges away, their strategy moves to the server."""

from typing import Any

from strategies.plugins import spelled_like

Section = dict[str, Any]


def joined(edge: Section, server: Any) -> Section:
    """One chain: the edges' stages, and then those that only the server has."""
    stages = {str(stage.get("name", "class-audit")): stage for stage in _stages(edge)}
    for stage in _stages(server):
        # Options with no name belong to the edges' first stage. The edges' own options win.
        name = str(stage.get("name", next(iter(stages))))
        name = spelled_like(name, stages) or name
        stages[name] = stage | stages.get(name, {})
    chain = None
    for name, stage in reversed(stages.items()):
        # fedavg is left out, since its plain mean would undo the weights that another stage gave.
        if not spelled_like(name, ["fedavg"]):
            chain = stage | {"name": name, "then": chain}
    return chain or {"name": "fedavg"}


def _stages(section: Any) -> list[Section]:
    if not isinstance(section, dict):
        return []
    own = {key: value for key, value in section.items() if key not in ("then", "strategy")}
    return [own, *_stages(section.get("then") or section.get("strategy"))]
