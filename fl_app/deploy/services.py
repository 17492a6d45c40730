"""A participant's Flower processes, each started again whenever it ends."""

import logging
import socket
import ssl
import threading
from dataclasses import dataclass
from pathlib import Path

from fl_app.deploy.bundle import Bundle
from fl_app.deploy.plan import host_and_port
from fl_app.launch import flower

log = logging.getLogger("hedgerow")

_LOOK_SECONDS, _RESTART_SECONDS = 2, 3
_BRISK = {"FLWR_SUPEREXEC_TASK_POLL_INTERVAL": "0.25"}


@dataclass(frozen=True)
class Services:
    bundle: Bundle
    home: Path
    env: dict[str, str]
    stop: threading.Event

    def keep_superlink(self) -> None:
        bundle, home = self.bundle, self.home
        while not self.stop.is_set():
            port = flower.free_port()
            flower.write_connection(home, port, **{"root-certificates": str(bundle.authority)})
            settings = {"bundle": str(bundle.path), "home": str(home), "port": port}
            app = flower.write_app(
                home, "fl_app.deploy.server_app:app", "edge.transport.relay:app", settings
            )
            superlink = [
                "flower-superlink",
                "--host=127.0.0.1",
                f"--port={port}",
                "--enable-supernode-auth",
                f"--ssl-ca-certfile={bundle.authority}",
                f"--ssl-certfile={bundle.certificate}",
                f"--ssl-keyfile={bundle.certificate_key}",
            ]
            with flower.guarded(superlink, home, self.env) as link:
                flower.wait_for_port(port, link, home)
                with flower.guarded(["flwr", "run", str(app), "--stream"], home, self.env) as run:
                    while link.poll() is None and run.poll() is None and not self.stop.wait(0.2):
                        pass
            if not self.stop.wait(_RESTART_SECONDS):
                log.info(
                    "The SuperLink ended, and starts again. Its last words:\n%s",
                    flower.log_tail(home),
                )

    def keep_supernode(self, above: str) -> None:
        said = None
        while not self.stop.is_set():
            if obstacle := self._obstacle(above):
                if obstacle != said:
                    log.info("Waiting for the server at %s (%s)", above, said := obstacle)
                self.stop.wait(1)
                continue
            log.info("Joining the server at %s", above)
            said = None
            if self._run_supernode(above) and not self.stop.is_set():
                last = flower.log_tail(self.home, lines=4)
                log.info("The server turned this node away, or its SuperNode failed:\n%s", last)
                self.stop.wait(_RESTART_SECONDS)

    def _run_supernode(self, above: str) -> bool:
        """Until it ends (True) or the server is lost, since Flower's own retries are slow."""
        supernode = [
            "flower-supernode",
            f"--superlink={above}",
            "--host=127.0.0.1",
            f"--port={flower.free_port()}",
            f"--root-certificates={self.bundle.authority_above}",
            f"--auth-supernode-private-key={self.bundle.node_key}",
            f'--node-config=socket="{self.home / "relay.sock"}"',
        ]
        with flower.guarded(supernode, self.home, self.env | _BRISK) as node:
            misses = 0
            while misses < 2 and node.poll() is None and not self.stop.wait(_LOOK_SECONDS):
                misses = misses + 1 if self._obstacle(above) else 0
            return node.poll() is not None

    def _obstacle(self, address: str) -> str | None:
        host, port = host_and_port(address)
        context = ssl.create_default_context(cafile=self.bundle.authority_above)
        try:
            with socket.create_connection((host, port), timeout=5) as plain:
                context.wrap_socket(plain, server_hostname=host).close()
        except ssl.SSLCertVerificationError as error:
            return f"its certificate is not the one that this bundle trusts: {error.verify_message}"
        except OSError as error:
            return error.strerror or "no answer"
        return None
