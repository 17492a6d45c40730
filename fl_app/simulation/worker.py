"""What a Ray actor does with a task. It holds caches only: all else arrives in messages."""

import json
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from flwr.app import ConfigRecord, RecordDict
from safetensors.numpy import load, save

from clients.data.examples import Examples, join
from clients.training.devices import device_name, reveal_gpus
from edge.grid import LogicalGrid
from fl_app.components import own_code
from fl_app.config.schema import Config
from fl_app.judge import Judge, Turn
from fl_app.launch.resources import thread_count
from fl_app.layout import Layout
from fl_app.population import Order, Population
from fl_app.site import Site, use_threads
from strategies.arrays import pack, unpack
from strategies.plugins import provide_sources


@dataclass(frozen=True)
class World:
    """All that a worker needs for one run. It is sent, so that workers need no disk in common."""

    config: Config
    layout: Layout
    classes: int
    scoring: Examples
    shares: list[Examples]
    gpus: str = ""

    def to_bytes(self) -> bytes:
        parts = [self.scoring, *self.shares]
        everything = join(parts)
        facts = {
            "config": self.config.model_dump() | {"threads": thread_count(self.config)},
            "layout": self.layout.model_dump(mode="json"),
            "classes": self.classes,
            "gpus": self.gpus,
            "code": own_code(self.config),
        }
        return save(
            {
                "images": np.ascontiguousarray(everything.inputs),
                "labels": everything.labels,
                "ends": np.cumsum([0, *map(len, parts)]),
                "facts": np.frombuffer(json.dumps(facts).encode(), np.uint8),
            }
        )

    @classmethod
    def from_bytes(cls, content: bytes) -> "World":
        arrays = load(content)
        facts = json.loads(arrays["facts"].tobytes())
        provide_sources(facts["code"])
        everything = Examples(arrays["images"], arrays["labels"])
        scoring, *shares = (everything[start:end] for start, end in pairwise(arrays["ends"]))
        config, layout = Config(**facts["config"]), Layout(**facts["layout"])
        return cls(config, layout, facts["classes"], scoring, shares, facts["gpus"])


class Worker:
    def __init__(self, world: World) -> None:
        use_threads(thread_count(world.config))
        reveal_gpus(world.gpus)
        self.layout = world.layout
        self.site = Site(world.config, world.classes, world.scoring)
        shares = dict(enumerate(world.shares))
        self.population = Population(self.site, shares, world.layout.attackers)

    def work(self, task: RecordDict) -> RecordDict:
        brief = task.config_records["task"]
        content = RecordDict({key: record for key, record in task.items() if key != "task"})
        number = int(str(brief["round"]))
        if "edge" in brief:
            result = self._be_edge(content, number, int(str(brief["edge"])), brief["state"])  # type: ignore[arg-type]
        else:
            result = self._train_batch(content, number, json.loads(str(brief["orders"])))
        result["device"] = ConfigRecord({"name": device_name(self.site.trainer.device)})
        return result

    def _be_edge(self, content: RecordDict, number: int, edge: int, state: bytes) -> RecordDict:
        def grid_for(turn: Turn) -> LogicalGrid:
            members = self.layout.edges[edge]
            return LogicalGrid(members, lambda asked: self.population.answer(asked, turn))

        reply, state = Judge(self.site, self.layout, edge).answer(content, number, state, grid_for)
        reply["task"] = ConfigRecord({"state": state})
        return reply

    def _train_batch(
        self, content: RecordDict, number: int, orders: list[tuple[float, list[int]]]
    ) -> RecordDict:
        trained = self.population.train(
            [
                Order(unpack(content.array_records[str(position)]), mu, clients)
                for position, (mu, clients) in enumerate(orders)
            ],
            Turn(number, number),
        )
        reply = RecordDict({"task": (failures := ConfigRecord())})
        for client, weights in trained.items():
            if isinstance(weights, str):
                failures[str(client)] = weights
            else:
                reply[str(client)] = pack(weights)
        return reply
