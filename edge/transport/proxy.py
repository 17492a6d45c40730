"""The one door to a SuperLink, which itself listens on loopback alone.

Flower's Control API has no authentication and shares the Fleet API's port. This proxy ends TLS, and
makes a request of its own for each Fleet call that a known node may make. All else is refused.
"""

import asyncio
import base64
import socket
import ssl
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import httpx
import uvicorn
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import Receive, Scope, Send

from strategies.flower_private import deactivation, pieces_owed

_NODE_CALLS = ("activate-node", "deactivate-node", "send-node-heartbeat", "get-run", "get-fab")
_PULLS = ("pull-messages", "pull-object", "confirm-message-received")
_PUSHES = ("push-messages", "push-object")
_CALLS = {f"/v1/fleet/{call}".encode(): call for call in (*_NODE_CALLS, *_PULLS, *_PUSHES)}
_LARGEST_REQUEST = 8 << 20  # Flower sends arrays in pieces of 5 MiB
_HOLD_SECONDS = 20  # a SuperNode gives up on a call after 30
_STALL_SECONDS = 5
_NOT_PASSED_ON = {"host", "content-length", "transfer-encoding", "connection", "upgrade", "expect"}


@dataclass
class Traffic:
    """What has passed between the SuperLink and one node."""

    arrivals: int = 0
    """How often it has connected afresh."""
    mailed: int = 0
    collected: int = 0
    uploaded: int = 0
    """Bytes from it since it was last asked."""
    pieces_owed: int = 0
    last_upload: float = 0.0

    @property
    def is_uploading(self) -> bool:
        return self.pieces_owed > 0 and time.monotonic() - self.last_upload < _STALL_SECONDS

    def note(self, call: str, size: int, answer: bytes) -> None:
        if call in _PUSHES:
            self.uploaded, self.last_upload = self.uploaded + size, time.monotonic()
        match call:
            case "activate-node":
                self.arrivals += 1
            case "pull-messages":
                self.collected = min(self.collected + 1, self.mailed)
            case "push-messages":
                self.pieces_owed = pieces_owed(answer)
            case "push-object":
                self.pieces_owed -= 1


class Proxy:
    def __init__(self, port: int, authority: Path, nodes: Mapping[bytes, int], cap: int) -> None:
        """`nodes` maps each public key to its node id. `cap` is the bytes allowed for a reply."""
        self.nodes = {base64.b64encode(key).decode(): node for key, node in nodes.items()}
        self.traffic = {node: Traffic() for node in nodes.values()}
        self.cap = cap
        self._superlink = httpx.AsyncClient(
            base_url=f"https://127.0.0.1:{port}",
            verify=ssl.create_default_context(cafile=authority),
            trust_env=False,
            timeout=120,
        )

    def open(self, listener: socket.socket, certificate: Path, key: Path) -> None:
        config = uvicorn.Config(
            self,
            ssl_certfile=certificate,
            ssl_keyfile=key,
            interface="asgi3",
            http="h11",
            ws="none",
            lifespan="off",
            log_level="critical",
            timeout_keep_alive=60,
        )
        threading.Thread(target=uvicorn.Server(config).run, args=([listener],), daemon=True).start()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            response = await self._answer(Request(scope, receive))
        except ClientDisconnect:
            return
        except httpx.HTTPError:
            response = PlainTextResponse("The SuperLink is not answering", 503)
        await response(scope, receive, send)

    async def _answer(self, request: Request) -> Response:
        call = _CALLS.get(request.scope["raw_path"])
        if call is None or request.method != "POST":
            return PlainTextResponse("Only Flower's Fleet API is open here", 403)
        # Only a first sieve: the SuperLink checks the signature that goes with the key.
        if (node := self.nodes.get(request.headers.get("flwr-public-key", ""))) is None:
            return PlainTextResponse("This key is unknown here, or revoked", 401)
        traffic = self.traffic[node]
        if call in _PUSHES and traffic.uploaded > self.cap:
            return PlainTextResponse(f"The reply is larger than the cap of {self.cap} bytes", 413)
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > _LARGEST_REQUEST:
                return PlainTextResponse(f"A request may have {_LARGEST_REQUEST} bytes", 413)

        headers = {k: v for k, v in request.headers.items() if k not in _NOT_PASSED_ON}
        if call == "activate-node":
            # Flower would take a killed node for online, and lock it out for a minute.
            await self._post("deactivate-node", deactivation(node), headers)
        if call == "pull-messages":
            await _hold(request, traffic)
        answer = await self._post(call, bytes(body), headers)
        if answer.is_success:  # so that nobody can spend another node's allowance
            traffic.note(call, len(body), answer.content)
        kept = {k: v for k, v in answer.headers.items() if k == "content-type" or "flwr" in k}
        return Response(answer.content, answer.status_code, kept)

    async def _post(self, call: str, body: bytes, headers: dict[str, str]) -> httpx.Response:
        return await self._superlink.post(f"/v1/fleet/{call}", content=body, headers=headers)


async def _hold(request: Request, traffic: Traffic) -> None:
    """Until there is a message, since a SuperNode that finds none sleeps for 3 seconds."""
    arrivals, until = traffic.arrivals, time.monotonic() + _HOLD_SECONDS
    while traffic.collected >= traffic.mailed and time.monotonic() < until:
        await asyncio.sleep(0.05)
    if traffic.arrivals != arrivals or await request.is_disconnected():
        raise ClientDisconnect  # or a killed node's call would take its successor's message
