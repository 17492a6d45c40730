"""The one door to a SuperLink. It ends TLS, and passes only the Fleet calls of known keys.

It also holds each pull until there is a message, so that nobody has to poll.
"""

import asyncio
import base64
import logging
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

import uvicorn
from flwr.app import Message
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import Receive, Scope, Send

from edge.transport import flower_private as private
from edge.transport import protocol
from edge.transport.objects import Tree
from edge.transport.superlink import SuperLink

log = logging.getLogger("hedgerow")

_CALLS = {f"{protocol.FLEET}{call}".encode(): call for call in protocol.CALLS}
_LARGEST_REQUEST = 8 << 20
_SILENT_SECONDS = 5 * protocol.HEARTBEAT_SECONDS
_COMPLAINT_SECONDS = 60


@dataclass
class Assignment:
    """A message for one node, and its reply as far as that has come."""

    message: Message
    reply: Tree = None
    session: str = ""
    """Flower's id for the upload of the reply."""
    missing: set[str] = field(default_factory=set)
    """The ids of the reply's objects that have not arrived yet."""
    bytes_uploaded: int = 0
    is_done: bool = False


@dataclass(eq=False)
class Node:
    name: str
    id: int
    """The id by which Flower knows it."""
    assignment: Assignment | None = None
    last_call: float | None = None
    """When it last called. None until it has activated, and once it has left."""
    process: str | None = None
    """Tells the last process to activate with this key from any other that has the key too."""
    displaced: deque[str | None] = field(default_factory=lambda: deque(maxlen=10))
    """The processes that used this key before."""
    is_working: bool = False
    """It has taken a message, and not asked for another."""
    presence: str = ""
    """What an edge last said about its own clients."""
    new_assignment: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def is_connected(self) -> bool:
        return self.has_called_within(_SILENT_SECONDS)

    def take_over(self, process: str) -> None:
        """A new process takes the key over at once, as it must after a kill.

        One that was displaced gets it back only once its successor has fallen silent.
        """
        must_wait = process in self.displaced and self.is_connected
        if process != self.process and not must_wait:
            self.displaced.append(self.process)
            self.process = process

    def has_called_within(self, seconds: float) -> bool:
        return self.last_call is not None and time.monotonic() - self.last_call < seconds


class RefusalError(Exception):
    def __init__(self, status: int, reason: str, headers: Mapping[str, str] | None = None) -> None:
        self.response = PlainTextResponse(reason, status, headers)


def _refuse_displaced(node: Node, request: Request) -> None:
    if request.headers.get(protocol.PROCESS, "") != node.process:
        raise RefusalError(423, "another process has connected with this site's key")


async def _body_of(request: Request, node: Node) -> bytes:
    body, chunks = bytearray(), request.stream()
    while True:
        try:
            async with asyncio.timeout(protocol.STALL_SECONDS):
                chunk = await anext(chunks, None)
        except TimeoutError:
            raise RefusalError(protocol.STALLED, "the rest of this request never came") from None
        if chunk is None:
            return bytes(body)
        body += chunk
        if len(body) > _LARGEST_REQUEST:
            raise RefusalError(413, f"a request may have {_LARGEST_REQUEST} bytes")
        if node.last_call is not None:  # an upload that fills a slow link holds up the heartbeats
            node.last_call = time.monotonic()


