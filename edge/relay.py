"""Passes a SuperNode's messages over a private Unix socket to a process that outlives them.

Flower starts a new ClientApp process for every message. This one imports nothing heavy, while the
process behind the socket keeps the data, the model and, at an edge, the SuperLink of its clients.
"""

import contextlib
import time
from collections.abc import Callable
from multiprocessing.connection import Client, Listener
from pathlib import Path

from flwr.app import Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp

from edge.grid import FINAL
from edge.parcel import decoded, encoded, unwrapped, wrapped

_CONTENT, _FINAL_ERROR, _MISHAP = b"C", b"F", b"M"
_CONNECT_SECONDS = 120

app = ClientApp()


class NotReadyError(RuntimeError):
    """This participant cannot answer yet, and the server above should ask again."""


@app.train()
def relay(message: Message, context: Context) -> Message:
    address = str(context.node_config["socket"])
    deadline = time.monotonic() + _CONNECT_SECONDS
    while not Path(address).exists() and time.monotonic() < deadline:
        time.sleep(0.2)
    # Only send_bytes and recv_bytes: this class's send and recv would pickle.
    with Client(address, "AF_UNIX") as connection:
        connection.send_bytes(unwrapped(message.content))
        kind, body = connection.recv_bytes(), connection.recv_bytes()
    if kind == _CONTENT:
        return Message(wrapped(body), reply_to=message)
    return Message(Error(FINAL if kind == _FINAL_ERROR else 0, body.decode()), reply_to=message)


def serve(address: Path, handle: Callable[[RecordDict], RecordDict | str | None]) -> None:
    """Answer relays with content, or with why there is none, until `handle` returns None.

    The socket's folder must be its owner's alone.
    """
    address.unlink(missing_ok=True)
    with Listener(str(address), "AF_UNIX", backlog=8) as listener:
        address.chmod(0o600)
        going_on = True
        while going_on:
            with listener.accept() as connection:
                try:
                    instruction = decoded(connection.recv_bytes())
                except (EOFError, ConnectionError):  # the relay was killed
                    continue
                try:
                    answer = handle(instruction)
                except NotReadyError as error:
                    kind, body = _MISHAP, str(error).encode()
                else:
                    going_on = answer is not None
                    if isinstance(answer, str):
                        kind, body = _FINAL_ERROR, answer.encode()
                    else:
                        kind, body = _CONTENT, encoded(answer or RecordDict())
                with contextlib.suppress(ConnectionError):
                    connection.send_bytes(kind)
                    connection.send_bytes(body)
