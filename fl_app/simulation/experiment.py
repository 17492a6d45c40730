"""One simulated run, seen from the global server."""

import json
from collections.abc import Callable, Sequence
from functools import partial

from flwr.app import ConfigRecord, Message, RecordDict

from clients.training.devices import device_name, visible_gpus
from edge.grid import LogicalGrid
from fl_app.components import read_outliers
from fl_app.evaluation import Evaluator
from fl_app.experiment.overview import overview_of
from fl_app.federation import federate
from fl_app.global_server import run_rounds
from fl_app.judge import Judge, Turn
from fl_app.launch.resources import parallel_tasks, thread_count
from fl_app.population import Order, Population, Trained
from fl_app.runs.census import holdings_of, write_census, write_set_aside
from fl_app.runs.folder import RunFolder
from fl_app.runs.recorder import Recorder
from fl_app.simulation.worker import World
from fl_app.site import Site, use_threads
from strategies.arrays import pack, unpack

Dispatch = Callable[[Sequence[RecordDict]], list[RecordDict]]


def simulate(folder: RunFolder, connect: Callable[[Callable[[], bytes]], Dispatch]) -> None:
    """`connect` takes the maker of the run's world, and gives the way to the workers."""
    config = folder.config
    use_threads(thread_count(config))
    federation = federate(config)
    source, splits, layout = federation.source, federation.splits, federation.layout
    shares, set_aside = list(federation.shares), None
    if config.outliers and config.outliers.screen:
        from clients.data.screen import Screen

        screen = Screen(splits.scoring)
        set_aside = [screen.misfits(share) for share in shares]
        shares = [share[~flags] for share, flags in zip(shares, set_aside, strict=True)]
        write_set_aside(folder, federation, set_aside)
    holdings = holdings_of(federation, set_aside)
    overview = overview_of(config, federation)
    write_census(folder, source, splits, layout, holdings, overview, read_outliers(config))

    classes = len(source.classes)
    # The head of a cluster may lack the GPUs that its workers have.
    own = config.model_copy(update={"device": "auto"}) if config.device == "cuda" else config
    site = Site(own, classes, splits.scoring)
    send = connect(World(config, layout, classes, splits.scoring, shares, visible_gpus()).to_bytes)
    devices: set[str] = set()

    def dispatch(tasks: Sequence[RecordDict]) -> list[RecordDict]:
        results = send(tasks)
        devices.update(str(result.pop("device")["name"]) for result in results)
        return results

    population = Population(site, dict(enumerate(shares)), layout.attackers)

    def grid_for(turn: Turn, states: dict[str, bytes]) -> LogicalGrid:
        if layout.edges:
            return LogicalGrid(
                range(len(layout.edges)), partial(_ask_edges, dispatch, turn, states)
            )
        train = partial(_train_in_batches, dispatch, population)
        return LogicalGrid(
            range(layout.clients), lambda asked: population.answer(asked, turn, train)
        )

    evaluator = Evaluator(own, classes, splits)
    recorder = Recorder(
        folder=folder,
        evaluator=evaluator,
        layout=layout,
        classes=source.classes,
        spec=federation.spec,
    )
    run_rounds(
        Judge(site, layout),
        recorder,
        grid_for,
        lambda: ", ".join(sorted(devices)) or device_name(site.trainer.device),
    )


def _ask_edges(
    dispatch: Dispatch, turn: Turn, states: dict[str, bytes], instructions: list[Message]
) -> list[Message]:
    tasks = []
    for instruction in instructions:
        edge = instruction.metadata.dst_node_id
        brief = ConfigRecord(
            {"round": turn.number, "edge": edge, "state": states.get(f"edge-{edge}", b"")}
        )
        tasks.append(RecordDict({**instruction.content, "task": brief}))
    replies = []
    for instruction, result in zip(instructions, dispatch(tasks), strict=True):
        states[f"edge-{instruction.metadata.dst_node_id}"] = result.pop("task")["state"]  # type: ignore[assignment]
        replies.append(Message(result, reply_to=instruction))
    return replies


def _train_in_batches(
    dispatch: Dispatch, population: Population, orders: Sequence[Order], turn: Turn
) -> Trained:
    """Deal the clients out, largest first, each to the batch with the least work so far."""
    sizes = {c: len(population.shares[c]) for order in orders for c in order.clients}
    batches: list[set[int]] = [set() for _ in range(parallel_tasks(population.config))]
    loads = [0] * len(batches)
    for client in sorted(sizes, key=lambda client: -sizes[client]):
        lightest = loads.index(min(loads))
        batches[lightest].add(client)
        loads[lightest] += 1 if population.config.training.steps else sizes[client]
    models = [pack(order.model) for order in orders]
    tasks = []
    for batch in filter(None, batches):
        parts = [(n, sorted(batch.intersection(order.clients))) for n, order in enumerate(orders)]
        parts = [(n, clients) for n, clients in parts if clients]
        listed = json.dumps([(orders[n].proximal_mu, clients) for n, clients in parts])
        task = RecordDict({str(position): models[n] for position, (n, _) in enumerate(parts)})
        task["task"] = ConfigRecord({"round": turn.number, "orders": listed})
        tasks.append(task)
    trained: Trained = {}
    for result in dispatch(tasks):
        trained |= {int(c): unpack(record) for c, record in result.array_records.items()}
        trained |= {int(c): str(reason) for c, reason in result.config_records["task"].items()}
    return trained
