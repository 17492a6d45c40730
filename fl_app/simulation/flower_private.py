"""The names of the simulation engine that Flower does not export."""

import threading
from collections.abc import Iterable
from contextlib import suppress
from queue import Empty
from typing import Any

from flwr.app import Message
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

_pushed, _replied = threading.Event(), threading.Condition()


def pool_size(resources: dict[str, float]) -> int:
    from flwr.simulation.ray_transport.ray_actor import pool_size_from_resources

    return pool_size_from_resources(resources)


def run_engine(server: ServerApp, client: ClientApp, resources: dict[str, float]) -> None:
    """Flower's simulation engine, as `flwr run` starts it, but with no SuperLink on a port.

    Its loops look for messages ten times a second. Here each is woken as soon as there is one.
    """
    from flwr.common import EventType
    from flwr.server.superlink.fleet.vce import vce_api
    from flwr.simulation.run_simulation import _run_simulation

    def hand_out(state: Any, queue: Any, nodes: Iterable[int], stop: threading.Event) -> None:
        while not stop.is_set():
            _pushed.clear()
            found = [m for node in nodes for m in state.get_message_ins(node_id=node, limit=None)]
            for message in found:
                queue.put(message)
            _pushed.wait(0.1)

    def take_in(state: Any, queue: Any, stop: threading.Event) -> None:
        while not stop.is_set():
            with suppress(Empty):
                reply = queue.get(timeout=1)
                with _replied:
                    state.store_message_res(reply)
                    _replied.notify_all()

    vars(vce_api).update(add_messages_to_queue=hand_out, put_message_into_state=take_in)
    _run_simulation(
        num_supernodes=1,
        exit_event=EventType.PYTHON_API_RUN_SIMULATION_LEAVE,
        client_app=client,
        server_app=server,
        backend_config={"client_resources": dict(resources)},
    )


def wake_engine() -> None:
    _pushed.set()


def wait_for_replies(grid: Grid, ids: list[str]) -> list[Message]:
    """Those that are there, or none after a short wait. Only `run_engine` cuts that short."""
    with _replied:
        if not (replies := list(grid.pull_messages(ids))):
            _replied.wait(0.02)
    return replies
