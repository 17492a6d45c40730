"""Passes a SuperNode's messages over a private Unix socket to a process that outlives them.

Flower starts a new ClientApp process for every message. This one imports nothing heavy, while the
process behind the socket keeps the data, the model and, at an edge, the SuperLink of its clients.
"""

import contextlib
import time
from collections.abc import Callable
from multiprocessing.connection import Client, Listener
from pathlib import Path

from flwr.app import Context, Error, Message
from flwr.clientapp import ClientApp

from edge.messages import Envelope, Reply
from edge.transport.codec import decode, encode, unwrapped, wrapped

_REPLY, _MISHAP = b"R", b"M"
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
    return Message(wrapped(body) if kind == _REPLY else Error(0, body.decode()), reply_to=message)


def serve(address: Path, handle: Callable[[Envelope], Reply | None]) -> None:
    """Answer relays until `handle` returns None.

    The socket's folder must be its owner's alone.
    """
    address.unlink(missing_ok=True)
    with Listener(str(address), "AF_UNIX", backlog=8) as listener:
        address.chmod(0o600)
        going_on = True
        while going_on:
            with listener.accept() as connection:
                try:
                    task = decode(Envelope, connection.recv_bytes())
                except (EOFError, ConnectionError):  # the relay was killed
                    continue
                try:
                    answer = handle(task)
                except NotReadyError as error:
                    kind, body = _MISHAP, str(error).encode()
                else:
                    going_on = answer is not None
                    kind, body = _REPLY, encode(Envelope(replies={0: answer or Reply()}))
                with contextlib.suppress(ConnectionError):
                    connection.send_bytes(kind)
                    connection.send_bytes(body)
