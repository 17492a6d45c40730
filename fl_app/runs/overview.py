"""A run in a few lines, as its folder keeps them for the terminal and the report."""

from collections.abc import Sequence

from pydantic import BaseModel

_MOST_VARIANTS = 4


class Overview(BaseModel, frozen=True):
    facts: dict[str, str] = {}
    remarks: list[str] = []
    """What was skipped, merged, rescaled or ignored on the way."""

    def on(self, device: str) -> "Overview":
        return self.model_copy(update={"facts": self.facts | {"Device": device}})

    def lines(self) -> list[str]:
        facts = [f"{topic + ':':<12}{text}" for topic, text in self.facts.items()]
        return [*facts, *(f"{'Note:':<12}{remark}" for remark in self.remarks)]


def combined(overviews: Sequence[Overview]) -> Overview:
    """One overview for several runs, with each topic's variants side by side."""
    facts = {}
    for topic in dict.fromkeys(topic for overview in overviews for topic in overview.facts):
        texts = [*dict.fromkeys(o.facts[topic] for o in overviews if topic in o.facts)]
        if len(texts) > _MOST_VARIANTS:
            texts = [*texts[:_MOST_VARIANTS], f"{len(texts) - _MOST_VARIANTS} more"]
        facts[topic] = " | ".join(texts)
    remarks = dict.fromkeys(remark for overview in overviews for remark in overview.remarks)
    return Overview(facts=facts, remarks=list(remarks))


def tiers_of(edges: int) -> str:
    return {0: "with no edges", 1: "under one edge"}.get(edges, f"under {edges} edges")
