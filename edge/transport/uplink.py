"""A node's side of the Fleet API. It takes messages, and never an app to run."""

import logging
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any
from uuid import uuid4

import httpx
from flwr.app import Metadata, RecordDict

from edge.transport import flower_private as private
from edge.transport import protocol
from edge.transport.objects import assembled, ids_in, pieces_of, without_content
from edge.transport.proxy import proxy_for

log = logging.getLogger("hedgerow")

_ATTEMPTS, _RETRY_SECONDS = 4, 1.0
_AT_ONCE = 4
"""Objects in flight, since one connection cannot fill a link with delay and loss."""
_SILENCE_SECONDS = 3 * protocol.HOLD_SECONDS
_PROMISED_SECONDS = 30
"""The heartbeat interval that Flower is told. The real one is far shorter."""


class LinkError(Exception):
    def __init__(self, reason: str, status: int = 0) -> None:
        super().__init__(" ".join(reason.split())[:300])
        self.status = status
        """The server's HTTP status, or 0 if no answer came."""


class Uplink:
    def __init__(self, address: str, key: bytes, authority: Path) -> None:
        self.address, self._signer = address, private.Signer(key)
        trust = ssl.create_default_context(cafile=authority)
        # That authority signed this one server's certificate, so the address may be any.
        trust.check_hostname = False
        self._proxy = proxy_for(address)
        self._http = httpx.Client(
            base_url=f"https://{address}{protocol.FLEET}",
            verify=trust,
            proxy=self._proxy,
            trust_env=False,
            headers={"content-type": protocol.MEDIA_TYPE, protocol.PROCESS: uuid4().hex},
        )
        self.problem: str | None = "starting"
        """None while it is connected."""
        self.presence: Callable[[], str] = lambda: ""
        """Gives the text that goes up with each heartbeat."""
        self._node: Any = None
        self._clock_error = 0.0

    def serve(self, answer: Callable[[RecordDict], tuple[RecordDict, bool]]) -> None:
        """Answer messages, and reconnect after any mishap, until `answer` says to stop."""
        ended = threading.Event()
        threading.Thread(target=self._beat, args=(ended,), daemon=True).start()
        unsent: dict[str, RecordDict] = {}  # an answer whose push failed, by its request's id
        is_last = False
        try:
            with ThreadPool(_AT_ONCE) as pool:
                while not is_last:
                    try:
                        if not (task := self._pull()):
                            continue
                        asked, tree = task
                        if asked.message_id not in unsent:
                            unsent.clear()
                            unsent[asked.message_id], is_last = answer(
                                self._download(asked, tree, pool)
                            )
                        self._push(asked, unsent[asked.message_id], pool)
                        unsent.clear()
                    except LinkError as error:
                        self._recover(error)
        finally:
            ended.set()
            if self._node:
                with suppress(LinkError):
                    leaving = private.fleet.DeactivateNodeRequest(node_id=self._node.node_id)
                    self._post("deactivate-node", leaving, seconds=2)
            self._http.close()

    def _pull(self) -> tuple[Metadata, Any] | None:
        if not self._node:
            joining = private.fleet.ActivateNodeRequest(
                public_key=self._signer.public_key, heartbeat_interval=_PROMISED_SECONDS
            )
            joined = private.fleet.ActivateNodeResponse.FromString(
                self._post("activate-node", joining)
            )
            self._node, self.problem = private.Node(node_id=joined.node_id), None
            log.info("Connected to the server at %s", self.address)
        body = self._post("pull-messages", private.fleet.PullMessagesRequest(node=self._node))
        pulled = private.fleet.PullMessagesResponse.FromString(body)
        if not pulled.messages_list:
            time.sleep(0.05)  # in case that server does not hold a pull
            return None
        message = private.message_from_proto(pulled.messages_list[0])
        return message.metadata, pulled.message_object_trees[0]

    def _download(self, asked: Metadata, tree: Any, pool: ThreadPool) -> RecordDict:
        def fetch(piece: str) -> bytes:
            request = private.wire.PullObjectRequest(
                node=self._node, run_id=asked.run_id, object_id=piece
            )
            found = private.wire.PullObjectResponse.FromString(
                self._post_with_retries("pull-object", request)
            )
            if not found.object_available:
                raise LinkError(
                    "its server had gone on before the message was here", protocol.TOO_LATE
                )
            return found.object_content

        ids = ids_in(tree)
        return assembled(tree, dict(zip(ids, pool.map(fetch, ids, 1), strict=True)))

    def _push(self, asked: Metadata, content: RecordDict, pool: ThreadPool) -> None:
        route = (asked.dst_node_id, asked.src_node_id, asked.message_id, asked.group_id)
        # The reply gets the request's time, since Flower compares the two and clocks may differ.
        metadata = Metadata(
            asked.run_id, "", *route, asked.created_at, asked.ttl, asked.message_type
        )
        with private.no_object_id_recompute():
            message, tree, pieces = pieces_of(metadata, content)
            small = {k: v.deflate() for k, v in pieces.items() if v.children}
        head = private.fleet.PushMessagesRequest(
            node=self._node,
            messages_list=[private.message_to_proto(without_content(message))],
            message_object_trees=[tree],
        )
        wanted = private.fleet.PushMessagesResponse.FromString(
            self._post_with_retries("push-messages", head)
        )

        def send(piece: str) -> None:
            request = private.wire.PushObjectRequest(
                node=self._node,
                run_id=asked.run_id,
                session_id=wanted.session_id,
                object_id=piece,
                object_content=small.get(piece) or pieces[piece].deflate(),
            )
            self._post_with_retries("push-object", request)

        pool.map(send, list(dict.fromkeys(wanted.objects_to_push)), 1)

    def _beat(self, ended: threading.Event) -> None:
        while not ended.wait(protocol.HEARTBEAT_SECONDS):
            if node := self._node:
                beat = private.SendNodeHeartbeatRequest(
                    node=node, heartbeat_interval=_PROMISED_SECONDS
                )
                with suppress(LinkError, RuntimeError):  # the latter once the client is closed
                    self._post("send-node-heartbeat", beat, presence=self.presence())

    def _post_with_retries(self, call: str, request: Any) -> bytes:
        """Try each object several times, so that a broken connection does not cost the model."""
        for _ in range(_ATTEMPTS - 1):
            try:
                return self._post(call, request, protocol.STALL_SECONDS)
            except LinkError as error:
                if error.status not in (0, protocol.STALLED):
                    raise
                time.sleep(_RETRY_SECONDS)
        return self._post(call, request, protocol.STALL_SECONDS)

    def _post(
        self, call: str, request: Any, seconds: float = _SILENCE_SECONDS, presence: str = ""
    ) -> bytes:
        for may_correct in (True, False):
            now = datetime.fromtimestamp(time.time() - self._clock_error, UTC)
            headers = self._signer.headers(now) | {protocol.PRESENCE: presence}
            try:
                response = self._http.post(
                    call,
                    content=request.SerializeToString(),
                    headers=headers,
                    timeout=httpx.Timeout(seconds, connect=min(seconds, 10)),
                )
            except httpx.HTTPError as error:
                raise LinkError(self._explained(error)) from error
            if response.is_success:
                return response.content
            if not (may_correct and protocol.CLOCK in response.headers):
                break
            self._clock_error = time.time() - float(response.headers[protocol.CLOCK])
            log.info("Note: %.100s. Signing with the server's time instead", response.text)
        raise LinkError(response.text or response.reason_phrase, response.status_code)

    def _explained(self, error: httpx.HTTPError) -> str:
        if "CERTIFICATE_VERIFY_FAILED" in (reason := str(error) or "no answer"):
            reason = f"its certificate is not the one that this bundle trusts: {reason}"
        if self._proxy:
            reason += f", through the proxy at {self._proxy.url.netloc.decode()}"
        return reason

    def _recover(self, error: LinkError) -> None:
        if error.status == protocol.TOO_LATE:
            log.info("Too late: %s. If that recurs, its server's `deadline` is too short", error)
            return
        self._node = None
        if error.status != protocol.RESTARTED:
            if str(error) != self.problem:
                what = "Refused by" if error.status else "Waiting for"
                log.info("%s the server at %s (%s)", what, self.address, error)
            self.problem = str(error)
            time.sleep(_RETRY_SECONDS)