class Gate:
    def __init__(self, cap: int) -> None:
        """`cap` is the bytes allowed for a reply."""
        self.superlink, self.cap = SuperLink(), cap
        self.changed = threading.Condition()
        """The lock on the assignments. It is notified whenever one is done."""
        self._nodes: dict[bytes, Node] = {}
        self._loop: asyncio.AbstractEventLoop | None = None
        self._complained = -float("inf")

    def admit(self, names: Mapping[bytes, str]) -> dict[bytes, Node]:
        """From now on these public keys pass, and no others."""
        self._nodes = {
            key: self._nodes.get(key) or Node(name, self.superlink.register(key))
            for key, name in names.items()
        }
        return self._nodes

    def assign(self, node: Node, message: Message | None) -> None:
        """Replace the node's assignment. None only withdraws it."""
        with self.changed:
            if assignment := node.assignment:
                self._forget_reply(assignment)
                self.superlink.withdraw(assignment.message)
            node.assignment = Assignment(message) if message else None
        if message and self._loop:
            self._loop.call_soon_threadsafe(node.new_assignment.set)

    @contextmanager
    def opened(self, listener: socket.socket, certificate: Path, key: Path) -> Iterator[None]:
        config = uvicorn.Config(
            self,
            ssl_certfile=certificate,
            ssl_keyfile=key,
            interface="asgi3",
            http="h11",
            ws="none",
            lifespan="off",
            log_level="critical",
            proxy_headers=False,
            timeout_keep_alive=60,
            h11_max_incomplete_event_size=1 << 16,
        )
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield
        finally:
            server.should_exit = True
            self.admit({})
            thread.join(1)  # for the answer to the last reply to get out

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._loop = asyncio.get_running_loop()
        try:
            response = await self._answer(Request(scope, receive))
        except ClientDisconnect:
            return
        except RefusalError as refusal:
            response = refusal.response
        await response(scope, receive, send)

    async def _answer(self, request: Request) -> Response:
        call = _CALLS.get(request.scope["raw_path"])
        if call is None or request.method != "POST":
            raise RefusalError(403, "only the messages of Flower's Fleet API pass here")
        node = self._caller(request)
        if call != "activate-node" and node.last_call is None:
            raise RefusalError(protocol.RESTARTED, "this server has restarted")
        if call == "activate-node":
            node.take_over(request.headers.get(protocol.PROCESS, ""))
        _refuse_displaced(node, request)
        body = await _body_of(request, node)
        if call == "activate-node":
            self.superlink.release(node.id)
            log.info("%s has connected", node.name)
            node.is_working = False
        node.last_call = None if call == "deactivate-node" else time.monotonic()
        on_success: Callable[[bytes], None] | None = None
        if call == "send-node-heartbeat":
            node.presence = request.headers.get(protocol.PRESENCE, "")
        elif call == "pull-messages":
            await self._await_assignment(node)
            # While it waited, its key may have been revoked, or taken over by another process.
            _refuse_displaced(self._caller(request), request)
        elif call.startswith("push"):
            on_success = self._check_push(node, call, body)
        response = await self._pass_on(request, body)
        if on_success and response.status_code == 200:
            with self.changed:
                on_success(bytes(response.body))
        return response

    def _caller(self, request: Request) -> Node:
        """Flower checks the signature too, but only after this gate has acted on the call.

        Its age is checked here alone, since a body may take minutes longer to arrive.
        """
        try:
            key, signature, stamp = (request.headers[name] for name in private.AUTH_HEADERS)
            public = base64.b64decode(key)
            node = self._nodes.get(public)
            is_signed = node and private.is_signed(public, stamp, base64.b64decode(signature))
            ahead = datetime.fromisoformat(stamp).timestamp() - time.time()
        except (KeyError, ValueError, OverflowError):
            node = None
        if not (node and is_signed):
            if time.monotonic() > self._complained + _COMPLAINT_SECONDS and self._nodes:
                self._complained = time.monotonic()
                caller = request.client.host if request.client else "somewhere"
                log.info("Refused a call from %s, whose key is unknown or revoked", caller)
            raise RefusalError(401, "this key is unknown there, or revoked")
        if not -protocol.MOST_BEHIND < ahead < protocol.MOST_AHEAD:
            side = "ahead of" if ahead > 0 else "behind"
            raise RefusalError(
                401,
                f"this machine's clock is {abs(ahead):,.0f} s {side} its server's",
                {protocol.CLOCK: repr(time.time())},
            )
        return node

    async def _await_assignment(self, node: Node) -> None:
        """A node that pulls holds no message, so it has lost any that it was given."""
        node.is_working = False
        node.new_assignment.clear()
        if not node.assignment or node.assignment.is_done:
            with suppress(TimeoutError):
                await asyncio.wait_for(node.new_assignment.wait(), protocol.HOLD_SECONDS)
        with self.changed:
            if (assignment := node.assignment) and not assignment.is_done:
                self._forget_reply(assignment)
                self.superlink.offer(assignment.message)
                node.is_working = True

    def _check_push(self, node: Node, call: str, body: bytes) -> Callable[[bytes], None]:
        """Refuse a push that nobody waits for, or return what to call once Flower has taken it.

        A reply comes as a head, which lists its objects, and then one push for each object.
        """
        late = RefusalError(protocol.TOO_LATE, "its server had gone on without this reply")
        if not (assignment := node.assignment) or assignment.is_done:
            raise late
        is_head = call == "push-messages"
        try:
            pushed: Any = (
                private.fleet.PushMessagesRequest if is_head else private.wire.PushObjectRequest
            ).FromString(body)
            if is_head:
                [message], [tree] = pushed.messages_list, pushed.message_object_trees
        except (private.DecodeError, ValueError) as error:
            raise RefusalError(400, "this is not one reply") from error
        if (
            is_head
            and message.metadata.reply_to_message_id != assignment.message.metadata.message_id
        ):
            raise late
        with self.changed:
            if is_head:  # it may have been sent before
                self._forget_reply(assignment)
                self.superlink.offer(assignment.message)
                assignment.message.metadata.delivered_at = "before"  # so that no pull gets it again
            elif pushed.object_id in assignment.missing:
                assignment.bytes_uploaded += len(pushed.object_content)
            if assignment.bytes_uploaded > self.cap + protocol.WRAPPING:
                assignment.is_done = True
                self.changed.notify_all()
                raise RefusalError(413, protocol.over_cap(self.cap))

        def on_success(answer: bytes) -> None:
            if is_head:
                wanted = private.fleet.PushMessagesResponse.FromString(answer)
                assignment.reply, assignment.session = tree, wanted.session_id
                assignment.missing = set(wanted.objects_to_push)
            elif self.superlink.holds(pushed.object_id):
                assignment.missing.discard(pushed.object_id)
            if node.assignment is not assignment:
                self._forget_reply(assignment)
            assignment.is_done = assignment.reply is not None and not assignment.missing
            self.changed.notify_all()

        return on_success

    def _forget_reply(self, assignment: Assignment) -> None:
        if assignment.reply is not None:
            self.superlink.end_upload(assignment.session)
            self.superlink.discard(assignment.reply.object_id)
        assignment.reply, assignment.missing, assignment.bytes_uploaded = None, set(), 0

    async def _pass_on(self, request: Request, body: bytes) -> Response:
        """Call Flower's Fleet API, which is an ASGI app, with the body that was read here."""
        unread = [{"type": "http.request", "body": body}]
        answer: list[Any] = []

        async def receive() -> Any:
            return unread.pop() if unread else await asyncio.Future()

        async def send(message: Any) -> None:
            answer.append(message)

        await self.superlink.fleet_api(request.scope, receive, send)
        content = b"".join(part.get("body", b"") for part in answer)
        return Response(content, answer[0]["status"], media_type=protocol.MEDIA_TYPE)
